//! A device whose memory the host cannot read: tensors, gradients, optimisers, checkpoints and models on it.

use crate::{assert_close, floats, noise};
use oxidnn::autograd::Parameter;
use oxidnn::kernel::{Accelerator, Backend, DeviceMemory, Key, Prepared, Registry, Request};
use oxidnn::nn::{self, Layer, Mode, Random, Sequential, Weights, cross_entropy};
use oxidnn::ops::{Attention, Concat, Conv, Eltwise, Flatten, Unary};
use oxidnn::optim::AdamW;
use oxidnn::{
    DataType, Device, Layout, Model, OperatorError, OperatorResult, Output, Port, Result, Tensor,
    compute,
};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const CAPACITY: usize = 64 << 20;

/// It keeps each byte inverted, and counts what it is asked for.
#[derive(Default)]
struct Vault {
    held: AtomicUsize,
    allocations: AtomicUsize,
}

struct Drawer(Arc<Vault>, Mutex<Vec<u8>>);

struct Handle(Arc<Vault>);

impl Accelerator for Handle {
    fn name(&self) -> &str {
        "vault"
    }

    fn allocate(&self, len: usize) -> OperatorResult<Box<dyn DeviceMemory>> {
        if self.0.held.load(Relaxed) + len > CAPACITY {
            return Err(OperatorError::io("vault", io::ErrorKind::OutOfMemory, "it is full"));
        }
        self.0.held.fetch_add(len, Relaxed);
        self.0.allocations.fetch_add(1, Relaxed);
        Ok(Box::new(Drawer(self.0.clone(), vec![0; len].into())))
    }

    fn wait(&self) -> OperatorResult<()> {
        Ok(())
    }
}

