use crate::testing::{self, Check, any_layout, around_lanes, plain};
use crate::{
    Buffer, Cpu, DataType, Eltwise, InnerProduct, Matmul, MemoryDesc, Plan, PostOp, Primitive,
};
use proptest::{collection::vec, prelude::*, sample::select};

/// Also transposed, and left to the plan.
fn factor(dims: Vec<usize>) -> impl Strategy<Value = MemoryDesc> {
    let mut order: Vec<usize> = (0..dims.len()).collect();
    order.swap(dims.len() - 2, dims.len() - 1);
    let data_type = prop_oneof![6 => Just(DataType::F32), 1 => Just(DataType::Bf16)];
    (
        prop_oneof![
            Just(plain(&dims).any()),
            Just(plain(&dims).in_order(&order)),
            any_layout(&dims, DataType::F32)
        ],
        data_type,
    )
        .prop_map(|(desc, data_type)| desc.with_type(data_type))
}

fn sizes() -> impl Strategy<Value = (usize, usize, usize)> {
    (prop_oneof![Just(1), 1..15usize], select(&[1, 3, 4, 5, 17, 64, 67]), around_lanes())
}

fn matmuls() -> impl Strategy<Value = Matmul> {
    (vec((1..4usize, 0..4), 0..3), sizes()).prop_flat_map(|(batch, (rows, depth, columns))| {
        let dims = |broadcast, matrix: [usize; 2]| {
            let batch = batch.iter().map(|&(size, side)| if side == broadcast { 1 } else { size });
            batch.skip_while(|&size| size == 1).chain(matrix).collect()
        };
        (factor(dims(0, [rows, depth])), factor(dims(1, [depth, columns])))
            .prop_map(|(src, weights)| Matmul::new(&src, &weights))
    })
}

fn inner_products() -> impl Strategy<Value = InnerProduct> {
    (sizes(), vec(1..3usize, 0..3)).prop_flat_map(|((rows, depth, columns), space)| {
        let dims = |first| [&[first, depth], &space[..]].concat();
        (factor(dims(rows)), factor(dims(columns)))
            .prop_map(|(src, weights)| InnerProduct::new(&src, &weights))
    })
}

#[test]
fn matmul_matches_the_reference() {
    testing::for_all(150, (matmuls(), 0..3), |(matmul, kind)| {
        let dst = matmul.infer().unwrap()[0].f32();
        Check::exact().against_reference(&match kind {
            0 => matmul.dst(&dst),
            1 => matmul.bias().then(PostOp::sum(&dst)).then(Eltwise::Relu).dst(&dst),
            _ => matmul.then(PostOp::scale_channels()).dst(&dst.channels_last()),
        });
    });
}

#[test]
fn inner_product_matches_the_reference() {
    testing::for_all(80, inner_products(), |layer| Check::exact().against_reference(&layer.bias()));
}

#[test]
fn long_sums_and_wide_results_match_the_reference() {
    for (rows, depth, columns) in [(1, 1000, 50), (1, 40, 1603), (13, 1601, 70), (700, 800, 2)] {
        let weights = plain(&[depth, columns]);
        for weights in [weights.any(), weights.in_order(&[1, 0]), weights] {
            Check::within(1e-4)
                .against_reference(&Matmul::new(&plain(&[rows, depth]), &weights).bias());
        }
    }
}

#[test]
fn edge_tiles_do_not_read_the_destination() {
    Check::exact()
        .input(0, &[1.0])
        .input(1, &[1.0])
        .gives(&Matmul::new(&plain(&[7, 3]), &plain(&[3, 19])), &[&[3.0]]);
}

#[test]
fn an_empty_sum_is_zero() {
    Check::exact().gives(&Matmul::new(&plain(&[2, 0]), &plain(&[0, 3])), &[&[0.0; 6]]);
}

#[test]
fn the_layout_is_not_guessed_from_a_unit_axis() {
    let row = MemoryDesc::strided(&[1, 3], DataType::F32, &[0, 1]).unwrap();
    Check::exact()
        .input(0, &[1.0, 2.0, 3.0])
        .input(1, &[1.0])
        .gives(&Matmul::new(&row, &plain(&[3, 2])), &[&[6.0, 6.0]]);
}

#[test]
fn errors_name_the_values() {
    let cpu = Cpu::new().unwrap();
    let refusal = |a: &[usize], b: &[usize]| {
        Matmul::new(&plain(a), &plain(b)).plan_forward(&cpu).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(&[2, 3], &[4, 5]),
        "matmul: f32[2, 3] has 3 columns but f32[4, 5] has 4 rows"
    );
    assert_eq!(
        refusal(&[3], &[3, 5]),
        "matmul: f32[3] and f32[3, 5] should each have two axes or more"
    );
    assert_eq!(refusal(&[2, 1, 1], &[3, 1, 1]), "matmul: dimensions [2] and [3] do not broadcast");
    let message = InnerProduct::new(&plain(&[2, 3]), &plain(&[3, 2]))
        .plan_forward(&cpu)
        .unwrap_err()
        .to_string();
    assert!(
        message.starts_with("inner product: src f32[2, 3] and weights f32[3, 2] should agree"),
        "{message}"
    );
}

