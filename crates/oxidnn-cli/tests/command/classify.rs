//! `classify`, with models in folders.

use crate::resnets::{DEVIATION, MEAN, SIDE, Saved};
use crate::sandbox::{Outcome, Sandbox, assert_says};
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage};
use oxidnn::Tensor;
use oxidnn::nn::{Layer, Mode};
use serde_json::{Value, json};
use std::io::Cursor;

fn pattern(width: usize, height: usize) -> DynamicImage {
    let colour = |x, y| Rgb([(x * 13) as u8, (y * 11) as u8, (x * y) as u8]);
    RgbImage::from_fn(width as u32, height as u32, colour).into()
}

fn encode(image: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn png(image: impl Into<DynamicImage>) -> Vec<u8> {
    encode(&image.into(), ImageFormat::Png)
}

/// The predictions for a file, whose name says nothing true about its format.
fn predictions(sandbox: &Sandbox, file: Vec<u8>) -> Value {
    sandbox.write("my café.JPG", file);
    let mut classify = sandbox.oxidnn("classify --model model --json");
    let results = classify.arg("my café.JPG").prints_json();
    assert_eq!(results[0]["image"], "my café.JPG");
    results[0]["predictions"].clone()
}

#[test]
fn gives_the_probabilities_of_the_network_on_the_normalised_centre() {
    let image = pattern(SIDE + 4, SIDE).into_rgb8();
    let normalised = |index: usize| {
        let (channel, y, x) = (index / SIDE / SIDE, index / SIDE % SIDE, index % SIDE + 2);
        let value = f32::from(image[(x as u32, y as u32)][channel]);
        (value / 255.0 - MEAN[channel]) / DEVIATION[channel]
    };
    let values: Vec<f32> = (0..3 * SIDE * SIDE).map(normalised).collect();
    let input = Tensor::from_slice(&[1, 3, SIDE, SIDE], &values).unwrap();

    for saved in [Saved::timm(), Saved::transformers()] {
        let logits = saved.network.forward(&input, Mode::Eval).unwrap();
        let probabilities = logits.softmax(1).unwrap().to_vec::<f32>().unwrap();
        let mut expected: Vec<_> = probabilities.into_iter().map(f64::from).enumerate().collect();
        expected.sort_by(|left, right| right.1.total_cmp(&left.1));
        expected.truncate(5);

        let got = predictions(&saved.in_sandbox(), png(image.clone()));
        assert_eq!(got.as_array().unwrap().len(), expected.len());
        for (rank, (class, probability)) in expected.into_iter().enumerate() {
            assert_eq!(got[rank]["class"], class);
            assert!((got[rank]["probability"].as_f64().unwrap() / probability - 1.0).abs() < 1e-4);
        }
    }
}

#[test]
fn without_an_image_it_shows_the_built_in_photo() {
    let sandbox = Saved::transformers().in_sandbox();
    let text = sandbox.oxidnn("classify --model model --top 2").succeeds();
    assert_says(&text, &["chelsea.png", "CC0"]);
    assert_eq!((text.lines().count(), text.matches('%').count()), (3, 2));
}

#[test]
fn labels_come_from_the_configuration_or_from_imagenet() {
    let label_of_class_one = |saved: &Saved| {
        let sandbox = saved.in_sandbox();
        let results = sandbox.oxidnn("classify --model model --json --top 9999").prints_json();
        let predictions = results[0]["predictions"].as_array().unwrap();
        predictions.iter().find(|entry| entry["class"] == 1).unwrap()["label"].clone()
    };
    assert_eq!(label_of_class_one(&Saved::transformers()), "bee \"queen\"");

    let mut timm = Saved::timm();
    assert_eq!(label_of_class_one(&timm), "goldfish, Carassius auratus");
    timm.config["label_names"] = json!({ "0": "n0" });
    assert_eq!(label_of_class_one(&timm), "class 1");
    timm.config["label_names"] = (0..1000).map(|class| format!("n{class}")).collect();
    assert_eq!(label_of_class_one(&timm), "n1");
    timm.config["label_descriptions"] = json!({ "n1": "newt" });
    assert_eq!(label_of_class_one(&timm), "newt");
}

#[test]
fn the_same_picture_gives_the_same_answer_however_it_is_stored() {
    let (sandbox, image) = (Saved::transformers().in_sandbox(), pattern(23, 19));
    let expected = predictions(&sandbox, png(image.clone()));
    for file in [
        png(image.to_rgb16()),
        png(image.to_rgba8()),
        encode(&image, ImageFormat::Bmp),
        encode(&image, ImageFormat::WebP),
    ] {
        assert_eq!(predictions(&sandbox, file), expected);
    }

    let grey = DynamicImage::from(image.to_luma8());
    let expected = predictions(&sandbox, png(grey.to_rgb8()));
    for file in [
        png(grey.to_luma16()),
        png(grey.to_luma_alpha8()),
        encode(&grey.to_rgb8().into(), ImageFormat::Gif),
        png(grey),
    ] {
        assert_eq!(predictions(&sandbox, file), expected);
    }
}

#[test]
fn exif_orientation_turns_the_picture() {
    fn write_turned(mut encoder: impl ImageEncoder) {
        // A big-endian TIFF header and one entry: orientation (0x112) is 6, a quarter turn clockwise.
        let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        encoder.set_exif_metadata(exif.into()).unwrap();
        pattern(32, 16).write_with_encoder(encoder).unwrap();
    }
    let (mut as_jpeg, mut as_png) = (Vec::new(), Vec::new());
    write_turned(JpegEncoder::new(&mut as_jpeg));
    write_turned(PngEncoder::new(&mut as_png));

    let sandbox = Saved::transformers().in_sandbox();
    for file in [as_jpeg, as_png] {
        let stored = image::load_from_memory(&file).unwrap();
        let got = predictions(&sandbox, file);
        assert_eq!(got, predictions(&sandbox, png(stored.rotate90())));
        assert_ne!(got, predictions(&sandbox, png(stored)));
    }
}

#[test]
fn the_shape_of_a_plain_picture_does_not_matter() {
    let sandbox = Saved::transformers().in_sandbox();
    let plain = |width, height| png(RgbImage::from_pixel(width, height, Rgb([200, 100, 50])));
    let expected = predictions(&sandbox, plain(16, 16));
    for (width, height) in [(1, 1), (50_000, 1), (1, 50_000)] {
        assert_eq!(predictions(&sandbox, plain(width, height)), expected);
    }
}

#[test]
fn it_goes_on_past_broken_images_and_then_fails() {
    let sandbox = Saved::transformers().in_sandbox();
    let good = png(pattern(20, 20));
    sandbox.write("cut.png", &good[..good.len() / 2]);
    sandbox.write("text.png", "not a picture");
    sandbox.write("good.png", good);
    let mut huge = encode(&pattern(1, 1), ImageFormat::Gif);
    huge[6..10].fill(0xff);
    sandbox.write("huge.gif", huge);

    let command = "classify cut.png absent.png text.png huge.gif good.png --model model --json";
    let (stdout, stderr) = sandbox.oxidnn(command).exits_with(1);
    let results: Vec<Value> = serde_json::from_str(&stdout).unwrap();
    assert_eq!((results.len(), &results[0]["image"]), (1, &json!("good.png")));
    let reasons = ["cut.png", "absent.png", "text.png: it is not a PNG", "65535x65535", "4 of 5"];
    assert_says(&stderr, &reasons);
}

#[test]
fn a_model_that_cannot_run_is_refused_with_the_reason() {
    let refuses = |saved: Saved, reason| {
        saved.in_sandbox().oxidnn("classify --model model").fails_saying(&["load model", reason]);
    };
    for (pointer, value, reason) in [
        ("/architecture", json!("resnet50d"), "\"resnet50d\" is not supported"),
        ("/model_args", json!({ "stem_type": "deep" }), "\"stem_type\" is not supported"),
        ("/num_classes", json!(10), "fc.weight"),
        ("/pretrained_cfg/input_size", json!([1, 8, 8]), "[1, 8, 8]"),
        ("/pretrained_cfg/input_size", json!([3, 0, 0]), "size 0"),
        ("/pretrained_cfg/crop_pct", json!(1.5), "crop_pct 1.5"),
        ("/pretrained_cfg", json!({ "interpolation": "lanczos" }), "lanczos"),
    ] {
        let mut saved = Saved::timm();
        *saved.config.pointer_mut(pointer).unwrap() = value;
        refuses(saved, reason);
    }
    for (key, value, reason) in [
        ("architectures", json!(["ViTModel"]), "\"ViTModel\" is not supported"),
        ("architectures", json!(null), "no architecture"),
        ("hidden_act", json!("gelu"), "\"gelu\""),
        ("depths", json!([1]), "depths [1]"),
    ] {
        let mut saved = Saved::transformers();
        saved.config[key] = value;
        refuses(saved, reason);
    }
    let with_processor = |processor| Saved { processor, ..Saved::transformers() };
    refuses(with_processor(None), "preprocessor_config.json");
    refuses(with_processor(Some(json!({ "resample": 0 }))), "resample 0");
    refuses(with_processor(Some(json!({ "image_processor_type": "CLIP" }))), "\"CLIP\"");

    let sandbox = Saved::timm().in_sandbox();
    sandbox.oxidnn("classify --model absent").fails_saying(&["absent", "no such folder"]);
    sandbox.oxidnn("classify --model model/config.json").fails_saying(&["give the folder"]);
    sandbox.write("model/model.safetensors", "damaged");
    sandbox.oxidnn("classify --model model").fails_saying(&["model.safetensors"]);
}
