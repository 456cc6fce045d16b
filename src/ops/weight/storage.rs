//! A weight in one allocation: its size, its placement, and copies into it.

use super::{Buffer, Layout, Plane, Weight};
use crate::base::codebook::DYNAMIC;
use crate::base::{Result, extent};
use crate::runtime::Stream;
use crate::runtime::checking::User;
use crate::runtime::memory::{ALIGNMENT, Rows};

impl Layout {
    /// How many leading stored rows a copy of this view can leave out: all planes must break at the cut.
    fn droppable_rows(&self) -> i64 {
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
            return Self::new(layout, |_| Buffer::ABSENT);
        }
        ensure!(bytes >= needed, InvalidArgument, "bytes is {bytes}; this weight needs {needed}");
        let widest = layout.planes().map(|plane| layout.element_size(plane)).max().unwrap_or(1);
        extent::check_pointer("memory", memory, widest)?;
        let mut next = memory;
        Self::new(layout, |plane| {
            let pointer = next;
            next = next.wrapping_add(layout.plane_bytes(plane).next_multiple_of(ALIGNMENT));
            Buffer { pointer, expert_stride: layout.elements(plane) }
        })
    }

    /// The copy that fills one of this weight's planes from `source`'s, starting `skip` elements into each expert.
    pub fn plane_copy(&self, plane: Plane, source: &Self, skip: i64) -> Rows {
        let size = self.layout.element_size(plane);
        Rows {
            to: self.pointer(plane),
            to_pitch: self.pitch(plane) as usize,
            from: source.advanced(plane, skip * size).pointer,
            from_pitch: source.pitch(plane) as usize,
            bytes: (self.layout.elements(plane) * size) as usize,
            count: self.expert_axis(plane).length as usize,
        }
    }

    /// Copies the weight into `memory`.
    ///
    /// # Safety
    /// The planes and `memory` cover their extents, and a GPU stream is special or alive.
    pub unsafe fn copy(&self, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Self> {
        let copy = Self::placed(&self.layout, memory, bytes)?;
        if self.layout.is_empty() {
            return Ok(copy);
        }
        self.check_pointers(true)?;
        let backend = stream.enter(&[memory, self.pointer(Plane::Data)])?;
        self.planes().try_for_each(|plane| plane.check_memory(&backend, User::Copy))?;
        backend.check_span(User::Copy, "memory", memory, bytes)?;
        for plane in self.layout.planes() {
            let grows_with_rows = matches!(plane, Plane::Data | Plane::Scales | Plane::NestedScales);
            let skip =
                if grows_with_rows { self.layout.elements_in_rows(plane, self.layout.droppable_rows()) } else { 0 };
            backend.copy(copy.plane_copy(plane, self, skip))?;
        }
        Ok(copy)
    }

    /// Lays a weight out in `memory` to be quantized into, and fills its tables with the default one.
    ///
    /// # Safety
    /// `memory` covers `bytes`, and a GPU stream is special or alive.
    pub unsafe fn place(layout: &Layout, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Self> {
        let weight = Self::placed(layout, memory, bytes)?;
        for plane in layout.planes().filter(|plane| plane.is_table() && !layout.is_empty()) {
            let table = Rows::single(weight.pointer(plane), DYNAMIC.as_ptr().cast(), size_of_val(&DYNAMIC));
            let backend = stream.enter(&[memory])?;
            backend.check_span(User::Kernel, "memory", memory, bytes)?;
            backend.copy(table)?;
        }
        Ok(weight)
    }
}
