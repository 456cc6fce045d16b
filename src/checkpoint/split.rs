//! A GGUF model in several files, each of which says which of how many it is.

use super::container::Container;
use super::memory;
use super::message::in_key;
use crate::base::{Error, Result};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// llama.cpp stores the count in 16 bits.
const MAX_FILES: i128 = u16::MAX as i128;

/// All the files of the model that `member` belongs to, in order. The first has the model's metadata.
pub fn complete(member: Container) -> Result<Vec<Container>> {
    let count = member.integer("split.count")?.unwrap_or(0);
    let mut files = Vec::new();
    if matches!(count, 0 | 1) {
        return memory::push(&mut files, member).map(|()| files);
    }
    if !(2..=MAX_FILES).contains(&count) {
        return Err(blame(&member, "split.count", error!(Io, "it is {count}; it must be from 0 to {MAX_FILES}")));
    }
    let own = member.integer("split.no")?.filter(|number| (0..count).contains(number));
    let own = own.ok_or_else(|| blame(&member, "split.no", error!(Io, "it must be from 0 to {}", count - 1)))?;
    let stem = stem(member.origin.path(), own, count)?;
    for number in 0..count {
        let mut path = stem.to_owned();
        path.push(ending(number, count));
        let file = Container::open_any(&PathBuf::from(path))?;
        expect(&file, "split.no", number)?;
        expect(&file, "split.count", count)?;
        memory::push(&mut files, file)?;
    }
    let tensors = files.iter().map(|file| file.len() as i128).sum();
    files.iter().try_for_each(|file| expect(file, "split.tensors.count", tensors))?;
    Ok(files)
}

/// The metadata counts from 0, and the names from 1.
fn ending(number: i128, count: i128) -> String {
    format!("-{:05}-of-{count:05}.gguf", number + 1)
}

/// What the files' paths share.
fn stem(path: &Path, number: i128, count: i128) -> Result<&OsStr> {
    let ending = ending(number, count);
    let stem = path.as_os_str().as_bytes().strip_suffix(ending.as_bytes()).map(OsStr::from_bytes);
    let path = path.display();
    stem.ok_or_else(|| {
        error!(Io, "{path}: it is one of {count} files; to find the others, its name must end in {ending}")
    })
}

fn expect(file: &Container, key: &str, expected: i128) -> Result<()> {
    match file.integer(key)? {
        Some(value) if value == expected => Ok(()),
        Some(value) => Err(blame(file, key, error!(Io, "it is {value}; the model's files make it {expected}"))),
        None => Err(blame(file, key, error!(Io, "it is missing; each file of a split model has it"))),
    }
}

fn blame(file: &Container, key: &str, error: Error) -> Error {
    in_key(key, error).within(file.origin.path().display())
}
