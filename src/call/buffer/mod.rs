//! A call's buffers by name and extent: what their strides, their pointers and the checking mode are checked from.

pub mod overlap;

use crate::base::extent::{self, Axis};
use crate::base::{DType, Error, Result};
use crate::format::{Plane, Weight};
use crate::runtime::Backend;
use crate::runtime::checking::User;
use std::ptr::null;

const MAX_AXES: usize = 4;

/// Memory that safe Rust has borrowed for a call.
#[derive(Clone, Copy)]
pub struct Loan {
    pub address: usize,
    pub bytes: usize,
    pub is_writable: bool,
}

/// One of a call's buffers: runs of adjacent elements along some axes. It is read, and required unless it is empty.
#[derive(Clone, Copy)]
pub struct Buffer {
    name: &'static str,
    /// Its place in a list of tensors.
    list_index: Option<usize>,
    base: *const u8,
    element_size: i64,
    run: i64,
    axes: [Axis; MAX_AXES],
    rank: usize,
    written: bool,
    side_output: bool,
    /// The inputs that this output may be.
    aliases: &'static [&'static str],
    optional: bool,
    untouched: bool,
    unaligned_on_host: bool,
}

impl Buffer {
    #[inline]
    pub fn new<T>(name: &'static str, base: *const T, dtype: DType, run: i64) -> Self {
        Self {
            name,
            list_index: None,
            base: base.cast(),
            element_size: dtype.size(),
            run,
            axes: [Axis::unnamed(0, 1); MAX_AXES],
            rank: 0,
            written: false,
            side_output: false,
            aliases: &[],
            optional: false,
            untouched: false,
            unaligned_on_host: false,
        }
    }

    /// A plane, from its start to the view's last row. The CPU takes any address, since a mapped checkpoint promises no
    /// alignment.
    #[inline]
    pub fn of_plane(weight: &Weight, plane: Plane) -> Self {
        let layout = &weight.layout;
        let elements = if layout.is_empty() { 0 } else { layout.elements(plane) };
        let buffer = Self::new(weight.name(plane), weight.pointer::<u8>(plane), layout.element_type(plane), elements);
        // The weight has checked its strides, so a single matrix needs no axis.
        let buffer = if layout.experts > 1 { buffer.over([weight.expert_axis(plane)]) } else { buffer };
        Self { unaligned_on_host: true, ..buffer }
    }

    pub fn of_weight(weight: &Weight) -> impl Iterator<Item = Self> {
        weight.layout.planes().map(|plane| Self::of_plane(weight, plane))
    }

    #[inline]
    pub fn along(self, stride_name: &'static str, stride: i64, length: i64) -> Self {
        self.over([Axis::new(stride_name, stride, length)])
    }

    #[inline]
    pub fn over<const N: usize>(mut self, axes: [Axis; N]) -> Self {
        self.axes[self.rank..][..N].copy_from_slice(&axes);
        self.rank += N;
        self
    }

    /// Its elements must not overlap, and the call has work unless it is empty.
    #[inline]
    pub fn written(self) -> Self {
        self.written_if(true)
    }

    #[inline]
    pub fn written_if(self, written: bool) -> Self {
        Self { written, ..self }
    }

    /// It is written only if another output is, and so is no work by itself.
    #[inline]
    pub fn side_output(self) -> Self {
        Self { side_output: true, ..self }
    }

