//! Codes under the weight's own name, with a key of scales beside them, as DeepSeek, transformers, Model Optimizer,
//! compressed-tensors and Quark store FP8 and FP4. The two tensors' types say which format it is.

use super::parts::{Described, Parts, Scheme};
use super::{fp4, fp8};
use crate::base::{DType, Result};
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format;

/// The parts are the codes, and NVFP4's tensor scale.
pub const SCHEMES: &[Scheme] = &[
    Scheme { mark: "_scale_inv", name: "", parts: &["", "_scale_2"], applies, read },
    Scheme { mark: "_scale", name: "", parts: &["", "_scale_2"], applies, read },
    // DeepSeek's own converter renames `weight_scale_inv` to this.
    Scheme { mark: ".scale", name: ".weight", parts: &[".weight", ".weight_scale_2"], applies, read },
    // Model Optimizer's stacks of experts.
    Scheme {
        mark: "_weight_scale",
        name: "",
        parts: &["", "_weight_scale_2"],
        applies,
        read: |parts| refuse_transposed(&parts.marked),
    },
];

/// Beside wide floats, a key such as `logit_scale` is a parameter of its own.
fn applies(parts: &Parts) -> bool {
    parts.peek(parts.scheme.parts[0]).is_some_and(|codes| codes.is_narrow())
}

fn refuse_transposed(scales: &Tensor) -> Result<Described> {
    Err(scales.blame(error!(Unsupported, "it scales a stack stored as [experts, K, N], which no kernel takes")))
}

/// Llama 4's experts are stored transposed, and a square stack's shapes do not show it.
fn is_transposed(parts: &Parts, codes: &Tensor) -> bool {
    let is_llama4 = ["gate_up_proj", "down_proj"]
        .iter()
        .any(|name| codes.key.strip_suffix(name).is_some_and(|module| module.ends_with("feed_forward.experts.")));
    codes.rank > 2 && parts.scheme.mark == "_scale" && (is_llama4 || parts.model.settings.transposes_stacks)
}

fn read(parts: &mut Parts) -> Result<Described> {
    use DType::{E4M3, E8M0, I8, U8};
    let scales = parts.marked;
    let codes = parts.take(parts.scheme.parts[0])?;
    if is_transposed(parts, &codes) {
        return refuse_transposed(&scales);
    }
    let has_block_scales = scales.element.bits == 8;
    if let Some(key) = codes.origin.swizzled_by.filter(|_| has_block_scales) {
        let why = "says that ComfyUI wrote it, with swizzled scales, which this library does not read";
        return Err(scales.blame(error!(Unsupported, "the file's '{key}' {why}")));
    }
    let unpacked = Shape::of(codes.shape).widened(2);
    match (codes.element.dtype, scales.element.dtype) {
        (Some(E4M3), _) => fp8::read(codes, scales, &parts.model.settings),
        (Some(U8), Some(E4M3)) => {
            fp4::nvfp4(&format::NVFP4, unpacked, codes, scales, parts.take(parts.scheme.parts[1])?)
        }
        (Some(U8 | I8), Some(U8 | E8M0)) if *Shape::of(scales.shape).widened(32) == *unpacked => {
            fp4::mxfp4(unpacked, codes, scales)
        }
        _ => Err(codes.blame(error!(
            Unsupported,
            "{} with {} scales is not a scheme that this library reads, at the shapes {:?} and {:?}",
            codes.element,
            scales.element,
            codes.shape,
            scales.shape
        ))),
    }
}
