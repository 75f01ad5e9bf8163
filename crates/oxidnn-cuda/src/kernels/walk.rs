//! How a kernel's threads find their elements.

use super::{RANK, Walk};
use crate::{int, lack};
use oxidnn_ops::Result;

impl Walk {
    /// Over these axes of tensors with these strides, in the order in which the first lies.
    pub(crate) fn new(
        dims: &[usize],
        axes: impl Iterator<Item = usize>,
        strides: &[&[isize]],
    ) -> Result<Walk> {
        let mut axes = Vec::from_iter(axes.filter(|&axis| dims[axis] != 1));
        axes.sort_by_key(|&axis| strides[0][axis].unsigned_abs());
        // Each run is its innermost axis, and its size.
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for axis in axes {
            match runs.last_mut() {
                Some((inner, size))
                    if strides.iter().all(|own| own[axis] == own[*inner] * size.cast_signed()) =>
                {
                    *size *= dims[axis];
                }
                _ => runs.push((axis, dims[axis])),
            }
        }
        if runs.len() > RANK {
            return Err(lack(format!("its elements lie along more than {RANK} axes")));
        }
        let count = int(runs.iter().map(|run| run.1).product::<usize>())?;
        let mut walk = Walk { count, rank: int(runs.len())?, ..Walk::default() };
        for (at, (axis, size)) in runs.into_iter().enumerate() {
            walk.sizes[at] = int(size)?;
            for (steps, own) in walk.strides.iter_mut().zip(strides) {
                steps[at] = int(own[axis])?;
            }
        }
        Ok(walk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_merge_only_where_every_tensor_allows_it() {
        let (dense, per_channel) = ([60, 20, 5, 1], [0, 1, 0, 0]);
        let walk = Walk::new(&[2, 3, 4, 5], 0..4, &[&dense, &per_channel]).unwrap();
        assert_eq!((walk.count, walk.rank, &walk.sizes[..3]), (120, 3, &[20, 3, 2][..]));
        assert_eq!([&walk.strides[0][..3], &walk.strides[1][..3]], [[1, 20, 60], [0, 1, 0]]);
        assert_eq!(Walk::new(&[2, 3, 4, 5], 0..4, &[&dense, &dense]).unwrap().rank, 1);
    }

    #[test]
    fn too_many_elements_are_declined() {
        assert!(Walk::new(&[1 << 16, 1 << 15], 0..2, &[&[0, 0]]).is_err());
    }
}
