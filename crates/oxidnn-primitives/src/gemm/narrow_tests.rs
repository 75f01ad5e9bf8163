//! Products with factors of 16 bits. Small whole numbers lose nothing in those, so results must be equal.

use crate::testing::{self, Check, around_lanes, cpus, plain};
use crate::{
    Conv, ConvAlgorithm, DataType, Eltwise, InnerProduct, Matmul, MemoryDesc, Plan, PostOp,
    Precision, Primitive,
};
use DataType::{Bf16, F16, F32};
use proptest::{prelude::*, sample::select};

fn typed(dims: &[usize], data_type: DataType) -> MemoryDesc {
    plain(dims).with_type(data_type)
}

/// Compares a product and both its gradients with their references.
macro_rules! check_all_directions {
    ($product:expr) => {{
        let product = $product.precision(Precision::Bf16);
        let dst = product.infer().unwrap()[0].row_major();
        let plan = product.dst(&dst).plan_forward(&cpus()[0]).unwrap();
        let [src, weights] = [plan.src_desc(), plan.weights_desc()].map(|own| own.row_major());
        Check::exact().against_reference(plan.descriptor());
        Check::exact().against_reference(&plan.backward_data(&dst).diff_src(&src));
        Check::exact().against_reference(&plan.backward_weights(&dst).diff_weights(&weights));
    }};
}

#[test]
fn matmul_in_bf16_matches_the_reference() {
    let sizes = (select(&[1, 5, 31]), select(&[1, 18, 67, 800]), select(&[3, 16, 50, 65, 520]));
    testing::for_all(
        30,
        (sizes, 1..3usize, select(&[F32, Bf16]), any::<bool>()),
        |((rows, depth, columns), batch, own, is_packed)| {
            let weights = typed(&[depth.min(40_000 / columns), columns], own);
            let src = typed(&[batch, rows, weights.dims()[0]], own);
            check_all_directions!(Matmul::new(
                &src,
                &if is_packed { weights.any() } else { weights }
            ));
        },
    );
}

#[test]
fn inner_product_in_bf16_matches_the_reference() {
    for inputs in [&[7][..], &[5, 1], &[3, 4], &[4, 3]] {
        for own in [F32, Bf16] {
            let [src, weights] = [3, 21].map(|len| typed(&[&[len], inputs].concat(), own));
            check_all_directions!(InnerProduct::new(&src, &weights.any()));
        }
    }
}

#[test]
fn convolution_in_bf16_matches_the_reference() {
    let layers = select(&[
        [1, 96, 26, 1],
        [1, 800, 5, 1],
        [1, 16, 24, 3],
        [2, 18, 26, 3],
        [1, 16, 70, 3],
        [1, 34, 32, 2],
    ]);
    let cases = (layers, 1..3usize, 0..2usize, 3..9usize, select(&[F32, F32, Bf16]), any::<bool>());
    testing::for_all(
        30,
        cases,
        |([groups, from, to, kernel], stride, padding, width, own, is_plain)| {
            let src = typed(&[2, groups * from, 4, width], own);
            let src = if is_plain { src } else { src.channels_last() };
            let conv = Conv::new(&src, &typed(&[groups, to, from, kernel, kernel], own).any());
            check_all_directions!(
                conv.algorithm(ConvAlgorithm::Direct).stride([stride; 2]).padding([padding; 2])
            );
        },
    );
}

