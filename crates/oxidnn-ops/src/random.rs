//! Seeded random numbers.

/// A small generator (SplitMix64) for initial weights and for shuffling. It is not for secrets.
///
/// ```
/// use oxidnn_ops::Random;
///
/// let (run, epoch) = (Random::new(42), 3);
/// let (mut order, mut again) = ([0, 1, 2, 3, 4], [0, 1, 2, 3, 4]);
/// run.fork(epoch).shuffle(&mut order);
/// run.fork(epoch).shuffle(&mut again);
/// assert_eq!(order, again);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Random {
    state: u64,
}

impl Random {
    /// The generator that this seed names.
    pub fn new(seed: u64) -> Self {
        Random { state: seed }
    }

    /// An unrelated generator for each key, such as the number of an epoch. This one does not
    /// advance, so a resumed run finds the same ones without replaying the earlier.
    pub fn fork(&self, key: u64) -> Random {
        Random::new(Random::new(self.clone().next_u64() ^ key).next_u64())
    }

    /// The next 64 bits.
    pub fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// A number from 0 up to, but not including, 1.
    pub fn unit(&mut self) -> f32 {
        (self.next_u64() >> 40) as f32 / (1 << 24) as f32
    }

    /// A number less than `bound`, or 0 if that is 0.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Puts the items in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
