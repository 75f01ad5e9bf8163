//! The batch-reduce product: the sum of several products of matrices, and then post-ops.

use super::operands::{NAME, matrix, one_thread, packing};
use crate::attributes::{Attributes, Quantisation};
use crate::constants::{arg, data_type, pack_type};
use crate::desc::{Desc, native_type, sizes};
use crate::ffi::{Array, Out, Status, destroy, guard, need, supported};
use crate::post_ops::PostOps;
use crate::primitives::Tensors;
use crate::program::{Builder, Op, Program, Types, is_byte};
use oxidnn_primitives::{
    AlignedBytes, Binary, BinaryOp, DataType, Error, Layout, Matmul, MemoryDesc, Result, ensure,
};
use smallvec::SmallVec;
use std::ptr;

pub(super) struct Brgemm {
    /// The two factors, and the sums.
    matrices: [Desc; 3],
    batch: usize,
    adds: bool,
    /// The result after post-ops, if that was asked for.
    result: Option<Desc>,
    attributes: Attributes,
    programs: Option<Programs>,
}

struct Programs {
    /// One product, which replaces the sums or is added to them.
    products: [Program; 2],
    /// From the caller's sums to a copy, and from those to the result.
    finish: Option<[Program; 2]>,
}

/// The buffers of the post-ops and the scales.
pub(super) struct Parameters {
    operands: Array<*mut u8>,
    /// Of the two factors, and of the result.
    scales: [*mut u8; 3],
}

const SCALED: [i32; 3] = [arg::src, arg::weights, arg::dst];

