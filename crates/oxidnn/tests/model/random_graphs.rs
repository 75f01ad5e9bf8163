//! Views, layouts, work in place and the reuse of memory, on random graphs.

use crate::{check, noise};
use oxidnn::ops::*;
use oxidnn_ops::{Layout, Result, Tensor};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Every value has these dimensions, so that any two can be combined.
const DIMS: [usize; 4] = [2, 4, 4, 4];
const KINDS: u8 = 18;

fn apply(kind: u8, a: &Tensor, b: &Tensor, seed: u32) -> Result<Tensor> {
    let weights =
        |dims: &[usize]| noise(dims, seed).map(Eltwise::Linear { scale: 0.3, shift: 0.0 });
    match kind {
        0 => a.map(Eltwise::Tanh),
        1 => a.relu(),
        2 => a.add(b),
        3 => a.sub(b),
        4 => a.apply(Sum::new(), &[b, a]),
        5 => a.apply(Conv::new().padding([1, 1]), &[&weights(&[4, 4, 3, 3])?]),
        6 => a.apply(Conv::new(), &[&weights(&[4, 4, 1, 1])?])?.add(b),
        7 => a.matmul(&weights(&[4, 4])?)?.add(b),
        8 => a.transpose([0, 3, 1, 2]),
        9 => a.apply(Slice::new(2, 3, 4).step(-1), &[]),
        10 => a.slice(1, 2..3)?.broadcast_to(&DIMS),
        11 => a.apply(Concat::new(0), &[b])?.slice(0, 1..3),
        12 => a.flatten()?.map(Eltwise::Softsign)?.reshape([2, 4, 4, 4]),
        13 => a.to_layout(Layout::ChannelBlocks(8)),
        14 => a
            .apply(Linear::new().flatten(true), &[&weights(&[64, 64])?])?
            .reshape([2, 4, 4, 4])?
            .softmax(1),
        15 => a
            .relu()?
            .apply(Concat::new(0), &[b, &b.map(Eltwise::Tanh)?])?
            .apply(Slice::new(0, 1, 2).step(3), &[]),
        16 => a.apply(Concat::new(1), &[b])?.apply(Conv::new(), &[&weights(&[4, 8, 1, 1])?]),
        _ => a.apply(Pool::new(PoolKind::Max, [3, 3]).padding([1, 1]), &[]),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Nodes and outputs name values by how far back they are.
    #[test]
    fn a_model_gives_the_results_of_its_function(
        nodes in vec((0..KINDS, 0..3usize, 0..6usize), 0..20),
        outputs in vec(0..8usize, 1..4),
    ) {
        let inputs = [noise(&DIMS, 1), noise(&DIMS, 2).transpose([0, 2, 3, 1]).unwrap()];
        check(&inputs, move |inputs| {
            let back = |values: &[Tensor], steps: usize| values[values.len() - 1 - steps % values.len()].clone();
            let mut values = inputs.to_vec();
            for (seed, &(kind, a, b)) in (3..).zip(&nodes) {
                values.push(apply(kind, &back(&values, a), &back(&values, b), seed)?);
            }
            Ok(outputs.iter().map(|&steps| back(&values, steps)).collect())
        });
    }
}
