//! The files that hold tensors. A kind of container parses its own header into the table that all of them share.

mod safetensors;
mod table;

use super::tensor::{Origin, Tensor};
use super::{file, memory};
use crate::base::{Error, Result};
use memmap2::Mmap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use table::{Contents, Table};

/// One mapped file.
pub struct Container {
    pub origin: Origin,
    pub table: Table,
    map: Mmap,
    data_start: usize,
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let map = file::map(path)?;
            let Contents { table, data_start, swizzled_by } = safetensors::parse(&map)?;
            let path = memory::collected(path.as_os_str().as_bytes().iter().copied().chain([0]))?;
            Ok(Self { origin: Origin { path, swizzled_by }, table, map, data_start })
        };
        open().map_err(|error: Error| error.within(path.display()))
    }

    pub fn len(&self) -> usize {
        self.table.entries().len()
    }

    pub fn tensor(&self, index: usize) -> Tensor<'_> {
        self.table.tensor(index, &self.origin, &self.map, self.data_start)
    }
}
