//! The second parameter of each kernel. The source has the same structures, and explains them.
//!
//! A job is a run of 32-bit words, so no side adds padding of its own.

use super::{BUFFERS, RANK, STEPS};

/// What can be laid out as a kernel reads it.
pub(crate) trait Words {
    fn append_to(&self, words: &mut Vec<u32>);

    fn words(&self) -> Vec<u32> {
        let mut words = Vec::new();
        self.append_to(&mut words);
        words
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Words for $number {
            fn append_to(&self, words: &mut Vec<u32>) {
                words.extend_from_slice(bytemuck::cast_slice(std::slice::from_ref(self)));
            }
        }
    )*};
}
numbers!(i32, u32, i64, f32);

impl Words for bool {
    fn append_to(&self, words: &mut Vec<u32>) {
        words.push((*self).into());
    }
}

impl<T: Words> Words for [T] {
    fn append_to(&self, words: &mut Vec<u32>) {
        self.iter().for_each(|item| item.append_to(words));
    }
}

impl<T: Words, const N: usize> Words for [T; N] {
    fn append_to(&self, words: &mut Vec<u32>) {
        self[..].append_to(words);
    }
}

macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl Words for $name {
            fn append_to(&self, words: &mut Vec<u32>) {
                $(self.$field.append_to(words);)*
            }
        }
    )*};
}

structures! {
    /// The elements of several buffers, with the innermost axis first.
    Walk { count: i32, rank: i32, sizes: [i32; RANK], strides: [[i32; RANK]; BUFFERS] }
    Step { kind: i32, function: i32, operands: [i32; 2], parameters: [f32; 2] }
    MapJob { walk: Walk, adds: bool, step_count: i32, steps: [Step; STEPS] }
    ConvertJob { walk: Walk, from: i32, to: i32, adds: bool }
    ReduceJob { kept: Walk, along: Walk, parts: i32, parts_are_neighbours: bool, operation: i32, neutral: f32 }
    Tap { index: i32, position: i32, weight: f32 }
    WindowJob { count: i32, results: [i32; 3], inputs: [i32; 3], tables: [i32; 3], winners_are_bytes: bool }
    /// The filler rounds its size up to the alignment of the label.
    LossJob { ignored_label: i64, count: i32, classes: i32, ignores: bool, gives_slopes: bool, smoothing: f32, filler: i32 }
    UpdateJob { count: i32, moments: i32 }
    MaskJob { count: i32, threshold: u32 }
}
