//! Why a call failed.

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

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub status: Status,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// A value, or the reason why a solver or a kernel does not apply. Unlike an [`Error`], it allocates nothing.
pub type Verdict<T> = std::result::Result<T, &'static str>;

impl Error {
    /// Puts `place` (a file, a key, an argument) before the message.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// An [`Error`] with the named status and a formatted message.
macro_rules! error {
    ($status:ident, $($message:tt)+) => {
        $crate::base::Error { status: $crate::base::Status::$status, message: format!($($message)+) }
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