/// Checks a product's three gradients with `$check`, which takes each descriptor.
macro_rules! for_each_gradient {
    ($forward:expr, |$gradient:ident| $check:expr) => {{
        let forward = $forward.plan_forward(&testing::cpus()[0]).unwrap();
        let $gradient = forward.backward_data(forward.dst_desc());
        $check;
        let $gradient = forward.backward_weights(forward.dst_desc());
        $check;
        let $gradient = forward.backward_bias(forward.dst_desc());
        $check;
    }};
}

#[test]
fn gradients_match_the_reference() {
    testing::for_all(40, matmuls(), |matmul| {
        for_each_gradient!(matmul, |gradient| Check::exact().against_reference(&gradient))
    });
    testing::for_all(20, inner_products(), |layer| {
        for_each_gradient!(layer, |gradient| Check::exact().against_reference(&gradient))
    });
}

#[test]
fn a_weight_gradient_may_lie_column_by_column() {
    for weights in [plain(&[5, 19]), plain(&[1, 5, 19])] {
        let forward = Matmul::new(&plain(&[2, 3, 5]), &weights);
        let plan = forward.plan_forward(&testing::cpus()[0]).unwrap();
        let by_columns = super::transposed(&super::transposed(&weights).row_major());
        let gradient = plan.backward_weights(plan.dst_desc()).diff_weights(&by_columns);
        assert_eq!(gradient.plan(&testing::cpus()[0]).unwrap().implementation(), "matmul");
        Check::exact().against_reference(&gradient);
        Check::within(1e-3).against_finite_differences(&forward, &gradient);
    }
}

#[test]
fn a_weight_gradient_takes_many_rows_in_slices() {
    let forward = Matmul::new(&plain(&[3, 701, 2]), &plain(&[2, 600]));
    let plan = forward.plan_forward(&testing::cpus()[0]).unwrap();
    for result in [plain(&[2, 600]), plain(&[2, 600]).in_order(&[1, 0])] {
        let gradient = plan.backward_weights(plan.dst_desc()).diff_weights(&result);
        assert_eq!(gradient.plan(&testing::cpus()[0]).unwrap().implementation(), "by rows");
        Check::exact().against_reference(&gradient);
    }
}

#[test]
fn gradients_match_finite_differences() {
    let check = Check::within(1e-3);
    for (src, weights) in
        [(&[2, 3, 4][..], &[4, 2][..]), (&[3, 4], &[2, 4, 2]), (&[2, 1, 3, 4], &[3, 4, 2])]
    {
        let matmul = Matmul::new(&plain(src), &plain(weights)).bias();
        for_each_gradient!(matmul, |gradient| check.against_finite_differences(&matmul, &gradient));
    }
    let layer = InnerProduct::new(&plain(&[2, 3, 2]).channels_last(), &plain(&[4, 3, 2])).bias();
    for_each_gradient!(layer, |gradient| check.against_finite_differences(&layer, &gradient));
}

#[test]
fn a_gradient_may_be_one_repeated_value_of_any_type() {
    for data_type in [DataType::F32, DataType::Bf16] {
        let matmul = Matmul::new(&plain(&[2, 2, 3]), &plain(&[2, 3, 4]));
        let forward = matmul.plan_forward(&testing::cpus()[0]).unwrap();
        let repeated = MemoryDesc::strided(&[2, 2, 4], data_type, &[0; 3]).unwrap();
        for plan in [
            Plan::with_outputs(&forward.backward_data(&repeated), &testing::cpus()[0], &[], &[]),
            Plan::with_outputs(&forward.backward_weights(&repeated), &testing::cpus()[0], &[], &[]),
        ] {
            let plan = plan.unwrap();
            let one = testing::memory_of(&plain(&[]).with_type(data_type), &[1.0]);
            let diff_dst = Buffer::from_bytes(data_type, one.view().as_bytes()).unwrap();
            let mut result = vec![f32::NAN; plan.dst_desc().span()];
            plan.run(
                &testing::cpus()[0],
                &[diff_dst, (&[1f32; 24]).into()],
                &mut [(&mut result).into()],
                None,
            )
            .unwrap();
            assert!(result.iter().all(|&sum| sum == 48.0 / result.len() as f32), "{result:?}");
        }
    }
}

#[test]
fn a_batch_too_large_to_address_is_refused() {
    let matmul = Matmul::new(&plain(&[1, 1 << 15, 1 << 15]), &plain(&[1 << 15, 1 << 15, 1]));
    assert!(
        matmul.plan_forward(&testing::cpus()[0]).unwrap_err().to_string().contains("too large")
    );
}
