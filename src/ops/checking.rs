//! The checking mode's one way in for operations: a list of their buffers.

use super::rows::Buffer;
use crate::base::Result;
use crate::runtime::Backend;
use crate::runtime::checking::User;
use crate::runtime::memory::Workspace;
use crate::runtime::switches::CHECKING;

/// In the checking mode, refuses a buffer or a workspace that the back end's kernels cannot reach from end to end.
/// Otherwise `buffers` is not called. Those that are NULL or empty pass.
#[inline]
pub fn check_memory<List: IntoIterator<Item = Buffer>>(
    backend: &Backend,
    workspace: Workspace,
    buffers: impl FnOnce() -> List,
) -> Result<()> {
    if !CHECKING.is_on() {
        return Ok(());
    }
    buffers().into_iter().try_for_each(|buffer| buffer.check_memory(backend, User::Kernel))?;
    backend.check_span(User::Kernel, "workspace", workspace.pointer, workspace.bytes)
}
