use crate::testing::{self, Check, any_layout, cpus, plain, random};
use crate::{Attention, DataType, MemoryDesc, Plan, Precision, Primitive, Scoring, Undefined};
use proptest::{option, prelude::*, sample::select};

const HIDDEN: f64 = f64::NEG_INFINITY;
const LOWEST: f64 = f32::MIN as f64;

fn self_attention(scoring: Scoring, dims: &[usize]) -> Attention {
    Attention::new(scoring, &plain(dims), &plain(dims), &plain(dims))
}

/// `inputs` are the values of some of the forward pass's.
fn check_both_ways(attention: &Attention, inputs: &[(usize, Vec<f64>)], tolerance: f64) {
    let (attention, cpu) = (attention.clone().keep_statistics(), &cpus()[0]);
    let given = |check: Check, shift: usize| {
        inputs.iter().fold(check, |check, (index, values)| check.input(index + shift, values))
    };
    let factors = |check: Check, shift: usize| {
        let count = |index: usize| attention.factors[index].element_count();
        (0..3).fold(check, |check, at| check.input(at + shift, &random(at, count(at), false)))
    };
    let forward = given(factors(Check::within(tolerance), 0), 0);
    forward.against_reference(&attention);
    let reference = testing::implementations(&attention, cpu, &[]).pop().unwrap();
    let results = forward.results(&reference, cpu, &[]);
    let backward = given(factors(Check::within(10.0 * tolerance), 3), 3);
    backward.input(1, &results[0]).input(2, &results[1]).against_reference(&reference.backward());
}

fn scorings() -> impl Strategy<Value = Scoring> {
    let reach = || option::of(select(&[0, 3, 70]));
    let fills = select(&[f32::NEG_INFINITY, f32::MIN, -3.0]);
    (reach(), reach(), option::of(0..3usize), fills, any::<[bool; 2]>()).prop_map(
        |(before, after, first, fill, [has_cap, has_scale])| {
            let scoring = Scoring::new().window([before, after]).first_position(first).fill(fill);
            let scoring = if has_cap { scoring.soft_cap(0.7) } else { scoring };
            if has_scale { scoring.scale(0.8) } else { scoring }
        },
    )
}

#[test]
fn matches_the_reference() {
    let heads = select(&[[1, 1, 1], [2, 2, 1], [1, 4, 2], [2, 1, 1]]);
    let positions = select(&[[1, 1], [1, 270], [3, 40], [7, 9], [17, 101], [67, 30], [70, 110]]);
    let depths = select(&[[1, 3], [5, 16], [16, 16], [16, 32], [17, 9]]);
    let operand = || option::of(any::<[bool; 4]>());
    let cases = (heads, positions, depths).prop_flat_map(
        |([batch, heads, key_heads], [queries, keys], [depth, value_depth])| {
            let layout = |dims: [usize; 4]| any_layout(&dims, DataType::F32);
            let query = layout([batch, heads, queries, depth]);
            (
                query,
                layout([batch, key_heads, keys, depth]),
                layout([batch, key_heads, keys, value_depth]),
            )
        },
    );
    let cases = (cases, scorings(), operand(), operand(), option::of(0..9usize), operand());
    testing::for_all(90, cases, |((query, key, value), scoring, mask, bias, lengths, kept)| {
        let (mut attention, mut inputs) = (Attention::new(scoring, &query, &key, &value), vec![]);
        let scores = [query.dims()[0], query.dims()[1], query.dims()[2], key.dims()[2]];
        let dims = |varies: [bool; 4]| {
            plain(&[0, 1, 2, 3].map(|at| if varies[at] { scores[at] } else { 1 }))
        };
        if let Some(varies) = mask {
            attention = attention.mask(&dims(varies).with_type(DataType::Bool));
            inputs.push((3, vec![1.0, 1.0, 0.0, 1.0, 0.0, 1.0, 1.0]));
        }
        if let Some(varies) = bias {
            attention = attention.bias(&dims(varies));
            inputs.push((3 + inputs.len(), vec![0.5, 0.0, -2.0, HIDDEN, 1.0]));
        }
        if let Some(length) = lengths {
            attention = attention.lengths(&plain(&scores[..1]).with_type(DataType::I32));
            inputs
                .push((3 + inputs.len(), vec![(scores[3] * length / 8) as f64, scores[3] as f64]));
        }
        if let Some(varies) = kept {
            attention = attention.dropout(&dims(varies).with_type(DataType::Bool), 0.3);
            inputs.push((
                3 + inputs.len(),
                vec![1.0, 0.0, 1.0, 1.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0],
            ));
        }
        check_both_ways(&attention, &inputs, 4e-6);
    });
}

