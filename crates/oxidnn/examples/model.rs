//! Runs an ONNX image classifier on a grey picture: `cargo run --example model -- resnet50.onnx`.

use oxidnn::{Model, Tensor};
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of an ONNX image classifier")?;
    let model = Model::load(path)?;
    let image = Tensor::full(&[1, 3, 224, 224], 0.5f32)?;
    let scores: Vec<f32> = model.run(&[&image])?[0].to_vec()?;
    let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    println!("class {} of {}", best.ok_or("the model gave no score")?, scores.len());
    Ok(())
}
