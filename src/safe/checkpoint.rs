//! An open checkpoint, whose weights borrow from it.

use super::error::{Error, Result, check, defaults};
use super::stream::Stream;
use super::weight::Weight;
use crate::ffi::*;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

/// A mapped safetensors file, shard index, GGUF file or model folder. Its files must not change while it is open.
///
/// ```
/// # use mixprec::safe::{Checkpoint, Stream};
/// let checkpoint = Checkpoint::open("tests/data/checkpoint.safetensors")?;
/// for name in checkpoint.names()? {
///     let weight = checkpoint.get(&name)?.copy_to(&Stream::Host)?;
///     println!("{name}: {:?}, {} x {}", weight.format(), weight.rows(), weight.cols());
/// }
/// # Ok::<(), mixprec::safe::Error>(())
/// ```
pub struct Checkpoint(*mut mxp_checkpoint);

// SAFETY: any number of threads may read a checkpoint at once.
unsafe impl Send for Checkpoint {}
// SAFETY: as above.
unsafe impl Sync for Checkpoint {}

fn c_string(text: &[u8]) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("\"{}\" has a NUL", text.escape_ascii())))
}

impl Checkpoint {
    /// Maps its files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut handle) = (c_string(path.as_ref().as_os_str().as_bytes())?, null_mut());
        // SAFETY: the path ends in NUL, and the result goes to a local.
        check(unsafe { mxp_checkpoint_open(path.as_ptr(), &mut handle) }).map(|()| Self(handle))
    }

    /// Its weights' names, sorted. A quantized weight and its scales count as one.
    pub fn names(&self) -> Result<Vec<String>> {
        let (mut count, mut name) = (0, null());
        // SAFETY: the checkpoint is open, and its names end in NUL.
        unsafe {
            check(mxp_checkpoint_count(self.0, &mut count))?;
            let name_of = |index| {
                check(mxp_checkpoint_name(self.0, index, &mut name))?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            (0..count).map(name_of).collect()
        }
    }

    /// A weight over the file's own bytes, on the CPU.
    pub fn get(&self, name: &str) -> Result<Weight<'_>> {
        let (name, mut raw) = (c_string(name.as_bytes())?, defaults(mxp_weight_init));
        // SAFETY: the library has checked the weight against the mapping, which lasts as long as `self`.
        unsafe {
            check(mxp_checkpoint_get(self.0, name.as_ptr(), &mut raw, size_of_val(&raw)))?;
            Ok(Weight::from_raw(raw, Stream::Host))
        }
    }

    /// The handle, for the C functions that read metadata and raw tensors.
    pub fn raw(&self) -> *const mxp_checkpoint {
        self.0
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        // SAFETY: every weight's borrow has ended.
        unsafe { mxp_checkpoint_close(self.0) };
    }
}
