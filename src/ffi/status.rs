//! Statuses, the last error, and the version.

use super::boundary::copy_text;
use super::types::*;
use crate::base::{Error, Status};
use std::cell::RefCell;
use std::ffi::c_char;

thread_local! {
    // Fixed in size, so that it has no destructor and works while the thread or the process is exiting.
    static LAST_ERROR: RefCell<[c_char; 2048]> = const { RefCell::new([0; _]) };
}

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

/// The loaded library's version, as major * 10000 + minor * 100 + patch. `MXP_VERSION_MAJOR` and the two after it give
/// the header's.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_version() -> i32 {
    MXP_VERSION_MAJOR * 10000 + MXP_VERSION_MINOR * 100 + MXP_VERSION_PATCH
}

/// The loaded library's version, as in "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn mxp_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
