//! A weight in one allocation: its size, and its planes' places.

use super::layout::Layout;
use super::plane::Plane;
use super::weight::{PlanePointer, Weight};
use crate::base::{Result, extent};
use crate::runtime::memory::{ALIGNMENT, Copy2d};

impl Layout {
    /// How many leading stored rows a copy of this view can leave out: all planes must break at the cut.
    pub fn droppable_rows(&self) -> i64 {
        let group = self.blocksize * self.nested_blocksize.max(1);
        let period =
            if self.is_tiled() { self.block_rows } else { (group >> self.stored_cols.trailing_zeros().min(62)).max(1) };
        self.row_offset / period * period
    }

    fn trimmed(&self) -> Self {
        Self { row_offset: self.row_offset - self.droppable_rows(), ..*self }
    }

    fn plane_bytes(&self, plane: Plane) -> usize {
        let copies = if plane.is_table() { 1 } else { self.matrices() };
        (copies * self.elements(plane) * self.element_size(plane)) as usize
    }

    /// The bytes of one allocation that holds the weight, or the stored rows that a view spans.
    pub fn storage_bytes(&self) -> usize {
        let trimmed = self.trimmed();
        let planes = trimmed.planes().map(|plane| trimmed.plane_bytes(plane).next_multiple_of(ALIGNMENT));
        if self.is_empty() { 0 } else { planes.sum() }
    }
}

impl Weight {
    /// Lays the planes out in `memory`, touching none of it.
    pub fn placed(layout: &Layout, memory: *mut u8, bytes: usize) -> Result<Self> {
        let (needed, layout) = (layout.storage_bytes(), layout.trimmed());
        if needed == 0 {
            return Self::new(layout, |_| PlanePointer::ABSENT);
        }
        ensure!(bytes >= needed, InvalidArgument, "bytes is {bytes}; this weight needs {needed}");
        let widest = layout.planes().map(|plane| layout.element_size(plane)).max().unwrap_or(1);
        extent::check_pointer("memory", memory, widest)?;
        let mut next = memory;
        Self::new(layout, |plane| {
            let pointer = next;
            next = next.wrapping_add(layout.plane_bytes(plane).next_multiple_of(ALIGNMENT));
            PlanePointer { pointer, expert_stride: layout.elements(plane) }
        })
    }

    /// The copy that fills one of this weight's planes from `source`'s, starting `skip` elements into each expert.
    pub fn plane_copy(&self, plane: Plane, source: &Self, skip: i64) -> Copy2d {
        let size = self.layout.element_size(plane);
        Copy2d {
            to: self.pointer(plane),
            to_pitch: self.pitch(plane) as usize,
            from: source.advanced(plane, skip * size).pointer,
            from_pitch: source.pitch(plane) as usize,
            bytes: (self.layout.elements(plane) * size) as usize,
            count: self.expert_axis(plane).length as usize,
        }
    }
}
