//! A convolution with a fused ReLU on our own buffers, with its weights packed once.

use oxidnn::primitives::{Conv, Eltwise, Memory, ProductArgs};
use oxidnn::{Cpu, DataType, Layout, MemoryDesc};

fn main() -> oxidnn::Result<()> {
    let cpu = Cpu::new()?;
    let image = MemoryDesc::new(&[1, 16, 56, 56], DataType::F32, Layout::ChannelsLast)?;
    let filters = MemoryDesc::new(&[32, 16, 3, 3], DataType::F32, Layout::RowMajor)?;

    // `any` lets the plan choose the layout of the weights.
    let conv = Conv::new(&image, &filters.any()).padding([1, 1]).then(Eltwise::Relu);
    let plan = conv.plan_forward(&cpu)?;
    let weights = Memory::from_slice(&filters, &vec![0.25f32; filters.element_count()])?;
    let packed = weights.reorder(&cpu, plan.weights_desc())?;
    let result = &plan.output_descs()[0];
    println!("{}: {image} * {} -> {result}", plan.implementation(), plan.weights_desc());

    let mut features = vec![0f32; result.span()];
    for brightness in [1f32, 2.0, -1.0] {
        let pixels = vec![brightness; image.span()];
        plan.execute(&cpu, ProductArgs::new(&pixels[..], packed.view(), &mut features[..]))?;
        println!("an image of {brightness} gives {} in its corner", features[0]);
    }
    Ok(())
}
