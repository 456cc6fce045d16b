//! A model's JSON files: its configurations and its shard index.

use super::file;
use super::json::{self, Json};
use crate::base::{Error, Result};
use std::path::Path;

/// Reads a file that holds one object, as Python writes it. Any error names the file.
pub fn read<T>(path: &Path, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
    let read = || {
        let mut text = file::read_text(path)?;
        json::replace_non_finite(&mut text);
        let explain = |error| file::identify(&text).map_or(error, |what| error!(Io, "it is not JSON but {what}"));
        visit(Json::object(&text).map_err(explain)?)
    };
    read().map_err(|error: Error| error.within(path.display()))
}
