//! Running on the host what an accelerator has no kernel for.

use crate::device::Query;
use crate::kernel::{Accelerator, AcceleratorArgs, Call, Prepared, Request};
use crate::operators::Convert;
use crate::{Device, MemoryDesc, Operator, Output, Result, Tensor, compute};
use std::sync::Arc;

impl Device {
    /// A device like this one whose tensors are in the memory of `accelerator`. A call that none of its
    /// kernels takes is copied to the CPU and back, with one warning for each operator.
    pub fn with_accelerator(&self, accelerator: Arc<dyn Accelerator>) -> Device {
        self.attaching(accelerator, prepare)
    }
}

fn prepare(query: &Query<'_>, reason: String) -> Result<Prepared> {
    let Query { op, device, inputs, requests, outputs } = *query;
    let plain = device.host().prepare_anew(op, inputs, &[], &[])?;
    let Some(offset) = plain.view_offset() else {
        return query.offer(&|call| by_copies(call, reason.clone()));
    };

    // A view is the same on every device, and putting it somewhere is a conversion.
    let asked = device.host().prepare_anew(op, inputs, requests, outputs)?;
    if asked.view_offset().is_some() {
        return Ok(asked);
    }
    let view = plain.outputs()[0].clone();
    let copy = device.prepare(&Convert::new(&view.any()), plain.outputs(), requests, outputs)?;
    let (implementation, results) = (copy.implementation(), copy.outputs().to_vec());
    Ok(Prepared::on_accelerator(implementation, plain.inputs().to_vec(), results, 0, move |args| {
        copy.run_on_accelerator(
            args.device,
            &[args.inputs[0].part(offset, view.size_in_bytes())?],
            args.outputs,
        )
    }))
}

fn by_copies(call: &Call<'_>, reason: String) -> Result<Prepared> {
    let settled = |desc: &MemoryDesc| if desc.is_any() { desc.row_major() } else { desc.clone() };
    // A conversion names its own layout.
    let outputs = call.outputs().iter().zip(call.op.infer(call.inputs())?);
    let outputs = Vec::from_iter(
        outputs.map(|(given, own)| settled(if given.is_any() { &own } else { given })),
    );
    let inputs = Vec::from_iter(call.inputs().iter().map(settled));
    let copied = Copied {
        op: call.op.to_shared(),
        inputs: inputs.clone(),
        outputs: outputs.clone(),
        requests: call.requests().to_vec(),
    };
    Ok(Prepared::on_accelerator("cpu", inputs, outputs, 0, move |args| {
        args.device.note_fallback(copied.op.name(), &reason);
        copied.run(args)
    }))
}

/// A call that runs on copies of its buffers.
struct Copied {
    op: Arc<dyn Operator>,
    inputs: Vec<MemoryDesc>,
    outputs: Vec<MemoryDesc>,
    requests: Vec<Request>,
}

impl Copied {
    fn run(&self, args: AcceleratorArgs<'_>) -> Result<()> {
        let host = args.device.host();
        let input = |(index, desc)| {
            let replacing =
                self.requests.iter().position(|&request| request == Request::InPlace(index));
            Tensor::fetched(
                host,
                desc,
                replacing.map_or(args.inputs[index], |output| args.outputs[output]),
            )
        };
        let inputs: Vec<Tensor> =
            self.inputs.iter().enumerate().map(input).collect::<Result<_>>()?;
        let result = |((desc, request), &buffer): ((&MemoryDesc, &Request), _)| match request {
            Request::Null => Ok(None),
            // Gaps go back as they came.
            _ if *request == Request::Add || desc.span() > desc.element_count() => {
                Tensor::fetched(host, desc, buffer).map(Some)
            }
            _ => Tensor::for_result(host, desc).map(Some),
        };
        let results = self.outputs.iter().zip(&self.requests).zip(args.outputs).map(result);
        let mut results: Vec<Option<Tensor>> = results.collect::<Result<_>>()?;

        let outputs = results.iter_mut().zip(&self.outputs).zip(&self.requests).map(
            |((result, desc), request)| {
                Ok(match (result, request) {
                    (None, _) => Output::Null,
                    (Some(sum), Request::Add) => Output::Add(sum),
                    (Some(result), _) => Output::Into(desc, result.buffer_mut()?.into_bytes()),
                })
            },
        );
        compute(&*self.op, &Vec::from_iter(&inputs), &mut outputs.collect::<Result<Vec<_>>>()?)?;
        let mut wanted = results
            .iter()
            .zip(args.outputs)
            .filter_map(|(result, buffer)| Some((result.as_ref()?, buffer)));
        wanted.try_for_each(|(result, buffer)| buffer.write(result.buffer_from(0)?.as_bytes()))
    }
}
