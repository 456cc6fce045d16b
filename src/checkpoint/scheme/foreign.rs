//! Schemes that this library does not read, so that each is refused under its own name and its weight's.

use super::parts::{Described, Parts, Scheme};
use crate::base::Result;

/// Alone, a key such as `biases` is just a tensor with that name, so one of the other parts must be there too.
const fn layer(
    mark: &'static str,
    parts: &'static [&'static str],
    read: fn(&mut Parts) -> Result<Described>,
) -> Scheme {
    Scheme { mark, name: ".weight", parts, applies: |parts| parts.has_any_part(), read }
}

pub const SCHEMES: &[Scheme] = &[
    layer(".W_q", &[".scale", ".zero"], |parts| refuse(parts, "HQQ")),
    layer(".biases", &[".weight", ".scales"], |parts| refuse(parts, "MLX")),
    layer(".q_weight", &[".q_scale", ".q_scale_max", ".q_groups", ".q_invperm"], |parts| refuse(parts, "EXL2")),
    layer(".trellis", &[".suh", ".svh"], |parts| refuse(parts, "EXL3")),
    layer("._weight_qdata", &["._weight_scale", "._weight_zero_point"], |parts| refuse(parts, "torchao")),
    layer(".weight._data", &[".weight._scale", ".weight._shift"], |parts| refuse(parts, "Quanto")),
    layer(".bitmask", &[".compressed", ".shape", ".row_offsets"], |parts| refuse(parts, "compressed-tensors' sparse")),
];

fn refuse(parts: &Parts, scheme: &str) -> Result<Described> {
    Err(parts.marked.blame(error!(Unsupported, "it belongs to the {scheme} scheme, which this library does not read")))
}
