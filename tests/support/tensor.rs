//! Strided tensors of any float type, f64 included, with NaN in their gaps.

use super::memory::POISON;
use super::{Backend, Buffer};
use crate::reference::Float;

pub struct Tensor {
    pub buffer: Buffer,
    float: Float,
    /// Where each row starts, and its length, in elements.
    rows: Vec<(usize, usize)>,
}

impl Tensor {
    /// Puts each row at its offset. Without `filled` only their lengths count, and everything is NaN. `shift` counts elements.
    pub fn new<'a>(
        backend: &Backend,
        float: Float,
        rows: impl Iterator<Item = (usize, &'a Vec<f64>)>,
        filled: bool,
        shift: usize,
    ) -> Self {
        let (rows, size): (Vec<_>, _) = (rows.collect(), float.size());
        let mut bytes = vec![POISON; size * rows.iter().map(|(at, row)| at + row.len()).max().unwrap_or(0)];
        for (at, row) in rows.iter().filter(|_| filled) {
            bytes[at * size..][..row.len() * size].copy_from_slice(&float.wide_bytes(row));
        }
        let rows = rows.iter().map(|(at, row)| (*at, row.len())).collect();
        Self { buffer: Buffer::new(backend, &bytes, shift * size), float, rows }
    }

    pub fn ptr<T>(&self) -> *mut T {
        self.buffer.ptr()
    }

    /// The rows' values, after checking that nothing between them was written.
    #[track_caller]
    pub fn read(&self) -> Vec<f64> {
        let (mut bytes, size, mut values) = (self.buffer.read(), self.float.size(), Vec::new());
        for (at, length) in &self.rows {
            let row = &mut bytes[at * size..][..length * size];
            values.extend(self.float.wide_values(row));
            row.fill(POISON);
        }
        assert!(bytes.iter().all(|&byte| byte == POISON), "a gap between rows was written");
        values
    }
}
