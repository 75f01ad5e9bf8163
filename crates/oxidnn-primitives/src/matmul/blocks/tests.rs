use crate::testing::{self, Check, around_lanes, plain};
use crate::{BlockMatmul, Cpu, DataType, Eltwise, PostOp};
use proptest::{prelude::*, sample::select};

fn product(
    rows: usize,
    depth: usize,
    columns: usize,
    [bits, block_len]: [usize; 2],
) -> BlockMatmul {
    let blocks = depth.div_ceil(block_len);
    let codes = plain(&[columns, blocks, block_len * bits / 8]).with_type(DataType::U8);
    BlockMatmul::new(&plain(&[rows, depth]), &codes.any(), &plain(&[columns, blocks]).any(), bits)
}

/// Every byte, in an order that does not repeat with a block. The scales are small, so that the sums are
/// about 1 and the tolerance is that of 16 bits.
fn all_codes(bits: usize) -> Check {
    let scales = [1.0, -0.7, 0.4, 0.9, -0.2].map(|scale| scale / f64::from(8 << bits));
    Check::within(1e-4)
        .input(1, &Vec::from_iter((0..257).map(|index| f64::from(index * 37 % 256))))
        .input(2, &scales)
}

#[test]
fn matches_the_reference() {
    let formats = select(&[[2, 16], [2, 32], [4, 16], [4, 32], [4, 128], [8, 16], [8, 64]]);
    let cases = (
        select(&[1, 1, 2, 7, 13]),
        select(&[1, 16, 37, 130]),
        around_lanes(),
        formats,
        any::<[bool; 2]>(),
    );
    testing::for_all(80, cases, |(rows, depth, columns, format, [has_zero_points, is_fused])| {
        let mut product = product(rows, depth, columns, format);
        if has_zero_points {
            product = product.zero_points(&plain(&[columns, depth.div_ceil(format[1])]));
        }
        if is_fused {
            product =
                product.bias().then(PostOp::sum(&plain(&[rows, columns]))).then(Eltwise::Relu);
        }
        all_codes(format[0]).against_reference(&product);
    });
}

#[test]
fn long_sums_match_the_reference() {
    for (rows, depth, format) in
        [(1, 1700, [4, 32]), (9, 1700, [4, 32]), (8, 1100, [2, 512]), (8, 770, [4, 16])]
    {
        all_codes(format[0]).against_reference(&product(rows, depth, 150, format));
    }
}

#[test]
fn the_source_keeps_15_bits_in_each_block() {
    // An outlier in the first block must not cost the second its bits. Only that has weights.
    let (mut src, mut codes) = (vec![0.0; 64], vec![f64::from(0x88); 32]);
    (src[0], src[32], src[33], codes[16]) = (1e6, 1.0, 1.0 / 16384.0, f64::from(0x98));
    let check = Check::within(1e-4).input(0, &src).input(1, &codes).input(2, &[16384.0]);
    for rows in [1, 8] {
        check.clone().gives(&product(rows, 64, 1, [4, 32]), &[&[1.0]]);
    }
}

#[test]
fn extreme_codes_do_not_overflow_a_block() {
    for (rows, (code, sum)) in
        [1, 8].into_iter().flat_map(|rows| [(rows, (0.0, 65536.0)), (rows, (255.0, -65024.0))])
    {
        let check = Check::within(1e-6).input(0, &[-1.0]).input(1, &[code]).input(2, &[1.0]);
        check.gives(&product(rows, 512, 1, [8, 512]), &[&[sum]]);
    }
}

#[test]
fn values_that_16_bits_cannot_hold_stay_floats() {
    for value in [f64::INFINITY, f64::NAN, 2f64.powi(-120)] {
        let check = Check::exact().input(0, &[value]).input(1, &[f64::from(0x99)]).input(2, &[1.0]);
        for rows in [1, 8] {
            check.gives(&product(rows, 32, 1, [4, 32]), &[&[32.0 * value]]);
        }
    }
}

#[test]
fn an_exact_product_keeps_all_bits() {
    let value = f64::from(1.0 + f32::EPSILON * 8.0);
    let check = Check::exact().input(0, &[value, 0.0]).input(1, &[0x09.into()]).input(2, &[1.0]);
    for rows in [1, 3, 8] {
        let product = product(rows, 2, 1, [4, 16]).exact(true).zero_points(&plain(&[1, 1]));
        check.clone().input(3, &[0.0]).gives(&product, &[&[9.0 * value]]);
    }
}

#[test]
fn errors_name_the_values() {
    let refusal =
        |product: BlockMatmul| product.plan_forward(&Cpu::new().unwrap()).unwrap_err().to_string();
    assert!(refusal(product(1, 16, 2, [3, 16])).contains("2, 4 or 8 bits, not 3"));
    assert!(refusal(product(1, 16, 2, [4, 4])).contains("codes u8[2, 4, 2]"));
    let wrong = product(1, 16, 2, [4, 16]).zero_points(&plain(&[2]));
    assert!(refusal(wrong).contains("zero_points are f32[2], but should be [2, 1] floats"));
}
