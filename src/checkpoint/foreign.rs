//! Recognizes the schemes that this library does not read, so that their parts do not pass for dense weights.

use super::file::Tensor;
use super::keys::{Entry, Keys};
use crate::base::Result;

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

pub fn claim(keys: &mut Keys, key: &str) -> Option<(String, Result<Entry>)> {
    let (layer, scheme, parts) =
        FOREIGN.iter().find_map(|(mark, scheme, parts)| Some((key.strip_suffix(mark)?, scheme, parts)))?;
    // Alone, a key such as `biases` is just a tensor with that name.
    let parts: Vec<Tensor> = parts.iter().filter_map(|part| keys.take(&format!("{layer}{part}"))).collect();
    let marker = if parts.is_empty() { None } else { keys.take(key) }?;
    let error = error!(Unsupported, "it belongs to the {scheme} scheme, which this library does not read");
    Some((format!("{layer}.weight"), Err(marker.blame(error))))
}
