//! The innermost loop of every elementwise kernel.

use oxidnn_simd::{F32, MAX_LANES, Simd};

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
