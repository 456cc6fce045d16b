//! The keys that stand beside a weight, and which of them are known to leave it as it is.

use crate::base::{DType, Error, Result};
use crate::checkpoint::json::Json;
use crate::checkpoint::message::Clipped;
use crate::checkpoint::tensor::Tensor;
use crate::checkpoint::tensors::Tensors;

/// A layer's keys that say how to quantize its activations, or the keys and values that it writes to a cache.
pub const ACTIVATION_KEYS: &[&str] = &[
    "input_scale",
    "input_scale_ub",
    "input_global_scale",
    "input_zero_point",
    "input_quantizer._amax",
    "output_scale",
    "output_global_scale",
    "output_zero_point",
    "output_quantizer._amax",
    "activation_scale",
    "act_scale",
    "scale_input",
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "prob_scale",
];

/// Others that are no part of the product with the weight. The last is a record of calibration.
const UNRELATED_KEYS: &[&str] =
    &["bias", "bias_scale", "k_bias", "v_bias", "e_score_correction_bias", "weight_quantizer._amax"];

pub struct Sibling<'a> {
    pub index: usize,
    /// Its key, after what it shares with the weight's name.
    pub role: &'a str,
}

/// Everything in the layer of a `P.weight`, its child modules too. For another name W, as a stack of experts has, the
/// keys `W.*`, and those `W_*` that are no other module's.
pub fn of<'a>(tensors: &'a Tensors, name: &'a str) -> impl Iterator<Item = Sibling<'a>> {
    let layer = name.strip_suffix(".weight");
    let dotted = tensors.under([layer.unwrap_or(name), "."]);
    let suffixed = layer.is_none().then(|| tensors.under([name, "_"]).filter(|(_, role)| !role.contains('.')));
    dotted.chain(suffixed.into_iter().flatten()).map(|(index, role)| Sibling { index, role })
}

impl Sibling<'_> {
    /// Whether a weight of this shape is the same with it and without.
    pub fn is_harmless(&self, tensors: &Tensors, shape: &[i64]) -> Result<bool> {
        let tensor = tensors.at(self.index);
        Ok(match self.role {
            "weight_zero_point" | "zero_point" => tensor.bytes.iter().all(|&byte| byte == 0),
            "weight_shape" => spells(&tensor, shape),
            "comfy_quant" => marks_plain_fp8(&tensor)?,
            role => ACTIVATION_KEYS.contains(&role) || UNRELATED_KEYS.contains(&role),
        })
    }
}

fn spells(tensor: &Tensor, shape: &[i64]) -> bool {
    let sizes = tensor.bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
    tensor.is(DType::I64) && sizes.eq(shape.iter().copied())
}

/// ComfyUI's mark is JSON. Its other formats swizzle their scales, and its other fields may rotate.
fn marks_plain_fp8(tensor: &Tensor) -> Result<bool> {
    let Ok(mark) = Json::object(tensor.bytes) else { return Ok(false) };
    let mut is_plain = true;
    mark.members(|key, value| {
        is_plain &= key.is("full_precision_matrix_mult") || (key.is("format") && value.is("float8_e4m3fn"));
        Ok(())
    })?;
    Ok(is_plain)
}

/// The refusal of the weight `name` on account of a key.
pub fn refusal(key: &Tensor, name: &str) -> Error {
    key.blame(error!(Unsupported, "it may change the weight '{}', and this library does not apply it", Clipped(name)))
}
