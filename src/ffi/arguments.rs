//! What every general form's struct does: it parses into an operation and a call, and so can be run or asked about.

use super::boundary::{self, Growing, answer, optional_text, read};
use super::types::mxp_stream;
use crate::base::Result;
use crate::call::{Call, Operation};
use std::ffi::c_char;

pub(super) trait Arguments: Growing {
    type Operation: Operation;

    /// # Safety
    /// The structs, strings and host scalars that it points to are readable, and outlive the result.
    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)>;

    fn defaults() -> Self {
        Self::zeroed()
    }

    /// # Safety
    /// The header's rules.
    unsafe fn run(&self, stream: mxp_stream) -> Result<()> {
        let (operation, call) = &self.parse(stream)?;
        call.run(operation)
    }
}

/// # Safety
/// `solver` is NULL, or a string that outlives the result.
pub(super) unsafe fn call<'a>(stream: mxp_stream, solver: *const c_char) -> Call<'a> {
    Call { solver: optional_text(solver), ..Call::on(boundary::stream(stream)) }
}

/// # Safety
/// The header's rules.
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
/// The header's rules.
pub(super) unsafe fn workspace_bytes(args: *const impl Arguments, stream: mxp_stream, bytes: *mut usize) -> Result<()> {
    answer("bytes", bytes, || {
        let args = read("args", args)?;
        let (operation, call) = &args.parse(stream)?;
        call.workspace_bytes(operation)
    })
}
