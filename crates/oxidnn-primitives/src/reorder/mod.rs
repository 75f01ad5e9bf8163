//! Copying between layouts and element types.

mod raw;
mod reference;
#[cfg(test)]
mod tests;

pub use raw::RawCopy;

use crate::copy::{Conversion, StridedCopy};
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{Cpu, DataType, Element, Memory, MemoryDesc, Request, Result, ensure};

/// Copies a tensor into another layout and element type, in one pass.
///
/// Floats round to nearest, ties to even, and overflow to infinity. To `bool`, everything but
/// zero is true. To an integer type, [`Reorder::new`] rounds to nearest and saturates, as oneDNN
/// does; [`Reorder::cast`] behaves as the frameworks do. NaN becomes the integer 0.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, Reorder};
///
/// let cpu = Cpu::new()?;
/// let planes = MemoryDesc::new(&[1, 2, 2], DataType::F32, Layout::RowMajor)?;
/// let pixels = MemoryDesc::new(&[1, 2, 2], DataType::U8, Layout::ChannelsLast)?;
/// let mut dst = [0u8; 4];
/// Reorder::new(&planes, &pixels).plan_forward(&cpu)?.execute(&cpu, &[0.6f32, 2.0, 3.0, 400.0], &mut dst)?;
/// assert_eq!(dst, [1, 3, 2, 255]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reorder {
    src: MemoryDesc,
    dst: MemoryDesc,
    conversion: Conversion,
}

impl Reorder {
    /// Copies `src` to `dst`, which has the same dimensions.
    pub fn new(src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        Reorder { src: src.clone(), dst: dst.clone(), conversion: Conversion::Nearest }
    }

    /// Converts `src` to another type. Floats become integers by rounding toward zero and
    /// saturating, and integers become narrower by keeping their low bits.
    pub fn cast(src: &MemoryDesc, data_type: DataType) -> Self {
        Reorder {
            src: src.clone(),
            dst: src.any().with_type(data_type),
            conversion: Conversion::Cast,
        }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Reorder { dst: dst.clone(), ..self }
    }

    /// The source and the destination with their layouts settled.
    fn layouts(&self, call: &Call) -> [MemoryDesc; 2] {
        let (src, dst) = (&call.inputs[0], &call.outputs[0]);
        let src = if src.is_any() { src.compact() } else { src.clone() };
        let dst = if dst.is_any() { src.compact().with_type(dst.data_type()) } else { dst.clone() };
        [src, dst]
    }
}

forward_methods!(Reorder:
    /// Copies `src` to `dst`.
    src
);

impl Memory {
    /// A copy with another layout or element type.
    pub fn reorder(&self, cpu: &Cpu, desc: &MemoryDesc) -> Result<Memory> {
        let plan = Reorder::new(self.desc(), desc).plan_forward(cpu)?;
        let mut copy = Memory::zeroed(plan.dst_desc())?;
        plan.execute(cpu, self.view(), copy.view_mut())?;
        Ok(copy)
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self, cpu: &Cpu) -> Result<Vec<T>> {
        let plain = self.reorder(cpu, &self.desc().row_major().with_type(T::TYPE))?;
        Ok(plain.view().as_slice()?.to_vec())
    }
}

impl Describe for Reorder {
    const NAME: &'static str = "reorder";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "tiled", plan: plan_tiled },
        Implementation { name: "reference", plan: reference::plan },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Reorder { src, dst, .. } = self;
        ensure!(
            src.dims() == dst.dims(),
            Self::NAME,
            "src {src} and dst {dst} differ in their dimensions"
        );
        Ok((self.clone(), Signature::default().input("src", src).output("dst", dst)))
    }
}

fn plan_tiled(reorder: &Reorder, call: &Call) -> Result<Choice, Decline> {
    let [src, dst] = reorder.layouts(call);
    let add = call.requests[0] == Request::Add;
    let copy = StridedCopy::new(&src, &dst, reorder.conversion, add);
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input(0), args.output(0));
        copy.run(args.isa, &mut args.workers, src, dst);
    };
    let choice = Choice::new(kernel, vec![src], vec![dst]);
    Ok(if add { choice.honours_request(0) } else { choice })
}
