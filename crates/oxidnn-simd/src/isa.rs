//! Finding the instruction sets of this machine, and entering one.

use crate::backend::{self, Backend, portable::Portable};
use std::{error::Error, fmt};

/// Every set's name with its rank. A cap admits the sets of its own rank and below.
const RANKS: [(&str, u8); 5] =
    [("portable", 0), ("portable16", 1), ("neon", 2), ("avx2", 2), ("avx512", 3)];

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Isa(Token);

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Token {
    Portable(Portable<4>),
    #[cfg(feature = "portable16")]
    Portable16(Portable<16>),
    #[cfg(target_arch = "aarch64")]
    Neon(backend::neon::Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(backend::avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(backend::avx512::Avx512),
}

/// Runs the body on an [`Isa`], with the named variable bound to that set's [`Simd`](crate::Simd).
///
/// The body is compiled once per set, like a generic closure, so keep it to a call of a generic,
/// `#[inline(always)]` function.
#[macro_export]
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {
        $crate::match_token!($isa.token(), $simd => $crate::Simd::enter($simd, #[inline(always)] || $body))
    };
}

/// A `cfg` inside an exported macro would test the caller's features, not ours.
macro_rules! define_match_token {
    ($dollar:tt $($optional:ident)?) => {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! match_token {
            ($dollar token:expr, $dollar simd:ident => $dollar body:expr) => {
                match $dollar token {
                    $crate::Token::Portable($dollar simd) => $dollar body,
                    $($crate::Token::$optional($dollar simd) => $dollar body,)?
                    #[cfg(target_arch = "aarch64")]
                    $crate::Token::Neon($dollar simd) => $dollar body,
                    #[cfg(target_arch = "x86_64")]
                    $crate::Token::Avx2($dollar simd) => $dollar body,
                    #[cfg(target_arch = "x86_64")]
                    $crate::Token::Avx512($dollar simd) => $dollar body,
                }
            };
        }
    };
}
#[cfg(feature = "portable16")]
define_match_token!($ Portable16);
#[cfg(not(feature = "portable16"))]
define_match_token!($);

impl Isa {
    /// The sets that this CPU has, fastest first. The list is never empty.
    pub fn available() -> Vec<Isa> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            backend::avx512::Avx512::detect().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            backend::avx2::Avx2::detect().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            backend::neon::Neon::detect().map(Token::Neon),
            Some(Token::Portable(Portable)),
            #[cfg(feature = "portable16")]
            Some(Token::Portable16(Portable)),
        ];
        detected.into_iter().flatten().map(Isa).collect()
    }

    /// The fastest set that this CPU has.
    pub fn best() -> Isa {
        Self::available()[0]
    }

    /// The fastest set that this CPU has and that does not go beyond the one named:
    /// `avx512`, `avx2`, `neon` or `portable`, in either case.
    pub fn at_most(name: &str) -> Result<Isa, IsaError> {
        let rank = |name: &str| {
            RANKS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|entry| entry.1)
        };
        let cap = rank(name).ok_or_else(|| IsaError { name: name.to_owned() })?;
        let admitted = Self::available().into_iter().filter(|isa| rank(isa.name()) <= Some(cap));
        Ok(admitted.max_by_key(|isa| rank(isa.name())).unwrap_or(Isa(Token::Portable(Portable))))
    }

    /// The set's name, as [`Isa::at_most`] takes it.
    pub fn name(self) -> &'static str {
        match self.0 {
            Token::Portable(_) => "portable",
            #[cfg(feature = "portable16")]
            Token::Portable16(_) => "portable16",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
        }
    }

    /// How many `f32` values one vector holds.
    #[inline]
    pub fn lanes(self) -> usize {
        match_token!(self.0, simd => geometry(simd).0)
    }

    /// How many vector registers there are.
    #[inline]
    pub fn registers(self) -> usize {
        match_token!(self.0, simd => geometry(simd).1)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn token(self) -> Token {
        self.0
    }
}

fn geometry<B: Backend>(_: B) -> (usize, usize) {
    (B::WIDTH, B::REGISTER_COUNT)
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A name that is not an instruction set's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsaError {
    name: String,
}

impl fmt::Display for IsaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "unknown instruction set {:?}; expected avx512, avx2, neon or portable",
            self.name
        )
    }
}

impl Error for IsaError {}
