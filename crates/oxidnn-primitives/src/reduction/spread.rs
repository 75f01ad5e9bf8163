//! The gradient of a reduction, as elementwise passes that broadcast each result over its values.

use super::{ReduceOp, Reducer, Reduction};
use crate::elementwise::engine::{Engine, Target, TileFn, TileOperands};
use crate::elementwise::lanes::map_lanes;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{DataType, Isa, Request};
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::{F32, Simd, dispatch};

/// A [`TileFn`] of the operands with these indices.
macro_rules! formula {
    (|$($name:ident = $index:literal),+| $body:expr) => {
        move |isa: Isa, operands: &mut TileOperands<'_>, dst: &mut [f32]| {
            let [$($name),+] = operands.get([$($index),+]);
            dispatch!(isa, |simd| map_lanes!(simd, dst, |$($name = $name),+| $body))
        }
    };
}

/// `yes` where `x` equals `value`, and `no` elsewhere.
#[inline(always)]
fn if_equal<S: Simd>(x: F32<S>, value: f32, yes: F32<S>, no: F32<S>) -> F32<S> {
    x.eq(x.simd().splat(value)).select(yes, no)
}

/// 1 where `a` equals `b`, and 0 elsewhere.
#[inline(always)]
fn indicator<S: Simd>(a: F32<S>, b: F32<S>) -> F32<S> {
    a.eq(b).select(a.simd().splat(1.0), a.simd().splat(0.0))
}

#[inline(always)]
fn is<S: Simd>(x: F32<S>, value: f32) -> F32<S> {
    indicator(x, x.simd().splat(value))
}

/// ±1, or `x` itself if that is 0 or NaN.
#[inline(always)]
fn sign<S: Simd>(x: F32<S>) -> F32<S> {
    x.abs().gt(x.simd().splat(0.0)).select(x.simd().splat(1.0).times_sign_of(x), x)
}

pub(super) fn plan(reduction: &Reduction, call: &Call) -> Result<Choice, Decline> {
    let op = reduction.op;
    Ok(match op {
        ReduceOp::Sum | ReduceOp::Mean => {
            let len = call.outputs[0].element_count() / call.inputs[0].element_count();
            let slope = if op == ReduceOp::Mean { (len as f32).recip() } else { 1.0 };
            Engine::choice(call, 1, formula!(|diff = 0| diff * slope))
        }
        ReduceOp::SumOfSquares => {
            Engine::choice(call, 2, formula!(|diff = 0, x = 1| diff * x * 2.0))
        }
        ReduceOp::L1 => Engine::choice(call, 2, formula!(|diff = 0, x = 1| diff * sign(x))),
        _ => plan_with_totals(reduction, call),
    })
}

/// The operations whose slopes depend on all the values of a result.
fn plan_with_totals(reduction: &Reduction, call: &Call) -> Choice {
    let (op, axes) = (reduction.op, &reduction.axes);
    let src = call.inputs[1].compact().f32();
    let order = src.axis_order();
    let dst = call.inputs[0].in_order(&order).f32();
    let engine = Engine::new(&[dst.clone(), src.clone(), dst.clone()], src.dims(), &order);
    let [forward, sum] = [op, ReduceOp::Sum].map(|op| Reducer::new(&src, op, axes));
    let scratch = 2 * dst.element_count() + forward.scratch_len().max(sum.scratch_len());

    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, src, diff_src) =
            (args.input::<f32>(0), args.input::<f32>(1), args.output::<f32>(0));
        let Args { isa, mut workers, scratch, .. } = args;
        let (results, scratch) = scratch.split_at_mut(diff_dst.len());
        let (counts, scratch) = scratch.split_at_mut(diff_dst.len());
        let workers = &mut workers;
        // Until the last pass, `diff_src` holds the terms that are to be reduced.
        let pass =
            |workers: &mut _, [first, last]: [&[f32]; 2], to: &mut [f32], formula: &dyn TileFn| {
                let target = Target {
                    bytes: cast_slice_mut(to),
                    data_type: DataType::F32,
                    request: Request::Write,
                };
                engine.run(
                    isa,
                    workers,
                    &|index| cast_slice([first, src, last][index]),
                    target,
                    formula,
                );
            };
        match op {
            ReduceOp::L2 => {
                forward.run(isa, workers, src, results, scratch, false);
                let formula = formula!(|diff = 0, x = 1, norm = 2| diff * if_equal(norm, 0.0, norm, x / norm));
                pass(workers, [diff_dst, results], diff_src, &formula);
            }
            ReduceOp::Product => {
                pass(workers, [&[], &[]], diff_src, &formula!(|x = 1| x + is(x, 0.0)));
                forward.run(isa, workers, diff_src, results, scratch, false);
                pass(workers, [&[], &[]], diff_src, &formula!(|x = 1| is(x, 0.0)));
                sum.run(isa, workers, diff_src, counts, scratch, false);
                results.iter_mut().zip(diff_dst).for_each(|(product, diff)| *product *= diff);
                let formula = formula!(|weight = 0, x = 1, zeros = 2| {
                    if_equal(zeros, 0.0, weight / x, weight * is(x, 0.0) * is(zeros, 1.0))
                });
                pass(workers, [results, counts], diff_src, &formula);
            }
            _ => {
                forward.run(isa, workers, src, results, scratch, false);
                pass(
                    workers,
                    [&[], results],
                    diff_src,
                    &formula!(|x = 1, extreme = 2| indicator(x, extreme)),
                );
                sum.run(isa, workers, diff_src, counts, scratch, false);
                counts.iter_mut().zip(diff_dst).for_each(|(ties, diff)| *ties = diff / *ties);
                let formula =
                    formula!(|share = 0, x = 1, extreme = 2| share * indicator(x, extreme));
                pass(workers, [counts, results], diff_src, &formula);
            }
        }
    };
    Choice::new(kernel, vec![dst, src.clone()], vec![src])
        .shared_scratch(scratch)
        .thread_scratch(Engine::THREAD_SCRATCH)
}
