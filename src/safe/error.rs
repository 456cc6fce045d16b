//! Statuses as results.

use super::tags::Status;
use crate::ffi::{MXP_OK, mxp_last_error, mxp_status};
use std::ffi::CStr;
use std::fmt;

/// What every fallible call here returns.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with a message that names the call, the argument and the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    status: Status,
    message: String,
}

impl Error {
    /// [`Status::Unsupported`] means "use your fallback".
    pub fn status(&self) -> Status {
        self.status
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Status::InvalidArgument, message)
    }

    pub(super) fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The result of this thread's last call.
pub(super) fn check(status: mxp_status) -> Result<()> {
    if status == MXP_OK {
        return Ok(());
    }
    // SAFETY: the message ends in NUL, and lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(mxp_last_error()) }.to_string_lossy();
    Err(Error::new(Status::from_raw(status).unwrap_or(Status::Internal), message))
}

/// A C struct, as its initializer fills it.
pub(super) fn defaults<T>(init: unsafe extern "C" fn(*mut T, usize) -> mxp_status) -> T {
    let mut value = std::mem::MaybeUninit::uninit();
    // SAFETY: an initializer that succeeds has written the size that it was given.
    unsafe {
        assert_eq!(init(value.as_mut_ptr(), size_of::<T>()), MXP_OK);
        value.assume_init()
    }
}
