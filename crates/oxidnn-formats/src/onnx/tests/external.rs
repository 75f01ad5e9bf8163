//! Weights that are read apart from the graph: from other files, and from long fields.

use super::*;
use oxidnn_ops::Device;
use std::fs;
use std::path::Path;
use tempfile::tempdir;

/// `x + weights`, where the two weights lie as `entries` say.
fn adding(entries: &[(&str, &str)]) -> File {
    let entry = |&(key, value): &(&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    File::single(13, "Add", &[counting(&[2])], &[]).edit(|graph| {
        let weights = &mut graph.initializer[0];
        (weights.raw_data, weights.data_location) = (Default::default(), 1);
        weights.external_data = entries.iter().map(entry).collect();
    })
}

/// The weights, or the error, of the model that is saved in `folder`.
fn outcome(folder: &Path, file: &File) -> Result<Vec<f32>, String> {
    let path = folder.join("model.onnx");
    fs::write(&path, file.bytes()).unwrap();
    let model = Model::load(path).map_err(|error| error.to_string())?;
    Ok(model.run(&[&floats(&[], &[0.0])]).unwrap()[0].to_vec().unwrap())
}

fn write_floats(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, [5f32, 6.0, 7.0].map(f32::to_le_bytes).concat()).unwrap();
}

#[test]
fn external_data_is_read_from_the_model_s_folder() {
    let folder = tempdir().unwrap();
    write_floats(&folder.path().join("données/all weights"));
    let location = ("location", "./données/all weights");
    let read = |entries: &[_]| outcome(folder.path(), &adding(entries));
    assert_eq!(read(&[location]).unwrap(), [5.0, 6.0]);
    assert_eq!(read(&[location, ("offset", "4"), ("length", "8")]).unwrap(), [6.0, 7.0]);

    fs::write(folder.path().join("pointer"), "version https://git-lfs.github.com/spec/v1\n")
        .unwrap();
    let refused: [(&[_], _); 8] = [
        (&[location, ("offset", "8")], "8 bytes from 8 on pass the file's end at 12"),
        (&[location, ("offset", "18446744073709551615")], "pass the file's end"),
        (&[location, ("offset", "-1")], r#"its offset is "-1""#),
        (&[location, ("length", "12")], "takes 8 bytes, but 12"),
        (&[("location", "missing")], r#"lies in "missing", but it cannot be read"#),
        (&[("location", "données")], "not a regular file"),
        (&[("location", "pointer")], "git lfs pull"),
        (&[], "does not name"),
    ];
    for (entries, words) in refused {
        let error = read(entries).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    adding(&[location]).is_refused("load it by its path");
}

#[test]
fn external_data_cannot_leave_the_model_s_folder() {
    let root = tempdir().unwrap();
    let (folder, private) = (root.path().join("model"), root.path().join("private"));
    fs::create_dir(&folder).unwrap();
    write_floats(&private);
    let mut locations = vec!["../private", "a/../../private", private.to_str().unwrap()];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&private, folder.join("link")).unwrap();
        std::os::unix::fs::symlink(root.path(), folder.join("up")).unwrap();
        locations.extend(["link", "up/private"]);
    }
    for location in locations {
        let error = outcome(&folder, &adding(&[("location", location)])).unwrap_err();
        assert!(error.contains("outside the model's folder"), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn a_model_and_its_data_may_be_links_into_one_folder() {
    let root = tempdir().unwrap();
    let snapshot = root.path().join("snapshot");
    fs::create_dir(&snapshot).unwrap();
    write_floats(&root.path().join("blobs/2"));
    std::os::unix::fs::symlink("../blobs/1", snapshot.join("model.onnx")).unwrap();
    std::os::unix::fs::symlink("../blobs/2", snapshot.join("data")).unwrap();
    assert_eq!(outcome(&snapshot, &adding(&[("location", "data")])).unwrap(), [5.0, 6.0]);
}

#[cfg(unix)]
#[test]
fn a_hub_s_cache_may_share_blobs_between_repositories() {
    let root = tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    let link = |path: &str, target: &str| {
        fs::create_dir_all(at(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, at(path)).unwrap();
    };
    let files =
        ["blobs/ab/ab01", "blobs/cd/cd01", "models--a--b/blobs/own", "models--c--d/blobs/own"];
    files.into_iter().chain(["token"]).for_each(|file| write_floats(&at(file)));
    fs::write(at("blobs/.huggingface-shared-blobs"), "1\n").unwrap();
    for (blob, target) in
        [("model", "blobs/ab/ab01"), ("shared", "blobs/cd/cd01"), ("secret", "token")]
    {
        link(&format!("models--a--b/blobs/{blob}"), &format!("../../{target}"));
    }
    let folder = "models--a--b/snapshots/1/onnx";
    for (name, target) in [
        ("model.onnx", "blobs/model"),
        ("shared", "blobs/shared"),
        ("own", "blobs/own"),
        ("secret", "blobs/secret"),
        ("foreign", "../models--c--d/blobs/own"),
        ("direct", "../blobs/cd/cd01"),
    ] {
        link(&format!("{folder}/{name}"), &format!("../../../{target}"));
    }

    let read = |location| outcome(&at(folder), &adding(&[("location", location)]));
    assert_eq!([read("shared"), read("own")].map(Result::unwrap), [[5.0, 6.0]; 2]);
    let is_refused = |location| read(location).unwrap_err().contains("outside the model's folder");
    assert_eq!(["secret", "foreign", "direct"].map(is_refused), [true; 3]);
    fs::remove_file(at("blobs/.huggingface-shared-blobs")).unwrap();
    assert!(is_refused("shared"));
}

#[test]
fn a_file_cannot_be_claimed_many_times_over() {
    let folder = tempdir().unwrap();
    write_floats(&folder.path().join("data"));
    let file = adding(&[("location", "data")]).edit(|graph| {
        for name in (0..20).map(|number| number.to_string()) {
            graph.output.push(declare(&name));
            graph.initializer.push(TensorProto { name, ..graph.initializer[0].clone() });
        }
    });
    assert!(outcome(folder.path(), &file).unwrap_err().contains("8 times over"));
}

#[test]
fn long_fields_go_straight_into_their_tensors() {
    let (weights, zero) = (counting(&[1000]), floats(&[], &[0.0]));
    let values: Vec<f32> = weights.to_vec().unwrap();
    let raw = File::single(13, "Add", &[weights], &[]);
    let typed = raw.clone().edit(|graph| {
        (graph.initializer[0].raw_data, graph.initializer[0].float_data) =
            (Default::default(), values.clone());
    });
    let in_node = raw.clone().node("Constant", "", "c0", &[]).edit(|graph| {
        let (t, r#type) = (graph.initializer.pop().map(Box::new), AttributeType::Tensor as i32);
        graph.node[1].attribute.push(AttributeProto {
            name: "value".into(),
            t,
            r#type,
            ..Default::default()
        });
    });
    for file in [&raw, &typed, &in_node] {
        file.gives(&zero, &[1000], &values);
    }
    let bytes = raw.bytes();
    assert!(
        Model::from_onnx_bytes(&bytes[..bytes.len() / 2], &Device::cpu().unwrap())
            .unwrap_err()
            .to_string()
            .contains("cut short")
    );
    raw.edit(|graph| graph.initializer[0].dims[0] = 1 << 40)
        .is_refused("but 4000 bytes were given");
}
