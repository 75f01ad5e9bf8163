//! Layouts, views, requests and caches, as a user of tensors meets them.

use oxidnn_ops::ops::{
    Binary, BinaryOp, Concat, Conv, Eltwise, Linear, Padding, Reshape, Slice, Unary,
};
use oxidnn_ops::{DataType, Device, Layout, MemoryDesc, Output, Tensor, compute};
use std::sync::Arc;

fn ones(dims: &[usize]) -> Tensor {
    Tensor::full(dims, 1f32).unwrap()
}

fn counting(dims: &[usize]) -> Tensor {
    let values: Vec<f32> = (1..=dims.iter().product()).map(|value: usize| value as f32).collect();
    Tensor::from_slice(dims, &values).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

const LAYOUTS: [Layout; 3] = [Layout::RowMajor, Layout::ChannelsLast, Layout::ChannelBlocks(8)];

#[test]
fn views_do_not_treat_other_layouts_as_plain() {
    let images = counting(&[2, 1, 1, 1]).broadcast_to(&[2, 1, 2, 2]).unwrap();
    for layout in LAYOUTS {
        let result = images
            .apply(Conv::new(), &[&counting(&[10, 1, 1, 1])])
            .unwrap()
            .to_layout(layout)
            .unwrap();
        let part = result.slice(0, 1..2).unwrap().slice(1, 7..10).unwrap();
        assert_eq!(values(&part), [[16.0; 4], [18.0; 4], [20.0; 4]].concat());
        assert_eq!(
            values(&result.reshape([2, -1]).unwrap())[40..48],
            [2.0, 2.0, 2.0, 2.0, 4.0, 4.0, 4.0, 4.0]
        );
    }
}

#[test]
fn writing_to_a_slice_leaves_the_rest() {
    for layout in LAYOUTS {
        let mut tensor = counting(&[1, 3, 2]).to_layout(layout).unwrap();
        let earlier_view = tensor.slice(1, 1..2).unwrap();
        let mut middle = tensor.view_mut().unwrap().slice(1, 1..2).unwrap();
        middle.assign(&counting(&[2])).unwrap();
        middle.accumulate(&Tensor::full(&[], 10).unwrap()).unwrap();
        assert_eq!(values(&tensor), [1.0, 2.0, 11.0, 12.0, 5.0, 6.0]);
        assert_eq!(values(&earlier_view), [3.0, 4.0]);
    }
}

#[test]
fn the_offset_of_a_weight_view_is_applied_once() {
    let (input, weights) =
        (Tensor::from_slice(&[1, 2, 1, 1], &[1f32, 10.0]).unwrap(), counting(&[2, 4, 1, 1]));
    for (channels, want) in [(2..4, [43.0, 87.0]), (0..2, [21.0, 65.0]), (2..4, [43.0, 87.0])] {
        assert_eq!(
            values(&input.apply(Conv::new(), &[&weights.slice(1, channels).unwrap()]).unwrap()),
            want
        );
    }
}

#[test]
fn a_fused_residual_is_left_unchanged() {
    let planes = |values: [i8; 10]| values.map(|value| [f32::from(value); 4]).concat();
    let residual_values = planes([-5, -4, -3, -2, -1, 0, 1, 2, 3, 4]);
    let fused = Conv::new().then(BinaryOp::Add).then(Eltwise::Relu);
    for layout in LAYOUTS {
        let residual = Tensor::from_slice(&[1, 10, 2, 2], &residual_values)
            .unwrap()
            .to_layout(layout)
            .unwrap();
        let mut result = residual.clone();
        compute(
            &fused,
            &[&ones(&[1, 3, 2, 2]), &ones(&[10, 3, 1, 1])],
            &mut [Output::InPlace(2, &mut result)],
        )
        .unwrap();
        assert_eq!(values(&result), planes([0, 0, 0, 1, 2, 3, 4, 5, 6, 7]));
        assert_eq!(values(&residual), residual_values);
    }
}

#[test]
fn packed_weights_do_not_go_stale() {
    let (input, mut weights) = (ones(&[1, 8, 3, 3]), ones(&[8, 8, 3, 3]));
    assert_eq!(values(&input.apply(Conv::new(), &[&weights]).unwrap()), [72.0; 8]);
    let before = weights.version();
    weights.view_mut().unwrap().assign(&Tensor::full(&[], 2f32).unwrap()).unwrap();
    assert_ne!(weights.version(), before);
    assert_eq!(values(&input.apply(Conv::new(), &[&weights]).unwrap()), [144.0; 8]);
}

#[test]
fn the_cache_key_holds_the_whole_problem() {
    let uncached = Device::cpu().unwrap().with_cache_limit(0);
    for rows in [1, 4] {
        let joined = counting(&[2, 3]).apply(Concat::new(0), &[&ones(&[rows, 3])]).unwrap();
        assert_eq!(joined.dims(), [2 + rows, 3]);
        assert_eq!(values(&joined), [values(&counting(&[6])), vec![1.0; 3 * rows]].concat());
    }
    for data_type in [DataType::F32, DataType::Bf16] {
        let matrix = counting(&[9, 9]).cast(data_type).unwrap();
        let (cached, fresh) = (
            matrix.matmul(&matrix).unwrap(),
            matrix.to(&uncached).unwrap().matmul(&matrix).unwrap(),
        );
        assert_eq!(
            (cached.data_type(), cached.to_bytes().unwrap()),
            (data_type, fresh.to_bytes().unwrap())
        );
    }
}

#[test]
fn every_request_is_honoured() {
    let (double, mirror) = (Binary::new(BinaryOp::Add), Slice::new(2, 1, 2).step(-1));
    for layout in LAYOUTS {
        let fresh = || counting(&[1, 2, 2]).to_layout(layout).unwrap();
        assert!(compute(&double, &[&fresh(), &fresh()], &mut [Output::Null]).unwrap().is_empty());

        let mut tensor = fresh();
        compute(&double, &[&fresh()], &mut [Output::InPlace(1, &mut tensor)]).unwrap();
        assert_eq!(values(&tensor), [2.0, 4.0, 6.0, 8.0]);
        compute(&mirror, &[&fresh()], &mut [Output::Add(&mut tensor)]).unwrap();
        assert_eq!((values(&tensor), tensor.desc()), (vec![4.0, 5.0, 10.0, 11.0], fresh().desc()));
        compute(&mirror, &[], &mut [Output::InPlace(0, &mut tensor)]).unwrap();
        assert_eq!(values(&tensor), [5.0, 4.0, 11.0, 10.0]);
    }
    let mut repeated = ones(&[1]).broadcast_to(&[3]).unwrap();
    compute(&Unary::new(Eltwise::Square), &[&counting(&[3])], &mut [Output::Add(&mut repeated)])
        .unwrap();
    assert_eq!(values(&repeated), [2.0, 5.0, 10.0]);
}

#[test]
fn attributes_reach_the_primitives() {
    let line = counting(&[1, 1, 4]);
    let padded = |padding: Padding| {
        values(&line.apply(Conv::new().padding(padding), &[&ones(&[1, 1, 2])]).unwrap())
    };
    assert_eq!(padded(Padding::SameUpper), [3.0, 5.0, 7.0, 4.0]);
    assert_eq!(padded(Padding::SameLower), [1.0, 3.0, 5.0, 7.0]);

    let grouped = counting(&[1, 4, 1])
        .apply(Conv::new().groups(2), &[&counting(&[2, 2, 1]), &counting(&[2])])
        .unwrap();
    assert_eq!(values(&grouped), [6.0, 27.0]);
    let pixels = counting(&[1, 2, 2]).to_layout(Layout::ChannelsLast).unwrap();
    assert_eq!(
        values(&pixels.apply(Linear::new().flatten(true), &[&counting(&[2, 4])]).unwrap()),
        [30.0, 70.0]
    );
    assert_eq!(
        values(&pixels.apply(Linear::new(), &[&counting(&[1, 2]), &ones(&[1])]).unwrap()),
        [6.0, 12.0]
    );
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let (image, mut total) = (ones(&[1, 3, 4]), ones(&[5]));
    let refusals = [
        (image.apply(Conv::new(), &[]).map(drop), "convolution: it takes data, weights"),
        (
            image.apply(Conv::new(), &[&ones(&[2, 3, 1]), &total]).map(drop),
            "convolution: bias is f32[5], but should be [2] floats",
        ),
        (
            image.apply(Conv::new().groups(0), &[&image]).map(drop),
            "convolution: weights f32[1, 3, 4] do not fall into 0 groups",
        ),
        (image.softmax(-4).map(drop), "softmax: f32[1, 3, 4] has no axis -4"),
        (
            image.apply(Reshape::new([5, -1]), &[]).map(drop),
            "reshape: f32[1, 3, 4] cannot become [5, -1]",
        ),
        (
            image.slice(1, 2..4).map(drop),
            "slice: 2 indices from 2 in steps of 1 leave axis 1 of f32[1, 3, 4]",
        ),
        (image.to_vec::<u8>().map(drop), "tensor: f32[1, 3, 4] cannot be read as u8"),
        (
            Tensor::from_slice(&[2], &[1f32]).map(drop),
            "tensor: f32[2] takes 2 values or 8 bytes, but 4 bytes were given",
        ),
        (Tensor::zeros(&[1 << 43], DataType::F64).map(drop), "out of memory"),
        (
            compute(&Unary::new(Eltwise::Relu), &[&image], &mut [Output::Add(&mut total)])
                .map(drop),
            "unary: an output is f32[5], but should be f32[1, 3, 4]",
        ),
    ];
    for (result, start) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
    assert_eq!(values(&total), [1.0; 5]);
}

#[test]
fn integers_have_arithmetic() {
    for data_type in [DataType::I32, DataType::I64] {
        let integers = |dims: &[usize], values: &[i64]| {
            Tensor::from_slice(dims, values).unwrap().cast(data_type).unwrap()
        };
        let column = integers(&[2, 1], &[-7, 9]);
        let quotients = column.div(&integers(&[3], &[1, 2, -3])).unwrap();
        assert_eq!(quotients.data_type(), data_type);
        assert_eq!(
            quotients.cast(DataType::I64).unwrap().to_vec::<i64>().unwrap(),
            [-7, -3, 2, 9, 4, -3]
        );
        let message = column.div(&integers(&[], &[0])).unwrap_err().to_string();
        assert_eq!(message, "binary: an integer is divided by 0");
    }
}

#[test]
fn an_owners_bytes_are_read_in_place_and_never_written() {
    let bytes: Arc<[u8]> = Arc::from([1, 2, 3, 4]);
    let columns = MemoryDesc::strided(&[2, 2], DataType::U8, &[1, 2]).unwrap();
    let mut tensor = Tensor::from_owner(&columns, bytes.clone()).unwrap();
    assert_eq!(tensor.to_vec::<u8>().unwrap(), [1, 3, 2, 4]);
    assert_eq!(Arc::strong_count(&bytes), 2);

    tensor.as_bytes_mut().unwrap()[0] = 9;
    assert_eq!(tensor.to_vec::<u8>().unwrap(), [9, 3, 2, 4]);
    assert_eq!((&bytes[..], Arc::strong_count(&bytes)), (&[1, 2, 3, 4][..], 1));

    assert!(Tensor::from_owner(&columns, vec![0; 3]).is_err());
    assert!(Tensor::from_owner(&columns.any(), bytes).is_err());
}
