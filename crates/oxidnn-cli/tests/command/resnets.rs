//! Tiny ResNets with random weights, in the files that timm and transformers would write.

use crate::sandbox::Sandbox;
use oxidnn::models::{ResNet, ResNetBlock, ResNetConfig};
use oxidnn::nn::{Layer, Random, Weights};
use serde_json::{Value, json};

pub(crate) const SIDE: usize = 16;
pub(crate) const MEAN: [f32; 3] = [0.1, 0.2, 0.3];
pub(crate) const DEVIATION: [f32; 3] = [0.4, 0.5, 0.6];

pub(crate) struct Saved {
    pub(crate) network: ResNet,
    pub(crate) config: Value,
    pub(crate) processor: Option<Value>,
}

impl Saved {
    /// It has ImageNet's 1,000 classes, but no names for them.
    pub(crate) fn timm() -> Saved {
        let mut shape = ResNetConfig::standard(18).unwrap();
        (shape.depths, shape.widths) = (vec![1; 4], vec![4, 4, 8, 8]);
        let config = json!({
            "architecture": "resnet18",
            "num_classes": 1000,
            "model_args": { "layers": shape.depths, "channels": shape.widths, "drop_rate": 0.1 },
            "pretrained_cfg": {
                "input_size": [3, SIDE, SIDE], "crop_pct": 1.0, "mean": MEAN, "std": DEVIATION,
            },
        });
        Saved { network: random(&shape), config, processor: None }
    }

    pub(crate) fn transformers() -> Saved {
        let mut shape = ResNetConfig::standard(18).unwrap();
        (shape.block, shape.stem_width, shape.classes) = (ResNetBlock::Bottleneck, 4, 3);
        (shape.depths, shape.widths) = (vec![1, 2], vec![16, 32]);
        (shape.downsample_in_first_stage, shape.downsample_in_bottleneck) = (true, true);
        let config = json!({
            "architectures": ["ResNetForImageClassification"],
            "embedding_size": shape.stem_width,
            "depths": shape.depths,
            "hidden_sizes": shape.widths,
            "downsample_in_first_stage": true,
            "downsample_in_bottleneck": true,
            "id2label": { "0": "ant", "1": "bee \"queen\"", "2": "cicada" },
        });
        let processor = json!({
            "image_processor_type": "ConvNextImageProcessor",
            "size": { "shortest_edge": SIDE },
            "crop_pct": 1.0, "image_mean": MEAN, "image_std": DEVIATION,
        });
        Saved { network: random(&shape), config, processor: Some(processor) }
    }

    pub(crate) fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let weights = self.network.parameters().save().unwrap().to_bytes().unwrap();
        let text = |json: &Value| json.to_string().into_bytes();
        let mut files = vec![("config.json", text(&self.config)), ("model.safetensors", weights)];
        files.extend(self.processor.as_ref().map(|json| ("preprocessor_config.json", text(json))));
        files
    }

    /// The same, with the weights in two shards and an index.
    pub(crate) fn sharded_files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let mut shards =
            ["part 0.safetensors", "part 1.safetensors"].map(|name| (name, Weights::new()));
        let mut index = json!({ "metadata": {} });
        for (number, (name, tensor)) in self.network.parameters().save().unwrap().iter().enumerate()
        {
            let (shard, weights) = &mut shards[number % 2];
            weights.insert(name, tensor.clone());
            index["weight_map"][name] = json!(shard);
        }
        let mut files = self.files();
        files.retain(|(name, _)| *name != "model.safetensors");
        files.push(("model.safetensors.index.json", index.to_string().into_bytes()));
        files.extend(shards.map(|(name, weights)| (name, weights.to_bytes().unwrap())));
        files
    }

    /// A sandbox with this model in its folder `model`.
    pub(crate) fn in_sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        for (name, contents) in self.files() {
            sandbox.write(&format!("model/{name}"), contents);
        }
        sandbox
    }
}

pub(crate) fn random(shape: &ResNetConfig) -> ResNet {
    ResNet::new(shape, &mut Random::new(1)).unwrap()
}
