//! Opening a GPU, and launching kernels.

use super::queue::Libraries;
use super::{Address, NAME, Queue, Shared, cublas, cudnn, failure, need, nvrtc};
use crate::kernels::BUFFERS;
use cudarc::driver::result::{self, DriverError, stream::StreamKind};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use oxidnn_ops::Result;
use oxidnn_primitives::{Lock, ensure};
use std::ffi::CStr;

const THREADS_PER_BLOCK: u32 = 256;

pub(super) fn check<T>(outcome: Result<T, DriverError>) -> Result<T> {
    outcome.map_err(|error| failure("NVIDIA's driver", format_args!("{error:?}")))
}

/// It stays open until the process ends.
pub(crate) struct Gpu {
    pub(super) name: String,
    context: Shared<sys::CUctx_st>,
    stream: Shared<sys::CUstream_st>,
    module: Shared<sys::CUmod_st>,
    libraries: Lock<Libraries>,
}

/// One of our kernels.
pub(crate) struct Kernel(Shared<sys::CUfunc_st>);

impl Gpu {
    /// With the kernels of `source`.
    pub(crate) fn open(number: usize, source: &str) -> Result<&'static Gpu> {
        // SAFETY: opening NVIDIA's libraries runs only their own initialisers.
        unsafe {
            need(sys::is_culib_present(), "NVIDIA's driver", "libcuda.so.1")?;
            need(cudarc::cudnn::sys::is_culib_present(), "cuDNN", "libcudnn.so.9")?;
            need(cudarc::cublas::sys::is_culib_present(), "cuBLAS", "libcublas.so.13")?;
        }
        check(result::init())?;
        let mut driver = 0;
        // SAFETY: it writes only that number.
        check(unsafe { sys::cuDriverGetVersion(&mut driver) }.result())?;
        let (driver, compiler) = (driver / 1000, nvrtc::version()?);
        ensure!(
            (12..=driver).contains(&compiler),
            NAME,
            "NVIDIA's driver is for CUDA {driver}, but the loader found the NVRTC of CUDA {compiler}"
        );
        let count = check(result::device::get_count())?;
        ensure!(
            number < count as usize,
            NAME,
            "there is no GPU {number}: NVIDIA's driver has {count}"
        );
        let device = check(result::device::get(number as i32))?;
        let version = [
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        ];
        // SAFETY: the driver gave that device.
        let [major, minor] =
            version.map(|part| check(unsafe { result::device::get_attribute(device, part) }));
        let binary = nvrtc::compile(source, 10 * major? + minor?)?;
        // SAFETY: the context is never released, and the binary is one that NVRTC made.
        let (context, module) = unsafe {
            let context = check(result::primary_ctx::retain(device))?;
            check(result::ctx::set_current(context))?;
            (Shared(context), Shared(check(result::module::load_data(binary.as_ptr().cast()))?))
        };
        let stream = Shared(check(result::stream::create(StreamKind::NonBlocking))?);
        let libraries =
            Lock::new(Libraries { cudnn: cudnn::open(stream)?, cublas: cublas::open(stream)? });
        let name = format!("cuda:{number} ({})", check(result::device::get_name(device))?);
        Ok(Box::leak(Box::new(Gpu { name, context, stream, module, libraries })))
    }

    pub(crate) fn queue(&self) -> Result<Queue<'_>> {
        // SAFETY: the context is alive. The thread may be new, or may have used another GPU since.
        check(unsafe { result::ctx::set_current(self.context.0) })?;
        Ok(Queue { stream: self.stream.0, libraries: self.libraries.lock() })
    }

    pub(crate) fn kernel(&self, name: &CStr) -> Result<Kernel> {
        let _turn = self.queue()?;
        // SAFETY: the module stays loaded.
        check(unsafe { result::module::get_function(self.module.0, name.into()) })
            .map(|own| Kernel(Shared(own)))
    }
}

impl Queue<'_> {
    /// `job` must be the kernel's own, and must describe no more than the buffers hold.
    pub(crate) fn launch(
        &self,
        kernel: &Kernel,
        threads: u32,
        buffers: &[Address],
        job: &[u32],
    ) -> Result<()> {
        let mut starts = [Address::NULL; BUFFERS];
        starts[..buffers.len()].copy_from_slice(buffers);
        let mut parameters = [starts.as_mut_ptr().cast(), job.as_ptr().cast_mut().cast()];
        let (grid, block) =
            ((threads.div_ceil(THREADS_PER_BLOCK), 1, 1), (THREADS_PER_BLOCK, 1, 1));
        // SAFETY: each kernel has these two parameters, which the driver copies before it returns.
        check(unsafe {
            result::launch_kernel(kernel.0.0, grid, block, 0, self.stream, &mut parameters)
        })
    }

    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        check(unsafe { result::stream::synchronize(self.stream) })
    }
}
