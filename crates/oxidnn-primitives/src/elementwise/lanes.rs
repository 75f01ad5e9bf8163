//! The innermost loop of every elementwise kernel.

use oxidnn_simd::{Bundle, F32, MAX_LANES, Simd};

/// So many vectors go through a long function together. On Zen 3 that makes GELU 1.7 times as fast.
pub(crate) const BUNDLE: usize = 4;

/// Where one argument of a function comes from, for each element of a run.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    /// One value for each element.
    Values(&'a [f32]),
    /// The same value for all.
    Repeated(f32),
    /// What the element held before.
    Dst,
}

/// Sets each vector of `dst` to an expression of the operands' vectors, as in
/// `map_lanes!(simd, dst, |a = first, b = second| a + b)`.
macro_rules! map_lanes {
    ($simd:expr, $dst:expr, |$($name:ident = $operand:ident),+| $body:expr) => {
        $crate::elementwise::lanes::map(
            $simd,
            [$($operand),+],
            $dst,
            #[inline(always)]
            move |[$($name),+]| $body,
        )
    };
}
pub(crate) use map_lanes;

/// As [`map_lanes`] with one operand, for a long function that is written for any `Lanewise`.
macro_rules! map_bundles {
    ($simd:expr, $dst:expr, |$name:ident = $operand:ident| $body:expr) => {{
        let (rest, dst) = $crate::elementwise::lanes::map_whole_bundles(
            $simd,
            $operand,
            $dst,
            #[inline(always)]
            move |$name| $body,
        );
        map_lanes!($simd, dst, |$name = rest| $body)
    }};
}
pub(crate) use map_bundles;

/// Gives what is left of `src` and of `dst`.
#[inline(always)]
pub(crate) fn map_whole_bundles<'a, 'b, S: Simd>(
    simd: S,
    src: Operand<'a>,
    dst: &'b mut [f32],
    function: impl Fn(F32<Bundle<S, BUNDLE>>) -> F32<Bundle<S, BUNDLE>>,
) -> (Operand<'a>, &'b mut [f32]) {
    let len = BUNDLE * S::LANES;
    let (whole, rest) = dst.split_at_mut(dst.len() / len * len);
    let (values, src) = match src {
        Operand::Values(values) => {
            (Some(&values[..whole.len()]), Operand::Values(&values[whole.len()..]))
        }
        Operand::Repeated(value) => {
            whole.fill(value);
            (None, src)
        }
        Operand::Dst => (None, src),
    };
    for (index, dst) in whole.chunks_exact_mut(len).enumerate() {
        let src = values.map_or(&*dst, |values| &values[index * len..]);
        function(F32::load(simd, src)).store_all(dst);
    }
    (src, rest)
}

/// One loop serves every kind of operand, so that a function is compiled once.
#[inline(always)]
pub(crate) fn map<S: Simd, const N: usize>(
    simd: S,
    operands: [Operand<'_>; N],
    dst: &mut [f32],
    function: impl Fn([F32<S>; N]) -> F32<S>,
) {
    let (len, dst) = (dst.len(), dst.as_mut_ptr());
    let mut repeated = [[0.0; MAX_LANES]; N];
    // Where each operand begins, and a mask for the position that holds a repeated one still.
    let mut sources = [(dst.cast_const(), usize::MAX); N];
    for ((source, lanes), operand) in sources.iter_mut().zip(&mut repeated).zip(operands) {
        match operand {
            Operand::Values(values) => source.0 = values[..len].as_ptr(),
            Operand::Repeated(value) => {
                simd.splat(value).store(lanes);
                *source = (lanes.as_ptr(), 0);
            }
            Operand::Dst => {}
        }
    }

    let mut vectors = [simd.splat(0.0); N];
    let whole = len - len % S::LANES;
    // SAFETY: `dst` and each moving source hold `len` values, and each still one a whole vector.
    unsafe {
        let mut at = 0;
        while at < whole {
            for (vector, (start, mask)) in vectors.iter_mut().zip(sources) {
                *vector = simd.read(start.add(at & mask));
            }
            function(vectors).write(dst.add(at));
            at += S::LANES;
        }
        if whole < len {
            for (vector, (start, mask)) in vectors.iter_mut().zip(sources) {
                *vector = simd.read_partial(start.add(whole & mask), len - whole);
            }
            function(vectors).write_partial(dst.add(whole), len - whole);
        }
    }
}
