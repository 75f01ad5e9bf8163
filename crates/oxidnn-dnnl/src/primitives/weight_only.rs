//! Matmul of floats by weights of 4 or 8 bits, which stay packed.

use super::prelude::*;
use super::product::fuse;
use crate::program::{Encoding, Grouped, is_byte};
use oxidnn_primitives::{BlockMatmul, Formula, Fused};

/// The longest block that oxidnn takes, and the one that serves weights without groups.
const MAX_BLOCK: usize = 512;
const USUAL_BLOCK: usize = 128;

/// Weights that can be read as `[columns, blocks, bytes]`.
pub(super) struct Blocks {
    bits: usize,
    depth: usize,
    columns: usize,
    /// The weights of one block.
    len: usize,
    /// As the caller sees them, and as the plan does.
    weights: MemoryDesc,
    codes: MemoryDesc,
}

impl Blocks {
    /// Gives `None` for any other matmul.
    pub(super) fn of(
        program: &Builder<'_>,
        [src, weights, ..]: &[Desc; 4],
    ) -> Result<Option<Self>> {
        let weights = program.resolve(arg::weights, weights);
        let (native, bits) = (weights.native()?, if weights.has_nibbles() { 4 } else { 8 });
        let (rank, is_served) =
            (native.rank(), src.native()?.data_type().computes_in_f32() && is_byte(native));
        let [ref batch @ .., depth, columns] = *native.dims() else { return Ok(None) };
        let len = program
            .depth_groups(arg::weights, rank)
            .into_iter()
            .fold(depth, greatest_common_divisor);
        let len = if len > MAX_BLOCK { greatest_common_divisor(len, USUAL_BLOCK) } else { len };
        let is_whole = !native.is_empty()
            && (len * bits).is_multiple_of(32)
            && batch.iter().all(|&size| size == 1);
        if !is_served || !is_whole || weights.is_open() || program.has_encoding(arg::src) {
            return Ok(None);
        }

        let open = |dims: &[usize], data_type| MemoryDesc::new(dims, data_type, Layout::Any);
        let codes = open(&[columns, depth / len, len * bits / 8], DataType::U8)?;
        let (row, scales) =
            (open(&[1, depth], DataType::F32)?, open(&[columns, depth / len], DataType::F32)?);
        let packed = BlockMatmul::new(&row, &codes, &scales, bits)
            .plan_forward(&program.cpu)?
            .input_descs()[1]
            .clone();
        let order = Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2]));
        let lying = |blocks: &[(usize, usize)]| {
            MemoryDesc::blocked(native.dims(), native.data_type(), &order, blocks)
        };
        let panel_width = packed.split_blocks().1.first().map_or(1, |block| block.1);
        let forms = [
            (lying(&[(rank - 1, panel_width), (rank - 2, 32 / bits)])?, packed),
            (lying(&[])?, codes.row_major()),
        ];
        let form = forms.into_iter().find(|form| native.is_any() || form.0 == *native);
        Ok(form.map(|(weights, codes)| Blocks { bits, depth, columns, len, weights, codes }))
    }

    pub(super) fn translate(
        self,
        program: &mut Builder<'_>,
        [src, weights, bias, dst]: &[Desc; 4],
    ) -> Result<()> {
        let (src, dst) = (program.source(arg::src, src)?, program.output(arg::dst, dst)?);
        program.settle(dst, program[dst].row_major());
        program.expect_same_rank(src, dst)?;
        let matches = program[src].rank() == self.weights.rank()
            && program[src].dims().last() == Some(&self.depth);
        ensure!(matches, program.name, "{} cannot be multiplied by {}", program[src], self.weights);
        // The caller's own descriptor may have an offset.
        let given = program.resolve(arg::weights, weights);
        let weights = match given.native()?.is_any() {
            true => Desc::typed(self.weights.clone(), weights.type_code())?,
            false => given.clone(),
        };
        let mut codes = program.raw_input(arg::weights, weights, self.codes.clone());
        let Encoding { scales, zero_points } =
            program.take_encoding(arg::weights, self.weights.dims())?;
        let (scales, mut zero_points) =
            (self.per_block(program, scales, 1.0)?, self.per_block(program, zero_points, 0.0)?);
        // oxidnn's codes are unsigned. Flipping the sign bit adds half their range.
        if self.weights.data_type() == DataType::I8 {
            let run = MemoryDesc::new(&[self.codes.span()], DataType::U8, Layout::RowMajor)?;
            let signs = program.table(&[], &[if self.bits == 4 { 0x88u8 } else { 0x80 }])?;
            let (signed, unsigned) = (program.view(codes, run.clone()), program.temporary(run));
            program.evaluate(Formula::Xor, &[signed, signs], unsigned)?;
            codes = program.view(unsigned, self.codes.clone());
            zero_points =
                program.mapped(zero_points, &[Op::linear(1.0, (1 << (self.bits - 1)) as f32)])?;
        }

        let mut ops = Vec::new();
        if !bias.is_zero() {
            let bias = program.source(arg::bias, bias)?;
            program.expect_same_rank(bias, dst)?;
            ops.push(Op::add(bias));
        }
        ops.extend(program.take_listed_ops(dst, None)?);
        let dims = program[dst].dims().to_vec();
        let of_dst = program.take_encoding(arg::dst, &dims)?;
        ops.extend(program.encoding(&of_dst)?);

        // The result has the source's type, so a wider one needs a wider source.
        let is_final =
            ops.len() <= Fused::MAX_STEPS && program[src].data_type() == program[dst].data_type();
        let src = if is_final { src } else { program.in_type(src, DataType::F32)? };
        let mut inputs = vec![src, codes, scales, zero_points];
        let (post_ops, rest) = fuse(program, (dst, dims.len() - 1), &ops, &mut inputs);
        let product = BlockMatmul::new(&program[src], &program[codes], &program[scales], self.bits);
        let product = product.zero_points(&program[zero_points]).exact(!program.may_round());
        let result = if rest.is_empty() { dst } else { program.temporary_like(dst) };
        let product = post_ops.into_iter().fold(product, BlockMatmul::then);
        let made = oxidnn_primitives::Primitive::infer(&product)?.remove(0);
        ensure!(
            made.dims() == dims,
            program.name,
            "dst is {}, but the result is {made}",
            program[dst]
        );
        program.main(&product, &inputs, &[result])?;
        if rest.is_empty() { Ok(()) } else { program.apply(result, rest, dst) }
    }

    /// Scales or zero points as floats of `[columns, blocks]`.
    fn per_block(
        &self,
        program: &mut Builder<'_>,
        given: Option<Grouped>,
        default: f32,
    ) -> Result<TensorId> {
        let dims = [self.depth / self.len, self.columns];
        let values = match given {
            Some(Grouped { values, mut groups }) => {
                let rank = groups.len();
                groups[rank - 2] = groups[rank - 2].div_ceil(self.len);
                let spread = program.spread(&Grouped { values, groups })?;
                let matrix = program[spread].dims()[rank - 2..].to_vec();
                program.reshape(spread, &matrix)?
            }
            None => program.constant(&[1, 1], default)?,
        };
        program.broadcast(values, &dims).and_then(|whole| program.permute(whole, &[1, 0]))
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
