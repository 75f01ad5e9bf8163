//! The passes that recognise what transformers spell out.

use crate::{check, floats, noise, scalar};
use oxidnn::ops::*;
use oxidnn::{Model, Port};
use oxidnn_ops::{DataType, Device, Result, Tensor};

type Spelling = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

const HEADS: [usize; 4] = [2, 4, 5, 6];

/// The steps of a function of three tensors of heads, which must give the results of its eager run.
#[track_caller]
fn steps(function: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>) -> Vec<String> {
    let inputs = [1, 2, 3].map(|seed| noise(&HEADS, seed));
    check(&inputs, move |inputs| Ok(vec![function(&inputs[0], &inputs[1], &inputs[2])?]))
}

fn scores(query: &Tensor, key: &Tensor) -> Result<Tensor> {
    query.matmul(&key.transpose([0, 1, 3, 2])?)
}

/// The first query sees no key, and the others those before their own.
fn masked(scores: &Tensor, fill: f32) -> Result<Tensor> {
    let seen = Tensor::from_slice(&[5, 5], &Vec::from_iter((0..25).map(|at| at % 5 < at / 5)))?;
    seen.apply(Formula::Select, &[scores, &scalar(fill)])
}

#[test]
fn attention_is_one_step() {
    let spellings: [Spelling; 4] = [
        |q, k, v| {
            scores(q, k)?.div(&scalar(2.0))?.add(&noise(&[2, 1, 1, 5], 4))?.softmax(-1)?.matmul(v)
        },
        |q, k, v| scores(&q.mul(&scalar(0.5))?, k)?.softmax(3)?.matmul(v),
        |q, k, v| scores(q, k)?.map(Eltwise::Tanh)?.mul(&scalar(3.0))?.softmax(-1)?.matmul(v),
        |q, k, v| masked(&scores(q, k)?, f32::MIN)?.softmax(-1)?.matmul(v),
    ];
    for spelling in spellings {
        assert_eq!(steps(spelling), ["attention"]);
    }
}

#[test]
fn what_only_resembles_attention_stays() {
    let others: [Spelling; 3] = [
        |q, k, v| scores(q, k)?.softmax(2)?.matmul(v),
        |q, k, v| scores(q, k)?.relu()?.softmax(-1)?.matmul(v),
        |q, k, v| scores(&q.slice(0, 0..1)?, k)?.softmax(-1)?.matmul(v),
    ];
    for function in others {
        assert!(steps(function).contains(&"softmax".into()));
    }
}

#[test]
fn a_query_that_sees_no_key_keeps_its_spelled_out_meaning() {
    let zeroed = |q: &Tensor, k: &Tensor, v: &Tensor| {
        let weights = masked(&scores(q, k)?, f32::NEG_INFINITY)?.softmax(-1)?;
        let is_nan = weights.apply(Formula::NotEqual, &[&weights])?;
        is_nan.apply(Formula::Select, &[&scalar(0.0), &weights])?.matmul(v)
    };
    assert_eq!(steps(zeroed), ["attention"]);

    let model = Model::from_fn(&Device::cpu().unwrap(), vec![Port::new("x", DataType::F32)], |x| {
        Ok(vec![masked(&scores(&x[0], &x[0])?, f32::NEG_INFINITY)?.softmax(-1)?.matmul(&x[0])?])
    });
    let got = floats(&model.run(&[&noise(&HEADS, 1)]).unwrap()[0]);
    assert!(got.iter().enumerate().all(|(at, value)| value.is_nan() == (at % 30 < 6)));
}

#[test]
fn rotary_embedding_is_one_step() {
    fn turned(x: &Tensor, sign: f32) -> Result<Tensor> {
        let swapped =
            x.slice(3, 3..6)?.mul(&scalar(sign))?.apply(Concat::new(3), &[&x.slice(3, 0..3)?])?;
        x.mul(&noise(&[5, 6], 4))?.add(&swapped.mul(&noise(&[5, 6], 5))?)
    }
    assert_eq!(steps(|x, _, _| turned(x, -1.0)), ["rotary embedding"]);
    assert!(steps(|x, _, _| turned(x, 2.0)).len() > 1);
}

#[test]
fn a_gate_and_a_residual_cost_no_step() {
    assert_eq!(steps(|x, gate, _| gate.map(Eltwise::Silu)?.mul(x)), ["gated+silu"]);
    let with_sum = check(&[noise(&HEADS, 1), noise(&HEADS, 2)], |inputs| {
        let sum = inputs[0].add(&inputs[1])?;
        Ok(vec![sum.apply(LayerNorm::new().rms(true), &[])?, sum])
    });
    assert_eq!(with_sum, ["add+rms norm"]);
}

#[test]
fn group_norm_is_one_step() {
    let spelled = |x: &Tensor, _: &Tensor, _: &Tensor| {
        let (ones, zeros) = (Tensor::full(&[2], 1f32)?, Tensor::full(&[2], 0f32)?);
        let groups = x.reshape([2, 2, -1])?.instance_norm(&ones, &zeros, 1e-5)?;
        groups.reshape([2, 4, 5, 6])?.mul(&noise(&[4, 1, 1], 4))?.add(&noise(&[4, 1, 1], 5))
    };
    assert_eq!(steps(spelled), ["group norm"]);
}
