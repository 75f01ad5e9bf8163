//! Sweeps the elementary functions against their stated error bounds.

use oxidnn_simd::{F32, Isa, Simd, dispatch};

/// Bit patterns spread over all floats, and the values at which the functions change method.
/// `OXIDNN_ULP_STEP=1` takes every float.
fn arguments() -> impl Iterator<Item = f32> {
    let step = std::env::var("OXIDNN_ULP_STEP").map_or(8191, |text| text.parse().unwrap());
    let joints =
        [0.0, 0.625, 1.0, 4.0, 10.0, 20.0, 87.336_54, 88.722_84, f32::MIN_POSITIVE, f32::INFINITY];
    let near_joints = joints.into_iter().flat_map(|joint| {
        (-4..=4)
            .map(move |shift| f32::from_bits(joint.to_bits().wrapping_add_signed(shift)))
            .flat_map(|x| [x, -x])
    });
    (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(near_joints)
}

fn ulps(got: f32, want: f64) -> f64 {
    let nearest = want as f32;
    if got == nearest || (got.is_nan() && want.is_nan()) {
        return 0.0;
    }
    let size = nearest.abs().min(f32::MAX);
    (f64::from(got) - want).abs()
        / f64::from(size.next_up().min(f32::MAX) - size).max(f64::from(size - size.next_down()))
}

fn distance(got: f32, want: f64) -> f64 {
    if got.is_nan() && want.is_nan() { 0.0 } else { (f64::from(got) - want).abs() }
}

fn flushed(value: f64) -> f64 {
    if value < f64::from(f32::MIN_POSITIVE) { 0.0 } else { value }
}

trait Silu {
    fn silu(self) -> Self;
}

impl<S: Simd> Silu for F32<S> {
    /// Where the sigmoid is subnormal, the product need only be as tiny as it should.
    #[inline(always)]
    fn silu(self) -> Self {
        let result = self.times_sigmoid(self);
        let is_tiny = self.lt(self.constant(-87.0)) & result.abs().lt(self.constant(1e-35));
        is_tiny.select(self.constant(0.0), result)
    }
}

macro_rules! bounds {
    ($($function:ident: $bound:literal $error:ident of $exact:expr;)*) => {$(
        #[test]
        fn $function() {
            #[inline(always)]
            fn apply<S: Simd>(simd: S, values: &mut [f32]) {
                for lanes in values.chunks_mut(S::LANES) {
                    simd.load_partial(lanes).$function().store_partial(lanes);
                }
            }
            let sets = Isa::available();
            let mut arguments = arguments().peekable();
            while arguments.peek().is_some() {
                let batch: Vec<f32> = arguments.by_ref().take(4096).collect();
                let exact: Vec<f64> = batch.iter().map(|&x| $exact(f64::from(x))).collect();
                for isa in &sets {
                    let mut results = batch.clone();
                    dispatch!(isa, |simd| apply(simd, &mut results));
                    for ((x, &got), &want) in batch.iter().zip(&results).zip(&exact) {
                        assert!($error(got, want) <= $bound, "{isa} at {x:e}: got {got:e}, want {want:e}");
                    }
                }
            }
        }
    )*};
}

bounds! {
    exp: 2.0 ulps of |x: f64| flushed(x.exp());
    exp_m1: 3.0 ulps of f64::exp_m1;
    ln: 2.0 ulps of f64::ln;
    ln_1p: 3.0 ulps of f64::ln_1p;
    tanh: 2.0 ulps of f64::tanh;
    erf: 2.0 ulps of libm::erf;
    normal_distribution: 2e-7 distance of |x: f64| libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2) / 2.0;
    sigmoid: 3.0 ulps of |x: f64| flushed(1.0 / (1.0 + (-x).exp()));
    silu: 4.0 ulps of |x: f64| if x < -87.0 { 0.0 } else { x / (1.0 + (-x).exp()) };
}
