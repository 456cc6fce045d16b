//! Why a call failed.

use super::text::try_format;
use std::fmt::{self, Arguments, Display, Formatter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InvalidArgument,
    Unsupported,
    NoDevice,
    Cuda,
    Io,
    OutOfMemory,
    Internal,
    NotFound,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    /// Empty if there was no memory for it.
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// A value, or the reason why a solver or a kernel does not apply. Unlike an [`Error`], it allocates nothing.
pub type Verdict<T> = std::result::Result<T, &'static str>;

impl Display for Error {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(if self.message.is_empty() { Self::LOST_MESSAGE } else { &self.message })
    }
}

impl std::error::Error for Error {}

impl Error {
    const LOST_MESSAGE: &str = "the host has no memory left, even for this failure's message";

    #[cold]
    pub fn new(status: Status, message: Arguments) -> Self {
        Self { status, message: try_format(message).unwrap_or_default() }
    }

    /// Puts `place` (a file, a key, an argument) before the message.
    pub fn within(self, place: impl Display) -> Self {
        Self { message: try_format(format_args!("{place}: {self}")).unwrap_or(self.message), ..self }
    }
}

/// An [`Error`] with the named status and a formatted message.
macro_rules! error {
    ($status:ident, $($message:tt)+) => {
        $crate::base::Error::new($crate::base::Status::$status, format_args!($($message)+))
    };
}

/// Returns an [`Error`] with the named status unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $status:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(error!($status, $($message)+));
        }
    };
}
