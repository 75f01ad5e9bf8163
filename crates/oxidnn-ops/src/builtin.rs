//! Devices that have the kernels of the built-in operators.

use crate::device::{Device, Registry};
use crate::{Cpu, Result};
use oxidnn_primitives::ForkDelay;
use std::sync::LazyLock;

impl Device {
    /// The process's shared CPU device, on [`Cpu::new`]. New tensors belong to it.
    pub fn cpu() -> Result<Device> {
        static SHARED: LazyLock<Result<Device>> = LazyLock::new(|| Cpu::new().map(Device::new));
        let _delay = ForkDelay::begin();
        SHARED.clone()
    }

    /// A device on these threads, with the built-in kernels.
    pub fn new(cpu: Cpu) -> Device {
        Device::with_kernels(cpu, Registry::builtin())
    }
}

impl Registry {
    /// The kernels of every operator in [`crate::ops`].
    pub fn builtin() -> Self {
        let mut registry = Registry::default();
        crate::operators::register(&mut registry);
        registry
    }
}
