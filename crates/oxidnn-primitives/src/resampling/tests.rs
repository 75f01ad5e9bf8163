use crate::testing::{self, Check, any_layout, around_lanes, cpus, plain};
use crate::{Coordinates, DataType, Interpolation, NearestRounding, Resampling, ResizedAxis};
use Coordinates::*;
use Interpolation::*;
use NearestRounding::*;
use proptest::{collection::vec, prelude::*, sample::select};

/// Resamplings up and down, of every kind, in any layout and one of `types`.
fn resamplings(types: &'static [DataType]) -> impl Strategy<Value = Resampling> {
    let small = (1..3usize, around_lanes(), vec((1..7usize, 1..9usize), 1..4));
    let wide = (1..3usize, 1..4usize, vec((around_lanes(), around_lanes()), 1..3));
    let shapes =
        (prop_oneof![small, wide], select(types)).prop_flat_map(|((n, c, axes), data_type)| {
            let (input, output): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
            (any_layout(&[&[n, c], &input[..]].concat(), data_type), Just(output))
        });
    let interpolation = select(&[
        Linear,
        Linear,
        Linear,
        Nearest(Floor),
        Nearest(Ceil),
        Nearest(HalfDown),
        Nearest(HalfUp),
    ]);
    let coordinates = select(&[
        HalfPixel,
        AlignCorners,
        Asymmetric,
        PytorchHalfPixel,
        HalfPixelSymmetric,
        HalfPixelUnshifted,
        PytorchAsymmetric,
    ]);
    let scale = select(&[None, None, Some(0.6), Some(1.7)]);
    (shapes, interpolation, coordinates, scale).prop_map(
        |((src, output), interpolation, coordinates, scale)| {
            let scales = scale.map_or(Vec::new(), |scale| vec![scale; output.len()]);
            Resampling::new(&src, output, interpolation).coordinates(coordinates).scales(&scales)
        },
    )
}

#[test]
fn forward_matches_the_reference() {
    use DataType::*;
    testing::for_all(120, resamplings(&[F32, F32, F32, Bf16, F16, I8, U8]), |mut resampling| {
        // A blend that is a tie between two integers may round either way.
        if resampling.interpolation == Linear && !resampling.src.data_type().is_float() {
            let dst = plain(&[&resampling.src.dims()[..2], &resampling.output].concat());
            resampling = resampling.dst(&dst);
        }
        Check::within(1e-6).against_reference(&resampling);
    });
}

#[test]
fn backward_matches_the_reference() {
    testing::for_all(
        80,
        resamplings(&[DataType::F32, DataType::F32, DataType::Bf16]),
        |resampling| {
            Check::within(1e-4)
                .against_reference(&resampling.plan_forward(&cpus()[0]).unwrap().backward());
        },
    );
}

#[test]
fn coordinates_are_as_their_formulas_say() {
    // Each element of the source is its own index, so the result is the coordinate.
    let cases: [(_, _, _, &[f32], &[f64]); 14] = [
        (2, Linear, HalfPixel, &[], &[0.0, 0.25, 0.75, 1.0]),
        (4, Linear, HalfPixel, &[], &[1.5]),
        (4, Linear, PytorchHalfPixel, &[], &[0.0]),
        (4, Linear, PytorchHalfPixel, &[], &[0.5, 2.5]),
        (2, Linear, AlignCorners, &[], &[0.0, 0.25, 0.5, 0.75, 1.0]),
        (2, Linear, Asymmetric, &[], &[0.0, 0.5, 1.0, 1.0]),
        (4, Linear, HalfPixel, &[0.6], &[1.0 / 3.0, 2.0]),
        (4, Linear, AlignCorners, &[0.6], &[0.0, 3.0 / 1.4]),
        (3, Nearest(Floor), Asymmetric, &[], &[0.0, 0.0, 1.0, 2.0]),
        (3, Nearest(Ceil), Asymmetric, &[], &[0.0, 1.0, 2.0, 2.0]),
        (3, Nearest(HalfDown), Asymmetric, &[], &[0.0, 1.0, 1.0, 2.0]),
        (3, Nearest(HalfUp), Asymmetric, &[], &[0.0, 1.0, 2.0, 2.0]),
        (10, Nearest(Floor), Asymmetric, &[1.0 / 3.0], &[0.0, 3.0, 6.0]),
        (3, Nearest(Floor), Asymmetric, &[f32::MIN_POSITIVE], &[0.0, 2.0]),
    ];
    for (input, interpolation, coordinates, scales, want) in cases {
        let indices: Vec<f64> = (0..input).map(|index| index as f64).collect();
        let resampling = Resampling::new(&plain(&[1, 5, input]), [want.len()], interpolation);
        Check::within(1e-6)
            .input(0, &indices)
            .gives(&resampling.coordinates(coordinates).scales(scales), &[want]);
    }
}