#[test]
fn one_long_head_is_shared_out() {
    check_both_ways(&self_attention(Scoring::new().causal(), &[520, 4]), &[], 4e-6);
}

#[test]
fn very_deep_heads_take_several_stretches() {
    for queries in [1, 5] {
        let keys = plain(&[7, 800]);
        check_both_ways(
            &Attention::new(Scoring::new(), &plain(&[queries, 800]), &keys, &keys),
            &[],
            1e-5,
        );
    }
}

#[test]
fn bf16_is_close() {
    let attention =
        self_attention(Scoring::new().causal(), &[1, 2, 71, 49]).precision(Precision::Bf16);
    check_both_ways(&attention, &[], 8e-3);
    for cpu in cpus().iter().filter(|cpu| cpu.isa().has_bf16()) {
        assert_eq!(attention.plan_forward(cpu).unwrap().arithmetic(), "bf16");
    }
}

#[test]
fn whole_tiles_may_be_hidden_in_any_way() {
    // The first query sees nothing, and the others only keys in the middle.
    let (query, keys) = (plain(&[70, 8]), plain(&[330, 8]));
    let sees = |at: usize| at >= 330 && (120..150).contains(&(at % 330));
    let values =
        |seen, hidden| Vec::from_iter((0..70 * 330).map(|at| if sees(at) { seen } else { hidden }));
    let scores = plain(&[70, 330]);
    for hidden in [HIDDEN, LOWEST] {
        let attention = Attention::new(Scoring::new().fill(hidden as f32), &query, &keys, &keys);
        let masked = attention.clone().mask(&scores.with_type(DataType::Bool));
        check_both_ways(&masked, &[(3, values(1.0, 0.0))], 4e-6);
        check_both_ways(&attention.bias(&scores), &[(3, values(0.0, hidden))], 4e-6);
    }
}

#[test]
fn the_gradients_match_finite_differences() {
    let scoring = Scoring::new().causal().first_position(None).soft_cap(0.9).scale(1.5);
    let (query, keys) = (plain(&[1, 4, 3, 2]), plain(&[1, 2, 5, 2]));
    let attention =
        Attention::new(scoring, &query, &keys, &keys).bias(&plain(&[4, 1, 5])).keep_statistics();
    let backward = attention.plan_forward(&cpus()[0]).unwrap().backward();
    Check::within(1e-3).against_finite_differences(&attention, &backward);
}

#[test]
fn dropout_follows_the_softmax() {
    let kept = plain(&[2, 2]).with_type(DataType::Bool);
    let attention = self_attention(Scoring::new(), &[2, 1]).dropout(&kept, 0.75);
    let check = Check::within(1e-6).input(1, &[1.0]).input(2, &[10.0, 20.0]);
    check.input(3, &[1.0, 0.0, 1.0, 1.0]).gives(&attention, &[&[20.0, 60.0]]);
}

