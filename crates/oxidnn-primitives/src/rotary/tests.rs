use crate::testing::{self, Check, any_layout, around_lanes, plain};
use crate::{DataType, Primitive, Rotary, Rotation};
use proptest::prelude::*;

#[test]
fn matches_the_reference() {
    let sizes = (around_lanes(), 0..3usize, 0..4usize).prop_flat_map(|(pairs, kept, missing)| {
        (Just(pairs), any_layout(&[2, 3, 5, 2 * pairs + kept][missing..], DataType::F32))
    });
    testing::for_all(60, (sizes, any::<[bool; 6]>()), |((pairs, src), options)| {
        let [is_interleaved, turns_back, is_wide, repeats @ ..] = options;
        let mut dims = src.dims().to_vec();
        dims.iter_mut().zip(repeats).filter(|pair| pair.1).for_each(|(size, _)| *size = 1);
        dims[src.rank() - 1] = if is_wide { 2 * pairs } else { pairs };
        let rotation = Rotation::new().span(2 * pairs).interleaved(is_interleaved);
        let rotation = if turns_back { rotation.backward() } else { rotation };
        Check::exact().against_reference(&Rotary::new(
            rotation,
            &src,
            &plain(&dims),
            &plain(&dims),
        ));
    });
    let (src, table) = (plain(&[3, 200, 2, 32]).permute(&[0, 2, 1, 3]).unwrap(), plain(&[200, 16]));
    Check::exact().against_reference(&Rotary::new(Rotation::new(), &src, &table, &table));
}

#[test]
fn pairs_are_halves_or_neighbours_and_the_rest_stays() {
    let check =
        Check::exact().input(0, &[1., 2., 3., 4., 5.]).input(1, &[0., 1.]).input(2, &[1., 0.]);
    for (interleaved, turned) in [(false, [-3., 2., 1., 4., 5.]), (true, [-2., 1., 3., 4., 5.])] {
        let rotation = Rotation::new().span(4).interleaved(interleaved);
        check.gives(&Rotary::new(rotation, &plain(&[5]), &plain(&[2]), &plain(&[2])), &[&turned]);
    }
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let refusal = |depth, table: &[usize]| {
        let rotary =
            Rotary::new(Rotation::new(), &plain(&[3, depth]), &plain(table), &plain(table));
        rotary.infer().unwrap_err().to_string()
    };
    assert_eq!(
        refusal(5, &[2]),
        "rotary embedding: 5 values of each head of f32[3, 5] cannot turn in pairs"
    );
    for table in [&[3][..], &[2, 2], &[1, 3, 2]] {
        assert!(
            refusal(4, table)
                .ends_with("should both have 2 or 4 values for each head of f32[3, 4]")
        );
    }
}
