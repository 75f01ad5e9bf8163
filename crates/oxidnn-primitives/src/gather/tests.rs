use crate::testing::{self, Check, any_layout, cpus, implementations, plain};
use crate::{DataType, Gather, MemoryDesc, Primitive};
use proptest::{collection::vec, prelude::*, sample::select};

fn indices(dims: &[usize]) -> MemoryDesc {
    plain(dims).with_type(DataType::I64)
}

/// Values from `-size` up to `size`, in no simple order.
fn picks(size: usize) -> Vec<f64> {
    (0..101).map(|at| (at * 7919 % (2 * size)) as f64 - size as f64).collect()
}

#[test]
fn matches_the_reference() {
    let src = (vec(1..6usize, 1..5), select(DataType::ALL));
    let picked = (vec(1..5usize, 0..3), select(&[DataType::I64, DataType::I32]));
    let layouts = |(dims, own): (Vec<_>, _)| any_layout(&dims, own);
    let cases = (src.prop_flat_map(layouts), picked.prop_flat_map(layouts), 0..12usize);
    testing::for_all(200, cases, |(src, picked, axis)| {
        let axis = axis % src.rank();
        let check = Check::exact().input(1, &picks(src.dims()[axis]));
        check.against_reference(&Gather::new(&src, &picked, axis));
    });
}

#[test]
fn tasks_may_begin_within_a_row() {
    for (dims, count) in [([2, 3, 20_001], 2), ([3, 50, 77], 200), ([3, 50, 1], 9000)] {
        let gather = Gather::new(&plain(&dims), &indices(&[count]), 1);
        Check::within(0.0).input(1, &picks(dims[1])).against_reference(&gather);
    }
}

#[test]
fn picks_columns_from_either_end() {
    let check = Check::exact().input(0, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]).input(1, &[-1.0, 0.0]);
    check.gives(&Gather::new(&plain(&[2, 3]), &indices(&[2]), 1), &[&[2.0, 0.0, 5.0, 3.0]]);
}

#[test]
fn a_table_is_never_copied() {
    for &own in DataType::ALL {
        for strides in [[512, 1], [1, 50_000], [-1024, 2], [0, 1]] {
            let table = MemoryDesc::strided(&[50_000, 512], own, &strides).unwrap();
            let plan = Gather::new(&table, &indices(&[1, 7]), 0).plan_forward(&cpus()[0]).unwrap();
            assert_eq!(plan.scratch_size(), 0, "{table}");
        }
    }
}

#[test]
fn the_first_index_outside_the_axis_is_named() {
    let (cpu, mut picked) = (&cpus()[0], vec![0i64; 40_000]);
    (picked[20_000], picked[39_000]) = (-4, i64::MIN);
    for plan in implementations(&Gather::new(&plain(&[3]), &indices(&[40_000]), 0), cpu, &[]) {
        let error = plan.execute(cpu, &[0f32; 3], &picked, &mut vec![0f32; 40_000]).unwrap_err();
        assert_eq!(error.to_string(), "gather: index -4 is outside an axis of 3");
    }
    let error = Gather::new(&plain(&[3]), &plain(&[1]), 0).infer().unwrap_err();
    assert_eq!(error.to_string(), "gather: the indices f32[1] should be i64 or i32");
}
