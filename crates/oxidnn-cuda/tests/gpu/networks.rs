//! Whole networks.

use crate::{Subject, error};
use oxidnn::models::{MobileNetV2, ResNet, ResNetConfig};
use oxidnn::nn::{Layer, Mode, Random, Weights, cross_entropy};
use oxidnn::optim::{AdamW, Sgd};
use oxidnn::{DataType, Model, Port, Tensor};
use std::sync::Arc;

fn resnet(depth: usize) -> Arc<dyn Layer> {
    Arc::new(ResNet::new(&ResNetConfig::standard(depth).unwrap(), &mut Random::new(0)).unwrap())
}

pub(crate) fn resnet_50_matches_the_cpu(&Subject { ref gpu, is_simulated }: &Subject) {
    let (network, side) = (resnet(50), if is_simulated { 48 } else { 224 });
    let images = Random::new(1).normal(&[2, 3, side, side], 1.0).unwrap();
    let [got, wanted] = [gpu, gpu.host()].map(|device| {
        let network = network.clone();
        let forward = move |inputs: &[Tensor]| Ok(vec![network.forward(&inputs[0], Mode::Eval)?]);
        let model = Model::from_fn(device, vec![Port::new("images", DataType::F32)], forward);
        model.run(&[&images]).unwrap().remove(0)
    });
    assert!(!got.device().is_host() && error(&got, &wanted) < 1e-4, "{}", error(&got, &wanted));
    assert_eq!(gpu.take_fallbacks(), [""; 0]);
}

/// A step on either device from the same checkpoint gives the same loss, and the same next checkpoint.
pub(crate) fn resnet_and_mobilenet_train_without_a_fallback(Subject { gpu, .. }: &Subject) {
    let mobilenet =
        || Arc::new(MobileNetV2::new(10, &mut Random::new(0)).unwrap()) as Arc<dyn Layer>;
    let images = Random::new(1).normal(&[4, 3, 64, 64], 1.0).unwrap();
    let labels = Tensor::from_slice(&[4], &[3i64, 0, 9, 3]).unwrap();
    for networks in [[resnet(18), resnet(18)], [mobilenet(), mobilenet()]] {
        let mut checkpoint = networks[0].parameters().save().unwrap();
        for seed in 0..2 {
            let [got, wanted] =
                [(&networks[0], gpu), (&networks[1], gpu.host())].map(|(network, device)| {
                    let parameters = network.parameters();
                    parameters.move_to(device).unwrap();
                    parameters.load(&checkpoint).unwrap();
                    let logits =
                        network.forward(&images.to(device).unwrap(), Mode::Train { seed }).unwrap();
                    let loss = cross_entropy(&logits, &labels.to(device).unwrap()).unwrap();
                    loss.backward().unwrap();
                    let gradients = Vec::from_iter(
                        parameters.iter().filter_map(|(_, own)| own.grad()?.reshape([-1]).ok()),
                    );
                    let optimiser = if seed == 0 {
                        Sgd::new().momentum(0.9).build(&parameters)
                    } else {
                        AdamW::new().build(&parameters)
                    };
                    optimiser.unwrap().step(1e-5).unwrap();
                    let saved =
                        Weights::from_bytes(&parameters.save().unwrap().to_bytes().unwrap())
                            .unwrap();
                    (
                        loss,
                        gradients[0]
                            .apply(oxidnn::ops::Concat::new(0), &Vec::from_iter(&gradients[1..]))
                            .unwrap(),
                        saved,
                    )
                });
            assert!(error(&got.0, &wanted.0) < 1e-4, "{}", error(&got.0, &wanted.0));
            // A ReLU that rounds to the other side of 0 changes all gradients before it.
            assert!(error(&got.1, &wanted.1) < 3e-2, "{}", error(&got.1, &wanted.1));
            for (name, own) in got
                .2
                .iter()
                .filter(|(name, _)| name.ends_with("weight") || name.ends_with("running_var"))
            {
                assert!(error(own, wanted.2.get(name).unwrap()) < 1e-3, "{name}");
            }
            checkpoint = got.2;
        }
    }
    assert_eq!(gpu.take_fallbacks(), [""; 0]);
}
