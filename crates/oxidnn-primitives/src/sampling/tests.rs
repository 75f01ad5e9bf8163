use super::*;
use crate::Scalar;
use crate::testing::{self, Check, any_layout, cpus, plain};

#[test]
fn each_border_continues_the_image_in_its_own_way() {
    let cases = [
        (Outside::Zeros, [0.0, 5.0, 30.0, 20.0, 0.0]),
        (Outside::Border, [10.0, 10.0, 30.0, 40.0, 40.0]),
        (Outside::Reflection, [20.0, 10.0, 30.0, 40.0, 15.0]),
    ];
    for (outside, wanted) in cases {
        let sampling = Sampling { filter: Filter::Linear, outside, units: GridUnits::Pixels };
        let check =
            Check::exact().input(0, &[10.0, 20.0, 40.0]).input(1, &[-2.0, -0.5, 1.5, 2.5, 4.5]);
        check.gives(&GridSample::new(sampling, &plain(&[2, 3, 3]), &plain(&[2, 5, 1])), &[&wanted]);
    }
}

#[test]
fn every_filter_gives_the_pixel_at_its_centre() {
    let layouts =
        (any_layout(&[2, 1, 2, 2, 3], DataType::F32), any_layout(&[2, 1, 1, 1, 3], DataType::F32));
    testing::for_all(10, layouts, |(src, grid)| {
        for filter in [Filter::Nearest, Filter::Linear, Filter::Cubic] {
            let sampling = Sampling { filter, outside: Outside::Zeros, units: GridUnits::Centres };
            let check = Check::exact().input(0, &Vec::from_iter((0..24).map(f64::from)));
            let check = check.input(1, &[0.0, -1.0, 1.0, 1.0, 1.0, -1.0]);
            check.gives(&GridSample::new(sampling, &src, &grid), &[&[7.0, 17.0]]);
        }
    });
}

#[test]
fn a_region_is_pooled_from_its_own_image_unless_it_is_absurd() {
    let pooling = RegionPooling {
        bins: [1, 2],
        scale: Scalar(0.5),
        samples: None,
        is_aligned: true,
        is_max: false,
    };
    let align = RoiAlign::new(
        pooling,
        &plain(&[2, 1, 1, 4]),
        &plain(&[1, 4]),
        &plain(&[1]).with_type(DataType::I64),
    );
    let check =
        Check::exact().input(0, &[0., 0., 0., 0., 1., 3., 5., 9.]).input(1, &[0., 0., 8., 2.]);
    check.input(2, &[1.0]).gives(&align, &[&[2.0, 7.0]]);

    let plan = align.plan_forward(&cpus()[0]).unwrap();
    for (right, image, reason) in
        [(1e9, 0i64, "a bin would take"), (8.0, 2, "images should be 0 to 1, not 2")]
    {
        let (region, image) = ([0f32, 0.0, right, 2.0], [image]);
        let inputs = [(&[0f32; 8]).into(), (&region).into(), (&image).into()];
        let error = plan.execute(&cpus()[0], &inputs, &mut [0f32; 2]).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
