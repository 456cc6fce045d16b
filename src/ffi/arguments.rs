//! What every general form's struct does: it parses into an operation and a call, and so can be run or asked about.

use super::device::{mxp_stream, parse_stream};
use super::marshal::{Growing, answer, optional_text, read, write};
use crate::base::Result;
use crate::call::{Call, Loan, Operation};
use std::ffi::c_char;

/// From an impl for `mxp_OP_args` the build generates `mxp_OP_args_init`, `mxp_OP`, `mxp_OP_solver` and
/// `mxp_OP_workspace`, which call the functions below, and `OP`'s entry in `mxp_solver_name`.
///
/// The impl's doc comment describes `mxp_OP` in the header. Under these headings it also describes the other three:
///
/// | Heading | Its text | Without it |
/// |---|---|---|
/// | `# Defaults` | Is added to `_args_init`'s description | Every field starts as 0 |
/// | `# Solver` | Is added to `_solver`'s | |
/// | `# Workspace` | Is `_workspace`'s | The operation wants none |
pub(super) trait Arguments: Growing {
    type Operation: Operation;

    /// # Safety
    /// The structs, strings and host scalars that it points to are readable, and outlive the result.
    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)>;

    fn defaults() -> Self {
        Self::zeroed()
    }

    /// # Safety
    /// As for [`Self::parse`] and [`Call::run`].
    unsafe fn run(&self, stream: mxp_stream) -> Result<()> {
        let (operation, call) = &self.parse(stream)?;
        call.run(operation)
    }
}

/// # Safety
/// `solver` is NULL, or a string that outlives the result.
pub(super) unsafe fn call<'a>(stream: mxp_stream, solver: *const c_char) -> Call<'a> {
    Call { solver: optional_text(solver), ..call_on(stream) }
}

/// With the best solver.
pub(super) fn call_on(stream: mxp_stream) -> Call<'static> {
    Call::on(parse_stream(stream))
}

/// # Safety
/// `args` is NULL, or writable for `size` bytes.
pub(super) unsafe fn init<Args: Arguments>(args: *mut Args, size: usize) -> Result<()> {
    write("args", args, size, || Ok(Args::defaults()))
}

/// # Safety
/// As for [`read`] and [`Arguments::run`].
pub(super) unsafe fn run(args: *const impl Arguments, stream: mxp_stream) -> Result<()> {
    read("args", args)?.run(stream)
}

/// Refuses a buffer that does not lie in what is lent, and then runs.
///
/// # Safety
/// As for [`read`] and [`Arguments::parse`]. The loans and the workspace are in the stream's memory.
pub(super) unsafe fn run_within(args: *const impl Arguments, stream: mxp_stream, lent: &[Loan]) -> Result<()> {
    let args = read("args", args)?;
    let (operation, call) = &args.parse(stream)?;
    let problem = operation.problem(call.workspace)?;
    operation.buffers(&problem).into_iter().try_for_each(|buffer| buffer.check_within(lent))?;
    call.run(operation)
}

/// # Safety
/// As for [`read`], [`Arguments::parse`] and [`Call::solver_name`]. `name` is NULL or writable.
pub(super) unsafe fn solver_name(
    args: *const impl Arguments,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> Result<()> {
    answer("name", name, || {
        let args = read("args", args)?;
        let (operation, call) = &args.parse(stream)?;
        Ok(call.solver_name(operation)?.as_ptr())
    })
}

/// # Safety
/// As for [`read`], [`Arguments::parse`] and [`Call::workspace_bytes`]. `bytes` is NULL or writable.
pub(super) unsafe fn workspace_bytes(args: *const impl Arguments, stream: mxp_stream, bytes: *mut usize) -> Result<()> {
    answer("bytes", bytes, || {
        let args = read("args", args)?;
        let (operation, call) = &args.parse(stream)?;
        call.workspace_bytes(operation)
    })
}
