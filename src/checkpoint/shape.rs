//! A tensor's sizes, outermost first.

use std::ops::Deref;

/// A size takes two bytes of a header and eight of memory, so without a limit the reader's memory would have none.
pub const MAX_RANK: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Shape {
    sizes: [i64; MAX_RANK],
    rank: usize,
}

impl Shape {
    /// There are at most [`MAX_RANK`] sizes.
    pub fn of(sizes: &[i64]) -> Self {
        let mut shape = Self::default();
        sizes.iter().for_each(|&size| shape.push(size));
        shape
    }

    /// Sizes past [`MAX_RANK`] are only counted.
    pub fn push(&mut self, size: i64) {
        if let Some(slot) = self.sizes.get_mut(self.rank) {
            *slot = size;
        }
        self.rank += 1;
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    /// With its last axis multiplied.
    pub fn widened(mut self, factor: i64) -> Self {
        if let Some(cols) = self.sizes[..self.rank].last_mut() {
            *cols = cols.saturating_mul(factor);
        }
        self
    }
}

/// Empty if the rank is over [`MAX_RANK`].
impl Deref for Shape {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        self.sizes.get(..self.rank).unwrap_or_default()
    }
}
