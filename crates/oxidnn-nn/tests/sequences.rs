//! The layers of sequence models against their formulas, in both passes.

use oxidnn_nn::nn::{
    Gated, GroupNorm, Layer, Mode, MultiheadAttention, Random, Recurrent, RmsNorm, Rotary,
};
use oxidnn_ops::ops::{self, Concat, Eltwise, Reduce, ReduceOp, Scoring};
use oxidnn_ops::{Result, Tensor};

const TRAIN: Mode = Mode::Train { seed: 0 };

#[track_caller]
fn assert_close(got: &Tensor, wanted: &Tensor) {
    assert_eq!(got.dims(), wanted.dims());
    let [got, wanted] = [got, wanted].map(|own| own.to_vec::<f32>().unwrap());
    let is_close = |(got, wanted): (&f32, &f32)| (got - wanted).abs() < 2e-5 * (1.0 + wanted.abs());
    assert!(got.iter().zip(&wanted).all(is_close), "{got:?} is not {wanted:?}");
}

/// Checks that two results of `layer` are the same, and give its parameters the same gradients.
#[track_caller]
fn assert_same(layer: &dyn Layer, got: &Tensor, wanted: &Tensor) {
    assert_close(got, wanted);
    let slopes = Random::new(9).normal(got.dims(), 1.0).unwrap();
    let [got, wanted] = [got, wanted].map(|result| {
        result.backward_with(&slopes).unwrap();
        Vec::from_iter(layer.parameters().iter().map(|(_, own)| own.take_grad().unwrap()))
    });
    got.iter().zip(&wanted).for_each(|(got, wanted)| assert_close(got, wanted));
}

fn read(layer: &dyn Layer, name: &str) -> Tensor {
    layer.parameters().get(name).unwrap().tracked()
}

fn linear(x: &Tensor, layer: &dyn Layer, [weight, bias]: [&str; 2]) -> Result<Tensor> {
    x.apply(ops::Linear::new(), &[&read(layer, weight), &read(layer, bias)])
}

fn join(parts: &[Tensor], axis: isize) -> Result<Tensor> {
    parts[0].apply(Concat::new(axis), &Vec::from_iter(&parts[1..]))
}

#[test]
fn attention_projects_turns_and_masks() -> Result<()> {
    let (random, rotary) = (&mut Random::new(0), Rotary::new(4, 9, 100.0)?);
    let layer = MultiheadAttention::grouped(12, 2, 1, random)?
        .scoring(Scoring::new().causal())
        .rotary(rotary.clone());
    let (input, context) = (random.normal(&[2, 3, 12], 1.0)?, random.normal(&[2, 3, 12], 1.0)?);
    let hidden = f32::NEG_INFINITY;
    let causal =
        Tensor::from_slice(&[3, 3], &[0.0, hidden, hidden, 0.0, 0.0, hidden, 0.0, 0.0, 0.0])?;
    for context in [None, Some(&context)] {
        let project = |x| linear(x, &layer, ["in_proj_weight", "in_proj_bias"]);
        let (own, other) = (project(&input)?, project(context.unwrap_or(&input))?);
        let query = rotary.forward(&own.slice(2, 0..12)?.split_heads(2)?, TRAIN)?;
        let key = rotary.forward(&other.slice(2, 12..18)?.split_heads(1)?, TRAIN)?;
        let scores = query.matmul(&key.transpose([0, 1, 3, 2])?)?;
        let scores = scores.map(Eltwise::Linear { scale: 6f32.powf(-0.5), shift: 0.0 })?;
        let weights = scores.add(&causal)?.softmax(-1)?;
        let mixed = weights.matmul(&other.slice(2, 18..24)?.split_heads(1)?)?.join_heads()?;
        let wanted = linear(&mixed, &layer, ["out_proj.weight", "out_proj.bias"])?;
        assert_same(&layer, &layer.attend(&input, context, &[], TRAIN)?, &wanted);
    }
    assert!(MultiheadAttention::new(10, 4, random).is_err());
    Ok(())
}

#[test]
fn rotary_turns_each_pair_at_its_own_speed() -> Result<()> {
    let (rotary, x) =
        (Rotary::new(4, 4, 100.0)?, Tensor::from_slice(&[1, 4], &[1f32, 1.0, 0.0, 0.0])?);
    let wanted = [3f32.cos(), 0.3f32.cos(), 3f32.sin(), 0.3f32.sin()];
    assert_close(&rotary.forward_from(&x, 3)?, &Tensor::from_slice(&[1, 4], &wanted)?);
    let error = rotary.forward_from(&x, 4).unwrap_err().to_string();
    assert_eq!(error, "rotary embedding: it has 4 positions, but needs 5");
    Ok(())
}

