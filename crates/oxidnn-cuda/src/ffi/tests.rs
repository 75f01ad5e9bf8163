//! What NVIDIA's own libraries can check without a GPU. `.ci/cuda` installs them and runs these.

use super::{cudnn, nvrtc};
use crate::arguments::{Averaging, BatchNorm, Convolution, Shape, Sliding};
use crate::kernels;
use cudarc::cudnn::sys;
use oxidnn_ops::ops::{Conv, Padding, Pool, PoolKind, PoolRounding};
use oxidnn_ops::{DataType, Layout, MemoryDesc, Operator, Random};
use std::fmt::Debug;

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_kernel() {
    let source = kernels::source();
    let names = source.lines().filter_map(|line| line.strip_prefix("KERNEL(")?.split(',').next());
    let names = Vec::from_iter(names);
    assert!(names.contains(&"map"));
    for capability in [75, 90, 120] {
        let binary = nvrtc::compile(&source, capability).unwrap();
        let text = String::from_utf8_lossy(&binary);
        assert!(names.iter().all(|name| text.contains(&format!(".text.{name}\0"))));
    }
}

fn result_of(op: &dyn Operator, inputs: &[&[usize]]) -> Option<Vec<usize>> {
    let desc = |dims: &&[usize]| MemoryDesc::new(dims, DataType::F32, Layout::RowMajor).unwrap();
    let result = op.infer(&Vec::from_iter(inputs.iter().map(desc))).ok()?.remove(0);
    (!result.is_empty()).then(|| result.dims().to_vec())
}

/// `derive` gets a rank, and room for so many dimensions.
fn expect_dims(
    dst: &Shape,
    problem: &dyn Debug,
    derive: impl FnOnce(i32, *mut i32) -> sys::cudnnStatus_t,
) {
    let mut dims = vec![0; dst.dims.len()];
    let status = derive(dims.len() as i32, dims.as_mut_ptr());
    assert_eq!((cudnn::check(status), &dims), (Ok(()), &dst.dims), "{problem:?}");
}

#[test]
#[ignore = "needs cuDNN"]
fn cudnn_takes_our_descriptors_and_gives_our_shapes() {
    let (random, mut counts) = (&mut Random::new(3), [0; 2]);
    for round in 0..2000 {
        let (rank, groups) = (1 + round % 3, 1 + round % 4);
        let mut sizes = |least: usize, most: usize| {
            Vec::from_iter((0..rank).map(|_| least + random.below(most + 1 - least)))
        };
        let (space, kernel, stride) = (sizes(1, 12), sizes(1, 4), sizes(1, 3));
        let (begin, end) = (sizes(0, 2), sizes(0, 2));
        let src = [&[2, 2 * groups], &space[..]].concat();

        let conv = Conv::new().groups(groups).stride(stride.clone()).dilation(sizes(1, 2));
        let conv = conv.padding(Padding::Explicit(begin.clone(), end));
        let (conv, filter) = match round % 5 {
            0 => (
                conv.transposed(Vec::from_iter(stride.iter().map(|step| step - 1))),
                [2 * groups, 3],
            ),
            _ => (conv, [3 * groups, 2]),
        };
        let filter = [&filter, &kernel[..]].concat();
        if let Some(dst) = result_of(&conv, &[&src, &filter]) {
            let sides = if conv.transposed.is_some() {
                [&dst, &filter, &src]
            } else {
                [&src, &filter, &dst]
            };
            let axes = Sliding::all(&conv.window, &space, &kernel);
            let problem = Convolution::new(sides.map(Vec::as_slice), &axes, groups).unwrap();
            let (x, w) =
                (cudnn::tensor(&problem.src).unwrap(), cudnn::filter(&problem.filter).unwrap());
            let window = cudnn::convolution(&problem).unwrap();
            // SAFETY: the descriptors are alive, and `dims` has that length.
            expect_dims(&problem.dst, &problem, |rank, dims| unsafe {
                sys::cudnnGetConvolutionNdForwardOutputDim(
                    window.get(),
                    x.get(),
                    w.get(),
                    rank,
                    dims,
                )
            });
            counts[0] += 1;
        }

        let pool = Pool::new(PoolKind::Average, kernel.clone())
            .stride(stride)
            .padding(Padding::Explicit(begin.clone(), begin));
        let pool = pool.rounding([PoolRounding::Floor, PoolRounding::Ceil][round % 2]);
        let (axes, dst) = (Sliding::all(&pool.window, &space, &kernel), result_of(&pool, &[&src]));
        if let Some(problem) =
            dst.and_then(|dst| Averaging::new([&src, &dst], &axes, round % 3 == 0).unwrap())
        {
            let (x, window) =
                (cudnn::tensor(&problem.src).unwrap(), cudnn::pooling(&problem).unwrap());
            // SAFETY: as above.
            expect_dims(&problem.dst, &problem, |rank, dims| unsafe {
                sys::cudnnGetPoolingNdForwardOutputDim(window.get(), x.get(), rank, dims)
            });
            counts[1] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 300), "{counts:?}");
}

#[test]
#[ignore = "needs cuDNN"]
fn cudnn_derives_our_descriptor_of_statistics() {
    for axis in 0..4 {
        let problem = BatchNorm::new(&[2, 3, 4, 5], axis, 1e-5).unwrap();
        let (data, derived) =
            (cudnn::tensor(&problem.data).unwrap(), cudnn::tensor(&problem.data).unwrap());
        let (mut data_type, mut rank, mut dims, mut strides) =
            (sys::cudnnDataType_t::CUDNN_DATA_HALF, 0, [0; 4], [0; 4]);
        // SAFETY: the descriptors are alive, and both lists have that length.
        unsafe {
            let mode = sys::cudnnBatchNormMode_t::CUDNN_BATCHNORM_SPATIAL;
            cudnn::check(sys::cudnnDeriveBNTensorDescriptor(derived.get(), data.get(), mode))
                .unwrap();
            let status = sys::cudnnGetTensorNdDescriptor(
                derived.get(),
                4,
                &mut data_type,
                &mut rank,
                dims.as_mut_ptr(),
                strides.as_mut_ptr(),
            );
            cudnn::check(status).unwrap();
        }
        assert_eq!((data_type, rank), (sys::cudnnDataType_t::CUDNN_DATA_FLOAT, 4));
        assert_eq!(
            (&dims[..], strides[1]),
            (&problem.vectors.dims[..], problem.vectors.strides[1])
        );
    }
}
