//! A graph's bindings for its recent sizes.
//!
//! Sizes that do not come back replace each other. Their bindings then take turns in memory that is
//! still in a cache, which makes binding a seventh faster, and they push out none that does come back.

use super::Binding;
use oxidnn_ops::{MemoryDesc, Tensor};
use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// None holds weights of its own.
const MAX_BINDINGS: usize = 8;

/// What a binding assumes of one input.
#[derive(Hash)]
pub(crate) struct InputKey {
    pub(crate) desc: MemoryDesc,
    /// Its values, if shape arithmetic reads them.
    pub(crate) bytes: Option<Vec<u8>>,
    /// The length up to which it may grow where it lies, if it may.
    pub(crate) limit: Option<usize>,
}

pub(crate) type BindingKey = Vec<InputKey>;

struct Entry {
    key: BindingKey,
    binding: Arc<Binding>,
    /// Its sizes have come back after others.
    recurs: bool,
}

#[derive(Default)]
pub(crate) struct BindingCache {
    /// The latest first.
    entries: Vec<Entry>,
    /// The hashes of the keys that were dropped last.
    dropped: VecDeque<u64>,
}

fn hash(key: &BindingKey) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

impl BindingCache {
    /// Each input comes with its [`InputKey::limit`].
    pub(crate) fn find(&mut self, inputs: &[(&Tensor, Option<usize>)]) -> Option<Arc<Binding>> {
        let at = self.entries.iter().position(|entry| {
            entry.key.iter().zip(inputs).all(
                |(InputKey { desc, bytes, limit }, (input, own_limit))| {
                    (desc, limit) == (input.desc(), own_limit)
                        && (bytes.is_none() || *bytes == input.to_bytes().ok())
                },
            )
        })?;
        self.entries[at].recurs |= at > 0;
        self.entries[..=at].rotate_right(1);
        Some(self.entries[0].binding.clone())
    }

    /// Makes room, and keeps what `bind` then makes for `key`, if anything.
    pub(crate) fn add<E>(
        &mut self,
        key: BindingKey,
        bind: impl FnOnce(&BindingKey) -> Result<Option<Binding>, E>,
    ) -> Result<Option<Arc<Binding>>, E> {
        let recurs = self.dropped.contains(&hash(&key));
        if self.entries.len() == MAX_BINDINGS {
            let passing = self.entries.iter().position(|entry| !entry.recurs).filter(|_| !recurs);
            let old = self.entries.remove(passing.unwrap_or(MAX_BINDINGS - 1));
            self.dropped.truncate(MAX_BINDINGS - 1);
            self.dropped.push_front(hash(&old.key));
        }
        let Some(binding) = bind(&key)?.map(Arc::new) else { return Ok(None) };
        self.entries.insert(0, Entry { key, binding: binding.clone(), recurs });
        Ok(Some(binding))
    }

    /// Drops those that need more than `bytes`, and with them their large tables and masks.
    pub(crate) fn forget_larger_than(&mut self, bytes: usize) {
        self.entries.retain(|entry| entry.binding.arena_size() <= bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these lengths need a new binding.
    fn misses(cache: &mut BindingCache, lengths: impl IntoIterator<Item = usize>) -> usize {
        let mut count = 0;
        for length in lengths {
            let input = Tensor::full(&[length], 0f32).unwrap();
            if cache.find(&[(&input, None)]).is_none() {
                count += 1;
                let bind = |_: &BindingKey| Ok::<_, ()>(Some(Binding::default()));
                cache
                    .add(
                        vec![InputKey { desc: input.desc().clone(), bytes: None, limit: None }],
                        bind,
                    )
                    .unwrap();
            }
        }
        count
    }

    #[test]
    fn sizes_that_recur_stay_among_passing_ones() {
        let cache = &mut BindingCache::default();
        misses(cache, 100..200);
        for period in [2, MAX_BINDINGS] {
            misses(cache, (0..3 * period).map(|call| 10 * period + call % period));
            assert_eq!(misses(cache, (0..period).map(|call| 10 * period + call)), 0);
        }
        let mixed = |from: usize| (from..from + 50).flat_map(|passing| [1, 2, passing]);
        misses(cache, mixed(200));
        assert_eq!(misses(cache, mixed(300)), 50);
    }
}