/// One direction of one layer of an LSTM with a projection, or of a GRU. It gives the state after each step.
fn by_steps(layer: &Recurrent, suffix: &str, x: &Tensor, width: usize) -> Result<Tensor> {
    let names = |kind| ["weight", "bias"].map(|own| format!("{own}_{kind}{suffix}"));
    let (steps, batch, mut states) = (x.dims()[0], x.dims()[1], Vec::new());
    let [mut state, mut cell] = [width, 5].map(|len| Tensor::full(&[1, batch, len], 0f32).unwrap());
    let is_reverse = suffix.ends_with("reverse");
    for step in (0..steps).map(|at| if is_reverse { steps - 1 - at } else { at }) {
        let of_input =
            linear(&x.slice(0, step..step + 1)?, layer, names("ih").each_ref().map(|own| &**own))?;
        let of_state = linear(&state, layer, names("hh").each_ref().map(|own| &**own))?;
        let part = |all: &Tensor, at: usize| all.slice(2, 5 * at..5 * (at + 1)).unwrap();
        let gate = |at, function| part(&of_input, at).add(&part(&of_state, at))?.map(function);
        let (first, second) = (gate(0, Eltwise::Sigmoid)?, gate(1, Eltwise::Sigmoid)?);
        state = if of_input.dims()[2] == 20 {
            cell = second.mul(&cell)?.add(&first.mul(&gate(2, Eltwise::Tanh)?)?)?;
            let wide = gate(3, Eltwise::Sigmoid)?.mul(&cell.map(Eltwise::Tanh)?)?;
            wide.apply(ops::Linear::new(), &[&read(layer, &format!("weight_hr{suffix}"))])?
        } else {
            let new =
                part(&of_input, 2).add(&first.mul(&part(&of_state, 2))?)?.map(Eltwise::Tanh)?;
            new.add(&second.mul(&state.sub(&new)?)?)?
        };
        states.insert(if is_reverse { 0 } else { states.len() }, state.clone());
    }
    join(&states, 0)
}

#[test]
fn stacked_recurrent_layers_follow_pytorchs_names_and_formulas() -> Result<()> {
    let random = &mut Random::new(0);
    let input = random.normal(&[4, 2, 7], 1.0)?;
    for (builder, width) in [(Recurrent::lstm(7, 5).projection(3), 3), (Recurrent::gru(7, 5), 5)] {
        let layer = builder.layers(2).bidirectional().build(random)?;
        let wanted = (0..2).try_fold(input.clone(), |x, at| {
            let run = |way| by_steps(&layer, &format!("_l{at}{way}"), &x, width);
            join(&[run("")?, run("_reverse")?], 2)
        })?;
        assert_same(&layer, &layer.forward(&input, TRAIN)?, &wanted);
    }
    assert!(Recurrent::gru(7, 5).peepholes().build(random).is_err());
    Ok(())
}

#[test]
fn a_recurrent_layer_goes_on_from_its_states() -> Result<()> {
    let random = &mut Random::new(0);
    let layer = Recurrent::lstm(3, 4).layers(2).peepholes().without_bias().build(random)?;
    let input = random.normal(&[5, 2, 3], 1.0)?;
    // The first two steps, as a sequence that ends early.
    let lengths = Tensor::from_slice(&[2], &[2i64, 2])?;
    let (first, states) = layer.forward_from(&input, &[], Some(&lengths), TRAIN)?;
    let (second, _) = layer.forward_from(&input.slice(0, 2..5)?, &states, None, TRAIN)?;
    assert_same(
        &layer,
        &join(&[first.slice(0, 0..2)?, second], 0)?,
        &layer.forward(&input, TRAIN)?,
    );
    assert!(layer.forward_from(&input, &states[..1], None, TRAIN).is_err());
    Ok(())
}

#[test]
fn norms_and_gates() -> Result<()> {
    let (x, other) =
        (Random::new(0).normal(&[2, 6, 4], 1.0)?, Random::new(1).normal(&[2, 6, 4], 1.0)?);
    let mean = |x: &Tensor| x.apply(Reduce::new(ReduceOp::Mean, [-1]), &[]);
    let scaled = |x: &Tensor| {
        let squares = mean(&x.mul(x)?)?.map(Eltwise::Linear { scale: 1.0, shift: 0.1 })?;
        x.div(&squares.map(Eltwise::Sqrt)?)
    };

    let rms = RmsNorm::new([4])?.epsilon(0.1);
    let (normalised, sum) = rms.forward_sum(&x, &other, TRAIN)?;
    assert_close(&sum, &x.add(&other)?);
    assert_same(&rms, &normalised, &scaled(&sum.detach())?.mul(&read(&rms, "weight"))?);

    let (norm, groups) = (GroupNorm::new(3, 6)?.epsilon(0.1), x.reshape([2, 3, 8])?);
    let [weight, bias] = ["weight", "bias"].map(|name| read(&norm, name).reshape([6, 1]));
    let wanted =
        scaled(&groups.sub(&mean(&groups)?)?)?.reshape([2, 6, 4])?.mul(&weight?)?.add(&bias?)?;
    assert_same(&norm, &norm.forward(&x, TRAIN)?, &wanted);
    assert!(GroupNorm::new(4, 6).is_err());

    let wanted = x.slice(2, 0..2)?.mul(&x.slice(2, 2..4)?.map(Eltwise::Silu)?)?;
    assert_close(&Gated(Eltwise::Silu).forward(&x, TRAIN)?, &wanted);
    Ok(())
}