/// Channels-last, as PyTorch's autocast gives them.
#[test]
fn tensors_in_bf16_match_the_reference() {
    // Groups, a group's channels in the source and in the result, and the kernel.
    let layers = select(&[
        [48, 1, 1, 3],
        [32, 1, 1, 5],
        [20, 1, 1, 3],
        [3, 8, 8, 3],
        [2, 16, 16, 3],
        [1, 3, 32, 3],
        [1, 3, 21, 7],
        [1, 33, 70, 1],
        [1, 32, 16, 1],
        [1, 17, 40, 3],
    ]);
    let cases = (layers, 1..3usize, select(&[13, 14, 30]), 0..1000usize);
    testing::for_all(40, cases, |([groups, from, to, kernel], stride, width, seed)| {
        let src = typed(&[2, groups * from, 19, width], Bf16).channels_last();
        let weights = typed(&[groups, to, from, kernel, kernel], Bf16);
        let conv = Conv::new(&src, &weights.any()).algorithm(ConvAlgorithm::Direct);
        let conv = conv.stride([stride; 2]).padding([kernel / 2; 2]);
        let plan = conv.plan_forward(&cpus()[0]).unwrap();
        let (check, dst) = (Check::exact(), plan.dst_desc());
        check.against_reference(&conv.clone().bias().then(Eltwise::Relu));
        check.against_reference(&conv.clone().then(PostOp::sum(dst)));
        check.against_reference(&conv.clone().dst(&dst.f32()));
        check.against_reference(&plan.backward_data(dst));
        check.against_reference(&plan.backward_weights(dst));
        let mut values = testing::random(seed, weights.element_count(), true);
        values[seed % weights.element_count()] = f64::INFINITY;
        check.input(1, &values).against_reference(&conv);
    });
}

#[test]
fn many_rounded_tiles_take_their_own_residuals() {
    let matmul =
        Matmul::new(&plain(&[100, 200]), &plain(&[200, 20]).any()).precision(Precision::Bf16);
    Check::exact().against_reference(
        &matmul.bias().then(PostOp::sum(&plain(&[100, 20]))).then(Eltwise::Relu),
    );
}

#[test]
fn padding_adds_nothing_beside_an_infinite_weight_in_bf16() {
    for (own, is_plain) in [(F32, true), (F32, false), (Bf16, false)] {
        let src = typed(&[1, 16, 3, 7], own);
        let conv = Conv::new(
            &if is_plain { src } else { src.channels_last() },
            &typed(&[2, 16, 3, 3], own),
        );
        let conv = conv.padding([1, 1]).algorithm(ConvAlgorithm::Direct).precision(Precision::Bf16);
        let mut weights = vec![1.0; 2 * 16 * 9];
        weights[0] = f64::INFINITY;
        Check::exact().input(0, &[1.0]).input(1, &weights).against_reference(&conv);
    }
}

#[test]
fn factors_are_rounded_only_on_request_and_where_the_cpu_gains() {
    // The nearest `bf16` is 1 + 2⁻⁷.
    let (value, rounded) = (1.0 + 3.0 / 512.0, 1.0 + 1.0 / 128.0);
    let check = Check::exact().input(0, &[value]).input(1, &[1.0]);
    for (cpu, rows) in cpus().iter().flat_map(|cpu| [(cpu, 1), (cpu, 7)]) {
        let matmul = Matmul::new(&plain(&[rows, 64]), &plain(&[64, 1]).any());
        for precision in [Precision::F32, Precision::Bf16] {
            let plan = Plan::new(&matmul, &cpu.with_precision(precision), &[]).unwrap();
            let rounds = precision == Precision::Bf16 && cpu.isa().has_bf16();
            assert_eq!(plan.arithmetic(), if rounds { "bf16" } else { "f32" });
            assert_eq!(
                check.results(&plan, cpu, &[])[0],
                vec![64.0 * if rounds { rounded } else { value }; rows]
            );
        }
    }
}

#[test]
fn narrow_weights_stay_narrow_and_give_the_bits_of_wide_ones() {
    let sizes =
        (select(&[1, 1, 2, 13]), select(&[1, 37, 800]), prop_oneof![around_lanes(), Just(300)]);
    testing::for_all(40, (sizes, select(&[F16, Bf16])), |((rows, depth, columns), narrow)| {
        let weights = Vec::from_iter((0..255).map(|at| f64::from(at * 37 % 255 - 127) / 64.0));
        let check = Check::within(1e-4).input(1, &weights);
        let product =
            |own| Matmul::new(&plain(&[rows, depth]), &typed(&[depth, columns], own).any());
        check.against_reference(&product(narrow));
        for cpu in cpus() {
            let [wide, narrow] = [F32, narrow].map(|own| product(own).plan_forward(cpu).unwrap());
            assert!(
                narrow.arithmetic().ends_with("16")
                    && narrow.weights_desc().data_type().size() == 2
            );
            assert_eq!(check.results(&narrow, cpu, &[]), check.results(&wide, cpu, &[]));
        }
    });
}
