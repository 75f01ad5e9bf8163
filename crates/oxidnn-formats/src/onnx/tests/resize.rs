//! Which pixel nearest resizing picks.

use super::Value::{self, Text};
use super::{File, counting, floats, ints};

/// Resizes an axis of `n` in each position: channels first, channels last, and on the general path.
#[track_caller]
fn picks(n: usize, scale: Option<f32>, attributes: &[(&str, Value)], wanted: &[usize]) {
    let wanted = Vec::from_iter(wanted.iter().map(|&index| index as f32));
    for axis in [2, 1, 0] {
        let (mut before, mut after, mut scales) = ([1; 3], [1; 3], [1.0; 3]);
        (before[axis], after[axis], scales[axis]) = (n, wanted.len(), scale.unwrap_or(1.0));
        let none = floats(&[0], &[]);
        let inputs = match scale {
            Some(_) => vec![none, floats(&[3], &scales)],
            None => vec![none.clone(), none, ints(&after.map(|size| size as i64))],
        };
        File::single(19, "Resize", &inputs, attributes).gives(&counting(&before), &after, &wanted);
    }
}

fn mode(mapping: &'static str, rounding: &'static str) -> [(&'static str, Value); 2] {
    [("coordinate_transformation_mode", Text(mapping)), ("nearest_mode", Text(rounding))]
}

#[test]
fn ties_between_sizes_are_met_on_every_axis() {
    for (n, m) in [(14, 9), (20, 22), (20, 14), (14, 17), (26, 22), (14, 46), (23, 12), (2, 49)] {
        let check = |mapping, rounding, index: &dyn Fn(usize) -> usize| {
            let wanted = Vec::from_iter((0..m).map(|o| index(o).min(n - 1)));
            picks(n, None, &mode(mapping, rounding), &wanted);
        };
        check("asymmetric", "floor", &|o| o * n / m);
        check("asymmetric", "ceil", &|o| (o * n).div_ceil(m));
        check("tf_half_pixel_for_nn", "floor", &|o| (2 * o + 1) * n / (2 * m));
        for mapping in ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"] {
            check(mapping, "round_prefer_floor", &|o| ((2 * o + 1) * n - 1) / (2 * m));
            check(mapping, "round_prefer_ceil", &|o| (2 * o + 1) * n / (2 * m));
        }
        for mapping in ["align_corners", "tf_crop_and_resize"] {
            check(mapping, "floor", &|o| o * (n - 1) / (m - 1));
            check(mapping, "ceil", &|o| (o * (n - 1)).div_ceil(m - 1));
        }
    }
}

#[test]
fn a_scale_picks_the_same_pixels_on_every_axis() {
    for (n, m) in [(26, 22), (14, 46)] {
        let wanted = Vec::from_iter((0..m).map(|o| o * n / m));
        picks(n, Some(m as f32 / n as f32), &mode("asymmetric", "floor"), &wanted);
    }
    picks(5, Some(0.7), &mode("align_corners", "floor"), &[0, 2, 4]);
    picks(3, Some(0.25), &[], &[]);
}

#[test]
fn a_kept_aspect_ratio_meets_its_ties() {
    let none = floats(&[0], &[]);
    let [mapping, rounding] = mode("asymmetric", "floor");
    let policy = ("keep_aspect_ratio_policy", Text("not_larger"));
    let attributes = [mapping, rounding, policy, ("axes", Value::Ints(&[2, 3]))];
    // The ratio is 22/26, which makes 4 of 5.
    let wanted = (0..22).flat_map(|y| (0..4).map(move |x| (y * 26 / 22 * 5 + x * 26 / 22) as f32));
    File::single(19, "Resize", &[none.clone(), none, ints(&[22, 9])], &attributes).gives(
        &counting(&[1, 1, 26, 5]),
        &[1, 1, 22, 4],
        &Vec::from_iter(wanted),
    );
}
