//! Statuses and errors.
//!
//! Every call that can fail returns a status, and leaves its thread a message that names the call, the argument, its
//! value and the rule that it broke.

use crate::base::text::CText;
use crate::base::{Error, Status};
use crate::runtime::per_thread::PerThread;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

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

type Message = [c_char; 2048];

/// NULL, a `Message` from `calloc`, or `NO_BUFFER`.
static LAST_ERROR: PerThread = PerThread::new(Some(free_message));
static NO_BUFFER: &CStr = c"the host has no memory left, even for this failure's message";

/// # Safety
/// `message` was a thread's `LAST_ERROR`, and is not used again.
unsafe extern "C" fn free_message(message: *mut c_void) {
    if message.cast_const() != NO_BUFFER.as_ptr().cast() {
        libc::free(message);
    }
}

/// This thread's buffer, which its first failure allocates.
fn message_buffer() -> Option<NonNull<Message>> {
    let kept = LAST_ERROR.get();
    let no_buffer = NO_BUFFER.as_ptr().cast_mut().cast();
    if !kept.is_null() && kept != no_buffer {
        return NonNull::new(kept.cast());
    }
    // SAFETY: the key gets a value that its destructor takes, and a buffer that it refuses has no other owner.
    unsafe {
        let fresh = libc::calloc(1, size_of::<Message>());
        if !LAST_ERROR.set(if fresh.is_null() { no_buffer } else { fresh }) {
            libc::free(fresh);
            return None;
        }
        NonNull::new(fresh.cast())
    }
}

/// Keeps the message for `mxp_last_error`, and gives the status.
pub(super) fn record(call: &str, error: &Error) -> mxp_status {
    if let Some(mut buffer) = message_buffer() {
        // SAFETY: only this thread has the buffer.
        CText::new(unsafe { buffer.as_mut() }).append(format_args!("{call}: {error}"));
    }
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
    let message = LAST_ERROR.get();
    if message.is_null() { c"".as_ptr() } else { message.cast() }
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
