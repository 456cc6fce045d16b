//! Groups a model's keys into weights, by the names that each quantization scheme gives its parts.

use super::file::Tensor;
use crate::base::{Error, Result, Status, extent};
use crate::format::{self, Format, Layout, Plane, PlanePointer, Weight};
use safetensors::Dtype;
use std::collections::BTreeMap;

pub struct Entry {
    pub weight: Weight,
    pub shape: Vec<i64>,
    /// The nested offset is stored as text, so the descriptor points here.
    pub(super) _offset: Option<Box<[f32]>>,
}

/// A scheme: if the key is one of its own, it takes all of that weight's keys, and gives the weight with its name.
pub type Claim = fn(&mut Keys, &str) -> Option<(String, Result<Entry>)>;

pub struct Keys {
    /// Those that no weight has claimed yet.
    tensors: BTreeMap<String, Tensor>,
    pub fp8_block: Option<[i64; 2]>,
}

impl Keys {
    pub fn new(tensors: BTreeMap<String, Tensor>, fp8_block: Option<[i64; 2]>) -> Self {
        Self { tensors, fp8_block }
    }

    /// Offers every key to each scheme in turn. What none claims is a dense weight.
    pub fn into_weights(mut self, schemes: &[Claim]) -> BTreeMap<String, Result<Entry>> {
        let mut weights = BTreeMap::new();
        let keys: Vec<String> = self.tensors.keys().cloned().collect();
        for claim in schemes {
            weights.extend(keys.iter().filter_map(|key| if self.has(key) { claim(&mut self, key) } else { None }));
        }
        for (key, tensor) in self.tensors {
            weights.entry(key).or_insert_with(|| dense(&tensor));
        }
        weights
    }

    pub fn has(&self, key: &str) -> bool {
        self.tensors.contains_key(key)
    }

    pub fn dtype(&self, key: &str) -> Option<Dtype> {
        self.tensors.get(key).map(|tensor| tensor.dtype)
    }

    pub fn take(&mut self, key: &str) -> Option<Tensor> {
        self.tensors.remove(key)
    }

    /// Takes a key that `owner` needs.
    pub fn take_for(&mut self, owner: &Tensor, key: &str) -> Result<Tensor> {
        self.take(key).ok_or_else(|| owner.blame(error!(Io, "it needs the key '{key}', which is missing")))
    }
}

/// A layout for `shape`: the last axis is the columns, the one before it the rows, and the rest the experts.
pub fn layout(format: &'static Format, shape: &[i64], blocksize: i64) -> Result<Layout> {
    shape.iter().try_for_each(|&size| extent::count("a size", size).map(drop))?;
    Ok(match *shape {
        [] => Layout::matrix(format, 1, 1, blocksize),
        [cols] => Layout::matrix(format, 1, cols, blocksize),
        [rows, cols] => Layout::matrix(format, rows, cols, blocksize),
        [ref stack @ .., rows, cols] => {
            let experts = stack.iter().try_fold(1, |count, &size| extent::product("the shape", count, size))?;
            Layout { experts, ..Layout::matrix(format, if experts == 0 { 0 } else { rows }, cols, blocksize) }
        }
    })
}

/// Blames a file's tensor for a layout that would have been the caller's mistake.
pub fn checked(owner: &Tensor, layout: Result<Layout>) -> Result<Layout> {
    let as_io = |error: Error| {
        if error.status == Status::InvalidArgument { Error { status: Status::Io, ..error } } else { error }
    };
    layout.and_then(Layout::checked).map_err(|error| owner.blame(as_io(error)))
}

/// A weight whose experts lie one after another. `plane` gives each plane's start, and whether all experts share it.
pub fn stacked(layout: Layout, plane: impl Fn(Plane) -> (*const u8, bool)) -> Result<Weight> {
    Weight::new(layout, |which| {
        let (start, shared) = plane(which);
        PlanePointer { expert_stride: if shared { 0 } else { layout.elements(which) }, ..PlanePointer::at(start) }
    })
}

fn dense(tensor: &Tensor) -> Result<Entry> {
    let dtype = Some(tensor.element_type()?);
    let layout = checked(tensor, layout(&format::DENSE, &tensor.shape, 0).map(|layout| Layout { dtype, ..layout }))?;
    Ok(Entry { weight: stacked(layout, |_| (tensor.bytes.cast(), false))?, shape: tensor.shape.clone(), _offset: None })
}
