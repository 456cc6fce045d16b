//! A call's buffers by name and extent: what their strides, their pointers and the checking mode are checked from.

use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
use crate::runtime::Backend;
use crate::runtime::checking::User;
use crate::runtime::memory::Workspace;
use crate::runtime::switches::CHECKING;

/// One of a call's buffers: runs of adjacent elements along up to four axes.
#[derive(Clone, Copy)]
pub struct Buffer {
    name: &'static str,
    pub(super) base: *const u8,
    size: i64,
    run: i64,
    axes: [Axis<'static>; 4],
    pub(super) written: bool,
    optional: bool,
}

impl Buffer {
    pub fn new<T>(name: &'static str, base: *const T, dtype: DType, run: i64) -> Self {
        let axes = [Axis { stride_name: "", stride: 0, length: 1 }; _];
        Self { name, base: base.cast(), size: dtype.size(), run, axes, written: false, optional: false }
    }

    pub fn along(mut self, stride_name: &'static str, stride: i64, length: i64) -> Self {
        self.axes.rotate_right(1);
        self.axes[0] = Axis { stride_name, stride, length };
        self
    }

    /// Along axes, each a stride and a length, that have been checked under their own names.
    pub fn over<const N: usize>(self, axes: [(i64, i64); N]) -> Self {
        axes.into_iter().fold(self, |buffer, (stride, length)| buffer.along("", stride, length))
    }

    /// In the checking mode, refuses it unless `user` can reach its first and its last element.
    pub fn check_memory(&self, backend: &Backend, user: User) -> Result<()> {
        let reach = |span: i64, axis: &Axis| span.saturating_add(axis.stride.max(0).saturating_mul(axis.length - 1));
        let elements = if self.is_used() { self.axes.iter().fold(self.run, reach) } else { 0 };
        backend.check_span(user, self.name, self.base, elements.saturating_mul(self.size) as usize)
    }

    pub fn written(self) -> Self {
        Self { written: true, ..self }
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    fn is_used(&self) -> bool {
        !(self.optional && self.base.is_null()) && self.run > 0 && self.axes.iter().all(|axis| axis.length > 0)
    }

    pub fn check_pointer(&self) -> Result<()> {
        extent::check_pointer(self.name, self.base, self.size)
    }

    fn check_extent(&self) -> Result<()> {
        self.axes.iter().try_fold(self.run, |size, axis| extent::product(self.name, size, axis.length))?;
        match self.is_used() {
            true if self.written => extent::check_output(self.run, self.axes),
            _ => extent::check_input(&self.axes),
        }
    }
}

/// Checks the extents of all the buffers, and keeps those that the call uses.
pub fn used(mut buffers: Vec<Buffer>) -> Result<Vec<Buffer>> {
    buffers.iter().try_for_each(Buffer::check_extent)?;
    buffers.retain(Buffer::is_used);
    Ok(buffers)
}

/// In the checking mode, refuses a buffer or a workspace that the back end's kernels cannot reach from end to end.
/// Otherwise `buffers` is not called. Those that are NULL or empty pass.
#[inline]
pub fn check_memory<List: IntoIterator<Item = Buffer>>(
    backend: &Backend,
    workspace: Workspace,
    buffers: impl FnOnce() -> List,
) -> Result<()> {
    CHECKING.run_if_on(|| {
        buffers().into_iter().try_for_each(|buffer| buffer.check_memory(backend, User::Kernel))?;
        backend.check_span(User::Kernel, "workspace", workspace.pointer, workspace.bytes)
    })
}
