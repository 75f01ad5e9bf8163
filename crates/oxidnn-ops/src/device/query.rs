//! What a caller asks a device to prepare, and the checks that make it a [`Call`].

use crate::kernel::{Call, Prepared, Request};
use crate::{Device, MemoryDesc, Operator, Result};
use oxidnn_primitives::{Plan, Primitive, ensure};

/// The arguments of [`Device::prepare`], not yet checked.
pub(crate) struct Query<'a> {
    pub(crate) op: &'a dyn Operator,
    pub(crate) device: &'a Device,
    pub(crate) inputs: &'a [MemoryDesc],
    pub(crate) requests: &'a [Request],
    pub(crate) outputs: &'a [Option<MemoryDesc>],
}

impl Query<'_> {
    /// Infers the outputs, and lets `kernel` prepare the call.
    pub(crate) fn offer(&self, kernel: &dyn Fn(&Call<'_>) -> Result<Prepared>) -> Result<Prepared> {
        let Query { op, device, inputs, .. } = *self;
        let mut outputs = op.infer(inputs)?;
        outputs.iter_mut().for_each(|output| *output = output.any());
        self.settle(&mut outputs)?;
        let mut requests = self.requests.to_vec();
        requests.resize(outputs.len(), Request::Write);
        let call = Call { op, device, inputs, outputs: &outputs, requests: &requests };
        check(&call, kernel(&call)?)
    }

    /// Prepares an operator that is just this primitive. Planning it checks the inputs and infers
    /// the outputs, so that is not done a second time.
    pub(crate) fn primitive(&self, descriptor: &impl Primitive) -> Result<Prepared> {
        let settle = |outputs: &mut [MemoryDesc]| self.settle(outputs);
        Plan::checking_outputs(descriptor, self.device.engine(), self.requests, settle)
            .map(Prepared::from)
    }

    /// Checks the inferred outputs, and gives those that exist already their layouts.
    fn settle(&self, outputs: &mut [MemoryDesc]) -> Result<()> {
        let (name, limit) = (self.op.name(), self.device.size_limit());
        for desc in &*outputs {
            ensure!(
                desc.element_count() * desc.data_type().size() <= limit,
                name,
                "its result {} is above the device's limit of {limit} bytes",
                desc.any()
            );
        }
        let (count, asked) = (outputs.len(), self.requests.len().max(self.outputs.len()));
        ensure!(asked <= count, name, "it has {count} outputs, but {asked} were asked for");
        for (desc, given) in outputs.iter_mut().zip(self.outputs) {
            let Some(given) = given else { continue };
            ensure!(
                given.any() == desc.any(),
                name,
                "an output is {given}, but should be {}",
                desc.any()
            );
            if !given.is_any() {
                *desc = given.clone();
            }
        }
        Ok(())
    }
}

/// A kernel from another crate may be wrong, and that should show here and not far away.
fn check(call: &Call<'_>, prepared: Prepared) -> Result<Prepared> {
    let (inputs, outputs) = (prepared.inputs(), prepared.outputs());
    let input_fits = |(own, given): (&MemoryDesc, &MemoryDesc)| {
        !own.is_any() && own.element_count() == given.element_count()
    };
    let output_fits = |((own, asked), request): ((&MemoryDesc, &MemoryDesc), &Request)| {
        *request == Request::Null || (!own.is_any() && (own == asked || own.any() == *asked))
    };
    let fits = (inputs.len(), outputs.len()) == (call.inputs.len(), call.outputs.len())
        && inputs.iter().zip(call.inputs).all(input_fits)
        && outputs.iter().zip(call.outputs).zip(call.requests).all(output_fits);
    ensure!(
        fits,
        call.op.name(),
        "the kernel {prepared:?} does not fit the call {:?} -> {:?}",
        call.inputs,
        call.outputs
    );
    Ok(prepared)
}
