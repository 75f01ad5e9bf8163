//! Adding operators and kernels from outside the crate.

use oxidnn_ops::kernel::{Backend, Call, Key, Prepared, Registry};
use oxidnn_ops::{
    DataType, Device, Error, Layout, MemoryDesc, Operator, Output, Result, Tensor, compute,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Marked;

impl Operator for Marked {
    fn name(&self) -> &'static str {
        "marked"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        Ok(inputs.to_vec())
    }
}

/// A kernel that adds its own mark, so that a test can tell which one ran.
fn adding(mark: f32) -> impl Fn(&Marked, &Call<'_>) -> Result<Prepared> {
    move |_, call| {
        call.plain(move |inputs, outputs| {
            let (src, dst) =
                (inputs[0].as_slice::<f32>()?, outputs[0].reborrow().into_slice::<f32>()?);
            dst.iter_mut().zip(src).for_each(|(result, value)| *result = value + mark);
            Ok(())
        })
    }
}

fn device() -> Device {
    let mut registry = Registry::builtin();
    let fast = Key::new(Backend::Cpu).data_type(DataType::F32);
    registry.register(fast.layout(Layout::ChannelsLast), adding(10.0));
    registry.register(fast, |op: &Marked, call| match call.inputs()[0].rank() {
        3 => adding(20.0)(op, call),
        _ => Err(Error::unsupported("marked", "only rank 3")),
    });
    registry.register(Key::new(Backend::Plain).data_type(DataType::F32), adding(30.0));
    Device::cpu().unwrap().with_registry(registry)
}

#[test]
fn a_call_falls_back_from_its_layout_to_the_plain_kernel() {
    let device = device();
    let cases = [
        (&[1, 2, 2][..], DataType::F32, Layout::ChannelsLast, 10.0),
        (&[1, 2, 2], DataType::F32, Layout::ChannelBlocks(8), 20.0),
        (&[1, 2, 2, 1], DataType::F32, Layout::RowMajor, 30.0),
        (&[1, 2, 2], DataType::Bf16, Layout::ChannelsLast, 30.0),
    ];
    for (dims, data_type, layout, mark) in cases {
        let input = Tensor::from_slice(dims, &[1f32, 2.0, 3.0, 4.0]).unwrap().to(&device).unwrap();
        let input = input.cast(data_type).unwrap().to_layout(layout).unwrap();
        let mut total = input.clone();
        compute(&Marked, &[&input], &mut [Output::Add(&mut total)]).unwrap();
        compute(&Marked, &[], &mut [Output::InPlace(0, &mut total)]).unwrap();
        let first = input.apply(Marked, &[]).unwrap();
        assert_eq!(first.data_type(), data_type);
        let read = |tensor: &Tensor| tensor.cast(DataType::F32).unwrap().to_vec::<f32>().unwrap();
        assert_eq!(read(&first), [1.0, 2.0, 3.0, 4.0].map(|value| value + mark));
        if layout != Layout::ChannelBlocks(8) {
            assert_eq!(read(&total), [2.0, 4.0, 6.0, 8.0].map(|value| value + 2.0 * mark));
        }
    }
}

#[test]
fn a_missing_kernel_is_named() {
    let integers = Tensor::full(&[2], 1i32).unwrap().to(&device()).unwrap();
    let message = integers.apply(Marked, &[]).unwrap_err().to_string();
    assert_eq!(message, "marked is not supported here: no CPU kernel is registered for [i32[2]]");
}

#[test]
fn a_kernel_that_does_not_fit_its_call_is_refused() {
    let mut registry = Registry::builtin();
    registry.register(Key::new(Backend::Cpu), |_: &Marked, call| {
        Ok(Prepared::new("wrong", call.inputs().to_vec(), vec![], |_| Ok(())))
    });
    let input = Tensor::full(&[2], 1f32)
        .unwrap()
        .to(&Device::cpu().unwrap().with_registry(registry))
        .unwrap();
    assert!(input.apply(Marked, &[]).unwrap_err().to_string().contains("does not fit the call"));
}
