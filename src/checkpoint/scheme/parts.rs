//! What a scheme is, and the keys of one weight as it takes them.

use crate::base::{Error, Result};
use crate::checkpoint::message::Clipped;
use crate::checkpoint::model::Model;
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::Weight;
use std::sync::atomic::{AtomicU32, Ordering};

/// The most keys that one weight is made of.
const MAX_PARTS: usize = 8;

/// One way to name a weight's parts. Each of its keys is the same stem with a suffix.
pub struct Scheme {
    /// The suffix of the key that gives the weight away.
    pub mark: &'static str,
    /// The suffix of the weight's name.
    pub name: &'static str,
    /// The suffixes of its other keys, which are then not listed as weights of their own.
    pub parts: &'static [&'static str],
    /// Whether a key with the mark really is one of this scheme's. It sees headers only.
    pub applies: fn(&Parts) -> bool,
    /// Describes the weight. Any key that it does not take must be harmless, or the weight is refused.
    pub read: fn(&mut Parts) -> Result<Described>,
}

pub struct Described {
    pub weight: Weight,
    /// Before it was quantized.
    pub shape: Shape,
}

/// An f32 that a file stores as text, at an address that a descriptor can point to.
#[derive(Default)]
pub struct Scalar(AtomicU32);

impl Scalar {
    /// Every call gives the same value, so only the first writes, and no reader of the address races with it.
    pub fn keep(&self, value: f32) -> *const u8 {
        let _ = self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, |bits| {
            (bits != value.to_bits()).then_some(value.to_bits())
        });
        self.0.as_ptr().cast()
    }
}

pub struct Parts<'a> {
    pub model: &'a Model,
    pub scheme: &'static Scheme,
    pub stem: &'a str,
    /// The tensor whose key has the mark. It counts as taken.
    pub marked: Tensor<'a>,
    pub scalar: &'a Scalar,
    taken: [usize; MAX_PARTS],
    taken_count: usize,
}

impl<'a> Parts<'a> {
    /// The key of tensor number `marked` ends in the scheme's mark.
    pub fn new(model: &'a Model, scheme: &'static Scheme, marked: usize, scalar: &'a Scalar) -> Self {
        let tensor = model.tensors.at(marked);
        let stem = &tensor.key[..tensor.key.len() - scheme.mark.len()];
        Self { model, scheme, stem, marked: tensor, scalar, taken: [marked; MAX_PARTS], taken_count: 1 }
    }

    /// Looks at a key without accounting for it.
    pub fn peek(&self, suffix: &str) -> Option<Tensor<'a>> {
        self.model.tensors.get([self.stem, suffix])
    }

    pub fn has_any_part(&self) -> bool {
        self.scheme.parts.iter().any(|suffix| self.peek(suffix).is_some())
    }

    /// Takes a key that the weight needs.
    pub fn take(&mut self, suffix: &str) -> Result<Tensor<'a>> {
        let index = self.model.tensors.find([self.stem, suffix]).ok_or_else(|| self.missing(suffix))?;
        self.taken[self.taken_count] = index;
        self.taken_count += 1;
        self.model.tensors.at(index).usable()
    }

    /// Takes a key that the weight can do without. If the configuration leads one to expect it, or there is none, it may
    /// instead be in an absent shard.
    pub fn take_optional(&mut self, suffix: &str, is_expected: bool) -> Result<Option<Tensor<'a>>> {
        let may_be_elsewhere = self.model.absent.is_some() && (is_expected || !self.model.settings.is_quantized);
        if self.peek(suffix).is_some() || may_be_elsewhere { self.take(suffix).map(Some) } else { Ok(None) }
    }

    /// The indices of the tensors that were taken.
    pub fn taken(&self) -> &[usize] {
        &self.taken[..self.taken_count]
    }

    pub fn missing(&self, suffix: &str) -> Error {
        let stem = Clipped(self.stem);
        self.marked.blame(match &self.model.absent {
            Some(absent) => error!(Io, "it needs the key '{stem}{suffix}', which is missing; {absent}"),
            None => error!(Io, "it needs the key '{stem}{suffix}', which is missing"),
        })
    }
}
