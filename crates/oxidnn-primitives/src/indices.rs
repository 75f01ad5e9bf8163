//! Visiting every index of a tensor.

use crate::memory::Dims;

/// Every index within some dimensions, in row-major order. For references and planning, not for speed.
#[derive(Clone)]
pub(crate) struct Indices {
    dims: Dims,
    next: Option<Dims>,
}

impl Indices {
    pub(crate) fn new(dims: &[usize]) -> Self {
        Indices {
            dims: dims.into(),
            next: (!dims.contains(&0)).then(|| Dims::from_elem(0, dims.len())),
        }
    }
}

impl Iterator for Indices {
    type Item = Dims;

    fn next(&mut self) -> Option<Dims> {
        let index = self.next.take()?;
        if let Some(axis) = (0..index.len()).rfind(|&axis| index[axis] + 1 < self.dims[axis]) {
            let next = self.next.insert(index.clone());
            next[axis] += 1;
            next[axis + 1..].fill(0);
        }
        Some(index)
    }
}
