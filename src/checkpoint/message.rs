//! Pieces of the reader's error messages.

use crate::base::Error;
use std::fmt::{self, Display, Formatter};
use std::io;

/// Text from a file, cut short so that a message's size does not follow the file's.
pub struct Clipped<'a>(pub &'a str);

impl Display for Clipped<'_> {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        const MAX_CHARACTERS: usize = 200;
        match self.0.char_indices().nth(MAX_CHARACTERS) {
            Some((end, _)) => write!(formatter, "{}...", &self.0[..end]),
            None => formatter.write_str(self.0),
        }
    }
}

pub fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::OutOfMemory => error!(OutOfMemory, "the host has no memory to map or read it"),
        _ => error!(Io, "{error}"),
    }
}

/// Names a key in an error.
pub fn in_key(key: &str, error: Error) -> Error {
    error.within(format_args!("key '{}'", Clipped(key)))
}
