//! The forward pass.

use super::network::{Layer, Network, Prepared, Sizes};
use super::number::*;
use crate::constants::rnn_direction;
use crate::primitives::prelude::*;
use crate::primitives::product::multiply;
use oxidnn_primitives::Primitive;

pub(super) fn translate(program: &mut Builder<'_>, network: &Network) -> Result<()> {
    let Sizes { steps, batch, layers, directions, gates, hidden, width, .. } = network.sizes;
    let (dst, gate_inputs) =
        (network.required(DST), program.floats(&[steps * batch, gates * hidden])?);
    let src = match &network.quantised {
        Some(quantised) => quantised.decoded(program, SRC, network.required(SRC))?,
        None => network.required(SRC),
    };
    let is_last_direct = directions == 1 && network.quantised.is_none();

    let mut results = Vec::new();
    for direction in 0..directions {
        let mut values = src;
        for layer in (0..layers).map(|index| Layer { index, direction }) {
            let bias = network.part(program, BIAS, layer)?.map(|bias| {
                let rows = program.part(bias, &[(2, 0..gates)])?;
                program.read_as(rows, &[1, gates * hidden])
            });
            let mut addend = bias.transpose()?;
            for (_, factors) in network.factors(program, layer, values)? {
                multiply(program, factors, addend, gate_inputs)?;
                addend = Some(gate_inputs);
            }
            let kept = network.in_workspace(program, layer)?;
            values = match kept {
                _ if is_last_direct && layer.index + 1 == layers => dst,
                Some([_, result]) => result,
                None => program.floats(&[steps, batch, width])?,
            };
            recur(program, network, layer, [gate_inputs, values], kept.map(|[record, _]| record))?;
        }
        results.push(values);
    }

    if let [first, second] = results[..]
        && network.settings.direction == rnn_direction::bidirectional_sum
    {
        let mut ops = vec![Op::add(second)];
        ops.extend(network.quantised.iter().flat_map(|own| own.encoding_of_sum(&program[dst])));
        return program.apply(first, &ops, dst);
    }
    for (direction, result) in results.into_iter().enumerate().filter(|_| !is_last_direct) {
        let side = network.side(program, dst, direction)?;
        program.apply(result, &encoding(network, &program[dst]), side)?;
    }
    Ok(())
}

/// The steps that give a state the form of `dst`.
fn encoding(network: &Network, dst: &MemoryDesc) -> Vec<Op> {
    network.quantised.iter().flat_map(|own| own.encoding(dst)).collect()
}

fn recur(
    program: &mut Builder<'_>,
    network: &Network,
    layer: Layer,
    [gate_inputs, result]: [TensorId; 2],
    record: Option<TensorId>,
) -> Result<()> {
    let Sizes { steps, batch, gates, hidden, .. } = network.sizes;
    let Prepared { recurrent, mut inputs, .. } = network.prepare(program, layer)?;
    inputs.insert(0, program.reshape(gate_inputs, &[steps, batch, gates * hidden])?);
    let descs = recurrent.infer()?;
    let states = &descs[1..descs.len() - usize::from(record.is_some())];
    let states = Vec::from_iter(states.iter().map(|desc| program.temporary(desc.row_major())));
    let outputs = Vec::from_iter([result].into_iter().chain(states.iter().copied()).chain(record));
    program.main(&recurrent, &inputs, &outputs)?;

    for (number, state) in [LAST_STATE, LAST_CELL_STATE].into_iter().zip(states) {
        if let Some(part) = network.part(program, number, layer)? {
            let (dims, ops) = (program[part].dims().to_vec(), encoding(network, &program[part]));
            program.reshape(state, &dims).and_then(|state| program.apply(state, &ops, part))?;
        }
    }
    Ok(())
}
