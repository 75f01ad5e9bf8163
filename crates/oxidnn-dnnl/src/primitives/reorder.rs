//! Reorder, with scales, zero points and a sum.

use super::prelude::*;
use super::rnn;
use oxidnn_primitives::Reorder;

#[unsafe(no_mangle)]
extern "C" fn dnnl_reorder_primitive_desc_create(
    out: Out<Box<Handle>>,
    src: Option<&Desc>,
    src_engine: Option<&Cpu>,
    dst: Option<&Desc>,
    dst_engine: Option<&Cpu>,
    attributes: Option<&Attributes>,
) -> Status {
    let [src, dst] = [src, dst].map(Desc::or_zero);
    let creation = (out, src_engine.and(dst_engine), attributes);
    create(creation, primitive_kind::reorder, Pass::Only, move |program, _| {
        let have_layouts = !src.native()?.is_any() && !dst.native()?.is_any();
        let (src, dst) = (program.input(arg::src, &src)?, program.output(arg::dst, &dst)?);
        let (from, to) = (program[src].clone(), program[dst].clone());
        let valid = have_layouts && from.dims() == to.dims();
        ensure!(valid, program.name, "{from} and {to} should be two layouts of one shape");

        let [of_src, of_dst] = [
            program.take_encoding(arg::src, from.dims())?,
            program.take_encoding(arg::dst, to.dims())?,
        ];
        let old_zero_points =
            of_dst.zero_points.as_ref().map(|own| program.spread(own)).transpose()?;
        let mut ops = program.decoding(&of_src)?;
        ops.extend(rnn::quantising(program, src, dst)?);
        ops.extend(program.take_listed_ops(dst, old_zero_points)?);
        ops.extend(program.encoding(&of_dst)?);
        match ops.is_empty() {
            true => program.main(&Reorder::new(&from, &to), &[src], &[dst]),
            false => program.apply(src, &ops, dst),
        }
    })
}
