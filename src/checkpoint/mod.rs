//! Safetensors files as weight descriptors over the mapped bytes.

mod bitsandbytes;
mod block_floats;
mod file;
mod folder;
mod foreign;
mod keys;

use crate::base::{Error, Result};
use keys::{Claim, Entry, Keys};
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};

const SCHEMES: &[Claim] = &[foreign::claim, bitsandbytes::claim, bitsandbytes::claim_orphan, block_floats::claim];

pub struct Checkpoint {
    path: PathBuf,
    /// Sorted by name. A weight that cannot be read keeps its error, so that the others stay usable.
    weights: Vec<(CString, Result<Entry>)>,
    _files: Vec<file::File>,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        let model = folder::open(path)?;
        let weights = Keys::new(model.tensors, model.fp8_block).into_weights(SCHEMES);
        let weights = weights.into_iter().map(|(name, entry)| match CString::new(name) {
            Ok(name) => Ok((name, entry)),
            Err(error) => {
                Err(error!(Io, "a key has a NUL character: {:?}", String::from_utf8_lossy(&error.into_vec())))
            }
        });
        let weights = weights.collect::<Result<_>>().map_err(|error| error.within(path.display()))?;
        Ok(Self { path: path.to_owned(), weights, _files: model.files })
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn name(&self, index: i64) -> Result<&CStr> {
        let found = self.weights.get(index as usize).map(|(name, _)| name.as_c_str());
        found.ok_or_else(|| error!(InvalidArgument, "index is {index}; the checkpoint has {} weights", self.len()))
    }

    pub fn get(&self, name: &CStr) -> Result<&Entry> {
        let index = self.weights.binary_search_by_key(&name, |(name, _)| name);
        let index = index.map_err(|_| error!(NotFound, "{} has no weight named {name:?}", self.path.display()))?;
        self.weights[index].1.as_ref().map_err(Error::clone)
    }
}
