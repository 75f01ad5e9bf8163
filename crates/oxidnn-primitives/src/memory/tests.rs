use crate::{Buffer, DataType::F32, Layout, Memory, MemoryDesc};
use crate::{indices::Indices, testing};
use proptest::prelude::*;

fn offsets(desc: &MemoryDesc) -> Vec<usize> {
    Indices::new(desc.dims()).map(|index| desc.offset_of(&index).unwrap()).collect()
}

#[test]
fn blocks_split_and_join() {
    let whole = MemoryDesc::new(&[2, 20, 3], F32, Layout::ChannelBlocks(8)).unwrap();
    let (outer, blocks) = whole.split_blocks();
    assert_eq!(outer.join_blocks(whole.dims(), &blocks).unwrap(), whole);
    assert!(outer.join_blocks(&[2, 16, 3], &blocks).is_err());

    let (last_two, offset) = outer.slice(1, 1, 2, 1).unwrap().unwrap();
    let part = last_two.join_blocks(&[2, 12, 3], &blocks).unwrap();
    assert_eq!(Some(offset + part.offset_of(&[1, 11, 2]).unwrap()), whole.offset_of(&[1, 19, 2]));
}

#[test]
fn layouts_place_elements() {
    let offset =
        |layout| MemoryDesc::new(&[2, 10, 3, 4], F32, layout).unwrap().offset_of(&[1, 9, 2, 1]);
    assert_eq!(offset(Layout::RowMajor), Some(120 + 108 + 8 + 1));
    assert_eq!(offset(Layout::ChannelsLast), Some(120 + 90 + 9));
    assert_eq!(offset(Layout::ChannelBlocks(8)), Some(192 + 96 + 72 + 1));
    assert_eq!(offset(Layout::Any), None);
    assert_eq!(offsets(&MemoryDesc::strided(&[2, 2], F32, &[-3, 1]).unwrap()), [3, 4, 0, 1]);
}

#[test]
fn the_stride_of_a_unit_axis_does_not_count() {
    let odd = MemoryDesc::strided(&[2, 1, 2, 2], F32, &[4, isize::MIN, 2, 1]).unwrap();
    assert!(odd.is_row_major() && odd.is_channels_last() && odd.is_writable());
}

#[test]
fn impossible_descriptors_are_refused() {
    let refusals = [
        MemoryDesc::new(&[1 << 40, 0, 1 << 40], F32, Layout::RowMajor),
        MemoryDesc::new(&[1; 17], F32, Layout::Any),
        MemoryDesc::new(&[4], F32, Layout::ChannelBlocks(8)),
        MemoryDesc::new(&[4, 4], F32, Layout::ChannelBlocks(0)),
        MemoryDesc::strided(&[3, 3], F32, &[isize::MAX, isize::MIN]),
        MemoryDesc::strided(&[3, 3], F32, &[1]),
        MemoryDesc::blocked(&[3, 3], F32, &[0, 0], &[]),
        MemoryDesc::blocked(&[0, 1 << 43], F32, &[0, 1], &[(0, 128); 4]),
    ];
    assert!(refusals.iter().all(Result::is_err), "{refusals:?}");
    assert!(Buffer::from_bytes(F32, &[0; 7]).is_err());
    assert!(Memory::from_slice(&testing::plain(&[3]), &[1.0f32, 2.0]).is_err());
}

#[test]
fn overlapping_elements_are_not_writable() {
    for strides in [[0, 1], [1, 1], [2, 1]] {
        assert!(!MemoryDesc::strided(&[3, 3], F32, &strides).unwrap().is_writable());
    }
}

#[test]
fn views_agree_with_indexing() {
    let descs = proptest::collection::vec(1..5usize, 1..5)
        .prop_flat_map(|dims| testing::any_layout(&dims, F32));
    testing::for_all(500, (descs, 0..64usize, 1..3usize), |(desc, pick, step)| {
        let mut dims: Vec<usize> = desc
            .dims()
            .iter()
            .flat_map(|&size| if size == 4 { vec![2, 2] } else { vec![size] })
            .collect();
        if dims.len() > 1 {
            let merged = dims.remove(pick % (dims.len() - 1));
            let at = pick % dims.len();
            dims[at] *= merged;
        }
        if let Some(view) = desc.reshape(&dims).unwrap() {
            assert_eq!(offsets(&view), offsets(&desc));
        }

        let axis = pick % desc.rank();
        let size = desc.dims()[axis];
        if let Some((view, offset)) =
            desc.slice(axis, size - 1, size.div_ceil(step), -(step as isize)).unwrap()
        {
            for mut index in Indices::new(view.dims()) {
                let place = offset + view.offset_of(&index).unwrap();
                index[axis] = size - 1 - index[axis] * step;
                assert_eq!(Some(place), desc.offset_of(&index));
            }
        }
    });
}

#[test]
fn layouts_are_recognised_at_every_rank() {
    for rank in 3..=MemoryDesc::MAX_RANK {
        let dims = Vec::from_iter((0..rank).map(|axis| 2 + axis % 2));
        let plain = MemoryDesc::new(&dims, F32, Layout::RowMajor).unwrap();
        let (last, backwards) = (plain.channels_last(), Vec::from_iter((0..rank).rev()));
        assert!(plain.is_row_major() && !plain.is_channels_last() && plain != last);
        assert!(last.is_channels_last() && !last.is_row_major() && last.compact() == last);
        assert_eq!((plain.span(), last.span()), (plain.element_count(), plain.element_count()));
        assert_eq!(plain.permute(&backwards).unwrap().axis_order()[..], backwards);
    }
}
