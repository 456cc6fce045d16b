//! The files that hold tensors. A kind of container parses its own header into the table that all of them share.

pub mod gguf;
mod safetensors;
mod table;

use super::tensor::{Origin, Tensor};
use super::{file, memory};
use crate::base::{Error, Result};
use gguf::metadata::Metadata;
use gguf::value::Value;
use memmap2::Mmap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use table::{Contents, Table};

/// One mapped file.
pub struct Container {
    pub origin: Origin,
    pub table: Table,
    /// Only a GGUF file has it.
    pub metadata: Option<Metadata>,
    map: Mmap,
    data_start: usize,
}

impl Container {
    pub fn open_safetensors(path: &Path) -> Result<Self> {
        Self::open(path, |_| false)
    }

    /// The name counts too, so that a damaged file is explained in its own kind's terms.
    pub fn open_any(path: &Path) -> Result<Self> {
        let is_named_gguf = path.extension().is_some_and(|extension| extension == "gguf");
        Self::open(path, |bytes| bytes.starts_with(gguf::MAGIC) || (is_named_gguf && bytes.get(8) != Some(&b'{')))
    }

    fn open(path: &Path, is_gguf: impl Fn(&[u8]) -> bool) -> Result<Self> {
        let open = || {
            let map = file::map(path)?;
            let (Contents { table, data_start, swizzled_by }, metadata) = match is_gguf(&map) {
                true => gguf::parse(&map).map(|(contents, metadata)| (contents, Some(metadata)))?,
                false => (safetensors::parse(&map)?, None),
            };
            let path = memory::collected(path.as_os_str().as_bytes().iter().copied().chain([0]))?;
            Ok(Self { origin: Origin { path, swizzled_by }, table, metadata, map, data_start })
        };
        open().map_err(|error: Error| error.within(path.display()))
    }

    pub fn len(&self) -> usize {
        self.table.entries().len()
    }

    pub fn tensor(&self, index: usize) -> Tensor<'_> {
        self.table.tensor(index, &self.origin, &self.map, self.data_start)
    }

    pub fn value(&self, key: &str) -> Option<Value<'_>> {
        self.metadata.as_ref()?.get(&self.map, key)
    }

    /// As [`Metadata::integer`].
    pub fn integer(&self, key: &str) -> Result<Option<i128>> {
        let value = self.metadata.as_ref().map_or(Ok(None), |metadata| metadata.integer(&self.map, key));
        value.map_err(|error| error.within(self.origin.path().display()))
    }
}
