//! Finding the instruction sets of this machine, and entering one.

use crate::backend::{self, VectorOps, portable::Portable};
use crate::dot::{self, Dot};
use std::{error::Error, fmt};

/// Every set's name with its rank. A cap admits the sets of its own rank and below.
const RANKS: [(&str, u8); 9] = [
    ("portable", 0),
    ("portable16", 1),
    ("neon", 2),
    ("avx2", 2),
    ("neon_dot", 3),
    ("avx2_vnni", 3),
    ("avx512", 4),
    ("avx512_vnni", 5),
    ("avx512_bf16", 6),
];

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Isa(Token, Option<DotToken>);

/// A set's own instructions for sums of products.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DotToken {
    #[cfg(target_arch = "aarch64")]
    Neon(dot::neon::NeonDot),
    #[cfg(target_arch = "x86_64")]
    Avx2(dot::x86::AvxVnni),
    #[cfg(target_arch = "x86_64")]
    Avx512(dot::x86::Avx512Vnni, Option<dot::x86::Avx512Bf16>),
}

impl DotToken {
    fn detect(set: Token) -> Option<DotToken> {
        match set {
            #[cfg(target_arch = "aarch64")]
            Token::Neon(set) => dot::neon::NeonDot::detect(set).map(DotToken::Neon),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(set) => dot::x86::AvxVnni::detect(set).map(DotToken::Avx2),
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(set) => {
                let bf16 = dot::x86::Avx512Bf16::detect(set);
                dot::x86::Avx512Vnni::detect(set).map(|vnni| DotToken::Avx512(vnni, bf16))
            }
            _ => None,
        }
    }
}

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

/// As [`dispatch!`], with the variable bound to the set's fastest [`Dot`](crate::Dot) for integers.
#[macro_export]
macro_rules! dispatch_dot {
    ($isa:expr, |$dot:ident| $body:expr) => {
        match $isa.dot_token() {
            #[cfg(target_arch = "aarch64")]
            Some($crate::DotToken::Neon($dot)) => $crate::enter_dot!($dot, $body),
            #[cfg(target_arch = "x86_64")]
            Some($crate::DotToken::Avx2($dot)) => $crate::enter_dot!($dot, $body),
            #[cfg(target_arch = "x86_64")]
            Some($crate::DotToken::Avx512($dot, _)) => $crate::enter_dot!($dot, $body),
            _ => $crate::dispatch!($isa, |$dot| $body),
        }
    };
}

/// As [`dispatch_dot!`], for `bf16`.
#[macro_export]
macro_rules! dispatch_bf16 {
    ($isa:expr, |$dot:ident| $body:expr) => {
        match $isa.dot_token() {
            #[cfg(target_arch = "x86_64")]
            Some($crate::DotToken::Avx512(_, Some($dot))) => $crate::enter_dot!($dot, $body),
            _ => $crate::dispatch!($isa, |$dot| $body),
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! enter_dot {
    ($dot:ident, $body:expr) => {
        $crate::Dot::enter_with_dot(
            $dot,
            #[inline(always)]
            || $body,
        )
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
        detected.into_iter().flatten().map(|set| Isa(set, DotToken::detect(set))).collect()
    }

    /// The fastest set that this CPU has.
    pub fn best() -> Isa {
        Self::available()[0]
    }

    /// The fastest set that this CPU has and that does not go beyond the one named:
    /// `avx512_bf16`, `avx512_vnni`, `avx512`, `avx2_vnni`, `avx2`, `neon_dot`, `neon` or
    /// `portable`, in either case.
    pub fn at_most(name: &str) -> Result<Isa, IsaError> {
        let rank = |name: &str| {
            RANKS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|entry| entry.1)
        };
        let cap = rank(name).ok_or_else(|| IsaError { name: name.to_owned() })?;
        let variants = Self::available()
            .into_iter()
            .flat_map(|isa| [isa, isa.without_bf16(), isa.without_dot()]);
        let admitted = variants.filter(|isa| rank(isa.full_name()) <= Some(cap));
        let portable = Isa(Token::Portable(Portable), None);
        Ok(admitted.max_by_key(|isa| rank(isa.full_name())).unwrap_or(portable))
    }

    /// The same set without its instructions for sums of products, if it has any.
    pub fn without_dot(self) -> Isa {
        Isa(self.0, None)
    }

    fn without_bf16(self) -> Isa {
        match self.1 {
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx512(vnni, _)) => Isa(self.0, Some(DotToken::Avx512(vnni, None))),
            _ => self,
        }
    }

    /// Whether it multiplies `bf16` faster than `f32`.
    pub fn has_bf16(self) -> bool {
        match self.1 {
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx512(_, bf16)) => bf16.is_some(),
            _ => self.abilities().has_bf16,
        }
    }

    /// Whether it multiplies `i16` faster than `f32`.
    #[doc(hidden)]
    pub fn has_shorts(self) -> bool {
        self.abilities().has_shorts
    }

    /// Its [`Dot::HAS_LIGHT_BYTES`].
    #[doc(hidden)]
    pub fn has_light_bytes(self) -> bool {
        self.abilities().has_light_bytes
    }

    /// Its [`Dot::BYTE_OFFSET`].
    #[doc(hidden)]
    pub fn byte_offset(self) -> u8 {
        self.abilities().byte_offset
    }

    /// Those of what [`dispatch_dot!`] picks.
    fn abilities(self) -> Abilities {
        match self.1 {
            #[cfg(target_arch = "aarch64")]
            Some(DotToken::Neon(dot)) => abilities(dot),
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx2(dot)) => abilities(dot),
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx512(dot, _)) => abilities(dot),
            None => match_token!(self.0, simd => abilities(simd)),
        }
    }

    /// The set's name, with a suffix for its instructions for sums of products.
    pub fn full_name(self) -> &'static str {
        match self.1 {
            #[cfg(target_arch = "aarch64")]
            Some(DotToken::Neon(_)) => "neon_dot",
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx2(_)) => "avx2_vnni",
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx512(_, None)) => "avx512_vnni",
            #[cfg(target_arch = "x86_64")]
            Some(DotToken::Avx512(_, Some(_))) => "avx512_bf16",
            _ => self.name(),
        }
    }

    /// The name of the set's vectors.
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

    #[doc(hidden)]
    #[inline(always)]
    pub fn dot_token(self) -> Option<DotToken> {
        self.1
    }
}

struct Abilities {
    has_bf16: bool,
    has_shorts: bool,
    has_light_bytes: bool,
    byte_offset: u8,
}

fn abilities<D: Dot>(_: D) -> Abilities {
    Abilities {
        has_bf16: D::HAS_BF16,
        has_shorts: D::HAS_SHORTS,
        has_light_bytes: D::HAS_LIGHT_BYTES,
        byte_offset: D::BYTE_OFFSET,
    }
}

fn geometry<B: VectorOps>(_: B) -> (usize, usize) {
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
            "unknown instruction set {:?}; expected avx512_bf16, avx512_vnni, avx512, avx2_vnni, avx2, \
             neon_dot, neon or portable",
            self.name
        )
    }
}

impl Error for IsaError {}
