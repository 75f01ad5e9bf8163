//! Products of bytes, on every instruction set with and without its dot product.

use crate::testing::{self, Check, around_lanes, plain};
use crate::{
    BinaryOp, Conv, Cpu, DataType, Eltwise, InnerProduct, Matmul, MemoryDesc, PostOp, Primitive,
    ProductArgs,
};
use DataType::{F32, I8, I32, U8};
use proptest::{prelude::*, sample::select};

fn typed(dims: &[usize], data_type: DataType) -> MemoryDesc {
    plain(dims).with_type(data_type)
}

/// The factors' types, the source's zero point, whether the weights have any, and a way to finish.
#[derive(Clone, Copy, Debug)]
struct Form {
    types: [DataType; 2],
    /// Counted from the least value. 0 and 128 have shortcuts on some sets.
    zero_point: u8,
    is_asymmetric: bool,
    /// Whether few weights are large, as after training. x86 without VNNI then splits only some vectors.
    is_trained: bool,
    finish: usize,
}

const PLAIN: Form =
    Form { types: [U8, I8], zero_point: 200, is_asymmetric: false, is_trained: false, finish: 0 };

fn any_form() -> impl Strategy<Value = Form> {
    let types = select(&[[U8, I8], [U8, I8], [U8, I8], [I8, I8], [U8, U8], [I8, U8]]);
    let zero_points = (select(&[0u8, 3, 128, 255]), prop::bool::weighted(0.3));
    (types, zero_points, any::<bool>(), 0..7usize).prop_map(
        |(types, (zero_point, is_asymmetric), is_trained, finish)| Form {
            types,
            zero_point,
            is_asymmetric,
            is_trained,
            finish,
        },
    )
}

impl Form {
    /// Both factors reach the ends of their range.
    fn check(self) -> Check {
        let [src, weights] = self.types.map(|own| if own == I8 { -128 } else { 0 });
        let bytes = |step: i32, least: i32| {
            Vec::from_iter((0..257).map(|at| f64::from(at * step % 256 + least)))
        };
        let mut values = bytes(101, weights);
        if self.is_trained {
            let middle = f64::from(weights + 128);
            for (_, value) in values.iter_mut().enumerate().filter(|(at, _)| at % 16 > 0) {
                *value = middle + ((*value - middle) / 2.0).round();
            }
        }
        let first = 3 + usize::from(self.is_asymmetric);
        let residual = [0.0, 255.0, 17.0, 128.0, 3.0, 90.0, 201.0];
        (Check::exact().input(0, &bytes(37, src)).input(1, &values))
            .input(2, &[(i32::from(self.zero_point) + src).into()])
            .input(3, &bytes(59, weights))
            .input(first, &[1.0 / 256.0, 1.0 / 512.0, -1.0 / 128.0])
            .input(first + if self.finish == 5 { 1 } else { 2 }, &residual)
    }
}

/// Compares a product of this form with the reference.
macro_rules! check {
    ($form:expr, $product:expr, $channel_axis:expr) => {{
        let (form, product): (Form, _) = ($form, $product);
        let product =
            if form.is_asymmetric { product.integer_with_zero_points() } else { product.integer() };
        let dst = product.infer().unwrap().remove(0);
        let dst = if $channel_axis == 1 { dst.channels_last() } else { dst.row_major() };
        let (result, steps) = finishes(form.finish, &dst, $channel_axis);
        let product = steps.into_iter().fold(product, |all, step| all.then(step));
        form.check().against_reference(&product.dst(&dst.with_type(result)));
    }};
}

/// The result's type and the post-ops of each way to finish a product. All their arithmetic is
/// exact, so a tie rounds alike everywhere.
fn finishes(kind: usize, dst: &MemoryDesc, channel_axis: usize) -> (DataType, Vec<PostOp>) {
    let linear = |scale, shift| PostOp::from(Eltwise::Linear { scale, shift });
    let dims = [&dst.dims()[channel_axis..=channel_axis], &vec![1; dst.rank() - 1 - channel_axis]]
        .concat();
    let scaled = vec![PostOp::scale_channels(), PostOp::binary(BinaryOp::Add, &plain(&dims))];
    let rounded = || [Eltwise::Clip { min: -100.0, max: 155.0 }.into(), Eltwise::Round.into()];
    let residual = [linear(0.5, -7.0), PostOp::sum(&dst.with_type(U8)), linear(0.5, 0.0)];
    match kind {
        0 => (I32, vec![]),
        1 => (F32, vec![]),
        2 => (F32, [scaled, vec![PostOp::sum(&dst.f32()), Eltwise::Relu.into()]].concat()),
        3 => (U8, [&scaled[..], &rounded(), &[linear(1.0, 100.0)]].concat()),
        4 => (U8, [&scaled[..], &rounded(), &residual, &rounded(), &[linear(1.0, 100.0)]].concat()),
        5 => (U8, [&scaled[..1], &residual].concat()),
        _ => (I8, scaled),
    }
}