#[test]
fn an_undefined_softmax_gives_what_was_asked_for() {
    let nan = f64::NAN;
    let answers = [
        (Undefined::ZerosIfNoKey, [0.0, nan]),
        (Undefined::Nan, [nan; 2]),
        (Undefined::Zeros, [0.0; 2]),
    ];
    for (undefined, [no_key, not_a_number]) in answers {
        let attention =
            self_attention(Scoring::new().undefined(undefined), &[3, 16]).bias(&plain(&[3, 1]));
        let rows = [no_key, not_a_number, 2.0].map(|value| [value; 16]);
        let check = Check::within(1e-6).input(2, &[2.0]).input(3, &[HIDDEN, nan, LOWEST]);
        check.gives(&attention, &[rows.as_flattened()]);
    }
}

#[test]
fn a_key_that_is_not_finite_reaches_only_the_queries_that_see_it() {
    let attention = self_attention(Scoring::new().causal(), &[3, 16]);
    for (input, bad) in [(1, f64::NAN), (2, f64::NAN), (2, f64::INFINITY)] {
        let rows = [[1.0; 16], [1.0; 16], [bad; 16]];
        let check =
            Check::within(1e-6).input(1, &[1.0]).input(2, &[1.0]).input(input, rows.as_flattened());
        check.gives(&attention, &[rows.as_flattened()]);
    }
}

#[test]
fn without_keys_the_result_is_zeros() {
    let attention =
        Attention::new(Scoring::new(), &plain(&[2, 3]), &plain(&[0, 3]), &plain(&[0, 4]));
    Check::exact().gives(&attention, &[&[0.0]]);
    let backward = attention.plan_forward(&cpus()[0]).unwrap().backward();
    Check::exact().gives(&backward, &[&[0.0], &[], &[]]);
}

#[test]
fn memory_is_linear_in_the_length() {
    let scratch = |positions: usize| {
        let plan = self_attention(Scoring::new(), &[1, 4, positions, 32])
            .plan_forward(&cpus()[0])
            .unwrap();
        [plan.scratch_size(), plan.backward().plan(&cpus()[0]).unwrap().scratch_size()]
    };
    let (short, long) = (scratch(4096), scratch(16384));
    assert!(long[0] == short[0] && long[1] <= 4 * short[1], "{short:?} and {long:?}");
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let (cpu, desc) = (&cpus()[0], plain(&[1, 2, 3, 4]));
    let attention = || self_attention(Scoring::new(), desc.dims());
    let with_keys =
        |dims: &[usize]| Attention::new(Scoring::new(), &desc, &plain(dims), &plain(dims));
    let refusals = [
        (with_keys(&[2, 3, 4]), "should have one rank"),
        (with_keys(&[1, 2, 3, 5]), "should have the batch and the depth of query"),
        (with_keys(&[1, 3, 3, 4]), "2 query heads do not fall into groups for 3 key heads"),
        (attention().mask(&plain(&[3, 3])), "mask is f32[3, 3], but should be bool"),
        (
            attention().bias(&plain(&[2, 3])),
            "bias is f32[2, 3], but should broadcast to [1, 2, 3, 3]",
        ),
        (attention().lengths(&plain(&[1])), "lengths is f32[1], but should be [1] in i32 or i64"),
        (attention().dropout(&plain(&[3, 3]), 0.5), "kept is f32[3, 3], but should be bool"),
        (attention().dropout(&plain(&[3, 3]), 1.0), "from 0 to below 1, but is 1"),
        (self_attention(Scoring::new().soft_cap(0.0), &[1, 1]), "the soft cap should be positive"),
    ];
    for (attention, reason) in refusals {
        let error = attention.infer().unwrap_err().to_string();
        assert!(error.starts_with("attention: ") && error.contains(reason), "{error}");
    }
    let lengths: MemoryDesc = plain(&[1]).with_type(DataType::I64);
    let plan = Plan::new(&attention().lengths(&lengths), cpu, &[]).unwrap();
    let values = [0f32; 24];
    let inputs = [(&values).into(), (&values).into(), (&values).into(), (&[4i64]).into()];
    let error = plan.execute(cpu, &inputs, &mut [(&mut [0f32; 24]).into()]).unwrap_err();
    assert_eq!(error.to_string(), "attention: lengths should be 0 to 3, not 4");
}
