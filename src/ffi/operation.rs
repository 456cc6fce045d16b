//! Operations and their solvers.
//!
//! Each operation below has a general form with every option: fill an `mxp_OP_args` with `mxp_OP_args_init`, set its
//! fields, and pass it to `mxp_OP`. `mxp_OP_solver` names the solver, or kernel, that would run, and `mxp_OP_workspace`
//! sizes its scratch memory. In both queries data pointers may be NULL, which counts as aligned.
//!
//! Most also have typed forms, with flat arguments, for contiguous buffers of the types in their names.

use super::arguments::Arguments;
use super::marshal::optional_text;
use crate::call::{Operation, Planner};
use std::ffi::{CStr, c_char};
use std::ptr;

fn nth_solver<Args: Arguments>(index: usize) -> Option<&'static CStr> {
    <Args::Operation as Operation>::Problem::SOLVERS.names().nth(index)
}

struct Entry {
    name: &'static str,
    nth_solver: fn(usize) -> Option<&'static CStr>,
}

/// One for each `Arguments` impl.
static OPERATIONS: &[Entry] = include!(concat!(env!("OUT_DIR"), "/operations.rs"));

/// The name of an operation's solver number `index`, or NULL past the last. `operation` is its general form's name
/// without `mxp_`, as in "dequantize".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_solver_name(operation: *const c_char, index: i32) -> *const c_char {
    let wanted = optional_text(operation).map(CStr::to_bytes);
    let entry = OPERATIONS.iter().find(|entry| Some(entry.name.as_bytes()) == wanted);
    entry.and_then(|entry| (entry.nth_solver)(index as usize)).map_or(ptr::null(), CStr::as_ptr)
}
