//! Checkpoints as weight descriptors over the mapped bytes.
//!
//! - `container/` gives one file's tensors.
//! - `model.rs` has all the files' tensors, with the configuration's settings.
//! - `scheme/` says which keys make up a weight, and builds its descriptor.
//! - `catalog.rs` lists the weights, and hands one out only if every key beside it is accounted for.
//!
//! Whatever follows a file's size is allocated through `memory.rs`, and stays under four times the header's, or
//! five times GGUF's denser one.

mod absent;
mod catalog;
mod container;
mod document;
mod file;
mod folder;
mod index;
mod json;
mod memory;
mod message;
mod model;
mod scheme;
mod settings;
mod shape;
mod split;
mod tensor;
mod tensors;

pub use container::gguf::value::{Array, Value, ValueType};

use crate::base::{Error, Result};
use crate::format::Weight;
use catalog::Catalog;
use container::gguf::metadata::Metadata;
use message::Clipped;
use model::Model;
use settings::Reach;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use tensor::Tensor;

pub struct Checkpoint {
    path: PathBuf,
    model: Model,
    catalog: Catalog,
}

fn checked_index(index: i64, count: usize, what: &str) -> Result<usize> {
    ensure!((0..count as i64).contains(&index), InvalidArgument, "index is {index}; the checkpoint has {count} {what}");
    Ok(index as usize)
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        let model = Model::open(path)?;
        let catalog = Catalog::new(&model).map_err(|error| error.within(path.display()))?;
        Ok(Self { path: path.to_owned(), model, catalog })
    }

    pub fn weight_count(&self) -> usize {
        self.catalog.len()
    }

    pub fn name(&self, index: i64) -> Result<&CStr> {
        Ok(self.catalog.name(&self.model, checked_index(index, self.weight_count(), "weights")?))
    }

    pub fn weight(&self, name: &CStr) -> Result<Weight> {
        Ok(self.catalog.describe(&self.model, self.find(name)?)?.weight)
    }

    pub fn shape(&self, name: &CStr) -> Result<&[i64]> {
        self.catalog.shape(&self.model, self.find(name)?)
    }

    pub fn tensor_count(&self) -> usize {
        self.model.tensors.len()
    }

    pub fn key(&self, index: i64) -> Result<&CStr> {
        Ok(self.model.tensors.c_key(checked_index(index, self.tensor_count(), "tensors")?))
    }

    pub fn tensor(&self, key: &CStr) -> Result<Tensor<'_>> {
        let tensor = key.to_str().ok().and_then(|key| self.model.tensors.get([key, ""]));
        tensor.ok_or_else(|| self.not_found("tensor", key))?.usable()
    }

    fn metadata(&self) -> Option<&Metadata> {
        self.model.tensors.gguf()?.metadata.as_ref()
    }

    pub fn value_count(&self) -> usize {
        self.metadata().map_or(0, Metadata::len)
    }

    pub fn value_key(&self, index: i64) -> Result<&CStr> {
        let index = checked_index(index, self.value_count(), "metadata keys")?;
        Ok(self.metadata().map_or(c"", |metadata| metadata.c_key(index)))
    }

    pub fn value(&self, key: &CStr) -> Result<Value<'_>> {
        let value = key.to_str().ok().and_then(|key| self.model.tensors.gguf()?.value(key));
        value.ok_or_else(|| self.not_found("metadata key", key))
    }

    fn find(&self, name: &CStr) -> Result<usize> {
        // An unknown method may keep the weight under any keys, so it is the cause even where none has this name.
        self.model.settings.check(Reach::Everything)?;
        let index = name.to_str().ok().and_then(|name| self.catalog.find(&self.model, name));
        index.ok_or_else(|| self.not_found("weight", name))
    }

    fn not_found(&self, what: &str, name: &CStr) -> Error {
        let path = self.path.display();
        let name = Clipped(name.to_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        match &self.model.absent {
            Some(absent) => error!(NotFound, "{path} has no {what} named \"{name}\"; {absent}"),
            None => error!(NotFound, "{path} has no {what} named \"{name}\""),
        }
    }
}