    /// This output may be one of these inputs, element for element.
    #[inline]
    pub fn may_be(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    #[inline]
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// It may be NULL.
    #[inline]
    pub fn optional(self) -> Self {
        self.optional_if(true)
    }

    #[inline]
    pub fn optional_if(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    /// The call may use little or none of it, so it may be NULL or short. Its strides and its alignment still count.
    #[inline]
    pub fn untouched_if(self, untouched: bool) -> Self {
        Self { untouched: self.untouched || untouched, ..self }
    }

    /// Messages say that it belongs to `tensors[index]`.
    #[inline]
    pub fn in_list(self, index: usize) -> Self {
        Self { list_index: Some(index), ..self }
    }

    fn axes(&self) -> &[Axis] {
        &self.axes[..self.rank]
    }

    #[inline]
    fn is_present(&self) -> bool {
        !(self.optional && self.base.is_null()) && self.run > 0 && self.axes().iter().all(|axis| axis.length > 0)
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        match self.list_index {
            Some(index) => error.within(format_args!("tensors[{index}]")),
            None => error,
        }
    }

    fn check_extent(&self) -> Result<()> {
        self.axes().iter().rev().try_fold(self.run, |size, axis| extent::product(self.name, size, axis.length))?;
        if self.written && self.is_present() {
            extent::check_output(self.run, &mut { self.axes }[..self.rank])
        } else {
            extent::check_input(self.axes())
        }
    }

    /// The bytes that its address must be a multiple of.
    #[inline]
    fn alignment(&self, on_host: bool) -> i64 {
        if on_host && self.unaligned_on_host { 1 } else { self.element_size }
    }

    /// Refuses it if it is required and NULL, or misaligned.
    #[inline]
    pub fn check_pointer(&self, on_host: bool) -> Result<()> {
        if !self.is_present() || (self.untouched && self.base.is_null()) {
            return Ok(());
        }
        extent::check_pointer(self.name, self.base, self.alignment(on_host)).map_err(|error| self.blame(error))
    }

    /// In the checking mode, refuses it unless `user` can reach its first and its last element.
    pub fn check_memory(&self, backend: &Backend, user: User) -> Result<()> {
        backend.check_span(user, self.name, self.base, self.span_bytes()).map_err(|error| self.blame(error))
    }

    /// Refuses it unless one loan covers it, and lets it be written if it is.
    pub fn check_within(&self, lent: &[Loan]) -> Result<()> {
        self.check_extent()?;
        let (name, start, bytes) = (self.name, self.base.addr(), self.span_bytes());
        let covers = |loan: &Loan| {
            let offset = start.wrapping_sub(loan.address);
            offset <= loan.bytes && bytes <= loan.bytes - offset && (loan.is_writable || !self.written)
        };
        let access = if self.written { "writes" } else { "reads" };
        let is_lent = bytes == 0 || self.base.is_null() || lent.iter().any(covers);
        ensure!(is_lent, InvalidArgument, "the call {access} {bytes} bytes of {name}, which its slice does not allow");
        Ok(())
    }

    /// From its first element to the end of its last, or 0 if the call need not touch it.
    fn span_bytes(&self) -> usize {
        let reach = |span: i64, axis: &Axis| span.saturating_add(axis.stride.max(0).saturating_mul(axis.length - 1));
        let elements = if self.is_present() && !self.untouched { self.axes().iter().fold(self.run, reach) } else { 0 };
        elements.saturating_mul(self.element_size) as usize
    }
}

/// What one pass over a call's buffers finds.
pub(super) struct Survey {
    pub has_work: bool,
    /// An output and an input, or NULL. Where they lie says which GPU a special stream means.
    pub landmarks: [*const u8; 2],
    /// A query and a call with no work do not mind this.
    pointer_fault: Option<Error>,
}

impl Survey {
    /// Checks the extents and the strides.
    #[inline]
    pub fn of(buffers: impl IntoIterator<Item = Buffer>, on_host: bool) -> Result<Self> {
        let mut survey = Self { has_work: false, landmarks: [null(); 2], pointer_fault: None };
        buffers.into_iter().try_for_each(|buffer| survey.add(&buffer, on_host))?;
        Ok(survey)
    }

    #[inline]
    fn add(&mut self, buffer: &Buffer, on_host: bool) -> Result<()> {
        if buffer.rank > 0 {
            buffer.check_extent()?;
        }
        if self.pointer_fault.is_none() {
            self.pointer_fault = buffer.check_pointer(on_host).err();
        }
        if buffer.is_present() && !buffer.untouched {
            self.has_work |= buffer.written;
            let landmark = &mut self.landmarks[usize::from(!buffer.written)];
            if landmark.is_null() {
                *landmark = buffer.base;
            }
        }
        Ok(())
    }

    pub fn check_pointers(&self) -> Result<()> {
        self.pointer_fault.clone().map_or(Ok(()), Err)
    }
}
