//! Tensors that no scheme claims. One is handed out as plain values only if nothing suggests that it holds codes.

use super::descriptor;
use super::parts::Described;
use super::siblings::{self, ACTIVATION_KEYS};
use crate::base::{DType, Result};
use crate::checkpoint::memory;
use crate::checkpoint::model::Model;
use crate::checkpoint::settings::Reach;
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::checkpoint::tensors::{self, Pieces, Tensors};
use crate::format::{self, Layout};

/// What the last part of a key has in it if the key says how to decode another.
const SCALE_WORDS: &[&str] = &["scale", "zero", "absmax", "codebook", "quant_map", "quant_state", "comfy_quant", "SCB"];

/// The same for a key that holds a weight.
const WEIGHT_WORDS: &[&str] = &["weight", "qdata", "codes", "W_q"];

/// Keys of a layer that change even a weight of wide floats, besides those named after the weight.
const LAYER_SCALES: &[&str] = &[".pre_quant_scale", ".input_quantizer._pre_quant_scale", ".scale_weight"];

/// A key's module, with its dot, and its last part.
fn split(key: &str) -> (&str, &str) {
    key.split_at(key.rfind('.').map_or(0, |dot| dot + 1))
}

fn has_word(key: &str, words: &[&str]) -> bool {
    let (_, leaf) = split(key);
    words.iter().any(|word| leaf.contains(word))
}

/// The indices of the keys that look like a weight's scales, so that a module of many tensors is searched quickly.
pub struct ScaleKeys(Vec<u32>);

impl ScaleKeys {
    pub fn new(tensors: &Tensors) -> Result<Self> {
        let is_scale = |key| has_word(key, SCALE_WORDS) && !ACTIVATION_KEYS.contains(&split(key).1);
        memory::collected((0..tensors.len() as u32).filter(|&index| is_scale(tensors.key(index as usize)))).map(Self)
    }

    /// The first that is `prefix` and one more part of a key.
    fn under<'a>(&self, tensors: &'a Tensors, prefix: Pieces) -> Option<Tensor<'a>> {
        let key = |index: u32| tensors.key(index as usize);
        let first = self.0.partition_point(|&index| tensors::compare(key(index), prefix).is_lt());
        let mut rests = self.0[first..].iter().map_while(|&index| Some((index, tensors::after(key(index), prefix)?)));
        rests.find(|(_, rest)| !rest.contains('.')).map(|(index, _)| tensors.at(index as usize))
    }

    /// One that is named after this key.
    fn of<'a>(&self, tensors: &'a Tensors, key: &str) -> Option<Tensor<'a>> {
        self.under(tensors, [key, "_"]).or_else(|| self.under(tensors, [key, "."]))
    }
}

pub fn read(model: &Model, scale_keys: &ScaleKeys, index: usize) -> Result<Described> {
    let tensor = model.tensors.at(index).usable()?;
    model.settings.check(if tensor.rank < 2 { Reach::Everything } else { Reach::Matrices })?;
    let dtype = Some(tensor.dtype()?);
    if !has_word(tensor.key, SCALE_WORDS) {
        let check = if tensor.is_narrow() { check_narrow } else { check_wide };
        check(model, scale_keys, &tensor)?;
    }
    let layout = descriptor::layout(&format::DENSE, tensor.shape, 0).map(|layout| Layout { dtype, ..layout });
    let weight = descriptor::stacked(descriptor::checked(&tensor, layout)?, |_| (tensor.bytes.as_ptr(), false))?;
    Ok(Described { weight, shape: Shape::of(tensor.shape) })
}

fn check_wide(model: &Model, scale_keys: &ScaleKeys, tensor: &Tensor) -> Result<()> {
    let tensors = &model.tensors;
    let any_of = |stem, suffixes: &[&str]| suffixes.iter().find_map(|suffix| tensors.get([stem, suffix]));
    let scale = match tensor.key.strip_suffix(".weight") {
        _ if tensor.rank < 2 => None,
        Some(layer) => scale_keys.of(tensors, tensor.key).or_else(|| any_of(layer, LAYER_SCALES)),
        // Here a key such as `logit_scale` is a parameter of its own.
        None => any_of(tensor.key, &["_scale_inv", "_weight_scale"]),
    };
    if let Some(scale) = scale {
        return Err(siblings::refusal(&scale, tensor.key));
    }
    // bitsandbytes stores its codes as one column, in any type.
    let may_be_packed = model.settings.is_quantized
        && matches!(tensor.shape, [rows, 1] if *rows > 1)
        && tensor.key.ends_with(".weight");
    if may_be_packed { check_no_shard_is_absent(model, tensor) } else { Ok(()) }
}

fn check_narrow(model: &Model, scale_keys: &ScaleKeys, tensor: &Tensor) -> Result<()> {
    let tensors = &model.tensors;
    let (module, leaf) = split(tensor.key);
    let is_weight = has_word(leaf, WEIGHT_WORDS);
    let is_matrix = tensor.rank >= 2;
    let mut scale = scale_keys.of(tensors, tensor.key);
    if is_weight || (is_matrix && !module.is_empty()) {
        scale = scale.or_else(|| scale_keys.under(tensors, [module, ""]));
    }
    if tensor.key.ends_with(".weight") {
        let mut others = siblings::of(tensors, tensor.key).filter(|other| !["weight", "bias"].contains(&other.role));
        if is_matrix {
            check_no_shard_is_absent(model, tensor)?;
        }
        scale = scale.or_else(|| others.next().map(|other| tensors.at(other.index)));
    }
    if let Some(scale) = scale {
        return Err(siblings::refusal(&scale, tensor.key));
    }
    if !is_matrix || !(is_weight || tensor.element.bits <= 8) {
        return Ok(());
    }
    check_no_shard_is_absent(model, tensor)?;
    // An attention mask is often a matrix of bytes.
    if model.settings.is_quantized && (is_weight || !tensor.is(DType::U8)) {
        let why = "and the configuration says that the model is quantized, but no key holds its scales";
        return Err(tensor.blame(error!(Unsupported, "it is {}, {why}", tensor.element)));
    }
    Ok(())
}

fn check_no_shard_is_absent(model: &Model, tensor: &Tensor) -> Result<()> {
    match &model.absent {
        Some(absent) => Err(tensor.blame(error!(Unsupported, "it may hold codes whose scales are missing: {absent}"))),
        None => Ok(()),
    }
}
