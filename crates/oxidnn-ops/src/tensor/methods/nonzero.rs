//! Finding elements, which gives a result whose size depends on values.

use crate::kernel::BufferMut;
use crate::{DataType, Layout, Result, Tensor};
use oxidnn_primitives::ensure;

impl Tensor {
    /// The indices of the elements that are not 0, in row-major order: `i64`, with a row for each
    /// axis and a column for each element. NaN is not 0.
    ///
    /// ```
    /// use oxidnn_ops::Tensor;
    ///
    /// let found = Tensor::from_slice(&[2, 2], &[0f32, 7.0, -1.0, 0.0])?.nonzero()?;
    /// assert_eq!((found.dims(), found.to_vec::<i64>()?), (&[2, 2][..], vec![0, 1, 1, 0]));
    /// # Ok::<(), oxidnn_ops::Error>(())
    /// ```
    pub fn nonzero(&self) -> Result<Tensor> {
        let flags = self.cast(DataType::Bool)?.to_layout(Layout::RowMajor)?;
        let flags = flags.to(self.device().host())?;
        let flags = flags.buffer_from(0)?.as_bytes();
        let (dims, count) = (self.dims(), flags.iter().filter(|&&flag| flag != 0).count());
        let (bytes, limit) = (dims.len() * count * size_of::<i64>(), self.device().size_limit());
        ensure!(bytes <= limit, "nonzero", "{bytes} bytes are above the device's limit of {limit}");

        let indices = Tensor::filled(&[dims.len(), count], DataType::I64, |bytes| {
            let Some((&len, outer)) = dims.split_last().filter(|_| count > 0) else {
                return Ok(());
            };
            let indices: &mut [i64] = BufferMut::from_bytes(DataType::I64, bytes)?.into_slice()?;
            let (leading, last) = indices.split_at_mut(outer.len() * count);
            let mut found = 0;
            for (mut line, flags) in flags.chunks_exact(len).enumerate() {
                let first = found;
                for (index, _) in flags.iter().enumerate().filter(|(_, flag)| **flag != 0) {
                    last[found] = index as i64;
                    found += 1;
                }
                for (row, size) in leading.chunks_exact_mut(count).zip(outer).rev() {
                    row[first..found].fill((line % size) as i64);
                    line /= size;
                }
            }
            Ok::<_, crate::Error>(())
        });
        indices?.to(self.device())
    }
}