#[test]
fn matmul_matches_the_reference() {
    let sizes = (select(&[1, 1, 5, 14, 40]), select(&[1, 3, 4, 18, 64, 67]), around_lanes());
    testing::for_all(
        150,
        (sizes, 1..3usize, any::<bool>(), any_form()),
        |((rows, depth, columns), batch, is_shared, form)| {
            let weights =
                typed(&[if is_shared { 1 } else { batch }, depth, columns], form.types[1]);
            let weights = if is_shared { weights.any() } else { weights };
            check!(form, Matmul::new(&typed(&[batch, rows, depth], form.types[0]), &weights), 2);
        },
    );
}

#[test]
fn inner_product_matches_the_reference() {
    let inputs = select(vec![vec![7], vec![6, 1, 1], vec![3, 8]]);
    testing::for_all(20, (1..4usize, inputs, any_form()), |(rows, inputs, form)| {
        let [src, weights] = [(rows, 0), (21, 1)]
            .map(|(len, side)| typed(&[&[len], &inputs[..]].concat(), form.types[side]));
        check!(form, InnerProduct::new(&src, &weights.any()), 1);
    });
}

#[test]
fn convolution_matches_the_reference() {
    // Groups, and the source's and the result's channels in each.
    let channels =
        select(&[[1, 3, 20], [1, 8, 70], [1, 33, 5], [3, 4, 9], [20, 1, 1], [7, 1, 1], [80, 1, 1]]);
    let window = (1..4usize, 1..3usize, 1..3usize, 0..3usize);
    let cases =
        (channels, window, 5..15usize, any::<bool>(), prop::bool::weighted(0.25), any_form());
    testing::for_all(
        150,
        cases,
        |([groups, from, to], window, width, is_plain, is_transposed, form)| {
            let (kernel, stride, dilation, padding) = window;
            let src = typed(&[2, groups * from, 5, width], form.types[0]);
            let src = if is_plain { src } else { src.channels_last() };
            let [first, second] = if is_transposed { [from, to] } else { [to, from] };
            let conv = Conv::new(
                &src,
                &typed(&[groups, first, second, kernel, kernel], form.types[1]).any(),
            );
            let conv = conv.stride([stride; 2]).dilation([dilation; 2]).padding([padding; 2]);
            check!(form, if is_transposed { conv.transposed([]) } else { conv }, 1);
        },
    );
}

#[test]
fn sliding_depthwise_layers_match_the_reference() {
    let sides = (select(&[3, 4, 8, 19]), select(&[3, 8, 61]));
    let cases =
        (select(&[16, 80]), 1..3usize, 0..5usize, sides, prop::bool::weighted(0.2), any_form());
    testing::for_all(
        80,
        cases,
        |(channels, stride, padding, (height, width), is_transposed, form)| {
            let src = typed(&[2, channels, height, width], form.types[0]).channels_last();
            let conv = Conv::new(&src, &typed(&[channels, 1, 1, 3, 3], form.types[1]).any());
            let conv = if is_transposed {
                conv.transposed([]).padding([padding % 2; 2])
            } else {
                conv.padding([padding; 2])
            };
            check!(form, conv.stride([stride; 2]), 1);
        },
    );
}

#[test]
fn first_layers_match_the_reference() {
    let window = (select(&[2, 3, 7, 9]), 1..3usize, 1..3usize, 0..4usize);
    let sides = select(vec![vec![700], vec![30, 37], vec![9, 130], vec![9, 10, 31]]);
    let cases =
        (select(&[1, 3, 3, 5]), select(&[5, 32, 70]), window, sides, any::<bool>(), any_form());
    testing::for_all(
        40,
        cases,
        |(from, to, (kernel, stride, dilation, padding), sides, is_plain, form)| {
            let src = typed(&[&[2, from], &sides[..]].concat(), form.types[0]);
            let src = if is_plain { src } else { src.channels_last() };
            // Only the last axis has the drawn kernel, and only the others have gaps.
            let per_axis = |others, last| [vec![others; sides.len() - 1], vec![last]].concat();
            let weights = typed(&[vec![to, from], per_axis(3, kernel)].concat(), form.types[1]);
            let conv = Conv::new(&src, &weights)
                .stride(per_axis(stride, stride))
                .dilation(per_axis(dilation, 1));
            check!(form, conv.padding(per_axis(padding, padding)), 1);
        },
    );
}

