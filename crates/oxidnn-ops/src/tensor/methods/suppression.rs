//! Non-maximum suppression.

use crate::{DataType, Error, Result, Tensor};

/// Which boxes [`Tensor::non_max_suppression`] keeps.
#[derive(Clone, Copy, Debug)]
pub struct Suppression {
    /// A box goes if its intersection over union with a better one that stays is above this, which is 0 or more.
    pub overlap: f32,
    /// Only scores above this count.
    pub least_score: Option<f32>,
    /// The most boxes for each class of each image.
    pub most: usize,
    /// A box is a centre and a size, and not two opposite corners.
    pub is_centred: bool,
}

#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    fn new(&[a, b, c, d]: &[f32; 4], is_centred: bool) -> Rectangle {
        let (low, high) = match is_centred {
            true => ([a - c / 2.0, b - d / 2.0], [a + c / 2.0, b + d / 2.0]),
            false => ([a.min(c), b.min(d)], [a.max(c), b.max(d)]),
        };
        Rectangle { low, high, area: (high[0] - low[0]) * (high[1] - low[1]) }
    }

    fn overlaps(&self, other: &Rectangle, limit: f32) -> bool {
        let [across, down] =
            [0, 1].map(|at| self.high[at].min(other.high[at]) - self.low[at].max(other.low[at]));
        let shared = across * down;
        across > 0.0 && down > 0.0 && shared / (self.area + other.area - shared) > limit
    }
}

/// Strips across the first axis, each wider than any box. A box is filed by where it begins, and so can meet
/// only those of its own strip and of the two beside it. Exporters move each class to a place of its own.
struct Strips {
    start: f64,
    width: f64,
    count: usize,
}

impl Strips {
    fn new(boxes: &[Rectangle]) -> Strips {
        let greatest = |measure: fn(&Rectangle) -> f64| {
            boxes.iter().map(measure).fold(f64::NEG_INFINITY, f64::max)
        };
        let (start, end) =
            (-greatest(|own| -f64::from(own.low[0])), greatest(|own| own.low[0].into()));
        let widest = greatest(|own| f64::from(own.high[0]) - f64::from(own.low[0]));
        let width = (1.001 * widest).max((end - start) / boxes.len() as f64);
        Strips { start, width, count: (((end - start) / width) as usize).min(boxes.len()) + 1 }
    }

    fn of(&self, rectangle: &Rectangle) -> usize {
        (((f64::from(rectangle.low[0]) - self.start) / self.width) as usize).min(self.count - 1)
    }
}

impl Suppression {
    /// The indices of the boxes that stay, from the best down.
    fn select(&self, boxes: &[Rectangle], strips: &Strips, scores: &[f32]) -> Vec<usize> {
        let counts = |&at: &usize| self.least_score.is_none_or(|least| scores[at] > least);
        let mut order = Vec::from_iter((0..scores.len()).filter(counts));
        // Adding 0 makes −0 equal to 0.
        order.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<Vec<Rectangle>> = vec![Vec::new(); strips.count];
        let stays = |&at: &usize| {
            let (own, strip) = (&boxes[at], strips.of(&boxes[at]));
            let near = kept[strip.saturating_sub(1)..strips.count.min(strip + 2)].iter().flatten();
            let stays = !{ near }.any(|other| own.overlaps(other, self.overlap));
            kept[strip].extend(stays.then_some(own));
            stays
        };
        order.into_iter().filter(stays).take(self.most).collect()
    }
}

impl Tensor {
    /// Of these `[images, boxes, 4]` boxes with `[images, classes, boxes]` scores, keeps those that no better
    /// one overlaps. It gives `[kept, 3]` values of `i64`: the image, the class and the box.
    pub fn non_max_suppression(&self, scores: &Tensor, settings: Suppression) -> Result<Tensor> {
        let invalid = |reason| Error::invalid("non-maximum suppression", reason);
        let floats = |tensor: &Tensor| tensor.cast(DataType::F32)?.to_vec::<f32>();
        let (corners, all_scores) = (floats(self)?, floats(scores)?);
        let (count, classes) = match (self.dims(), scores.dims()) {
            (&[images, count, 4], &[own, classes, len]) if (images, count) == (own, len) => {
                (count, classes)
            }
            _ => return Err(invalid(format!("{scores:?} are no scores for the boxes {self:?}"))),
        };
        if !(0.0..=1.0).contains(&settings.overlap) {
            return Err(invalid(format!(
                "the overlap should be from 0 to 1, but is {}",
                settings.overlap
            )));
        }
        let mut kept = Vec::new();
        let images = corners
            .as_chunks()
            .0
            .chunks(count.max(1))
            .zip(all_scores.chunks((classes * count).max(1)));
        for (image, (boxes, scores)) in images.enumerate() {
            let boxes =
                Vec::from_iter(boxes.iter().map(|own| Rectangle::new(own, settings.is_centred)));
            let strips = Strips::new(&boxes);
            for (class, scores) in scores.chunks(count).enumerate() {
                let own = settings.select(&boxes, &strips, scores).into_iter();
                kept.extend(own.map(|at| [image, class, at].map(|own| own as i64)));
            }
        }
        Tensor::from_slice(&[kept.len(), 3], kept.as_flattened())?.to(self.device())
    }
}
