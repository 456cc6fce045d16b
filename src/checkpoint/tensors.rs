//! The tensors of all of a model's files, as one list sorted by key.

use super::container::Container;
use super::memory::{self, narrow};
use super::tensor::Tensor;
use crate::base::Result;
use std::cmp::Ordering;
use std::ffi::CStr;
use std::ops::Range;

/// A key in two pieces. Joining them would take memory that follows the key's length.
pub type Pieces<'a> = [&'a str; 2];

pub fn compare(key: &str, [first, second]: Pieces) -> Ordering {
    let (head, tail) = key.as_bytes().split_at(first.len().min(key.len()));
    head.cmp(first.as_bytes()).then_with(|| tail.cmp(second.as_bytes()))
}

/// What follows `prefix` in `key`.
pub fn after<'a>(key: &'a str, [first, second]: Pieces) -> Option<&'a str> {
    key.strip_prefix(first)?.strip_prefix(second)
}

#[derive(Clone, Copy)]
struct Place {
    container: u32,
    entry: u32,
}

pub struct Tensors {
    containers: Vec<Container>,
    places: Vec<Place>,
}

impl Tensors {
    /// A key may be in several containers only if `is_listed(container, entry)` picks one of them.
    pub fn new(containers: Vec<Container>, is_listed: impl Fn(usize, usize) -> bool) -> Result<Self> {
        let mut places = memory::list(narrow(containers.iter().map(Container::len).sum())? as usize)?;
        for (container, index) in containers.iter().zip(0..) {
            places.extend((0..container.len() as u32).map(|entry| Place { container: index, entry }));
        }
        let tensor = |place: Place| containers[place.container as usize].tensor(place.entry as usize);
        let key = |place: Place| containers[place.container as usize].table.key(place.entry as usize);
        let listed = |place: Place| is_listed(place.container as usize, place.entry as usize);
        places.sort_unstable_by_key(|&place| (key(place), !listed(place), place.container));
        for copies in places.chunk_by(|&a, &b| key(a) == key(b)) {
            if let [first, second, ..] = *copies
                && listed(first) == listed(second)
            {
                return Err(tensor(first).blame(error!(Io, "it is in {} too", tensor(second).origin.path().display())));
            }
        }
        places.dedup_by_key(|place| key(*place));
        Ok(Self { containers, places })
    }

    pub fn containers(&self) -> &[Container] {
        &self.containers
    }

    /// The file with the model's metadata, if the model is in GGUF.
    pub fn gguf(&self) -> Option<&Container> {
        self.containers.first().filter(|first| first.metadata.is_some())
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    fn key_at(&self, place: Place) -> &str {
        self.containers[place.container as usize].table.key(place.entry as usize)
    }

    pub fn key(&self, index: usize) -> &str {
        self.key_at(self.places[index])
    }

    pub fn c_key(&self, index: usize) -> &CStr {
        let Place { container, entry } = self.places[index];
        self.containers[container as usize].table.c_key(entry as usize)
    }

    pub fn at(&self, index: usize) -> Tensor<'_> {
        let Place { container, entry } = self.places[index];
        self.containers[container as usize].tensor(entry as usize)
    }

    pub fn find(&self, key: Pieces) -> Option<usize> {
        self.places.binary_search_by(|&place| compare(self.key_at(place), key)).ok()
    }

    pub fn get(&self, key: Pieces) -> Option<Tensor<'_>> {
        self.find(key).map(|index| self.at(index))
    }

    /// The indices of the keys that start with `prefix`.
    pub fn range_under(&self, prefix: Pieces) -> Range<usize> {
        let first = self.places.partition_point(|&place| compare(self.key_at(place), prefix).is_lt());
        first..first + self.places[first..].partition_point(|&place| after(self.key_at(place), prefix).is_some())
    }

    /// Each of those, with the rest of its key.
    pub fn under<'a>(&'a self, prefix: Pieces) -> impl Iterator<Item = (usize, &'a str)> + use<'a> {
        let shared = prefix[0].len() + prefix[1].len();
        self.range_under(prefix).map(move |index| (index, &self.key(index)[shared..]))
    }
}
