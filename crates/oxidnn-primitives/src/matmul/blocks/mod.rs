//! Floats times weights of a few bits, which have a scale for each block of a sum.

mod codes;
mod reference;
mod row;
mod shorts;
#[cfg(test)]
mod tests;
mod tiled;

use crate::gemm::{Epilogue, Factors, Finish, PanelAxes, WORD, flops, panel_width};
use crate::plan::{
    Call, Choice, Decline, Describe, Implementation, Kernel, Signature, forward_methods,
};
use crate::{DataType, Layout, MemoryDesc, PostOp, Result, ensure};

/// `src · weightsᵀ`, where a weight is `(code − zero point) · scale`, as in ONNX Runtime's MatMulNBits.
///
/// The weights stay packed. On x86, each block of the source may be rounded to 16 bits, to
/// within 2⁻¹⁶ of its greatest value. With [`BlockMatmul::exact`], it keeps all its bits.
/// The inputs are, in order:
///
/// | Input | Dimensions | |
/// | --- | --- | --- |
/// | `src` | `[rows..., K]` | Floats |
/// | `codes` | `[N, blocks, bytes]` | `u8`, each with several codes, lowest bits first. The last block may be short |
/// | `scales` | `[N, blocks]` | Floats |
/// | `zero_points`, if asked for | `[N, blocks]` | Floats. The default is half the codes' range |
/// | `bias`, if asked for | `[N]` | Floats |
/// | The post-ops' operands | | |
///
/// The plan picks the layouts of the codes, the scales and the zero points. Reorder them to those once.
///
/// ```
/// use oxidnn_primitives::{BlockMatmul, Cpu, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 2], DataType::F32, Layout::RowMajor)?;
/// let codes = MemoryDesc::new(&[1, 1, 4], DataType::U8, Layout::RowMajor)?;
/// let scales = MemoryDesc::new(&[1, 1], DataType::F32, Layout::RowMajor)?;
/// let plan = BlockMatmul::new(&src, &codes, &scales, 4).plan_forward(&cpu)?;
/// let mut dst = [0f32];
/// // The codes 9 and 6 stand for 0.5 and -1.
/// plan.execute(&cpu, &[(&[10f32, 1.0]).into(), (&[0x69u8, 0, 0, 0]).into(), (&[0.5f32]).into()], &mut dst)?;
/// assert_eq!(dst, [4.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockMatmul {
    src: MemoryDesc,
    codes: MemoryDesc,
    scales: MemoryDesc,
    zero_points: Option<MemoryDesc>,
    bits: usize,
    is_exact: bool,
    finish: Finish,
}

impl BlockMatmul {
    /// A product with codes of 2, 4 or 8 bits. A block has a multiple of 4 bytes, and at most 512 codes.
    pub fn new(src: &MemoryDesc, codes: &MemoryDesc, scales: &MemoryDesc, bits: usize) -> Self {
        let [src, codes, scales] = [src, codes, scales].map(Clone::clone);
        let finish =
            Finish { factors: Factors::Blocks { has_zero_points: false }, ..Finish::default() };
        BlockMatmul { src, codes, scales, zero_points: None, bits, is_exact: false, finish }
    }

    /// Adds the input `zero_points`.
    pub fn zero_points(mut self, zero_points: &MemoryDesc) -> Self {
        self.finish.factors = Factors::Blocks { has_zero_points: true };
        BlockMatmul { zero_points: Some(zero_points.clone()), ..self }
    }

    /// With `true`, the source is never rounded. It then takes up to twice as long.
    pub fn exact(self, is_exact: bool) -> Self {
        BlockMatmul { is_exact, ..self }
    }

    /// Adds the input `bias`, in `f32`.
    pub fn bias(mut self) -> Self {
        self.finish.bias = Some(DataType::F32);
        self
    }

    /// Appends a post-op.
    pub fn then(mut self, post_op: impl Into<PostOp>) -> Self {
        self.finish.post_ops.push(post_op.into());
        self
    }
}

forward_methods!(BlockMatmul:
    /// Computes the product of `srcs`, which are the inputs in order.
    srcs
);

/// A stretch of the sum holds whole blocks.
const MAX_BLOCK_LEN: usize = 512;

