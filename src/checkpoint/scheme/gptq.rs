//! GPTQ and AWQ, which share their keys. The configuration says which layout those have, and the shapes say the rest.

use super::descriptor;
use super::grouping::Grouping;
use super::parts::{Described, Parts, Scheme};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::checkpoint::settings::Method;
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::{self, Layout, Plane};

pub const SCHEMES: &[Scheme] = &[Scheme {
    mark: ".qweight",
    name: ".weight",
    parts: &[".qzeros", ".scales", ".g_idx"],
    applies: |parts| parts.has_any_part(),
    read,
}];

const GPTQ_WIDTHS: [i64; 4] = [2, 3, 4, 8];
const AWQ_WIDTH: i64 = 4;

/// The tensors that both methods have, with the sides of `scales`.
struct Stored<'a> {
    codes: Tensor<'a>,
    zeros: Tensor<'a>,
    scales: Tensor<'a>,
    groups: i64,
    rows: i64,
}

fn read(parts: &mut Parts) -> Result<Described> {
    let codes = parts.marked;
    let Some(method) = parts.model.settings.integers.method else {
        let why = "and no config.json or quantize_config.json says in which layout";
        return Err(codes.blame(error!(Unsupported, "it belongs to the GPTQ or AWQ scheme, {why}")));
    };
    if !codes.is(DType::I32) || codes.rank != 2 {
        let Tensor { element, shape, .. } = codes;
        return Err(codes.blame(error!(Unsupported, "it is {element} {shape:?}; this library reads a matrix of I32")));
    }
    let scales = parts.take(".scales")?;
    let [groups, rows] = scales.sides(DType::FLOATS, "floats of the shape [groups, N]")?;
    let stored = Stored { codes, zeros: parts.take(".qzeros")?, scales, groups, rows };
    let (layout, index) = match method {
        Method::Gptq => gptq(parts, &stored)?,
        Method::Awq => (awq(&stored)?, None),
    };
    let layout = descriptor::checked(&codes, Ok(Layout { scale_dtype: scales.element.dtype, ..layout }))?;
    stored.zeros.shaped(DType::I32, &[groups, ceil_div(rows * layout.bits, 32)])?;
    descriptor::over(layout, Shape::of(&[rows, layout.cols]), |plane| match plane {
        Plane::Data => codes,
        Plane::Zeros => stored.zeros,
        Plane::GroupIndex => index.unwrap_or(codes),
        _ => scales,
    })
}

fn awq(stored: &Stored) -> Result<Layout> {
    let Stored { codes, scales, groups, rows, .. } = *stored;
    let [cols, _] = codes.sides(&[DType::I32], "I32 [K, N/8]")?;
    codes.shaped(DType::I32, &[cols, ceil_div(rows * AWQ_WIDTH, 32)])?;
    scales.expect(cols % groups == 0, format_args!("a number of groups that divides its {cols} columns"))?;
    Ok(Layout { bits: AWQ_WIDTH, ..Layout::matrix(&format::AWQ, rows, cols, cols / groups) })
}

/// `dynamic` may give each layer a width and a group size of its own, so both come from the tensors where they can.
fn gptq<'a>(parts: &mut Parts<'a>, stored: &Stored) -> Result<(Layout, Option<Tensor<'a>>)> {
    let Stored { codes, zeros, groups, rows, .. } = *stored;
    let settings = &parts.model.settings.integers;
    let index = parts.take_optional(".g_idx", settings.may_reorder)?;
    let [words, _] = codes.sides(&[DType::I32], "I32 [K * bits / 32, N]")?;
    codes.shaped(DType::I32, &[words, rows])?;
    let (witness, bits_in_all, fields) = match index {
        Some(index) => (index, 32 * words, index.bytes.len() as i64 / DType::I32.size()),
        None => (zeros, 32 * zeros.sides(&[DType::I32], "I32 [groups, N * bits / 32]")?[1], rows),
    };
    let bits = bits_in_all.checked_div(fields).filter(|&bits| bits > 0 && bits * fields == bits_in_all);
    let bits = bits.filter(|bits| 32 * words % bits == 0).unwrap_or(0);
    witness.expect(bits > 0, format_args!("a size that gives the codes of {:?} a whole width", codes.shape))?;
    if !GPTQ_WIDTHS.contains(&bits) {
        return Err(codes.blame(error!(Unsupported, "its codes have {bits} bits; this library reads {GPTQ_WIDTHS:?}")));
    }
    let cols = 32 * words / bits;
    let grouping = match index {
        Some(index) => Grouping::indexed(&index, cols, groups)?,
        None => Grouping::in_order(group_size(stored, cols, settings.group_size)?),
    };
    let format = if settings.is_gptq_v2 == Some(true) { &format::GPTQ_V2 } else { &format::GPTQ };
    Ok((grouping.apply(Layout { bits, ..Layout::matrix(format, rows, cols, 0) }), index))
}

/// The last group may be short, so the shapes are enough only where the configuration's size is not this layer's.
fn group_size(stored: &Stored, cols: i64, configured: Option<i64>) -> Result<i64> {
    let groups = stored.groups;
    let size = configured.filter(|&size| ceil_div(cols, size) == groups).unwrap_or(cols / groups);
    let fits = Some(size) == configured || cols % groups == 0;
    stored.scales.expect(fits, format_args!("a row for each group_size of its {cols} columns, or a g_idx"))?;
    Ok(size)
}
