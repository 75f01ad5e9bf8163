//! Reusing the buffers of results, because a freshly mapped page is slow to touch, and a GPU slow to allocate.

use super::{Accelerator, DeviceBuffer, DeviceMemory};
use crate::{Cpu, Result};
use oxidnn_primitives::{AlignedBytes, Lock, advise_huge_pages};
use std::sync::Arc;

/// The system's allocator reuses smaller ones well.
const MIN_BYTES: usize = 64 << 10;
/// An accelerator's blocks are multiples of this, so that small ones of many sizes serve for each other.
const GRAIN: usize = 512;

/// One allocation.
pub(crate) enum Allocation {
    Host(AlignedBytes),
    Accelerator(Box<dyn DeviceMemory>),
}

impl Default for Allocation {
    fn default() -> Self {
        Allocation::Host(AlignedBytes::default())
    }
}

impl Allocation {
    pub(crate) fn len(&self) -> usize {
        match self {
            Allocation::Host(bytes) => bytes.len(),
            Allocation::Accelerator(memory) => memory.size(),
        }
    }

    /// It is empty unless the block is an accelerator's.
    pub(crate) fn device_buffer(&self) -> DeviceBuffer<'_> {
        match self {
            Allocation::Host(_) => DeviceBuffer::default(),
            Allocation::Accelerator(memory) => DeviceBuffer::new(&**memory),
        }
    }
}

/// Keeps returned buffers, as long as they and those in use stay within twice the most that was
/// ever in use. Sizes peak at different times, so a training step of ResNet-18 needs 1.6 times that
/// to touch no fresh page.
pub(crate) struct Recycler {
    /// Whose memory it is, if not the host's.
    accelerator: Option<Arc<dyn Accelerator>>,
    /// Smaller blocks are left to the system's allocator.
    least_kept: usize,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<Allocation>,
    in_use: usize,
    peak: usize,
    /// The most scratch memory that a call has needed.
    scratch: usize,
}

impl Recycler {
    pub(super) fn on_host(cpu: &Cpu) -> Self {
        let least_kept = if cpu.shares_heap() { AlignedBytes::MAPPED } else { MIN_BYTES };
        Recycler { accelerator: None, least_kept, state: Lock::default() }
    }

    pub(super) fn on_accelerator(accelerator: Arc<dyn Accelerator>) -> Self {
        Recycler { accelerator: Some(accelerator), least_kept: 0, state: Lock::default() }
    }

    /// A block that is not to be given back. The host's is zeros.
    pub(crate) fn allocate(&self, len: usize) -> Result<Allocation> {
        let Some(accelerator) = &self.accelerator else {
            return AlignedBytes::zeroed(len).map(Allocation::Host);
        };
        let memory = accelerator.allocate(len.max(GRAIN)).or_else(|_| {
            self.clear();
            accelerator.allocate(len.max(GRAIN))
        });
        memory.map(Allocation::Accelerator)
    }

    /// At least `len` bytes with arbitrary contents.
    pub(crate) fn take(&self, len: usize) -> Result<Allocation> {
        if len < self.least_kept {
            let allocate =
                if len < MIN_BYTES { AlignedBytes::zeroed } else { AlignedBytes::arbitrary };
            return allocate(len).inspect(|block| advise_huge_pages(block)).map(Allocation::Host);
        }
        let len = if self.accelerator.is_some() { len.max(1).next_multiple_of(GRAIN) } else { len };
        let mut state = self.state.lock();
        // The latest of the best fits is the likeliest to be in cache.
        let fits = (0..state.idle.len())
            .rev()
            .filter(|&at| (len..=len + len / 2).contains(&state.idle[at].len()));
        if let Some(at) = fits.min_by_key(|&at| state.idle[at].len()) {
            let block = state.idle.remove(at);
            state.lend(&block);
            return Ok(block);
        }
        drop(state);
        let (block, mut state) = (self.allocate(len)?, self.state.lock());
        state.lend(&block);
        let mut held = state.in_use + state.idle.iter().map(Allocation::len).sum::<usize>();
        while held > state.peak.saturating_mul(2) {
            held -= state.idle.remove(0).len();
        }
        Ok(block)
    }

    /// One size serves all calls. Blocks of many sizes would push each other out.
    pub(crate) fn take_scratch(&self, len: usize) -> Result<Allocation> {
        let most = self.state.lock().scratch.max(len);
        let block = self.take(most).or_else(|_| self.take(len))?;
        self.state.lock().scratch = most.min(block.len());
        Ok(block)
    }

    /// Takes back what [`Recycler::take`] gave.
    pub(crate) fn give_back(&self, block: Allocation) {
        if block.len() >= self.least_kept {
            let mut state = self.state.lock();
            state.in_use -= block.len();
            state.idle.push(block);
        }
    }

    pub(super) fn clear(&self) {
        let mut state = self.state.lock();
        (state.idle, state.peak, state.scratch) = (Vec::new(), state.in_use, 0);
    }
}

impl State {
    fn lend(&mut self, block: &Allocation) {
        self.in_use += block.len();
        self.peak = self.peak.max(self.in_use);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(block: &mut Allocation) -> &mut [u8] {
        let Allocation::Host(bytes) = block else { panic!("it is not the host's") };
        bytes
    }

    #[test]
    fn buffers_are_reused_within_a_bound() {
        let recycler = Recycler::on_host(&Cpu::new().unwrap());
        let mut first = recycler.take(MIN_BYTES).unwrap();
        let address = bytes(&mut first).as_ptr();
        recycler.give_back(first);
        let mut second = recycler.take(MIN_BYTES).unwrap();
        assert_eq!(bytes(&mut second).as_ptr(), address);
        recycler.give_back(second);

        for times in 2..100 {
            recycler.give_back(recycler.take(times * MIN_BYTES).unwrap());
            assert!(
                recycler.state.lock().idle.iter().map(|idle| idle.len()).sum::<usize>()
                    <= times * MIN_BYTES * 2
            );
        }
    }

    #[test]
    fn a_shared_heap_gets_back_what_it_can_reuse() {
        let recycler = Recycler::on_host(&Cpu::new().unwrap().sharing_heap());
        for (len, kept) in [(AlignedBytes::MAPPED - 1, 0), (AlignedBytes::MAPPED, 1)] {
            recycler.give_back(recycler.take(len).unwrap());
            assert_eq!(recycler.state.lock().idle.len(), kept);
        }
    }

    #[test]
    fn one_block_is_the_scratch_of_all_calls() {
        let recycler = Recycler::on_host(&Cpu::new().unwrap());
        for times in [27, 1, 9, 3, 18] {
            recycler.give_back(recycler.take_scratch(times * MIN_BYTES).unwrap());
            assert_eq!(recycler.state.lock().idle.len(), 1);
        }
    }

    #[test]
    fn sizes_that_take_turns_are_all_kept() {
        let recycler = Recycler::on_host(&Cpu::new().unwrap());
        for (round, len) in [4 * MIN_BYTES, 2 * MIN_BYTES].repeat(2).into_iter().enumerate() {
            let mut block = recycler.take(len).unwrap();
            let was_used = std::mem::replace(&mut bytes(&mut block)[0], 1) == 1;
            assert_eq!(was_used, round >= 2);
            recycler.give_back(block);
        }
    }
}
