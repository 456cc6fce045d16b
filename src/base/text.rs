//! Formatting that survives a full heap, where `format!`, `to_string` and `join` abort.

use std::ffi::c_char;
use std::fmt::{self, Arguments, Display, Formatter, Write};

/// `format!`, or `None` if there is no memory for the text.
pub fn try_format(text: Arguments) -> Option<String> {
    struct Fallible(String);

    impl Write for Fallible {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0.try_reserve(piece.len()).map_err(|_| fmt::Error)?;
            self.0.write_str(piece)
        }
    }

    let mut string = Fallible(String::new());
    string.write_fmt(text).ok().map(|()| string.0)
}

/// Displays what a closure writes.
pub struct Written<F: Fn(&mut Formatter) -> fmt::Result>(pub F);

impl<F: Fn(&mut Formatter) -> fmt::Result> Display for Written<F> {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        self.0(formatter)
    }
}

/// Displays items with a separator between them.
pub fn joined(items: impl Iterator<Item = impl Display> + Clone, separator: &str) -> impl Display {
    Written(move |formatter| {
        let separators = [""].into_iter().chain(std::iter::repeat(separator));
        separators.zip(items.clone()).try_for_each(|(separator, item)| write!(formatter, "{separator}{item}"))
    })
}

/// A C string in a fixed buffer. It keeps as many whole characters as fit, and always ends in a NUL.
pub struct CText<'a> {
    buffer: &'a mut [c_char],
    length: usize,
    is_cut: bool,
}

impl<'a> CText<'a> {
    /// The buffer is not empty.
    pub fn new(buffer: &'a mut [c_char]) -> Self {
        buffer[0] = 0;
        Self { buffer, length: 0, is_cut: false }
    }

    pub fn append(&mut self, text: impl Display) {
        let _ = write!(self, "{text}");
    }

    /// Without the NUL.
    pub fn length(&self) -> usize {
        self.length
    }
}

impl Write for CText<'_> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = if self.is_cut { 0 } else { self.buffer.len() - 1 - self.length };
        let kept = (0..=piece.len().min(room)).rfind(|&end| piece.is_char_boundary(end)).unwrap_or(0);
        for (to, byte) in self.buffer[self.length..].iter_mut().zip(piece.bytes().take(kept)) {
            *to = if byte == 0 { b'?' } else { byte } as c_char;
        }
        self.length += kept;
        self.buffer[self.length] = 0;
        self.is_cut |= kept < piece.len();
        Ok(())
    }
}
