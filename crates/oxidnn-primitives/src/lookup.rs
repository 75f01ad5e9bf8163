//! A function of bytes, by table.

use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice, Describe, Implementation, Signature, forward_methods};
use crate::{DataType, Isa, Layout, MemoryDesc, Result, ensure};
use oxidnn_simd::{dispatch, look_up};

/// `dst = table[src]`, all in `u8`: any activation of a quantised tensor. The inputs are `src` and
/// the table, which has 256 entries.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, Lookup, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let plan = Lookup::new(&MemoryDesc::new(&[2], DataType::U8, Layout::RowMajor)?).plan_forward(&cpu)?;
/// let relu: [u8; 256] = std::array::from_fn(|byte| byte.max(128) as u8);
/// let mut dst = [0u8; 2];
/// plan.execute(&cpu, &[(&[3u8, 200]).into(), (&relu).into()], &mut dst)?;
/// assert_eq!(dst, [128, 200]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    src: MemoryDesc,
}

impl Lookup {
    /// The result's axes lie in the order of the source's.
    pub fn new(src: &MemoryDesc) -> Self {
        Lookup { src: src.clone() }
    }
}

forward_methods!(Lookup:
    /// Looks up the first of `srcs` in the second.
    srcs
);

static IMPLEMENTATIONS: [Implementation<()>; 2] = [
    Implementation { name: "vector", plan: |_, call| Ok(choice(call, on_vectors)) },
    Implementation { name: "reference", plan: |_, call| Ok(choice(call, one_by_one)) },
];

impl Describe for Lookup {
    const NAME: &'static str = "lookup";
    const IMPLEMENTATIONS: &'static [Implementation<()>] = &IMPLEMENTATIONS;
    type Problem = ();

    fn describe(&self) -> Result<((), Signature)> {
        let src = &self.src;
        ensure!(src.data_type() == DataType::U8, Self::NAME, "src is {src}, but should be u8");
        let table = MemoryDesc::new(&[256], DataType::U8, Layout::RowMajor)?;
        Ok((
            (),
            Signature::default().input("src", src).input("table", &table).output("dst", &src.any()),
        ))
    }
}

fn choice(call: &Call, look_up: fn(Isa, &[u8; 256], &[u8], &mut [u8])) -> Choice {
    const TASK_BYTES: usize = 4 * TASK_ELEMENTS;
    let kernel = move |mut args: Args<'_>| {
        let (isa, src, table, dst) =
            (args.isa, args.input::<u8>(0), args.input::<u8>(1), args.output(0));
        let table = table.try_into().expect("it was described so");
        args.workers.for_each_chunk(dst, TASK_BYTES, |task, dst, _| {
            look_up(isa, table, &src[task * TASK_BYTES..][..dst.len()], dst);
        });
    };
    let dense = call.inputs[0].compact();
    Choice::new(kernel, vec![dense.clone(), call.inputs[1].clone()], vec![dense])
}

fn on_vectors(isa: Isa, table: &[u8; 256], src: &[u8], dst: &mut [u8]) {
    dispatch!(isa, |simd| look_up(simd, table, src, dst));
}

fn one_by_one(_: Isa, table: &[u8; 256], src: &[u8], dst: &mut [u8]) {
    dst.iter_mut().zip(src).for_each(|(dst, &byte)| *dst = table[usize::from(byte)]);
}

#[cfg(test)]
mod tests {
    use super::Lookup;
    use crate::DataType;
    use crate::testing::{Check, plain};

    #[test]
    fn matches_the_reference() {
        let bytes = |step: i32| Vec::from_iter((0..257).map(|at| f64::from(at * step % 256)));
        for src in [plain(&[]), plain(&[2, 5, 7]).channels_last(), plain(&[70_001])] {
            let check = Check::exact().input(0, &bytes(37)).input(1, &bytes(101));
            check.against_reference(&Lookup::new(&src.with_type(DataType::U8)));
        }
    }
}
