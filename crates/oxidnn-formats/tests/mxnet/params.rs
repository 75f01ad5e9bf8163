//! Each version and storage type of a `.params` file's records.

use crate::{assert_refused, floats};
use oxidnn::{DataType, Device, Tensor};
use oxidnn::{Model, Result};

const V1: i32 = 0xf993_fac8_u32.cast_signed();
const V2: i32 = V1 + 1;
const V3: i32 = V1 + 2;
const F32: i32 = 0;
const I64: i32 = 6;
/// The second GPU.
const DEVICE: [i32; 2] = [2, 1];

#[derive(Clone, Default)]
pub(crate) struct Bytes(Vec<u8>);

impl Bytes {
    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn words(self, words: &[i32]) -> Self {
        words.iter().fold(self, |bytes, word| bytes.raw(&word.to_le_bytes()))
    }

    fn longs(self, longs: &[i64]) -> Self {
        longs.iter().fold(self, |bytes, long| bytes.raw(&long.to_le_bytes()))
    }

    fn floats(self, floats: &[f32]) -> Self {
        floats.iter().fold(self, |bytes, float| bytes.raw(&float.to_le_bytes()))
    }

    fn shape(self, dims: &[i64]) -> Self {
        self.words(&[dims.len() as i32]).longs(dims)
    }
}

fn words(words: &[i32]) -> Bytes {
    Bytes::default().words(words)
}

/// A dense record up to its values.
fn header(dims: &[i64], element: i32) -> Bytes {
    words(&[V2, 0]).shape(dims).words(&DEVICE).words(&[element])
}

pub(crate) fn dense(dims: &[i64], values: &[f32]) -> Bytes {
    header(dims, F32).floats(values)
}

/// Row-sparse with one array of indices, and CSR with two.
fn sparse(dims: &[i64], stored: &[i64], values: &[f32], indices: &[&[i64]]) -> Bytes {
    let head = words(&[V2, indices.len() as i32]).shape(stored).shape(dims).words(&DEVICE);
    let describe = |bytes: Bytes, own: &&[i64]| bytes.words(&[I64]).shape(&[own.len() as i64]);
    let described = indices.iter().fold(head.words(&[F32]), describe);
    described.floats(values).longs(&indices.concat())
}

pub(crate) fn file(arrays: &[(&str, Bytes)]) -> Vec<u8> {
    let count = arrays.len() as i64;
    let head = Bytes::default().longs(&[0x112, 0, count]);
    let body = arrays.iter().fold(head, |bytes, (_, array)| bytes.raw(&array.0)).longs(&[count]);
    let named = |bytes: Bytes, name: &str| bytes.longs(&[name.len() as i64]).raw(name.as_bytes());
    arrays.iter().map(|array| array.0).fold(body, named).0
}

/// The array `w` of a file.
fn read(file: &[u8]) -> Result<Tensor> {
    let symbol = br#"{"nodes": [{"op": "null", "name": "w", "inputs": []}], "heads": [[0, 0]]}"#;
    Ok(Model::from_mxnet_bytes(symbol, file, &Device::cpu().unwrap())?.run(&[])?.remove(0))
}

#[test]
fn every_version_and_storage_gives_the_dense_array() {
    let values = [0.0, 0.0, 1.0, 0.0, 2.0, 3.0];
    let rest = |start: Bytes| start.words(&DEVICE).words(&[F32]).floats(&values);
    for record in [
        rest(words(&[2, 3, 2])),
        rest(words(&[V1]).shape(&[3, 2])),
        rest(words(&[V2, 0]).shape(&[3, 2])),
        rest(words(&[V3, 0]).shape(&[3, 2])),
        sparse(&[3, 2], &[2, 2], &[1.0, 0.0, 2.0, 3.0], &[&[1, 2]]),
        sparse(&[3, 2], &[3], &[1.0, 2.0, 3.0], &[&[0, 0, 1, 3], &[0, 0, 1]]),
    ] {
        for name in ["arg:w", "aux:w", "w"] {
            let tensor = read(&file(&[("other", record.clone()), (name, record.clone())])).unwrap();
            assert_eq!((tensor.dims(), floats(&tensor)), (&[3, 2][..], values.to_vec()));
        }
    }
    for zeros in [sparse(&[1, 2], &[0, 2], &[], &[&[]]), sparse(&[1, 2], &[0], &[], &[&[], &[]])] {
        assert_eq!(floats(&read(&file(&[("w", zeros)])).unwrap()), [0.0; 2]);
    }
}

