//! One stored tensor, whichever container it is in.

use super::message::in_key;
use super::shape::MAX_RANK;
use crate::base::{DType, Error, Result};
use crate::format::Format;
use std::ffi::{CStr, OsStr};
use std::fmt::{self, Arguments, Display, Formatter};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// An element type of a container.
pub struct Element {
    /// As the container spells it.
    pub name: &'static CStr,
    /// Those of one block of `values` values.
    pub bits: usize,
    pub values: usize,
    /// If the library has one for it.
    pub dtype: Option<DType>,
    /// Where the type alone says how to decode a weight, as in GGUF.
    pub format: Option<&'static Format>,
}

/// Stands for a type number that is newer than this library. Such a tensor's size is unknown too, so its bytes are those of
/// the number, and [`Tensor::usable`] refuses it.
pub static UNKNOWN_ELEMENT: Element = Element::foreign(c"unknown", 0);

impl Element {
    pub const fn of(name: &'static CStr, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..Self::foreign(name, 8 * dtype.size() as usize) }
    }

    pub const fn foreign(name: &'static CStr, bits: usize) -> Self {
        Self { name, bits, values: 1, dtype: None, format: None }
    }

    pub fn is_unknown(&self) -> bool {
        self.bits == 0
    }
}

impl Display for Element {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.name.to_string_lossy())
    }
}

/// The file that a tensor is in.
pub struct Origin {
    /// It ends in its only NUL.
    pub path: Vec<u8>,
    /// A key of the file's metadata which says that its block scales are swizzled.
    pub swizzled_by: Option<&'static str>,
}

impl Origin {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path[..self.path.len() - 1]))
    }
}

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub origin: &'a Origin,
    pub key: &'a str,
    pub element: &'static Element,
    pub rank: usize,
    /// Empty if [`Tensor::usable`] fails.
    pub shape: &'a [i64],
    pub bytes: &'a [u8],
    pub file_offset: usize,
}

impl Tensor<'_> {
    /// Names the file and the key in an error.
    pub fn blame(&self, error: Error) -> Error {
        in_key(self.key, error).within(self.origin.path().display())
    }

    pub fn usable(self) -> Result<Self> {
        if let Some(&number) = self.bytes.first_chunk().filter(|_| self.element.is_unknown()) {
            let number = u32::from_le_bytes(number);
            return Err(
                self.blame(error!(Unsupported, "its type, number {number}, is not one that this library knows"))
            );
        }
        match self.rank {
            0..=MAX_RANK => Ok(self),
            rank => Err(self.blame(error!(Unsupported, "it has {rank} axes; this library reads up to {MAX_RANK}"))),
        }
    }

    pub fn is(&self, dtype: DType) -> bool {
        self.element.dtype == Some(dtype)
    }

    pub fn is_among(&self, dtypes: &[DType]) -> bool {
        dtypes.iter().any(|&dtype| self.is(dtype))
    }

    /// Whether its type is one that quantization schemes keep their codes in.
    pub fn is_narrow(&self) -> bool {
        let packs_codes = self.is_among(&[DType::I16, DType::U16, DType::I32, DType::U32]);
        packs_codes || (self.element.bits <= 8 && !self.is(DType::Bool))
    }

    pub fn dtype(&self) -> Result<DType> {
        let unknown = || error!(Unsupported, "its type, {}, is not one that this library has", self.element);
        self.element.dtype.ok_or_else(|| self.blame(unknown()))
    }

    pub fn expect(&self, fits: bool, wanted: Arguments) -> Result<()> {
        if fits {
            Ok(())
        } else {
            Err(self.blame(error!(Io, "it is {} {:?}; the weight needs {wanted}", self.element, self.shape)))
        }
    }

    /// The sides of a matrix of one of these types. It must not be empty, so that the file's size bounds both.
    pub fn sides(&self, dtypes: &[DType], wanted: &str) -> Result<[i64; 2]> {
        let sides = self.shape.try_into().ok().filter(|_| self.is_among(dtypes) && !self.bytes.is_empty());
        self.expect(sides.is_some(), format_args!("{wanted}")).map(|()| sides.unwrap_or_default())
    }

    pub fn shaped(&self, dtype: DType, shape: &[i64]) -> Result<()> {
        self.expect(self.is(dtype) && self.shape == shape, format_args!("{dtype} {shape:?}"))
    }

    /// Checks the type, and the number of elements.
    pub fn holding(&self, dtype: DType, count: i64) -> Result<*const u8> {
        let fits = self.is(dtype) && self.bytes.len() as i64 == count * dtype.size();
        self.expect(fits, format_args!("{count} values of {dtype}")).map(|()| self.bytes.as_ptr())
    }
}
