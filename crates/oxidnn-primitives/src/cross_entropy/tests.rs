use crate::testing::{self, Check, any_layout, around_lanes, cpus, implementations, plain};
use crate::{CrossEntropy, DataType, MemoryDesc};
use proptest::{prelude::*, sample::select};

const INF: f64 = f64::INFINITY;

fn loss_of(logits: &MemoryDesc) -> CrossEntropy {
    CrossEntropy::new(logits, &plain(&logits.dims()[..1]).with_type(DataType::I64))
}

#[test]
fn matches_the_reference() {
    let sizes = (select(&[1, 2, 7, 300]), prop_oneof![around_lanes(), Just(1000)]);
    let logits = (sizes, select(&[DataType::F32, DataType::F32, DataType::Bf16]))
        .prop_flat_map(|((batch, classes), own)| any_layout(&[batch, classes], own));
    let cases = (logits, select(&[0.0, 0.1, 1.0]), select(&[None, Some(-100), Some(0)]));
    testing::for_all(40, cases, |(logits, smoothing, ignored)| {
        let values = Vec::from_iter(testing::random(7, 1013, false).iter().map(|x| x * 12.0));
        let last = logits.dims()[1] as i64 - 1;
        let labels = [last, ignored.unwrap_or(0), last / 2].map(|label| label as f64);
        let loss = loss_of(&logits).smoothing(smoothing).ignored_label(ignored);
        Check::within(2e-6).input(0, &values).input(1, &labels).against_reference(&loss);
        let backward = Check::within(2e-6).input(0, &[logits.dims()[0] as f64]).input(1, &values);
        backward.input(2, &labels).against_reference(&loss.backward());
    });
}

#[test]
fn a_class_that_is_ruled_out_costs_nothing_unless_it_is_a_target() {
    for classes in [3, 20_000] {
        let mut logits = vec![-INF; classes];
        logits[1..3].fill(5.0);
        let loss = loss_of(&plain(&[1, classes]));
        let labelled = |label| Check::within(1e-6).input(0, &logits).input(1, &[label]);
        labelled(1.0).gives(&loss, &[&[2f64.ln()]]);
        labelled(0.0).gives(&loss, &[&[INF]]);
        labelled(1.0).gives(&loss.clone().smoothing(0.1), &[&[INF]]);
        labelled(0.0).gives(&loss.smoothing(1.0), &[&[INF]]);
    }
}

#[test]
fn a_line_without_a_finite_maximum_gives_nan() {
    for (odd_one, others) in [(f64::NAN, 1.0), (INF, 1.0), (-INF, -INF)] {
        let mut logits = vec![others; 67];
        logits[66] = odd_one;
        let loss = loss_of(&plain(&[1, 67])).smoothing(0.1);
        Check::exact().input(0, &logits).input(1, &[0.0]).gives(&loss, &[&[f64::NAN]]);
        Check::exact().input(1, &logits).input(2, &[0.0]).gives(&loss.backward(), &[&[f64::NAN]]);
    }
}

#[test]
fn a_confident_sample_keeps_its_small_loss_and_gradient() {
    let (loss, logits, rest) = (loss_of(&plain(&[1, 2])), [0f32, 20.0], (-20f32).exp());
    for cpu in cpus() {
        let (mut got, mut slopes) = ([0f32], [0f32; 2]);
        let inputs = [(&[1f32]).into(), (&logits).into(), (&[1i64]).into()];
        let (forward, backward) = (loss.plan_forward(cpu), loss.clone().backward().plan(cpu));
        forward.unwrap().execute(cpu, &inputs[1..], &mut [(&mut got).into()]).unwrap();
        backward.unwrap().execute(cpu, &inputs, &mut [(&mut slopes).into()]).unwrap();
        let ratios = [got[0], slopes[0], -slopes[1]].map(|own| f64::from(own / rest));
        testing::assert_close(&ratios, &[1.0; 3], 1e-6, cpu);
    }
}

#[test]
fn a_label_that_is_no_class_is_refused() {
    let cpu = &cpus()[0];
    for plan in implementations(&loss_of(&plain(&[2, 3])).ignored_label(Some(-100)), cpu, &[]) {
        for label in [-1i64, 3] {
            let labels = [-100, label];
            let inputs = [(&[0f32; 6]).into(), (&labels).into()];
            let error = plan.execute(cpu, &inputs, &mut [(&mut [0f32]).into()]).unwrap_err();
            assert_eq!(
                error.to_string(),
                format!(
                    "cross-entropy: the label {label} of sample 1 is not one of the classes 0..3"
                )
            );
        }
    }
}
