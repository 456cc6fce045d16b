//! gpt-oss's MXFP4, whose codes have an axis for the 16 bytes of a block.

use super::fp4;
use super::parts::{Described, Parts, Scheme};
use crate::base::{DType, Result};
use crate::checkpoint::shape::Shape;

pub const SCHEMES: &[Scheme] = &[
    Scheme { mark: "_blocks", name: "", parts: &["_scales"], applies, read },
    Scheme { mark: ".blocks", name: "", parts: &[".scales"], applies, read },
];

fn applies(parts: &Parts) -> bool {
    parts.marked.is(DType::U8)
}

fn read(parts: &mut Parts) -> Result<Described> {
    let blocks = parts.marked;
    let scales = parts.take(parts.scheme.parts[0])?;
    let groups = blocks.shape.strip_suffix(&[16]).unwrap_or_default();
    blocks.expect(!groups.is_empty(), format_args!("[..., K/32, 16]"))?;
    fp4::mxfp4(Shape::of(groups).widened(32), blocks, scales)
}
