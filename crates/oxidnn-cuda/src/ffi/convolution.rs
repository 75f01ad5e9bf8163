//! The three passes of a convolution.

use super::cudnn::{self, Descriptor, TensorDescriptor, check};
use super::{Address, Queue, factor};
use crate::arguments::{self, Pass};
use crate::lack;
use cudarc::cudnn::sys::{
    self, cudnnDeterminism_t::CUDNN_DETERMINISTIC, cudnnStatus_t::CUDNN_STATUS_SUCCESS,
};
use oxidnn_ops::Result;
use std::mem;

/// An algorithm that wants more is taken only if there is no other.
const MAX_WORKSPACE: usize = 1 << 30;
/// More than cuDNN has, with each of its kinds of arithmetic.
const MAX_ALGORITHMS: usize = 32;

#[derive(Clone, Copy)]
enum Algorithm {
    Dst(sys::cudnnConvolutionFwdAlgo_t),
    Src(sys::cudnnConvolutionBwdDataAlgo_t),
    Filter(sys::cudnnConvolutionBwdFilterAlgo_t),
}

impl Algorithm {
    /// Winograd's algorithm and the FFT would spread an infinity or a huge value to windows that do not hold it.
    fn is_direct(self) -> bool {
        use sys::{
            cudnnConvolutionBwdDataAlgo_t::*, cudnnConvolutionBwdFilterAlgo_t::*,
            cudnnConvolutionFwdAlgo_t::*,
        };
        matches!(
            self,
            Algorithm::Dst(
                CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM
                    | CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
                    | CUDNN_CONVOLUTION_FWD_ALGO_GEMM
            ) | Algorithm::Src(
                CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 | CUDNN_CONVOLUTION_BWD_DATA_ALGO_1
            ) | Algorithm::Filter(
                CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0
                    | CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1
                    | CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3
            )
        )
    }
}

/// One pass, with its algorithm.
pub(crate) struct Convolution {
    src: TensorDescriptor,
    dst: TensorDescriptor,
    filter: Descriptor<sys::cudnnFilterStruct>,
    window: Descriptor<sys::cudnnConvolutionStruct>,
    algorithm: Algorithm,
    pub(crate) workspace: usize,
}

impl Convolution {
    /// Takes the direct algorithm that cuDNN expects to be fastest, and if it can, one that gives the same bits
    /// on each run. Timing them instead would make the choice, and so the bits, differ from run to run.
    pub(crate) fn new(
        queue: &Queue<'_>,
        problem: &arguments::Convolution,
        pass: Pass,
    ) -> Result<Self> {
        let (src, dst) = (cudnn::tensor(&problem.src)?, cudnn::tensor(&problem.dst)?);
        let (filter, window) = (cudnn::filter(&problem.filter)?, cudnn::convolution(problem)?);
        let (handle, x, y, w, c) =
            (queue.libraries.cudnn.0, src.get(), dst.get(), filter.get(), window.get());
        macro_rules! candidates {
            ($pass:ident, $ranking:ident, $workspace:ident, $first:ident, $second:ident, $result:ident) => {
                // SAFETY: the descriptors are alive. Zeros are a valid entry, and cuDNN fills as many as it is asked for.
                unsafe {
                    let (mut entries, mut count) = ([mem::zeroed(); MAX_ALGORITHMS], 0);
                    let most = MAX_ALGORITHMS as i32;
                    check(sys::$ranking(handle, $first, $second, c, $result, most, &mut count, entries.as_mut_ptr()))?;
                    let usable = entries.iter().take(count as usize).filter_map(|entry| {
                        let mut bytes = 0;
                        // An entry may be meant for another kind of arithmetic, so ask again with ours.
                        let is_usable = entry.status == CUDNN_STATUS_SUCCESS && Algorithm::$pass(entry.algo).is_direct()
                            && sys::$workspace(handle, $first, $second, c, $result, entry.algo, &mut bytes) == CUDNN_STATUS_SUCCESS;
                        is_usable.then_some((Algorithm::$pass(entry.algo), bytes, entry.determinism != CUDNN_DETERMINISTIC))
                    });
                    Vec::from_iter(usable)
                }
            };
        }
        let candidates = match pass {
            Pass::Dst => candidates!(
                Dst,
                cudnnGetConvolutionForwardAlgorithm_v7,
                cudnnGetConvolutionForwardWorkspaceSize,
                x,
                w,
                y
            ),
            Pass::Src => candidates!(
                Src,
                cudnnGetConvolutionBackwardDataAlgorithm_v7,
                cudnnGetConvolutionBackwardDataWorkspaceSize,
                w,
                y,
                x
            ),
            Pass::Filter => candidates!(
                Filter,
                cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                cudnnGetConvolutionBackwardFilterWorkspaceSize,
                x,
                y,
                w
            ),
        };
        let best = candidates
            .into_iter()
            .min_by_key(|&(_, bytes, varies)| (varies, bytes.max(MAX_WORKSPACE)));
        let (algorithm, workspace, _) =
            best.ok_or_else(|| lack("cuDNN has no direct algorithm for it"))?;
        Ok(Convolution { src, dst, filter, window, algorithm, workspace })
    }

    /// The buffers are the result, the workspace, and the other two of source, filter and destination.
    pub(crate) fn run(&self, queue: &Queue<'_>, buffers: [Address; 4], adds: bool) -> Result<()> {
        let [result, workspace, first, second] = buffers.map(Address::pointer);
        let (x, y, w, c) = (self.src.get(), self.dst.get(), self.filter.get(), self.window.get());
        let (handle, one, beta, bytes) =
            (queue.libraries.cudnn.0, factor(true), factor(adds), self.workspace);
        // SAFETY: the descriptors are alive. Only the two factors are in the host's memory, and they are static.
        check(unsafe {
            match self.algorithm {
                Algorithm::Dst(own) => sys::cudnnConvolutionForward(
                    handle, one, x, first, w, second, c, own, workspace, bytes, beta, y, result,
                ),
                Algorithm::Src(own) => sys::cudnnConvolutionBackwardData(
                    handle, one, w, first, y, second, c, own, workspace, bytes, beta, x, result,
                ),
                Algorithm::Filter(own) => sys::cudnnConvolutionBackwardFilter(
                    handle, one, x, first, y, second, c, own, workspace, bytes, beta, w, result,
                ),
            }
        })
    }
}
