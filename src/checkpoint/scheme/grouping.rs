//! Which group of scales each column of an integer weight belongs to.

use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::checkpoint::memory;
use crate::checkpoint::tensor::Tensor;
use crate::format::Layout;

#[derive(Clone, Copy)]
pub struct Grouping {
    size: i64,
    /// 0 if the columns are in order.
    indexed_groups: i64,
    is_even: bool,
}

pub fn entries<'a>(index: &Tensor<'a>) -> impl Iterator<Item = i64> + use<'a> {
    index.bytes.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into())
}

impl Grouping {
    pub fn in_order(size: i64) -> Self {
        Self { size, indexed_groups: 0, is_even: false }
    }

    /// From a `g_idx`, which is dropped if it says no more than the groups' size.
    pub fn indexed(index: &Tensor, cols: i64, groups: i64) -> Result<Self> {
        index.holding(DType::I32, cols)?;
        index.expect((1..=cols).contains(&groups), format_args!("a column for each of its {groups} groups"))?;
        let mut sizes = memory::filled(groups as usize, 0_i64)?;
        for (col, group) in entries(index).enumerate() {
            let outside = || error!(Io, "it puts column {col} in group {group}; the scales have {groups} groups");
            let size = usize::try_from(group).ok().and_then(|group| sizes.get_mut(group));
            *size.ok_or_else(|| index.blame(outside()))? += 1;
        }
        let size = sizes[0];
        let all_but_last = &sizes[..sizes.len() - 1];
        let is_even = size > 0 && ceil_div(cols, size) == groups && all_but_last.iter().all(|&other| other == size);
        if is_even && entries(index).zip(0..).all(|(group, col)| group == col / size) {
            return Ok(Self::in_order(size));
        }
        Ok(Self { size: if is_even { size } else { ceil_div(cols, groups) }, indexed_groups: groups, is_even })
    }

    pub fn apply(self, layout: Layout) -> Layout {
        Layout { blocksize: self.size, indexed_groups: self.indexed_groups, even_groups: self.is_even, ..layout }
    }
}
