//! The BLAS-like products of row-major matrices.

use super::prelude::*;
use super::product::Tensors;
use crate::cpu::workers;
use crate::desc::sizes;
use crate::ffi::guard;
use crate::program::{Program, Types};
use crate::recent::Recent;
use oxidnn_primitives::{Binary, BinaryOp, Lock, Matmul};
use std::ffi::c_void;
use std::sync::LazyLock;

const NAME: &str = "gemm";

#[derive(Clone, Copy, PartialEq)]
struct Problem {
    /// Rows, columns and depth.
    sizes: [i64; 3],
    /// For each of the three matrices, whether it is transposed, and the stride of its stored rows.
    layouts: [(u8, i64); 3],
    alpha: f32,
    beta: f32,
    /// For bytes: the left factor's type, and the letter for the shape of the result's offsets.
    integer: Option<(DataType, u8)>,
}

fn matrix(dims: [usize; 2], (transposed, stride): (u8, i64), data_type: DataType) -> Result<Desc> {
    let (strides, row_len) = match transposed {
        b'N' | b'n' => ([stride as isize, 1], dims[1]),
        b'T' | b't' => ([1, stride as isize], dims[0]),
        other => {
            return Err(Error::invalid(NAME, format!("{:?} is not N or T", char::from(other))));
        }
    };
    ensure!(stride >= row_len.max(1) as i64, NAME, "rows of {row_len} are only {stride} apart");
    Ok(MemoryDesc::strided(&dims, data_type, &strides)?.into())
}

impl Problem {
    /// The program's arguments are the three matrices, and for bytes then the offsets of each.
    fn plan(&self, cpu: &Cpu) -> Result<Program> {
        use DataType::{F32, I8, I32};
        let (sizes, [left, right, result]) = (sizes(&self.sizes)?, self.layouts);
        let (rows, columns, depth) = (sizes[0], sizes[1], sizes[2]);
        let types = self.integer.map_or([F32; 3], |(left, _)| [left, I8, I32]);
        matrix([rows, depth], left, F32).and(matrix([depth, columns], right, F32))?;
        // As in BLAS, a factor of 0 means that the two matrices are not read.
        let depth = if self.alpha == 0.0 { 0 } else { depth };
        let mut program = Builder::new(cpu, NAME, Types::Numbers, Attributes::default());
        let src = program.input(arg::src, &matrix([rows, depth], left, types[0])?)?;
        let weights = program.input(arg::weights, &matrix([depth, columns], right, types[1])?)?;
        let dst = program.output(arg::dst, &matrix([rows, columns], result, types[2])?)?;
        let (tensors, matmul) =
            (Tensors::matrices(src, weights, dst), Matmul::new(&program[src], &program[weights]));
        match self.integer {
            Some((_, shape)) => self.multiply_bytes(&mut program, tensors, matmul, shape)?,
            None => {
                let mut ops =
                    Vec::from_iter((self.alpha != 1.0).then_some(Op::linear(self.alpha, 0.0)));
                ops.extend(Op::add_scaled(self.beta, dst));
                tensors.finish(&mut program, matmul, &ops)?;
            }
        }
        program.finish()
    }

