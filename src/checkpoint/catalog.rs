//! Groups a model's keys into named weights, and describes a weight only if every key beside it is accounted for.
//!
//! Opening only groups. A descriptor is made when it is asked for, so that a weight costs a few words until then.

use super::memory::{self, narrow};
use super::message::Clipped;
use super::model::Model;
use super::scheme::dense::{self, ScaleKeys};
use super::scheme::parts::{Described, Parts, Scalar, Scheme};
use super::scheme::{self, gguf, siblings};
use super::settings::Reach;
use super::shape::Shape;
use crate::base::Result;
use std::ffi::CStr;
use std::sync::OnceLock;

/// In place of a tensor's index.
const NONE: u32 = u32::MAX;

struct Entry {
    /// None for a tensor that no scheme claims.
    scheme: Option<&'static Scheme>,
    /// That tensor, or the one with the scheme's mark.
    tensor: u32,
    /// The tensor of another entry with the same name.
    rival: u32,
    /// Where a scheme's name for it starts in [`Names`].
    name: u32,
    scalar: Scalar,
    /// A quantized weight's, once it has been asked for.
    shape: OnceLock<Box<[Shape; 1]>>,
}

impl Entry {
    fn new(scheme: Option<&'static Scheme>, tensor: u32) -> Self {
        Self { scheme, tensor, rival: NONE, name: 0, scalar: Scalar::default(), shape: OnceLock::new() }
    }

    /// The two pieces of a quantized weight's name.
    fn pieces<'a>(&self, model: &'a Model) -> Option<[&'a str; 2]> {
        let scheme = self.scheme?;
        Some([model.tensors.key(self.tensor as usize).strip_suffix(scheme.mark)?, scheme.name])
    }
}

/// The names of the quantized weights, each ending in a NUL. The others' names are their keys.
struct Names(String);

impl Names {
    fn new(model: &Model, entries: &mut [Entry]) -> Result<Self> {
        let bytes =
            entries.iter().filter_map(|entry| entry.pieces(model)).map(|[stem, end]| stem.len() + end.len() + 1);
        let mut names = memory::string(bytes.sum())?;
        for entry in entries {
            if let Some([stem, end]) = entry.pieces(model) {
                entry.name = narrow(names.len())?;
                names.extend([stem, end, "\0"]);
            }
        }
        Ok(Self(names))
    }

    fn of<'a>(&'a self, model: &'a Model, entry: &Entry) -> &'a str {
        let key = model.tensors.key(entry.tensor as usize);
        match entry.scheme {
            Some(scheme) => &self.0[entry.name as usize..][..key.len() - scheme.mark.len() + scheme.name.len()],
            None => key,
        }
    }
}

pub struct Catalog {
    /// Sorted by name.
    entries: Vec<Entry>,
    names: Names,
    /// For each tensor, the marked tensor of the weight that claims it.
    owners: Vec<u32>,
    scale_keys: ScaleKeys,
}

/// Offers every key to each scheme in turn. What none claims is an entry of its own.
fn claim(model: &Model, owners: &mut [u32]) -> Result<Vec<Entry>> {
    let tensors = &model.tensors;
    let mut entries = memory::list(tensors.len())?;
    let unused = Scalar::default();
    for scheme in scheme::all().filter(|_| tensors.gguf().is_none()) {
        for index in 0..tensors.len() {
            if owners[index] != NONE || !tensors.key(index).ends_with(scheme.mark) {
                continue;
            }
            let parts = Parts::new(model, scheme, index, &unused);
            if !(scheme.applies)(&parts) {
                continue;
            }
            let others = scheme.parts.iter().filter_map(|suffix| tensors.find([parts.stem, suffix]));
            for part in others.chain([index]) {
                if owners[part] == NONE {
                    owners[part] = index as u32;
                }
            }
            entries.push(Entry::new(Some(scheme), index as u32));
        }
    }
    entries.extend((0..).zip(&*owners).filter(|(_, owner)| **owner == NONE).map(|(index, _)| Entry::new(None, index)));
    Ok(entries)
}

impl Catalog {
    pub fn new(model: &Model) -> Result<Self> {
        let mut owners = memory::filled(model.tensors.len(), NONE)?;
        let mut entries = claim(model, &mut owners)?;
        let names = Names::new(model, &mut entries)?;
        // Names are stored in the schemes' order, so of two with one name the earlier scheme's comes first.
        entries.sort_unstable_by_key(|entry| (names.of(model, entry), entry.scheme.is_none(), entry.name));
        entries.dedup_by(|later, first| {
            let is_rival = names.of(model, later) == names.of(model, first);
            if is_rival {
                first.rival = later.tensor;
            }
            is_rival
        });
        Ok(Self { entries, names, owners, scale_keys: ScaleKeys::new(&model.tensors)? })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn name<'a>(&'a self, model: &'a Model, index: usize) -> &'a CStr {
        let entry = &self.entries[index];
        match entry.scheme {
            Some(_) => CStr::from_bytes_until_nul(&self.names.0.as_bytes()[entry.name as usize..]).unwrap_or_default(),
            None => model.tensors.c_key(entry.tensor as usize),
        }
    }

    pub fn find(&self, model: &Model, name: &str) -> Option<usize> {
        self.entries.binary_search_by_key(&name, |entry| self.names.of(model, entry)).ok()
    }

    /// The only way to a descriptor.
    pub fn describe(&self, model: &Model, index: usize) -> Result<Described> {
        let entry = &self.entries[index];
        let marked = entry.tensor as usize;
        if model.tensors.gguf().is_some() {
            return gguf::read(model.tensors.at(marked));
        }
        let Some(scheme) = entry.scheme else { return dense::read(model, &self.scale_keys, marked) };
        model.settings.check(Reach::Quantized)?;
        let mut parts = Parts::new(model, scheme, marked, &entry.scalar);
        parts.marked.usable()?;
        let described = (scheme.read)(&mut parts)?;
        self.account_for_keys(entry, &parts, &described.shape)?;
        model.settings.check_layer(marked, &parts.marked)?;
        Ok(described)
    }

    /// Each key beside a weight must have been read, or be harmless, or be another quantized weight's.
    fn account_for_keys(&self, entry: &Entry, parts: &Parts, shape: &[i64]) -> Result<()> {
        let tensors = &parts.model.tensors;
        let name = self.names.of(parts.model, entry);
        if entry.rival != NONE {
            let error = error!(
                Unsupported,
                "it and the key '{}' disagree on what '{}' is",
                Clipped(parts.marked.key),
                Clipped(name)
            );
            return Err(tensors.at(entry.rival as usize).blame(error));
        }
        for sibling in siblings::of(tensors, name) {
            let is_anothers = ![NONE, entry.tensor].contains(&self.owners[sibling.index]);
            if !(parts.taken().contains(&sibling.index) || is_anothers || sibling.is_harmless(tensors, shape)?) {
                return Err(siblings::refusal(&tensors.at(sibling.index), name));
            }
        }
        Ok(())
    }

    /// A weight's shape before it was quantized, at an address that lasts.
    pub fn shape<'a>(&'a self, model: &'a Model, index: usize) -> Result<&'a [i64]> {
        let entry = &self.entries[index];
        let shape = self.describe(model, index)?.shape;
        if entry.scheme.is_none() {
            return Ok(model.tensors.at(entry.tensor as usize).shape);
        }
        let boxed = memory::boxed(shape)?;
        Ok(&entry.shape.get_or_init(|| boxed)[0])
    }
}
