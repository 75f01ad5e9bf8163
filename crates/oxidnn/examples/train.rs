//! Trains a small convolutional network to find which row of a noisy image is the bright one.

use oxidnn::nn::{BatchNorm, Conv, Layer, Linear, Mode, Random, Sequential, cross_entropy};
use oxidnn::optim::{AdamW, CosineSchedule};
use oxidnn::{Result, Tensor, ops::Flatten};

fn batch(random: &mut Random, size: usize) -> Result<(Tensor, Tensor)> {
    let (mut rows, mut labels) = (vec![0f32; size * 8], Vec::new());
    for image in rows.chunks_mut(8) {
        let bright = random.below(8);
        image[bright] = 2.0;
        labels.push(bright as i64);
    }
    let rows = Tensor::from_slice(&[size, 1, 8, 1], &rows)?;
    Ok((random.normal(&[size, 1, 8, 8], 1.0)?.add(&rows)?, Tensor::from_slice(&[size], &labels)?))
}

fn main() -> Result<()> {
    let random = &mut Random::new(0);
    let network = Sequential::new()
        .then(Conv::new(1, 16, [3, 3], random)?.padding([1, 1]).without_bias())
        .then(BatchNorm::new(16)?.relu())
        .then(Flatten::new(1))
        .then(Linear::new(16 * 8 * 8, 8, random)?);
    let mut optimiser = AdamW::new().build(&network.parameters())?;
    let schedule = CosineSchedule::new(0.01, 200).warm_up(10);
    let (test_images, test_labels) = batch(random, 500)?;

    for step in 0..200 {
        let (images, labels) = batch(random, 32)?;
        let logits = network.forward(&images, Mode::Train { seed: step })?;
        cross_entropy(&logits, &labels)?.backward()?;
        optimiser.step(schedule.rate(step))?;
        if step % 40 == 0 {
            let loss = cross_entropy(&network.forward(&test_images, Mode::Eval)?, &test_labels)?;
            println!("step {step:3}: held-out loss {:.3}", loss.item::<f32>()?);
        }
    }
    Ok(())
}
