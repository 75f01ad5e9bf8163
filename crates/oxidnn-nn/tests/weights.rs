//! Saving and loading parameters, and the names of the networks' own.

use oxidnn_nn::models::{ResNet, ResNetConfig};
use oxidnn_nn::nn::{BatchNorm, Layer, Linear, Mode, Random, Sequential, Weights};
use oxidnn_ops::{DataType, Result, Tensor};
use std::{fs, path::Path};

fn network(seed: u64) -> Result<Sequential> {
    Ok(Sequential::new().then(Linear::new(3, 2, &mut Random::new(seed))?).then(BatchNorm::new(2)?))
}

fn file_of(layer: &dyn Layer) -> Result<Vec<u8>> {
    layer.parameters().save()?.to_bytes()
}

#[test]
fn a_file_restores_the_bits_and_the_metadata() -> Result<()> {
    let path = format!("{}/restored.safetensors", env!("CARGO_TARGET_TMPDIR"));
    let (saved, restored) = (network(1)?, network(2)?);
    saved.parameters().save()?.with_metadata("note", "\"quoted\"\n").write(&path)?;
    assert_ne!(file_of(&saved)?, file_of(&restored)?);

    let weights = Weights::read(&path)?;
    restored.parameters().load(&weights)?;
    assert_eq!(file_of(&saved)?, file_of(&restored)?);
    assert_eq!(weights.metadata("note"), Some("\"quoted\"\n"));
    Ok(())
}

#[test]
fn a_file_is_replaced_whole_and_never_written_into() -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("replaced");
    _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    let [path, old] = ["model", "old"].map(|name| folder.join(name));
    network(1)?.parameters().save()?.write(&path)?;
    // A second name shows what becomes of the old file's bytes.
    fs::hard_link(&path, &old).unwrap();
    network(2)?.parameters().save()?.write(&path)?;
    assert_eq!(fs::read(old).unwrap(), file_of(&network(1)?)?);
    assert_eq!(fs::read(path).unwrap(), file_of(&network(2)?)?);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    assert!(Weights::new().write(&folder).unwrap_err().to_string().contains("not a regular file"));
    Ok(())
}

#[test]
fn half_floats_and_views_load_by_their_values() -> Result<()> {
    for data_type in [DataType::F16, DataType::Bf16] {
        let columns = Tensor::from_slice(&[3, 2], &[1f32, 4.0, 2.0, 5.0, 3.0, 6.0])?;
        let mut weights = network(1)?.parameters().save()?;
        weights.insert("0.weight", columns.cast(data_type)?.transpose([1, 0])?);
        weights.insert("1.num_batches_tracked", Tensor::full(&[], 7i64)?);
        let parameters = network(2)?.parameters();
        parameters.load(&Weights::from_bytes(&weights.to_bytes()?)?)?;
        let loaded = parameters.get("0.weight").unwrap().value();
        assert_eq!(loaded.to_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    }
    Ok(())
}

#[test]
fn a_mismatch_names_the_tensors_and_changes_nothing() -> Result<()> {
    let mut weights = network(1)?.parameters().save()?;
    let bias = weights.remove("0.bias").unwrap();
    weights.insert("stray", bias);
    weights.insert("1.bias", Tensor::full(&[3], 0f32)?);
    let target = network(2)?;
    assert_eq!(
        target.parameters().load(&weights).unwrap_err().to_string(),
        "weights: missing 0.bias; unexpected stray; misshapen 1.bias (f32 [3], not f32 [2])"
    );
    assert_eq!(file_of(&target)?, file_of(&network(2)?)?);
    Ok(())
}

#[test]
fn a_cut_or_absent_file_is_an_error() -> Result<()> {
    let file = file_of(&network(1)?)?;
    assert!((0..file.len()).all(|len| Weights::from_bytes(&file[..len]).is_err()));
    let absent = Weights::read("absent.safetensors").unwrap_err();
    assert!(absent.to_string().contains("absent"));
    assert!(matches!(absent, oxidnn_ops::Error::Io { kind: std::io::ErrorKind::NotFound, .. }));
    Ok(())
}

fn narrow_resnet(depth: usize) -> Result<ResNetConfig> {
    let mut config = ResNetConfig::standard(depth)?;
    (config.widths, config.stem_width, config.classes) = (vec![8, 8, 16, 16], 4, 5);
    Ok(config)
}

#[test]
fn a_header_that_does_not_fit_its_file_is_an_error() {
    let file = |dtype: &str, shape: &str, offsets: &str| {
        let header =
            format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#);
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat()
    };
    assert!(Weights::from_bytes(&file("F32", "[1]", "[0,4]")).is_ok());
    for (contents, reason) in [
        (file("F32", "[2]", "[0,4]"), "shape"),
        (file("F32", "[1]", "[4,0]"), "offset"),
        (file("F32", "[4294967296,4294967296]", "[0,4]"), "overflow"),
        (file("U8", &format!("{:?}", [[4].as_slice(), &[1; 16]].concat()), "[0,4]"), "rank 17"),
        (file("F8_E5M2", "[4]", "[0,4]"), "w has the type F8_E5M2"),
        (file("F32", &"[".repeat(1 << 16), "[0,4]"), "header"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
        (vec![0xff; 16], "header too large"),
    ] {
        let message = Weights::from_bytes(&contents).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_resnet_has_as_many_layers_as_its_name_says() -> Result<()> {
    for depth in [18, 34, 50, 101, 152] {
        let parameters = ResNet::new(&narrow_resnet(depth)?, &mut Random::new(0))?.parameters();
        let convolutions = parameters.iter().filter(|(name, _)| name.contains("conv")).count();
        assert_eq!(convolutions + 1, depth);
    }
    assert!(ResNetConfig::standard(20).is_err());
    let mut damaged = narrow_resnet(18)?;
    damaged.depths[0] = usize::MAX;
    assert!(ResNet::load(&damaged, &Weights::new()).is_err());
    Ok(())
}

#[test]
fn a_resnet_loads_the_names_of_transformers() -> Result<()> {
    let (mut config, random) = (narrow_resnet(50)?, &mut Random::new(0));
    config.downsample_in_bottleneck = true;
    let original = ResNet::new(&config, random)?;
    let mut weights = original.parameters().save()?;
    for (own, theirs) in [
        ("conv1.weight", "resnet.embedder.embedder.convolution.weight"),
        ("bn1.running_var", "resnet.embedder.embedder.normalization.running_var"),
        ("layer2.3.conv3.weight", "resnet.encoder.stages.1.layers.3.layer.2.convolution.weight"),
        ("layer1.0.bn1.bias", "resnet.encoder.stages.0.layers.0.layer.0.normalization.bias"),
        (
            "layer4.0.downsample.0.weight",
            "resnet.encoder.stages.3.layers.0.shortcut.convolution.weight",
        ),
        (
            "layer4.0.downsample.1.bias",
            "resnet.encoder.stages.3.layers.0.shortcut.normalization.bias",
        ),
        ("fc.bias", "classifier.1.bias"),
    ] {
        let tensor = weights.remove(own).unwrap();
        weights.insert(theirs, tensor);
    }
    let loaded = ResNet::load(&config, &weights)?;
    assert_eq!(file_of(&loaded)?, file_of(&original)?);

    let images = random.normal(&[2, 3, 32, 32], 1.0)?;
    assert_eq!(loaded.with_new_head(7, random)?.forward(&images, Mode::Eval)?.dims(), [2, 7]);
    Ok(())
}
