//! Lists and strings whose size follows a file's contents, so that growing one may fail.

use crate::base::{Error, Result};

fn exhausted(bytes: usize) -> Error {
    error!(OutOfMemory, "the host cannot allocate {bytes} bytes to read it")
}

/// An empty list with room for exactly `count` items.
pub fn list<T>(count: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(count).map_err(|_| exhausted(count.saturating_mul(size_of::<T>())))?;
    Ok(list)
}

pub fn filled<T: Clone>(count: usize, item: T) -> Result<Vec<T>> {
    let mut list = list(count)?;
    list.resize(count, item);
    Ok(list)
}

pub fn collected<T>(items: impl Iterator<Item = T> + Clone) -> Result<Vec<T>> {
    let mut list = list(items.clone().count())?;
    list.extend(items);
    Ok(list)
}

/// `Box::new` cannot fail, but a list of one can become a box.
pub fn boxed<T: Clone>(item: T) -> Result<Box<[T; 1]>> {
    filled(1, item)?.try_into().map_err(|_| error!(Internal, "a list of one has another length"))
}

pub fn insert<T>(list: &mut Vec<T>, index: usize, item: T) -> Result<()> {
    list.try_reserve(1).map_err(|_| exhausted(2 * size_of_val(&list[..])))?;
    list.insert(index, item);
    Ok(())
}

pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    insert(list, list.len(), item)
}

/// An empty string with room for exactly `bytes`.
pub fn string(bytes: usize) -> Result<String> {
    let mut string = String::new();
    string.try_reserve_exact(bytes).map_err(|_| exhausted(bytes))?;
    Ok(string)
}

/// Indices are kept in 32 bits, since there are several for each key.
pub fn narrow(index: usize) -> Result<u32> {
    let narrowed = u32::try_from(index).ok().filter(|&index| index < u32::MAX);
    narrowed.ok_or_else(|| error!(Unsupported, "its keys number {index}, or take that many bytes; the limit is 2^32"))
}