    fn multiply_bytes(
        &self,
        program: &mut Builder<'_>,
        tensors: Tensors,
        matmul: Matmul,
        shape: u8,
    ) -> Result<()> {
        let (dst, dims) = (tensors.dst, program[tensors.dst].dims().to_vec());
        let offset_dims = match shape.to_ascii_uppercase() {
            b'F' => [1, 1],
            b'C' => [dims[0], 1],
            b'R' => [1, dims[1]],
            _ => {
                return Err(Error::invalid(
                    NAME,
                    format!("{:?} is not F, C or R", char::from(shape)),
                ));
            }
        };
        let mut offsets_of = |number: i32, tensor: TensorId, dims: &[usize]| {
            let desc = MemoryDesc::new(dims, program[tensor].data_type(), Layout::RowMajor)?;
            program.input(arg::attr_zero_points | number, &desc.into())
        };
        let (of_src, of_weights) = (
            offsets_of(arg::src, tensors.src, &[1])?,
            offsets_of(arg::weights, tensors.weights, &[1])?,
        );
        let offsets = offsets_of(arg::dst, dst, &offset_dims)?;
        let zero_points =
            vec![program.reshape(of_src, &[])?, program.broadcast(of_weights, &dims[1..])?];
        // As in oneDNN, whole factors keep the sums in `i32`. Others need `f64`, since `f32` would round large sums.
        let is_whole = self.alpha == 1.0 && [0.0, 1.0].contains(&self.beta);
        let wide = if is_whole { DataType::I32 } else { DataType::F64 };
        let sums = if is_whole && self.beta == 0.0 {
            dst
        } else {
            program.temporary(program[dst].row_major())
        };
        Tensors { zero_points, dst: sums, ..tensors }.finish(program, matmul, &[])?;

        let total = program.in_type(sums, wide)?;
        let combine = |program: &mut Builder<'_>, op, values: TensorId, operand: TensorId| {
            let operand = program.in_type(operand, wide)?;
            program.step(
                &Binary::new(op, &program[values], &program[operand]).dst(&program[values]),
                &[values, operand],
                &[values],
            )
        };
        if self.alpha != 1.0 {
            program
                .constant(&[], self.alpha)
                .and_then(|alpha| combine(program, BinaryOp::Mul, total, alpha))?;
        }
        if self.beta != 0.0 {
            let old = program.in_type(dst, wide)?;
            if !is_whole {
                program
                    .constant(&[], self.beta)
                    .and_then(|beta| combine(program, BinaryOp::Mul, old, beta))?;
            }
            combine(program, BinaryOp::Add, total, old)?;
        }
        combine(program, BinaryOp::Add, total, offsets)?;
        if total == dst { Ok(()) } else { program.copy(total, dst) }
    }

    /// # Safety
    /// Each address holds as much as the sizes and strides say.
    unsafe fn run(self, addresses: &[*mut u8]) -> Status {
        static RECENT: LazyLock<Lock<Recent<Problem>>> = LazyLock::new(|| Lock::new(Recent::new()));
        guard(|| {
            let cpu = workers()?;
            ensure!(addresses.iter().all(|address| !address.is_null()), NAME, "a matrix is null");
            let known = RECENT.lock().find(|problem| *problem == self);
            let program =
                known.map_or_else(|| self.plan(cpu).map(|own| RECENT.lock().add(self, own)), Ok)?;
            // SAFETY: the caller's promise is passed on.
            unsafe { program.run(cpu, addresses) }
        })
    }
}

/// Each has a twin that also takes a thread pool, which it does not use.
macro_rules! float_products {
    ($($function:ident($($pool:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function(
            left_transposed: u8,
            right_transposed: u8,
            rows: i64,
            columns: i64,
            depth: i64,
            alpha: f32,
            left: *mut u8,
            left_stride: i64,
            right: *mut u8,
            right_stride: i64,
            beta: f32,
            result: *mut u8,
            result_stride: i64,
            $($pool: *mut c_void,)?
        ) -> Status {
            let layouts = [(left_transposed, left_stride), (right_transposed, right_stride), (b'N', result_stride)];
            let problem = Problem { sizes: [rows, columns, depth], layouts, alpha, beta, integer: None };
            // SAFETY: the headers bind the caller to it.
            unsafe { problem.run(&[left, right, result]) }
        }
    )*};
}

float_products! {
    dnnl_sgemm();
    dnnl_threadpool_interop_sgemm(_pool);
}

macro_rules! integer_products {
    ($($function:ident($left:ident $(, $pool:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function(
            left_transposed: u8,
            right_transposed: u8,
            offsets_shape: u8,
            rows: i64,
            columns: i64,
            depth: i64,
            alpha: f32,
            left: *mut u8,
            left_stride: i64,
            mut left_offset: u8,
            right: *mut u8,
            right_stride: i64,
            mut right_offset: u8,
            beta: f32,
            result: *mut u8,
            result_stride: i64,
            offsets: *mut u8,
            $($pool: *mut c_void,)?
        ) -> Status {
            let layouts = [(left_transposed, left_stride), (right_transposed, right_stride), (b'N', result_stride)];
            let integer = Some((DataType::$left, offsets_shape));
            let problem = Problem { sizes: [rows, columns, depth], layouts, alpha, beta, integer };
            // SAFETY: the headers bind the caller to it, and each factor's offset is one byte.
            unsafe { problem.run(&[left, right, result, &raw mut left_offset, &raw mut right_offset, offsets]) }
        }
    )*};
}

integer_products! {
    dnnl_gemm_u8s8s32(U8);
    dnnl_gemm_s8s8s32(I8);
    dnnl_threadpool_interop_gemm_u8s8s32(U8, _pool);
    dnnl_threadpool_interop_gemm_s8s8s32(I8, _pool);
}
