//! Statuses and errors.
//!
//! Every call that can fail returns a status, and leaves its thread a message that names the call, the argument, its
//! value and the rule that it broke.

use super::marshal::copy_text;
use crate::base::{Error, Status};
use std::cell::RefCell;
use std::ffi::c_char;

/// What a call returns: `MXP_OK`, or one of the constants after it.
pub type mxp_status = i32;
/// The call succeeded. On a GPU stream, its work has been enqueued.
pub const MXP_OK: mxp_status = 0;
/// The caller's mistake. Nothing was written or enqueued.
pub const MXP_INVALID_ARGUMENT: mxp_status = 1;
/// A valid request that this library or GPU cannot serve: use your fallback. Nothing was written or enqueued.
pub const MXP_UNSUPPORTED: mxp_status = 2;
/// There is no usable driver or GPU.
pub const MXP_NO_DEVICE: mxp_status = 3;
/// The driver failed. The message has its code and name.
pub const MXP_CUDA_ERROR: mxp_status = 4;
/// A file cannot be read, or is truncated or inconsistent.
pub const MXP_IO_ERROR: mxp_status = 5;
/// An allocation failed, on the host or on the GPU.
pub const MXP_OUT_OF_MEMORY: mxp_status = 6;
/// A fault in the library.
pub const MXP_INTERNAL: mxp_status = 7;
/// A checkpoint has no weight of that name.
pub const MXP_NOT_FOUND: mxp_status = 8;

thread_local! {
    // Fixed in size, so that it has no destructor and works while the thread or the process is exiting.
    static LAST_ERROR: RefCell<[c_char; 2048]> = const { RefCell::new([0; _]) };
}

/// Keeps the message for `mxp_last_error`, and gives the status.
pub(super) fn record(error: Error) -> mxp_status {
    LAST_ERROR.with_borrow_mut(|buffer| copy_text(&error.message, buffer));
    match error.status {
        Status::InvalidArgument => MXP_INVALID_ARGUMENT,
        Status::Unsupported => MXP_UNSUPPORTED,
        Status::NoDevice => MXP_NO_DEVICE,
        Status::Cuda => MXP_CUDA_ERROR,
        Status::Io => MXP_IO_ERROR,
        Status::OutOfMemory => MXP_OUT_OF_MEMORY,
        Status::Internal => MXP_INTERNAL,
        Status::NotFound => MXP_NOT_FOUND,
    }
}

/// The message of this thread's last failure, or "" if it has had none. It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_last_error() -> *const c_char {
    LAST_ERROR.with(|buffer| buffer.as_ptr().cast_const().cast())
}

/// The name of a status, as in "MXP_OK". Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_status_string(status: mxp_status) -> *const c_char {
    let name = match status {
        MXP_OK => c"MXP_OK",
        MXP_INVALID_ARGUMENT => c"MXP_INVALID_ARGUMENT",
        MXP_UNSUPPORTED => c"MXP_UNSUPPORTED",
        MXP_NO_DEVICE => c"MXP_NO_DEVICE",
        MXP_CUDA_ERROR => c"MXP_CUDA_ERROR",
        MXP_IO_ERROR => c"MXP_IO_ERROR",
        MXP_OUT_OF_MEMORY => c"MXP_OUT_OF_MEMORY",
        MXP_INTERNAL => c"MXP_INTERNAL",
        MXP_NOT_FOUND => c"MXP_NOT_FOUND",
        _ => c"unknown status",
    };
    name.as_ptr()
}
