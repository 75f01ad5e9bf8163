use crate::testing::{self, Check, any_layout, plain};
use crate::{Concat, Cpu, DataType, MemoryDesc, Primitive};
use proptest::{collection::vec, prelude::*, sample::select};

#[test]
fn matches_the_reference() {
    let shapes = (vec(1..5usize, 1..5), 0..4usize, vec(testing::around_lanes(), 1..4));
    let cases =
        (shapes, select(DataType::ALL)).prop_flat_map(|((dims, axis, sizes), data_type)| {
            let axis = axis % dims.len();
            let with_size = |size: usize| {
                any_layout(&[&dims[..axis], &[size], &dims[axis + 1..]].concat(), data_type)
            };
            let srcs: Vec<_> = sizes.iter().map(|&size| with_size(size)).collect();
            (srcs, Just(axis), proptest::option::of(with_size(sizes.iter().sum())))
        });
    testing::for_all(60, cases, |(srcs, axis, dst)| {
        let concat = Concat::new(&srcs, axis);
        Check::exact().against_reference(&dst.iter().fold(concat, Concat::dst));
    });
}

#[test]
fn sources_may_span_several_tasks() {
    let srcs = [plain(&[2, 24, 31, 31]).channels_last(), plain(&[2, 19, 31, 31])];
    Check::exact().against_reference(&Concat::new(&srcs, 1));
}

#[test]
fn empty_sources_are_skipped() {
    let concat = Concat::new(&[plain(&[2, 1]), plain(&[2, 0]), plain(&[2, 2])], 1);
    let check = Check::exact().input(0, &[1.0, 4.0]).input(2, &[2.0, 3.0, 5.0, 6.0]);
    check.gives(&concat, &[&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]);
    Check::exact().gives(&Concat::new(&[plain(&[0, 2]), plain(&[0, 3])], 1), &[&[]]);
}

#[test]
fn the_result_lies_as_the_sources_do() {
    let dst = |srcs: &[MemoryDesc]| {
        Concat::new(srcs, 1).plan_forward(&Cpu::new().unwrap()).unwrap().dst_desc().clone()
    };
    let (grey, colour) = (plain(&[2, 1, 4, 4]), plain(&[2, 3, 4, 4]));
    assert!(dst(&[grey.clone(), colour.channels_last()]).is_channels_last());
    assert!(dst(&[grey, colour]).is_row_major());
}

#[test]
fn errors_name_the_values() {
    let error =
        |srcs: &[MemoryDesc], axis| Concat::new(srcs, axis).infer().unwrap_err().to_string();
    assert_eq!(error(&[], 0), "concat: there should be at least one source");
    assert_eq!(error(&[plain(&[2])], 1), "concat: f32[2] has no axis 1");
    assert_eq!(
        error(&[plain(&[2, 3]), plain(&[1, 4])], 0),
        "concat: f32[2, 3] and f32[1, 4] should differ only along axis 0"
    );
    assert_eq!(
        error(&[plain(&[2]), plain(&[2]).with_type(DataType::I8)], 0),
        "concat: f32[2] and i8[2] should differ only along axis 0"
    );
}
