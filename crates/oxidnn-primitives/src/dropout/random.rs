//! A counter-based generator: each decision is a hash of the seed and the element's number.

use crate::Isa;
use crate::elementwise::walk::Walk;
use oxidnn_simd::dispatch;

/// A biased coin whose tosses can be looked up in any order.
#[derive(Clone, Copy)]
pub(super) struct Coin {
    keys: [u32; 2],
    /// The number of 31-bit values that mean "drop", so that it can be all of them.
    threshold: u32,
}

/// MurmurHash3's finaliser: a bijection in which every bit affects every other.
#[inline(always)]
fn scramble(mut bits: u32) -> u32 {
    bits = (bits ^ bits >> 16).wrapping_mul(0x85EB_CA6B);
    bits = (bits ^ bits >> 13).wrapping_mul(0xC2B2_AE35);
    bits ^ bits >> 16
}

impl Coin {
    pub(super) fn new(seed: i64, drop_probability: f32) -> Coin {
        // Both keys depend on the whole seed, so that neighbouring seeds give unrelated masks.
        let high = scramble((seed >> 32) as u32 ^ 0x9E37_79B9);
        let first = scramble(seed as u32 ^ high);
        let threshold = (f64::from(drop_probability) * f64::from(1u32 << 31)).round() as u32;
        Coin { keys: [first, scramble(first.wrapping_add(high))], threshold }
    }

    #[inline(always)]
    pub(super) fn keeps(self, counter: u32) -> bool {
        scramble(scramble(counter.wrapping_add(self.keys[0])) ^ self.keys[1]) >> 1 >= self.threshold
    }

    /// Fills the part of a mask that begins at position `start`. The offsets of `counters` number
    /// the elements.
    pub(super) fn toss_all(self, isa: Isa, counters: &Walk, start: usize, mask: &mut [u8]) {
        let step = counters.run().stride as u32;
        dispatch!(isa, |_simd| counters.for_each_run(
            start..start + mask.len(),
            #[inline(always)]
            |first, places| self.toss_run(first as u32, step, &mut mask[places]),
        ));
    }

    /// The compiler vectorises this loop.
    #[inline(always)]
    fn toss_run(self, mut counter: u32, step: u32, mask: &mut [u8]) {
        for kept in mask {
            *kept = self.keeps(counter).into();
            counter = counter.wrapping_add(step);
        }
    }
}
