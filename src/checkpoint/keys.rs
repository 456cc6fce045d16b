//! Groups a model's keys into weights, by the names that each quantization scheme gives its parts.

use super::file::Tensor;
use super::{Entry, bitsandbytes, block_floats};
use crate::base::{Error, Format, Result, Status, extent};
use crate::ops::weight::{Buffer, Layout, Plane, Weight};
use safetensors::Dtype;
use std::collections::BTreeMap;

/// A scheme that the library lacks: the part that gives it away, and the other parts of the same layer.
const FOREIGN: [(&str, &str, &[&str]); 6] = [
    (".qweight", "GPTQ or AWQ", &[".qzeros", ".scales", ".g_idx"]),
    (".SCB", "bitsandbytes' LLM.int8", &[".weight", ".weight_format"]),
    (
        ".weight_packed",
        "compressed-tensors' packed",
        &[".weight_scale", ".weight_shape", ".weight_zero_point", ".weight_global_scale", ".weight_g_idx"],
    ),
    (".W_q", "HQQ", &[".scale", ".zero"]),
    (".biases", "MLX", &[".weight", ".scales"]),
    (".q_weight", "EXL2", &[".q_scale", ".q_scale_max", ".q_groups", ".q_invperm"]),
];

pub struct Keys {
    /// Those that no weight has claimed yet.
    tensors: BTreeMap<String, Tensor>,
    pub fp8_block: Option<[i64; 2]>,
}

impl Keys {
    pub fn new(tensors: BTreeMap<String, Tensor>, fp8_block: Option<[i64; 2]>) -> Self {
        Self { tensors, fp8_block }
    }

    pub fn into_weights(mut self) -> BTreeMap<String, Result<Entry>> {
        let mut weights = BTreeMap::new();
        let keys: Vec<String> = self.tensors.keys().cloned().collect();
        for claim in [Self::foreign, bitsandbytes::claim, bitsandbytes::claim_orphan, block_floats::claim] {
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

    fn foreign(&mut self, key: &str) -> Option<(String, Result<Entry>)> {
        let (layer, scheme, parts) =
            FOREIGN.iter().find_map(|(mark, scheme, parts)| Some((key.strip_suffix(mark)?, scheme, parts)))?;
        // Alone, a key such as `biases` is just a tensor with that name.
        let parts: Vec<Tensor> = parts.iter().filter_map(|part| self.take(&format!("{layer}{part}"))).collect();
        let marker = if parts.is_empty() { None } else { self.take(key) }?;
        let error = error!(Unsupported, "it belongs to the {scheme} scheme, which this library does not read");
        Some((format!("{layer}.weight"), Err(marker.blame(error))))
    }
}

/// A layout for `shape`: the last axis is the columns, the one before it the rows, and the rest the experts.
pub fn layout(format: Format, shape: &[i64], blocksize: i64) -> Result<Layout> {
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
        Buffer { expert_stride: if shared { 0 } else { layout.elements(which) }, ..Buffer::at(start) }
    })
}

fn dense(tensor: &Tensor) -> Result<Entry> {
    let dtype = Some(tensor.element_type()?);
    let layout = checked(tensor, layout(Format::Dense, &tensor.shape, 0).map(|layout| Layout { dtype, ..layout }))?;
    Ok(Entry { weight: stacked(layout, |_| (tensor.bytes.cast(), false))?, shape: tensor.shape.clone(), _offset: None })
}
