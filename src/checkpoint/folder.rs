//! Finds the files of a model in its folder.

use super::container::Container;
use super::message::io_error;
use super::{memory, split};
use crate::base::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub enum Files {
    Index(PathBuf),
    Containers(Vec<Container>),
}

/// The visible files of a folder whose names end in `suffix`, sorted.
fn ending_in(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(io_error)? {
        let name = entry.map_err(io_error)?.file_name();
        if name.as_bytes().ends_with(suffix.as_bytes()) && !name.as_bytes().starts_with(b".") {
            memory::push(&mut paths, folder.join(name))?;
        }
    }
    paths.sort_unstable();
    Ok(paths)
}

/// Takes what transformers would, and otherwise the only index, or else every safetensors file, or else GGUF.
pub fn find(folder: &Path) -> Result<Files> {
    let list = |suffix| ending_in(folder, suffix).map_err(|error| error.within(folder.display()));
    let indexes = list(".safetensors.index.json")?;
    let files = list(".safetensors")?;
    let single = folder.join("model.safetensors");
    let index = folder.join("model.safetensors.index.json");
    match (&indexes[..], &files[..]) {
        _ if files.contains(&single) => open_all(&[single]),
        _ if indexes.contains(&index) => Ok(Files::Index(index)),
        ([index], _) => Ok(Files::Index(index.clone())),
        ([], []) => only_gguf(folder, &list(".gguf")?),
        ([], files) => open_all(files),
        ([first, second, ..], _) => {
            Err(error!(Io, "the folder has several indexes; open one of them, such as {first:?} or {second:?}"))
        }
    }
}

/// One file of either kind, with the others of its split set.
pub fn open_file(path: &Path) -> Result<Vec<Container>> {
    split::complete(Container::open_any(path)?)
}

fn only_gguf(folder: &Path, paths: &[PathBuf]) -> Result<Files> {
    let none = || error!(Io, "{}: the folder has no safetensors file or index, and no GGUF file", folder.display());
    let first = paths.first().ok_or_else(none)?;
    let containers = open_file(first)?;
    let is_open = |path: &PathBuf| containers.binary_search_by(|file| file.origin.path().cmp(path)).is_ok();
    match paths.iter().find(|path| !is_open(path)) {
        Some(other) => Err(error!(Io, "the folder has several GGUF models; open one, such as {first:?} or {other:?}")),
        None => Ok(Files::Containers(containers)),
    }
}

fn open_all(paths: &[impl AsRef<Path>]) -> Result<Files> {
    let mut containers = memory::list(paths.len())?;
    for path in paths {
        containers.push(Container::open_safetensors(path.as_ref())?);
    }
    Ok(Files::Containers(containers))
}
