//! The contract, on the CPU.

use super::*;
use crate::Error;
use crate::kernel::Registry;
use std::any::Any;
use std::collections::HashSet;

#[test]
fn every_registered_operator_has_a_sample() {
    let calls = samples().into_iter().flat_map(|sample| calls(&sample, sample.case.clone(), PLAIN));
    let reached: HashSet<_> = calls.map(|call| (&*call.op as &dyn Any).type_id()).collect();
    let registry = Registry::builtin();
    let missed = registry.operators().filter(|(id, _)| !reached.contains(id));
    let missed: Vec<&str> = missed.map(|(_, name)| name).collect();
    assert!(missed.is_empty(), "no sample reaches {missed:?}");
}

#[test]
fn every_request_works_in_every_layout() {
    check_every_request(&Device::cpu().unwrap());
}

#[test]
fn every_request_works_in_bf16() {
    let narrow = |input: &Tensor| match input.data_type() {
        DataType::F32 => input.cast(DataType::Bf16).unwrap(),
        _ => input.clone(),
    };
    check_requests(narrow, PLAIN);
}

#[test]
fn every_gradient_agrees_with_finite_differences() {
    for Sample { case, slopes, constants } in samples() {
        if slopes == Slopes::Refused {
            let answer = case.op.gradients(&case.descs());
            assert!(matches!(answer, Err(Error::Unsupported { .. })), "{case:?}: {answer:?}");
            continue;
        }
        let mut reached = constants;
        for (call, Gradient { of_inputs, of_outputs, .. }) in case.backward(PLAIN) {
            for (gradient, index) in call.run().iter().zip(of_inputs) {
                assert_eq!(gradient.desc().any(), case.inputs[index].desc().any(), "{call:?}");
                if slopes == Slopes::True {
                    check_slopes(&case, &of_outputs, index, &values(gradient));
                }
                reached.push(index);
            }
        }
        reached.sort_unstable();
        let floats = (0..case.inputs.len()).filter(|&at| case.inputs[at].data_type().is_float());
        assert_eq!(reached, Vec::from_iter(floats), "the inputs with gradients, of {case:?}");
    }
}

/// Each slope should lie between the differences to either side, which also holds near a kink.
fn check_slopes(case: &Case, outputs: &[usize], index: usize, slopes: &[f64]) {
    const STEP: f64 = 1.0 / 512.0;
    let joined = |case: &Case, map: fn(&Tensor) -> Tensor| {
        let results = case.run();
        Vec::from_iter(outputs.iter().flat_map(|&output| values(&map(&results[output]))))
    };
    let (weights, input) = (joined(case, weights_for), &case.inputs[index]);
    let (result, centre) = (joined(case, Tensor::clone), values(input));
    for (element, &slope) in slopes.iter().enumerate() {
        let [before, after] = [-STEP, STEP].map(|step| {
            let (mut moved, mut case) = (centre.clone(), case.clone());
            moved[element] += step;
            let moved = Tensor::from_slice(input.dims(), &moved).unwrap();
            case.inputs[index] = moved.cast(input.data_type()).unwrap();
            let changes = joined(&case, Tensor::clone).into_iter().zip(&result).zip(&weights);
            let changed = changes.filter(|((new, old), _)| new != *old);
            changed.map(|((new, old), weight)| (new - old) * weight).sum::<f64>() / step
        });
        let margin = 2e-3 * (1.0 + slope.abs());
        assert!(
            (before.min(after) - margin..=before.max(after) + margin).contains(&slope),
            "{case:?}: element {element} of input {index} has {slope}, not {before} to {after}"
        );
    }
}
