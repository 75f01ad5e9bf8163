//! Writing new positions into a cache of keys or values.

use crate::memory::Heads;
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, check_per_sequence,
    forward_methods,
};
use crate::{DataType, MemoryDesc, Request, Result, ensure};

/// Replaces some positions of each sequence in a cache. In place, it touches nothing else.
///
/// The inputs are the `cache`, `[batch, heads, positions, depth]`; the `new` positions, which differ from
/// it only in their number; and `starts`, an integer for each sequence that says where they go.
///
/// ```
/// use oxidnn_primitives::{CacheWrite, Cpu, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let desc = |positions| MemoryDesc::new(&[2, 1, positions, 1], DataType::F32, Layout::RowMajor);
/// let starts = MemoryDesc::new(&[2], DataType::I32, Layout::RowMajor)?;
/// let plan = CacheWrite::new(&desc(2)?, &desc(1)?, &starts).plan_forward(&cpu)?;
/// let mut dst = [0f32; 4];
/// plan.execute(&cpu, &[(&[1f32; 4]).into(), (&[7f32, 8.0]).into(), (&[1, 0]).into()], &mut dst)?;
/// assert_eq!(dst, [1.0, 7.0, 8.0, 1.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheWrite {
    cache: MemoryDesc,
    new: MemoryDesc,
    starts: MemoryDesc,
}

impl CacheWrite {
    /// Writes `new` into `cache`. They have one type, which may be any.
    pub fn new(cache: &MemoryDesc, new: &MemoryDesc, starts: &MemoryDesc) -> Self {
        CacheWrite { cache: cache.clone(), new: new.clone(), starts: starts.clone() }
    }
}

forward_methods!(CacheWrite:
    /// Writes the changed cache to `dst`. `srcs` are the three inputs.
    srcs
);

impl Describe for CacheWrite {
    const NAME: &'static str = "cache write";
    const IMPLEMENTATIONS: &'static [Implementation<()>] = &[
        Implementation { name: "rows", plan: |_, call| plan(call, Clone::clone) },
        Implementation { name: "reference", plan: |_, call| plan(call, MemoryDesc::row_major) },
    ];
    type Problem = ();

    fn describe(&self) -> Result<((), Signature)> {
        let CacheWrite { cache, new, starts } = self;
        let fits = match (cache.dims(), new.dims()) {
            (&[batch, heads, room, depth], &[.., count, _]) => {
                new.dims() == [batch, heads, count, depth] && count <= room
            }
            _ => false,
        };
        ensure!(
            fits && cache.data_type() == new.data_type(),
            Self::NAME,
            "{new} should be some positions of {cache}, which is [batch, heads, positions, depth]"
        );
        let signature = Signature::default()
            .input("cache", cache)
            .input("new", new)
            .output("dst", &cache.any());
        Ok(((), signature.per_sequence(Self::NAME, "starts", starts, cache.dims()[0])?))
    }
}

/// The kernel asks for its tensors as `preferred` has them, if their rows are contiguous then.
fn plan(call: &Call, preferred: fn(&MemoryDesc) -> MemoryDesc) -> Result<Choice, Decline> {
    let data_type = call.inputs[0].data_type();
    let place = |desc: &MemoryDesc| Heads::with_rows(&preferred(desc), data_type, [0, 1, 2, 3]);
    let [(cache, cached), (new, fresh)] = [0, 1].map(|input| place(&call.inputs[input]));
    // A result that lies as the cache does, with any room between its heads, can replace it.
    let (dst, written) = place(if call.outputs[0].is_any() && cache.is_writable() {
        &cache
    } else {
        &call.outputs[0]
    });
    let (size, [batch, heads, positions, depth]) = (data_type.size(), cached.dims);
    let kernel = move |mut args: Args<'_>| {
        let (starts, count) = (args.input::<i64>(2), fresh.dims[2]);
        if let Err(error) =
            check_per_sequence(CacheWrite::NAME, "starts", starts, positions - count)
        {
            return args.fail(error);
        }
        let dst = args.output::<u8>(0);
        let mut copy = |input: usize, from: &Heads, [batch, head, first]: [usize; 3]| {
            for position in 0..from.dims[2] {
                let row = &args.input::<u8>(input)[from.offset([batch, head, position]) * size..]
                    [..depth * size];
                dst[written.offset([batch, head, first + position]) * size..][..row.len()]
                    .copy_from_slice(row);
            }
        };
        for (batch, head) in (0..batch * heads).map(|at| (at / heads, at % heads)) {
            if args.request(0) == Request::Write {
                copy(0, &cached, [batch, head, 0]);
            }
            copy(1, &fresh, [batch, head, starts[batch] as usize]);
        }
    };
    let starts = call.inputs[2].row_major().with_type(DataType::I64);
    let choice = Choice::new(kernel, vec![cache, new, starts], vec![dst]);
    Ok(if call.requests[0] == Request::InPlace(0) { choice.honours_request(0) } else { choice })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, Check, any_layout, cpus, plain};

    #[test]
    fn each_sequence_has_its_own_start() {
        let layouts =
            (any_layout(&[2, 2, 3, 2], DataType::F32), any_layout(&[2, 2, 2, 2], DataType::F32));
        testing::for_all(20, layouts, |(cache, new)| {
            let write = CacheWrite::new(&cache, &new, &plain(&[2]).with_type(DataType::I32));
            let [late, early] = [[9., 9., 1., 2., 3., 4.], [1., 2., 3., 4., 9., 9.]];
            let check =
                Check::exact().input(0, &[9.0]).input(1, &[1., 2., 3., 4.]).input(2, &[1.0, 0.0]);
            check.gives(&write, &[[late, late, early, early].as_flattened()]);
        });
    }

    #[test]
    fn a_start_that_leaves_no_room_is_refused() {
        let (cpu, starts) = (&cpus()[0], plain(&[1]).with_type(DataType::I64));
        let plan = CacheWrite::new(&plain(&[1, 1, 3, 1]), &plain(&[1, 1, 2, 1]), &starts)
            .plan_forward(cpu)
            .unwrap();
        let inputs = [(&[0f32; 3]).into(), (&[0f32; 2]).into(), (&[2i64]).into()];
        let error = plan.execute(cpu, &inputs, &mut [0f32; 3]).unwrap_err();
        assert_eq!(error.to_string(), "cache write: starts should be 0 to 1, not 2");
    }
}
