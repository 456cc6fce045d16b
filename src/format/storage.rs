//! A weight in one allocation: its size, and its planes' places.

use super::geometry::Window;
use super::layout::Layout;
use super::plane::Plane;
use super::weight::{PlanePointer, Weight};
use crate::base::{Result, extent};
use crate::runtime::memory::{ALIGNMENT, Copy2d};

impl Layout {
    /// How many leading stored rows a copy of this view can leave out: all planes must break at the cut.
    pub fn droppable_rows(&self) -> i64 {
        let group = || self.blocksize * self.nested_blocksize.max(1);
        let period = match self.is_tiled() {
            true => self.periods()[0],
            false => (group() >> self.stored_cols.trailing_zeros().min(62)).max(1),
        };
        self.row_offset / period * period
    }

    /// What a copy of this view is.
    pub fn trimmed(&self) -> Self {
        let row_offset = self.row_offset - self.droppable_rows();
        let stored_rows = if self.format.packing.is_transposed() { row_offset + self.rows } else { 0 };
        Self { row_offset, stored_rows, ..*self }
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

    /// The copies that fill one of this weight's planes from a window of `source`'s.
    pub fn plane_copies(&self, plane: Plane, source: &Self, window: Window) -> impl Iterator<Item = Copy2d> {
        let bytes = |elements| (elements * self.layout.element_size(plane)) as usize;
        let experts = Copy2d {
            to: self.pointer(plane),
            to_pitch: self.pitch(plane) as usize,
            from: source.advanced(plane, bytes(window.start) as i64).pointer,
            from_pitch: source.pitch(plane) as usize,
            bytes: bytes(window.run),
            count: self.expert_axis(plane).length as usize,
        };
        let from_pitch = bytes(window.pitch);
        let count = window.count as usize;
        let of_expert = move |(to, from)| Copy2d { to, to_pitch: experts.bytes, from, from_pitch, count, ..experts };
        let (together, apart) = if count == 1 { (Some(experts), None) } else { (None, Some(experts.runs())) };
        together.into_iter().chain(apart.into_iter().flatten().map(of_expert))
    }
}