impl DeviceMemory for Drawer {
    fn size(&self) -> usize {
        self.1.lock().unwrap().len()
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> OperatorResult<()> {
        let own = self.1.lock().unwrap();
        own[offset..][..bytes.len()].iter().zip(bytes).for_each(|(from, to)| *to = !from);
        Ok(())
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> OperatorResult<()> {
        let mut own = self.1.lock().unwrap();
        own[offset..][..bytes.len()].iter_mut().zip(bytes).for_each(|(to, from)| *to = !from);
        Ok(())
    }
}

impl Drop for Drawer {
    fn drop(&mut self) {
        self.0.held.fetch_sub(self.size(), Relaxed);
    }
}

fn vault() -> (Device, Arc<Vault>) {
    let vault = Arc::<Vault>::default();
    (Device::cpu().unwrap().with_accelerator(Arc::new(Handle(vault.clone()))), vault)
}

#[test]
fn tensors_move_in_any_layout_and_keep_their_value_semantics() -> Result<()> {
    let (device, image) = (vault().0, noise(&[2, 3, 4, 5], 1));
    let repeated = image.slice(0, 0..1)?.broadcast_to(&[7, 3, 4, 5])?;
    for given in [
        image.to_layout(Layout::ChannelBlocks(8))?,
        image.slice(3, 1..3)?,
        image.slice(0, 0..0)?,
        repeated,
    ] {
        let moved = given.to(&device)?;
        assert_eq!(floats(&moved), floats(&given));
        assert_eq!(
            floats(&moved.to_layout(Layout::ChannelBlocks(8))?.to(&vault().0)?),
            floats(&given)
        );
    }
    let before = Tensor::full(&[2, 2], 1f32)?.to(&device)?;
    let mut after = before.clone();
    after.view_mut()?.slice(1, 1..2)?.accumulate(&Tensor::full(&[], 6f32)?.to(&device)?)?;
    assert_eq!([floats(&before), floats(&after)], [[1.0; 4], [1.0, 7.0, 1.0, 7.0]]);
    assert!(after.as_bytes_mut().unwrap_err().to_string().contains("is on vault"));
    Ok(())
}

#[test]
fn every_request_works_by_way_of_the_host() {
    oxidnn_ops::contract::check_every_request(&vault().0);
}

#[test]
fn mixing_devices_is_an_error_that_names_both() -> Result<()> {
    let (mut here, mut there) = (noise(&[3], 1), noise(&[3], 2).to(&vault().0)?);
    let failures = [
        here.add(&there).unwrap_err(),
        there.add(&here).unwrap_err(),
        compute(&Unary::new(Eltwise::Relu), &[&there], &mut [Output::Add(&mut here)]).unwrap_err(),
        there.view_mut()?.assign(&here).unwrap_err(),
    ];
    for message in failures.map(|own| own.to_string()) {
        assert!(message.contains("cpu") && message.contains("vault"), "{message}");
    }
    assert!(there.add(&here.to(&vault().0)?).is_err());
    Ok(())
}

#[test]
fn only_what_its_kernels_decline_falls_back() -> Result<()> {
    let mut registry = Registry::builtin();
    registry.register(Key::new(Backend::Accelerator), |op: &Unary, call| {
        if (op.function, call.requests()) != (Eltwise::Abs, &[Request::Write]) {
            return Err(OperatorError::unsupported("unary", "it is not abs"));
        }
        let desc = call.inputs()[0].row_major();
        Ok(Prepared::on_accelerator(
            "signs",
            vec![desc.clone()],
            vec![desc.clone()],
            0,
            move |args| {
                let mut bytes = vec![0; desc.size_in_bytes()];
                args.inputs[0].read(&mut bytes)?;
                let values = bytes.as_chunks().0.iter().map(|&own| f32::from_ne_bytes(own).abs());
                args.outputs[0].write(&Vec::from_iter(values.flat_map(f32::to_ne_bytes)))
            },
        ))
    });
    let device = vault().0.with_registry(registry);
    let values = Tensor::from_slice(&[2], &[-1f32, 2.0])?.to(&device)?;
    assert_eq!(floats(&values.map(Eltwise::Abs)?.reshape([1, 2])?), [1.0, 2.0]);
    assert_eq!(floats(&values.to(device.host())?.map(Eltwise::Abs)?), [1.0, 2.0]);
    assert_eq!(device.take_fallbacks(), [""; 0]);
    assert_eq!(floats(&values.relu()?.relu()?), [0.0, 2.0]);
    assert_eq!(device.take_fallbacks(), ["unary"]);
    Ok(())
}

#[test]
fn memory_is_reused_and_running_out_is_an_error() -> Result<()> {
    let (device, vault) = vault();
    let bytes = |share: usize| Tensor::zeros(&[CAPACITY / 8 * share], DataType::U8)?.to(&device);
    for _ in 0..5 {
        bytes(3)?;
    }
    assert_eq!(vault.allocations.load(Relaxed), 1);
    // The block that waits for reuse gives way.
    let large = bytes(7)?;
    assert!(bytes(2).unwrap_err().to_string().contains("it is full"));
    drop(large);
    device.release_memory();
    assert_eq!(vault.held.load(Relaxed), 0);
    Ok(())
}

#[test]
fn gradients_flow_back_across_devices() -> Result<()> {
    let (device, parameter) = (vault().0, Parameter::new(Tensor::full(&[], 3f32)?));
    let (here, square) = (parameter.tracked(), |own: &Tensor| own.map(Eltwise::Square));
    let there = square(&here.to(&device)?)?;
    there
        .add(&square(&here)?.to(&device)?)?
        .mul(&there.to(device.host())?.to(&device)?)?
        .backward()?;
    let gradient = parameter.grad().unwrap();
    assert_eq!((gradient.item::<f32>()?, gradient.device().name()), (216.0, "cpu"));
    Ok(())
}

#[test]
fn training_gives_the_same_checkpoints_wherever_it_goes_on() -> Result<()> {
    let (device, cpu) = (vault().0, Device::cpu()?);
    let train = |devices: [&Device; 3]| -> Result<Weights> {
        let mut files: Option<[Vec<u8>; 2]> = None;
        for (seed, device) in (0..).zip(devices) {
            let random = &mut Random::new(0);
            let network = Sequential::new()
                .then(nn::Conv::new(3, 4, [3, 3], random)?)
                .then(Eltwise::Tanh)
                .then(nn::BatchNorm::new(4)?)
                .then(Flatten::new(1))
                .then(nn::Dropout::new(0.3, random))
                .then(nn::Linear::new(36, 5, random)?);
            let mut optimiser = AdamW::new().build(&network.parameters())?;
            network.parameters().move_to(device)?;
            let parts = [network.parameters(), optimiser.state()];
            for (part, file) in parts.iter().zip(files.iter().flatten()) {
                part.load(&Weights::from_bytes(file)?)?;
            }
            let logits =
                network.forward(&noise(&[2, 3, 5, 5], 1).to(device)?, Mode::Train { seed })?;
            cross_entropy(&logits, &Tensor::from_slice(&[2], &[4i64, 1])?.to(device)?)?
                .backward()?;
            optimiser.step(0.01)?;
            assert!(parts[0].iter().all(|(_, own)| own.value().device().shares_memory(device)));
            files = Some(parts.map(|part| part.save().unwrap().to_bytes().unwrap()));
        }
        Ok(Weights::from_bytes(&files.unwrap()[0])?)
    };
    let (moved, stayed) = (train([&device, &cpu, &device])?, train([&cpu; 3])?);
    moved.iter().for_each(|(name, own)| assert_close(own, stayed.get(name).unwrap()));
    Ok(())
}

#[test]
fn a_model_takes_weights_and_inputs_from_anywhere() -> Result<()> {
    let (device, vault) = vault();
    let weights = [noise(&[4, 3, 3, 3], 1), noise(&[2, 4, 1, 1], 2)];
    let function = |x: &Tensor, [first, second]: &[Tensor; 2]| {
        let features = x.apply(Conv::new().padding([1, 1]), &[first])?.relu()?;
        features.apply(Conv::new(), &[second])?.apply(Concat::new(1), &[x])
    };
    let captured = [weights[0].clone(), weights[1].to(&device)?];
    let model = Model::from_fn(&device, vec![Port::new("x", DataType::F32)], move |inputs| {
        Ok(vec![function(&inputs[0], &captured)?])
    });
    let image = noise(&[2, 3, 6, 5], 3);
    for given in [image.clone(), image.to(&device)?] {
        let got = model.run(&[&given])?.remove(0);
        assert_eq!(got.device().name(), "vault");
        assert_close(&got, &function(&image, &weights)?);
    }
    let before = vault.allocations.load(Relaxed);
    model.run(&[&image])?;
    assert_eq!(vault.allocations.load(Relaxed), before);
    Ok(())
}

#[test]
fn a_session_keeps_its_state_there() -> Result<()> {
    let [mut there, mut here] = [vault().0, Device::cpu()?].map(|device| {
        let port =
            |name| Port::new(name, DataType::F32).with_dims([Some(1), Some(2), None, Some(4)]);
        let model = Model::from_fn(&device, vec![port("x"), port("past.0")], |inputs| {
            let cache = inputs[1].apply(Concat::new(2), &[&inputs[0]])?;
            Ok(vec![inputs[0].apply(Attention::default(), &[&cache, &cache])?, cache])
        });
        model.with_outputs(vec![port("y"), port("present.0")]).session()
    });
    for seed in 0..20 {
        let inputs = [("x", &noise(&[1, 2, 3, 4], seed))];
        assert_close(&there.run(&inputs)?[0], &here.run(&inputs)?[0]);
    }
    assert_eq!(there.state("past.0").unwrap().device().name(), "vault");
    Ok(())
}
