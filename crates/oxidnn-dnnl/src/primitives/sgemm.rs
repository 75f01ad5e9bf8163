//! The BLAS-like product of row-major matrices.

use super::prelude::*;
use super::product::Tensors;
use crate::cpu::engine;
use crate::desc::sizes;
use crate::ffi::guard;
use crate::program::{Program, Types};
use oxidnn_primitives::{Eltwise, Error, Matmul};
use std::cell::Cell;

const NAME: &str = "sgemm";

#[derive(Clone, Copy, PartialEq)]
struct Problem {
    /// Rows, columns and depth.
    sizes: [i64; 3],
    /// For each of the three matrices, whether it is transposed, and the stride of its stored rows.
    layouts: [(u8, i64); 3],
    alpha: f32,
    beta: f32,
}

fn matrix(rows: usize, columns: usize, (transposed, stride): (u8, i64)) -> Result<Desc> {
    let (strides, row_len) = match transposed {
        b'N' | b'n' => ([stride as isize, 1], columns),
        b'T' | b't' => ([1, stride as isize], rows),
        other => {
            return Err(Error::invalid(NAME, format!("{:?} is not N or T", char::from(other))));
        }
    };
    ensure!(stride >= row_len.max(1) as i64, NAME, "rows of {row_len} are only {stride} apart");
    Ok(MemoryDesc::strided(&[rows, columns], DataType::F32, &strides)?.into())
}

impl Problem {
    fn plan(&self, cpu: &Cpu) -> Result<Program> {
        let (sizes, [left, right, result]) = (sizes(&self.sizes)?, self.layouts);
        let (rows, columns, depth) = (sizes[0], sizes[1], sizes[2]);
        matrix(rows, depth, left).and(matrix(depth, columns, right))?;
        // As in BLAS, a factor of 0 means that the two matrices are not read.
        let depth = if self.alpha == 0.0 { 0 } else { depth };
        let mut program = Builder::new(cpu, NAME, Types::Floats, Attributes::default(), 0);
        let src = program.input(arg::src, &matrix(rows, depth, left)?)?;
        let weights = program.input(arg::weights, &matrix(depth, columns, right)?)?;
        let dst = program.output(arg::dst, &matrix(rows, columns, result)?)?;

        let mut ops = Vec::new();
        if self.alpha != 1.0 {
            ops.push(Op::unary(Eltwise::Linear { scale: self.alpha, shift: 0.0 }));
        }
        ops.extend(Op::add_scaled(self.beta, dst));
        let matmul = Matmul::new(&program[src], &program[weights]);
        Tensors { src, weights, bias: None, dst, channel_axis: 1 }.forward(
            &mut program,
            matmul,
            ops,
        )?;
        program.finish()
    }
}

thread_local! {
    /// Callers tend to repeat a problem over a batch.
    static LAST: Cell<Option<(Problem, Program)>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_sgemm(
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
) -> Status {
    let layouts =
        [(left_transposed, left_stride), (right_transposed, right_stride), (b'N', result_stride)];
    let problem = Problem { sizes: [rows, columns, depth], layouts, alpha, beta };
    guard(|| {
        let (cpu, addresses) = (engine()?, [left, right, result]);
        ensure!(addresses.iter().all(|address| !address.is_null()), NAME, "a matrix is null");
        let last = LAST.try_with(Cell::take).ok().flatten().filter(|last| last.0 == problem);
        let program = last.map_or_else(|| problem.plan(cpu), |last| Ok(last.1))?;
        // SAFETY: the caller's matrices are as large as their sizes and strides say.
        unsafe { program.run(cpu, &addresses) }?;
        _ = LAST.try_with(|last| last.set(Some((problem, program))));
        Ok(())
    })
}