#[test]
fn placeholders_and_unused_types_are_passed_over_and_a_scalar_is_read() {
    let scalar = words(&[V3, 0, 0]).words(&DEVICE).words(&[F32]).floats(&[7.0]);
    let tensor = read(&file(&[
        ("a", words(&[0])),
        ("b", words(&[V1, 0])),
        ("c", words(&[V2, -1, 0])),
        ("d", words(&[V3, 0, -1])),
        ("e", words(&[V3, 0]).shape(&[2, -1])),
        ("f", header(&[2], 9).words(&[0])),
        ("w", scalar),
    ]));
    assert_eq!(tensor.map(|own| (own.dims().len(), floats(&own))).unwrap(), (0, vec![7.0]));
}

#[test]
fn floats_become_f32_and_other_types_stay() {
    for (element, bytes, data_type) in [
        (1, &1f64.to_le_bytes()[..], DataType::F32),
        (2, &[0, 0x3c], DataType::F32),
        (12, &[0x80, 0x3f], DataType::F32),
        (3, &[1], DataType::U8),
        (4, &1i32.to_le_bytes(), DataType::I32),
        (5, &[1], DataType::I8),
        (6, &1i64.to_le_bytes(), DataType::I64),
        (7, &[1], DataType::Bool),
    ] {
        let tensor = read(&file(&[("w", header(&[1], element).raw(bytes))])).unwrap();
        assert_eq!(tensor.data_type(), data_type);
        assert_eq!(floats(&tensor.cast(DataType::F32).unwrap()), [1.0]);
    }
}

#[test]
fn corrupt_records_are_refused_before_they_claim_memory() {
    let csr = |offsets, columns| sparse(&[2, 2], &[2], &[1.0, 2.0], &[offsets, columns]);
    for (record, reason) in [
        (header(&[1 << 40, 1 << 40], F32), "cut short or corrupt"),
        (header(&[-5], F32), "cut short or corrupt"),
        (header(&[0, 1 << 40, 1 << 40], F32), "above the limit"),
        (words(&[1 << 30]), "1073741824 axes"),
        (words(&[V2, 3]), "storage type 3"),
        (header(&[1], 13), "element type 13"),
        (header(&[2], 9).words(&[0]), "\"w\": array: element type 9 is not supported"),
        (sparse(&[1 << 20, 1 << 20], &[0, 0], &[], &[&[]]), "4398046511104 bytes in dense form"),
        (sparse(&[2, 1], &[1, 1], &[1.0], &[&[2]]), "index 2 should be from 0 to below 2"),
        (sparse(&[2, 1], &[1, 1], &[1.0], &[&[0, 1]]), "2 sparse indices"),
        (sparse(&[2], &[0], &[], &[&[], &[]]), "[2] is no shape"),
        (csr(&[0, 1, 2], &[0, -1]), "index -1"),
        (csr(&[0, 2, 1], &[0, 1]), "row offsets"),
        (csr(&[0, 2], &[0, 1]), "row offsets"),
    ] {
        assert_refused(read(&file(&[("w", record)])), reason);
    }
}

#[test]
fn other_files_are_refused() {
    let list = |count| Bytes::default().longs(&[0x112, 0, count]);
    for (contents, reason) in [
        (list(-1), "cut short"),
        (list(1).raw(&dense(&[1], &[1.0]).0).longs(&[0]), "1 arrays, but 0 names"),
        (list(1).words(&[0]).longs(&[1, 1]).raw(&[0xff]), "not UTF-8"),
        (Bytes::default(), "do not begin as a .params file"),
        (Bytes::default().raw(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (Bytes::default().raw(b"PK\x03\x04"), "ZIP"),
    ] {
        assert_refused(read(&contents.0), reason);
    }
}
