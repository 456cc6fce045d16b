//! A container's list of tensors, in three allocations of exactly their size.

use crate::base::Result;
use crate::checkpoint::memory::{self, narrow};
use crate::checkpoint::shape::{MAX_RANK, Shape};
use crate::checkpoint::tensor::{Element, Origin, Tensor};
use std::cmp::Reverse;
use std::ffi::CStr;
use std::ops::Range;

/// What a container says of a tensor.
pub struct Listing<'a> {
    pub key: &'a str,
    pub element: &'static Element,
    pub shape: Shape,
    /// In the container's data.
    pub bytes: Range<usize>,
}

pub struct Entry {
    key: Range<u32>,
    first_size: u32,
    rank: u32,
    element: &'static Element,
    pub bytes: Range<usize>,
}

pub struct Table {
    /// Each ends in a NUL.
    keys: String,
    sizes: Vec<i64>,
    /// Sorted by key.
    entries: Vec<Entry>,
    /// The index of a key that was listed more than once.
    repeated: Option<usize>,
}

fn key_of<'a>(keys: &'a str, entry: &Entry) -> &'a str {
    &keys[entry.key.start as usize..entry.key.end as usize]
}

impl Table {
    /// Calls `list` twice: to measure the tensors, and to store them. Of a key that is repeated, the last counts.
    pub fn new(mut list: impl FnMut(&mut dyn FnMut(Listing) -> Result<()>) -> Result<()>) -> Result<Self> {
        let (mut count, mut key_bytes, mut size_count) = (0, 0, 0);
        list(&mut |Listing { key, shape, .. }| {
            ensure!(!key.contains('\0'), Io, "it has a NUL character");
            count += 1;
            key_bytes += key.len() + 1;
            size_count += shape.len();
            Ok(())
        })?;
        let mut keys = memory::string(key_bytes)?;
        let mut sizes = memory::list(size_count)?;
        let mut entries = memory::list(count)?;
        list(&mut |Listing { key, element, shape, bytes }| {
            entries.push(Entry {
                key: narrow(keys.len())?..narrow(keys.len() + key.len())?,
                first_size: narrow(sizes.len())?,
                rank: narrow(shape.rank())?,
                element,
                bytes,
            });
            keys.extend([key, "\0"]);
            sizes.extend_from_slice(&shape);
            Ok(())
        })?;
        entries.sort_unstable_by_key(|entry| (key_of(&keys, entry), Reverse(entry.key.start)));
        let repeated = entries.windows(2).position(|pair| key_of(&keys, &pair[0]) == key_of(&keys, &pair[1]));
        entries.dedup_by_key(|entry| key_of(&keys, entry));
        Ok(Self { keys, sizes, entries, repeated })
    }

    pub fn repeated_key(&self) -> Option<&str> {
        self.repeated.map(|index| self.key(index))
    }

    /// The entries' indices, sorted by where their bytes are.
    pub fn in_file_order(&self) -> Result<Vec<u32>> {
        let mut order = memory::collected(0..narrow(self.entries.len())?)?;
        order.sort_unstable_by_key(|&index| {
            let bytes = &self.entries[index as usize].bytes;
            (bytes.start, bytes.end, index)
        });
        Ok(order)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn key(&self, index: usize) -> &str {
        key_of(&self.keys, &self.entries[index])
    }

    pub fn c_key(&self, index: usize) -> &CStr {
        CStr::from_bytes_until_nul(&self.keys.as_bytes()[self.entries[index].key.start as usize..]).unwrap_or_default()
    }

    pub fn find(&self, key: &str) -> Option<usize> {
        self.entries.binary_search_by_key(&key, |entry| key_of(&self.keys, entry)).ok()
    }

    pub fn tensor<'a>(&'a self, index: usize, origin: &'a Origin, file: &'a [u8], data_start: usize) -> Tensor<'a> {
        let entry = &self.entries[index];
        let rank = entry.rank as usize;
        let stored = if rank <= MAX_RANK { rank } else { 0 };
        let shape = &self.sizes[entry.first_size as usize..][..stored];
        let file_offset = data_start + entry.bytes.start;
        let bytes = &file[file_offset..][..entry.bytes.len()];
        Tensor { origin, key: self.key(index), element: entry.element, rank, shape, bytes, file_offset }
    }
}

/// What parsing a file gives.
pub struct Contents {
    pub table: Table,
    /// Where in the file the table's byte ranges count from. They lie within the file.
    pub data_start: usize,
    /// As in [`Origin`].
    pub swizzled_by: Option<&'static str>,
}