/// A validated product.
#[derive(Clone, Debug)]
pub struct Problem {
    rows: usize,
    columns: usize,
    depth: usize,
    bits: usize,
    blocks: usize,
    /// The codes of one block.
    block_len: usize,
    has_zero_points: bool,
    is_exact: bool,
    epilogue: Epilogue,
}

impl Problem {
    /// The words of one column in one block.
    fn block_words(&self) -> usize {
        self.block_len * self.bits / (8 * WORD)
    }

    fn default_zero_point(&self) -> f32 {
        (1 << (self.bits - 1)) as f32
    }

    /// The choice of a kernel that wants the codes, the scales and the zero points in panels.
    fn choice(
        &self,
        kernel: impl Kernel + 'static,
        call: &Call,
        in_shorts: bool,
    ) -> Result<Choice, Decline> {
        let panel_width = panel_width(call.isa, self.columns);
        let packing = PanelAxes { column_axis: 0, panel_width, term_axis: 2 };
        let codes = self.epilogue.factors.packed(&call.inputs[1], &[0, 1, 2], packing)?;
        let descs = [call.inputs[0].row_major().f32(), codes, call.outputs[0].row_major()];
        let mut choice = self.epilogue.choice(kernel, call, descs);
        let per_block = MemoryDesc::blocked(
            &[self.columns, self.blocks],
            DataType::F32,
            &[0, 1],
            &[(0, panel_width)],
        );
        let per_block = per_block.map_err(|_| "the scales are too large to pack")?;
        choice.inputs[2..3 + usize::from(self.has_zero_points)].fill(per_block);
        let names = [["f32*2bit", "f32*4bit", "f32*8bit"], ["i16*2bit", "i16*4bit", "i16*8bit"]];
        Ok(choice.arithmetic(names[usize::from(in_shorts)][self.bits / 4]))
    }
}

impl Describe for BlockMatmul {
    const NAME: &'static str = "block matmul";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "row", plan: row::plan },
        Implementation { name: "tiled", plan: tiled::plan },
        Implementation { name: "reference", plan: reference::plan },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let BlockMatmul { src, codes, scales, zero_points, bits, is_exact, finish } = self;
        ensure!([2, 4, 8].contains(bits), Self::NAME, "codes have 2, 4 or 8 bits, not {bits}");
        ensure!(
            src.rank() > 0 && src.data_type().computes_in_f32(),
            Self::NAME,
            "src {src} should be floats with an axis or more"
        );
        let (&depth, batch) = src.dims().split_last().expect("it has an axis");
        let [columns, blocks, bytes] = codes.dims().try_into().unwrap_or([0; 3]);
        let block_len = bytes * 8 / bits;
        let fits = codes.data_type() == DataType::U8
            && bytes.is_multiple_of(WORD)
            && (1..=MAX_BLOCK_LEN).contains(&block_len)
            && blocks == depth.div_ceil(block_len);
        ensure!(
            fits,
            Self::NAME,
            "codes {codes} should be u8 [columns, blocks, bytes] for src {src}, with a multiple of {WORD} \
             bytes and at most {MAX_BLOCK_LEN} codes in a block"
        );
        let mut signature = Signature::default().input("src", src).input("codes", codes);
        for (role, desc) in [("scales", Some(scales)), ("zero_points", zero_points.as_ref())] {
            let Some(desc) = desc else { continue };
            let fits = desc.dims() == [columns, blocks] && desc.data_type().computes_in_f32();
            ensure!(
                fits,
                Self::NAME,
                "{role} are {desc}, but should be {:?} floats",
                [columns, blocks]
            );
            signature = signature.input(role, desc);
        }
        let dst = MemoryDesc::new(&[batch, &[columns]].concat(), src.data_type(), Layout::Any)?;
        let (epilogue, signature) = finish.describe(Self::NAME, signature, dst, batch.len())?;
        let (rows, has_zero_points) = (batch.iter().product(), zero_points.is_some());
        let problem = Problem {
            rows,
            columns,
            depth,
            bits: *bits,
            blocks,
            block_len,
            has_zero_points,
            is_exact: *is_exact,
            epilogue,
        };
        Ok((problem, signature.flops(flops([rows, columns, depth].iter()))))
    }
}
