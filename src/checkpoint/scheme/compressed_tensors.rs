//! compressed-tensors' packed and integer weights. Its FP8 ones have the common keys of `scaled`.

use super::parts::{Described, Parts, Scheme};
use super::{ct_integers, fp4};
use crate::base::{DType, Result};
use crate::checkpoint::shape::Shape;
use crate::format;

pub const SCHEMES: &[Scheme] = &[
    Scheme {
        mark: ".weight_packed",
        name: ".weight",
        parts: &[".weight_scale", ".weight_global_scale", ".weight_shape", ".weight_zero_point", ".weight_g_idx"],
        applies: |parts| parts.marked.is_narrow() || parts.has_any_part(),
        read,
    },
    Scheme {
        mark: ".weight_scale",
        name: ".weight",
        parts: &[".weight", ".weight_zero_point", ".weight_g_idx"],
        applies: |parts| {
            let has_bytes = parts.peek(".weight").is_some_and(|codes| codes.is(DType::I8) && codes.rank == 2);
            has_bytes && parts.marked.is_among(DType::FLOATS)
        },
        read: ct_integers::bytes,
    },
];

fn read(parts: &mut Parts) -> Result<Described> {
    let codes = parts.marked;
    let foreign = |what: std::fmt::Arguments| {
        Err(codes
            .blame(error!(Unsupported, "it is compressed-tensors' packed {what}, which this library does not read")))
    };
    if codes.is(DType::I32) && codes.rank == 2 {
        return ct_integers::packed(parts);
    }
    if !codes.is(DType::U8) {
        return foreign(format_args!("{} form of the shape {:?}", codes.element, codes.shape));
    }
    let scales = parts.take(".weight_scale")?;
    let shape = Shape::of(codes.shape).widened(2);
    match scales.element.dtype {
        Some(DType::U8 | DType::E8M0) => fp4::mxfp4(shape, codes, scales),
        Some(DType::E4M3) => fp4::nvfp4(&format::CT_NVFP4, shape, codes, scales, parts.take(".weight_global_scale")?),
        _ => foreign(format_args!("form with {} scales", scales.element)),
    }
}