impl Brgemm {
    fn builder(attributes: Attributes) -> Result<Builder<'static>> {
        Ok(Builder::new(one_thread()?, NAME, Types::Numbers, attributes))
    }

    fn product(&self, adds: bool) -> Result<Program> {
        let (mut program, [left, right, sums]) =
            (Brgemm::builder(Attributes::default())?, &self.matrices);
        let (src, weights) = (program.input(arg::src, left)?, program.input(arg::weights, right)?);
        let dst = program.output(arg::dst, sums)?;
        let (tensors, matmul) =
            (Tensors::matrices(src, weights, dst), Matmul::new(&program[src], &program[weights]));
        if !is_byte(&program[src]) {
            tensors.finish(&mut program, matmul, &Vec::from_iter(adds.then_some(Op::add(dst))))?;
            return program.finish();
        }
        let zero_point =
            program.zeros(MemoryDesc::new(&[], program[src].data_type(), Layout::RowMajor)?)?;
        let own = if adds { program.temporary(program[dst].clone()) } else { dst };
        Tensors { zero_points: vec![zero_point], dst: own, ..tensors }.finish(
            &mut program,
            matmul,
            &[],
        )?;
        if adds {
            program.step(
                &Binary::new(BinaryOp::Add, &program[dst], &program[own]).dst(&program[dst]),
                &[dst, own],
                &[dst],
            )?;
        }
        program.finish()
    }

    fn finishing(&self, result: &Desc) -> Result<[Program; 2]> {
        let (sums, mut copy) = (&self.matrices[2], Brgemm::builder(Attributes::default())?);
        let (from, to) = (copy.input(arg::src, sums)?, copy.output(arg::dst, sums)?);
        copy.copy(from, to)?;

        let mut program = Brgemm::builder(self.attributes.clone())?;
        let (sums, dst, mut ops) =
            (program.input(arg::src, sums)?, program.output(arg::dst, result)?, Vec::new());
        for number in [arg::src, arg::weights] {
            ops.extend(program.take_scales(number, dst)?.map(Op::multiply));
        }
        ops.extend(program.take_post_ops(dst)?);
        program.apply(sums, &ops, dst)?;
        Ok([copy.finish()?, program.finish()?])
    }

    fn programs(&self) -> Result<&Programs> {
        self.programs.as_ref().ok_or_else(|| Error::invalid(NAME, "it has not been finalized"))
    }

    /// # Safety
    /// Both factors hold a matrix at each of the batch's offsets, and `sums` holds one.
    unsafe fn accumulate(
        &self,
        factors: [*mut u8; 2],
        offsets: &Array<[i64; 2]>,
        sums: *mut u8,
    ) -> Result<()> {
        ensure!(!factors.contains(&ptr::null_mut()) && !sums.is_null(), NAME, "a matrix is null");
        let (cpu, programs) = (one_thread()?, self.programs()?);
        for (index, offsets) in offsets.get(self.batch)?.iter().enumerate() {
            let [left, right] =
                [0, 1].map(|side| factors[side].wrapping_offset(offsets[side] as isize));
            // SAFETY: the caller's promise is passed on.
            unsafe {
                programs.products[usize::from(self.adds || index > 0)]
                    .run(cpu, &[left, right, sums])
            }?;
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_create(
    out: Out<Box<Brgemm>>,
    rows: i64,
    columns: i64,
    depth: i64,
    batch: i64,
    left_stride: i64,
    right_stride: i64,
    sums_stride: i64,
    left_type: i32,
    right_type: i32,
    sums_type: i32,
) -> Status {
    guard(|| {
        ensure!(batch > 0, NAME, "the batch should be positive, but is {batch}");
        let matrices = [
            matrix([rows, depth], left_stride, left_type, pack_type::no_trans)?,
            matrix([depth, columns], right_stride, right_type, packing(native_type(right_type)?))?,
            matrix([rows, columns], sums_stride, sums_type, pack_type::no_trans)?,
        ];
        let wanted = if is_byte(matrices[0].native()?) { DataType::I32 } else { DataType::F32 };
        supported!(native_type(sums_type)? == wanted, NAME, "sums that are not {wanted}");
        let (batch, attributes) = (sizes(&[batch])?[0], Attributes::default());
        out.set(Box::new(Brgemm {
            matrices,
            batch,
            adds: false,
            result: None,
            attributes,
            programs: None,
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_set_add_C(brgemm: Option<&mut Brgemm>, adds: i32) -> Status {
    guard(|| need(brgemm).map(|brgemm| brgemm.adds = adds != 0))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_set_post_ops(
    brgemm: Option<&mut Brgemm>,
    stride: i64,
    data_type: i32,
    post_ops: Option<&PostOps>,
) -> Status {
    guard(|| {
        let brgemm = need(brgemm)?;
        let dims = [0, 1].map(|axis| brgemm.matrices[2].dims()[axis]);
        brgemm.result = Some(matrix(dims, stride, data_type, pack_type::no_trans)?);
        brgemm.attributes.post_ops = post_ops.cloned().unwrap_or_default();
        Ok(())
    })
}

/// Exports the functions that ask for one matrix's scales, and that give their buffer.
macro_rules! scales {
    ($($index:literal: $ask:ident, $give:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $ask(brgemm: Option<&mut Brgemm>, mask: i32) -> Status {
            guard(|| {
                // Only the columns of the right factor are also the result's.
                supported!(mask == 0 || (mask, $index) == (2, 1), NAME, "scales with the mask {mask}");
                need(brgemm)?.attributes.scales.insert(SCALED[$index], Quantisation::along(mask, data_type::f32));
                Ok(())
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $give(parameters: Option<&mut Parameters>, scales: *mut u8) -> Status {
            guard(|| need(parameters).map(|own| own.scales[$index] = scales))
        }
    )*};
}

scales! {
    0: dnnl_brgemm_set_A_scales, dnnl_ukernel_attr_params_set_A_scales;
    1: dnnl_brgemm_set_B_scales, dnnl_ukernel_attr_params_set_B_scales;
    2: dnnl_brgemm_set_D_scales, dnnl_ukernel_attr_params_set_D_scales;
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_finalize(brgemm: Option<&mut Brgemm>) -> Status {
    guard(|| {
        let brgemm = need(brgemm)?;
        let scaled = (!brgemm.attributes.scales.is_empty()).then_some(&brgemm.matrices[2]);
        let finish =
            brgemm.result.as_ref().or(scaled).map(|result| brgemm.finishing(result)).transpose()?;
        brgemm.programs =
            Some(Programs { products: [brgemm.product(false)?, brgemm.product(true)?], finish });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_get_B_pack_type(
    out: Out<i32>,
    left_type: i32,
    right_type: i32,
) -> Status {
    // oneDNN 3.7 has a brgemm and a pointer here. The check of both types refuses that before anything is written.
    guard(|| native_type(left_type).and_then(|_| out.set(packing(native_type(right_type)?))))
}

/// Scratch memory is the calling thread's own.
#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_get_scratchpad_size(brgemm: Option<&Brgemm>, out: Out<usize>) -> Status {
    guard(|| need(brgemm).and_then(|_| out.set(0)))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_is_execute_postops_valid(
    brgemm: Option<&Brgemm>,
    out: Out<i32>,
) -> Status {
    guard(|| out.set(need(brgemm)?.programs()?.finish.is_some().into()))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_generate(brgemm: Option<&Brgemm>) -> Status {
    guard(|| need(brgemm)?.programs().map(drop))
}

/// Only Intel's AMX has a context.
#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_set_hw_context(brgemm: Option<&Brgemm>) -> Status {
    guard(|| need(brgemm).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_release_hw_context() -> Status {
    guard(|| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_execute(
    brgemm: Option<&Brgemm>,
    left: *mut u8,
    right: *mut u8,
    offsets: Array<[i64; 2]>,
    sums: *mut u8,
    _scratchpad: *mut u8,
) -> Status {
    // SAFETY: the headers bind the caller to it.
    guard(|| unsafe { need(brgemm)?.accumulate([left, right], &offsets, sums) })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_execute_postops(
    brgemm: Option<&Brgemm>,
    left: *mut u8,
    right: *mut u8,
    offsets: Array<[i64; 2]>,
    sums: *mut u8,
    result: *mut u8,
    _scratchpad: *mut u8,
    parameters: Option<&Parameters>,
) -> Status {
    guard(|| {
        let (brgemm, cpu) = (need(brgemm)?, one_thread()?);
        let Some([copy, finish]) = &brgemm.programs()?.finish else {
            ensure!(sums == result, NAME, "it has no post-ops");
            // SAFETY: the headers bind the caller to it.
            return unsafe { brgemm.accumulate([left, right], &offsets, sums) };
        };
        // The caller's sums are constant here.
        let mut own = AlignedBytes::zeroed(brgemm.matrices[2].end())?;
        let (own, mut operands) = (own.as_mut_ptr(), 0);
        let mut addresses = SmallVec::<[_; 8]>::from_slice(&[own, result]);
        for argument in &finish.arguments[2..] {
            let parameters = need(parameters)?;
            addresses.push(
                match SCALED.iter().position(|number| arg::attr_scales | number == argument.number)
                {
                    Some(index) => parameters.scales[index],
                    None => {
                        operands += 1;
                        parameters.operands.get(operands)?[operands - 1]
                    }
                },
            );
        }
        ensure!(
            !addresses.contains(&ptr::null_mut()) && (!brgemm.adds || !sums.is_null()),
            NAME,
            "a buffer is null"
        );
        // SAFETY: the headers bind the caller to give whole buffers, and `own` is as large as its sums.
        unsafe {
            if brgemm.adds {
                copy.run(cpu, &[sums, own])?;
            }
            brgemm.accumulate([left, right], &offsets, own)?;
            finish.run(cpu, &addresses)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_brgemm_destroy(brgemm: Option<Box<Brgemm>>) -> Status {
    destroy(brgemm)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_ukernel_attr_params_create(out: Out<Box<Parameters>>) -> Status {
    guard(|| {
        out.set(Box::new(Parameters { operands: Array::null(), scales: [ptr::null_mut(); 3] }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_ukernel_attr_params_set_post_ops_args(
    parameters: Option<&mut Parameters>,
    operands: Array<*mut u8>,
) -> Status {
    guard(|| need(parameters).map(|own| own.operands = operands))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_ukernel_attr_params_destroy(parameters: Option<Box<Parameters>>) -> Status {
    destroy(parameters)
}