#[test]
fn nearest_meets_every_tie_between_sizes() {
    for (n, m) in (1..=50i64).flat_map(|n| (1..=50).map(move |m| (n, m))).filter(|(n, m)| n != m) {
        let axis = ResizedAxis::sized(n as usize, m as usize);
        for o in 0..m {
            let fractions = [
                (HalfPixel, (2 * o + 1) * n - m, 2 * m),
                (HalfPixelSymmetric, (2 * o + 1) * n - m, 2 * m),
                (PytorchHalfPixel, if m == 1 { 0 } else { (2 * o + 1) * n - m }, 2 * m),
                (HalfPixelUnshifted, (2 * o + 1) * n, 2 * m),
                (AlignCorners, o * (n - 1), (m - 1).max(1)),
                (Asymmetric, o * n, m),
            ];
            for (coordinates, above, below) in fractions {
                let indices = [
                    (Floor, above / below),
                    (Ceil, (above + below - 1) / below),
                    (HalfDown, (2 * above + below - 1) / (2 * below)),
                    (HalfUp, (2 * above + below) / (2 * below)),
                ];
                for (rounding, index) in indices {
                    let got = axis.nearest(o as usize, coordinates, rounding) as i64;
                    assert_eq!(got, index.clamp(0, n - 1), "{o} {axis:?} {coordinates:?}");
                }
            }
        }
    }
}

#[test]
fn nearest_follows_the_frameworks_where_they_compute_in_f32() {
    // The indices are those of PyTorch 2.13 and ONNX Runtime 1.32.
    let pytorch = |n, m, at| ResizedAxis::sized(n, m).nearest(at, PytorchAsymmetric, Floor);
    assert_eq!([pytorch(26, 22, 11), pytorch(14, 46, 23), pytorch(20, 14, 7)], [12, 6, 10]);
    let onnx = |n, scale, at| ResizedAxis::scaled(n, scale).nearest(at, Asymmetric, Floor);
    assert_eq!([onnx(26, 22.0 / 26.0, 11), onnx(14, 46.0 / 14.0, 23)], [13, 7]);
    assert_eq!(ResizedAxis::sized(5, 5).nearest(2, HalfPixelUnshifted, Ceil), 2);
}

#[test]
fn an_infinite_neighbour_without_weight_does_no_harm() {
    let resampling = Resampling::new(&plain(&[1, 5, 2]), [3], Linear).coordinates(AlignCorners);
    Check::exact()
        .input(0, &[1.0, f64::INFINITY])
        .gives(&resampling, &[&[1.0, f64::INFINITY, f64::INFINITY]]);
}

#[test]
fn gradients_match_finite_differences() {
    for interpolation in [Linear, Nearest(HalfUp)] {
        let resampling = Resampling::new(&plain(&[1, 2, 3, 4]), [5, 3], interpolation);
        let backward = resampling.plan_forward(&cpus()[0]).unwrap().backward();
        Check::within(1e-3).against_finite_differences(&resampling, &backward);
    }
}

#[test]
fn an_empty_result_passes_no_gradient() {
    let forward =
        Resampling::new(&plain(&[1, 2, 3]), [0], Linear).plan_forward(&cpus()[0]).unwrap();
    Check::exact().gives(&forward.backward(), &[&[0.0]]);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let src = plain(&[1, 2, 3]);
    let resampling = Resampling::new(&src, [6], Linear);
    let refusals = [
        (
            Resampling::new(&src, [6, 6], Linear),
            "output [6, 6] should have one value for each spatial axis of f32[1, 2, 3]",
        ),
        (
            Resampling::new(&plain(&[1, 2, 0]), [6], Linear),
            "f32[1, 2, 0] has nothing to fill f32[1, 2, 6]:any",
        ),
        (resampling.clone().scales(&[f32::NAN]), "scales [NaN] should be 1 finite values above 0"),
        (
            resampling.clone().scales(&[2.0, 2.0]),
            "scales [2.0, 2.0] should be 1 finite values above 0",
        ),
        (resampling.dst(&src), "dst is f32[1, 2, 3], but should have the dimensions [1, 2, 6]"),
    ];
    for (resampling, reason) in refusals {
        let error = resampling.plan_forward(&cpus()[0]).unwrap_err();
        assert_eq!(error.to_string(), format!("resampling: {reason}"));
    }
}