#[test]
fn each_task_sees_a_large_pair_that_it_reads() {
    // The source is judged in parts, so only some tasks must take the slower, exact way.
    let cases = (1..4usize, 1..3usize, 1..3usize, 0..3usize, any::<bool>(), 0..2 * 9 * 11usize);
    testing::for_all(60, cases, |(kernel, stride, dilation, padding, is_transposed, position)| {
        let (src, mut values) =
            (typed(&[2, 1024, 9, 11], U8).channels_last(), vec![1.0; 2 * 1024 * 99]);
        for channel in 0..2 {
            values[(position / 99 * 1024 + channel) * 99 + position % 99] = 255.0;
        }
        let channels = if is_transposed { [1024, 3] } else { [3, 1024] };
        let conv = Conv::new(&src, &typed(&[channels[0], channels[1], kernel, kernel], I8).any());
        let conv = conv.stride([stride; 2]).dilation([dilation; 2]).padding([padding; 2]);
        let conv = if is_transposed { conv.transposed([]) } else { conv };
        Check::exact()
            .input(0, &values)
            .input(1, &[-128.0])
            .input(2, &[0.0])
            .against_reference(&conv.integer());
    });
}

#[test]
fn long_sums_match_the_reference() {
    let trained = Form { is_trained: true, ..PLAIN };
    for form in
        [PLAIN, trained, Form { is_asymmetric: true, ..trained }, Form { finish: 4, ..PLAIN }]
    {
        for rows in [1, 8] {
            check!(form, Matmul::new(&typed(&[rows, 7001], U8), &typed(&[7001, 70], I8).any()), 1);
        }
        let conv = Conv::new(&typed(&[1, 520, 3, 3], U8), &typed(&[17, 520, 3, 3], I8));
        check!(form, conv.padding([1, 1]), 1);
    }
}

#[test]
fn extreme_products_do_not_saturate() {
    let sums = [(127.0, 2_072_640.0), (-128.0, -2_088_960.0)];
    for (rows, (weight, sum)) in [1, 7].into_iter().flat_map(|rows| sums.map(|own| (rows, own))) {
        let matmul = Matmul::new(&typed(&[rows, 64], U8), &typed(&[64, 1], I8).any()).integer();
        Check::exact()
            .input(0, &[255.0])
            .input(1, &[weight])
            .input(2, &[0.0])
            .gives(&matmul, &[&[sum]]);
    }
}

#[test]
fn a_small_source_meets_extreme_weights_exactly() {
    // On x86 without VNNI, neighbours that add up to 256 at most have a shortcut. The last pair decides.
    let (rows, depth) = (300, 256);
    let matmul = Matmul::new(&typed(&[rows, depth], U8), &typed(&[depth, 9], I8).any()).integer();
    for last in [128.0, 129.0] {
        let mut src = vec![128.0; rows * depth];
        src[rows * depth - 1] = last;
        let check = Check::exact().input(0, &src).input(1, &[-128.0]).input(2, &[0.0]);
        check.against_reference(&matmul);
    }
    // Padding is part of the source.
    let conv =
        Conv::new(&typed(&[1, 8, 4, 4], U8), &typed(&[5, 8, 3, 3], I8)).padding([1, 1]).integer();
    for zero_point in [0.0, 128.0, 129.0] {
        let check = Check::exact().input(0, &[3.0]).input(1, &[-128.0]).input(2, &[zero_point]);
        check.against_reference(&conv);
    }
}

#[test]
fn padding_stands_for_the_zero_point() {
    let sums = [-48.0, -72.0, -48.0, -72.0, -108.0, -72.0, -48.0, -72.0, -48.0];
    for (own_type, value, zero_point) in [(U8, 125.0, 128.0), (I8, -3.0, 0.0)] {
        let conv =
            Conv::new(&typed(&[1, 4, 3, 3], own_type), &typed(&[1, 4, 3, 3], I8)).padding([1, 1]);
        Check::exact()
            .input(0, &[value])
            .input(1, &[1.0])
            .input(2, &[zero_point])
            .gives(&conv.integer(), &[&sums]);
    }
}

#[test]
fn the_source_may_begin_within_a_word() {
    let cpu = Cpu::new().unwrap();
    let plan =
        Matmul::new(&typed(&[2, 4], U8), &typed(&[4, 1], I8)).integer().plan_forward(&cpu).unwrap();
    let bytes: [u8; 12] = std::array::from_fn(|index| index as u8);
    for start in 0..4 {
        let mut dst = [0i32; 2];
        let args = ProductArgs::new(&bytes[start..start + 8], &[1i8; 4], &mut dst).zero_point(&1u8);
        plan.execute(&cpu, args).unwrap();
        assert_eq!(dst, [2, 18].map(|sum| sum + 4 * start as i32));
    }
}

#[test]
fn errors_name_the_types() {
    let refusal = |matmul: Matmul| matmul.integer().infer().unwrap_err().to_string();
    let (src, weights) = (typed(&[1, 4], U8), typed(&[4, 1], I8));
    assert!(
        refusal(Matmul::new(&src, &weights.with_type(F32))).contains("should each be u8 or i8")
    );
    assert!(
        refusal(Matmul::new(&src, &weights).then(Eltwise::Relu)).contains("i32 without post-ops")
    );
}
