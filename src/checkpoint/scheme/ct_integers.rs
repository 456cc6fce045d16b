//! compressed-tensors' integers: fields packed in words, or signed bytes, with a scale for each tile.

use super::descriptor;
use super::grouping::{self, Grouping};
use super::parts::{Described, Parts};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::{self, Layout, Plane};

/// pack-quantized.
pub fn packed(parts: &mut Parts) -> Result<Described> {
    let codes = parts.marked;
    let [rows, words] = codes.sides(&[DType::I32], "I32 [N, K * bits / 32]")?;
    let scales = parts.take(".weight_scale")?;
    let shape = parts.take(".weight_shape")?;
    let [stated_rows, cols] = stated_sides(&shape)?;
    let configured = parts.model.settings.integers.widths;
    let is_allowed = |&bits: &i64| configured == 0 || configured & (1 << bits) != 0;
    let fits = |&bits: &i64| (1..=32 * words).contains(&cols) && ceil_div(cols * bits, 32) == words;
    let mut widths = (1..=8).filter(is_allowed).filter(fits);
    let bits = widths.next().filter(|_| stated_rows == rows).unwrap_or(0);
    codes.expect(bits > 0, format_args!("codes of num_bits for its weight_shape, [{stated_rows}, {cols}]"))?;
    if let Some(other) = widths.next() {
        return Err(codes.blame(error!(Unsupported, "its num_bits may be {bits} or {other}, and either fits")));
    }
    read(parts, Layout { bits, ..Layout::matrix(&format::CT_PACKED, rows, cols, 0) }, codes, scales)
}

/// int-quantized and naive-quantized. The mark is on the scales.
pub fn bytes(parts: &mut Parts) -> Result<Described> {
    let codes = parts.take(".weight")?;
    let [rows, cols] = codes.sides(&[DType::I8], "I8 [N, K]")?;
    read(parts, Layout::matrix(&format::CT_INT8, rows, cols, 0), codes, parts.marked)
}

fn stated_sides(shape: &Tensor) -> Result<[i64; 2]> {
    let is_narrow = shape.is(DType::I32);
    shape.holding(if is_narrow { DType::I32 } else { DType::I64 }, 2)?;
    Ok([0, 1].map(|axis| match is_narrow {
        true => i32::from_le_bytes(shape.bytes.as_chunks().0[axis]).into(),
        false => i64::from_le_bytes(shape.bytes.as_chunks().0[axis]),
    }))
}

fn read<'a>(parts: &mut Parts<'a>, layout: Layout, codes: Tensor<'a>, scales: Tensor<'a>) -> Result<Described> {
    let Layout { rows, cols, .. } = layout;
    let grid = match *scales.shape {
        [] => [1, 1],
        [down] => [down, 1],
        [down, across] => [down, across],
        _ => [0, 0],
    };
    let is_grid = scales.is_among(DType::FLOATS) && !scales.bytes.is_empty() && grid[0] > 0;
    scales.expect(is_grid, format_args!("a matrix of floats"))?;
    let [block_rows, blocksize] = tile(parts, [rows, cols], grid, &scales)?;
    let index = group_index(parts, &layout)?;
    let grouping = index.map_or(Ok(Grouping::in_order(blocksize)), |index| Grouping::indexed(&index, cols, grid[1]))?;
    let zeros = zero_points(parts, layout.bits, grid)?;
    let zero_dtype = zeros.and_then(|zeros| zeros.element.dtype);
    let layout = grouping.apply(Layout { block_rows, scale_dtype: scales.element.dtype, zero_dtype, ..layout });
    let layout = descriptor::checked(&codes, Ok(layout))?;
    descriptor::over(layout, Shape::of(&[rows, cols]), |plane| match plane {
        Plane::Data => codes,
        Plane::Zeros => zeros.unwrap_or(scales),
        Plane::GroupIndex => index.unwrap_or(scales),
        _ => scales,
    })
}

/// The height and the width that share a scale. Only the strategy "block" needs the configuration.
fn tile(parts: &Parts, matrix: [i64; 2], grid: [i64; 2], scales: &Tensor) -> Result<[i64; 2]> {
    let tiles = parts.model.settings.integers.tiles.iter();
    let mut configured = tiles
        .filter(|tile| (0..2).all(|axis| tile[axis] > 0 && ceil_div(matrix[axis], tile[axis]) == grid[axis]))
        .map(|tile| [0, 1].map(|axis| tile[axis].min(matrix[axis])));
    if let Some(tile) = configured.next() {
        let Some(other) = configured.find(|&other| other != tile) else { return Ok(tile) };
        let error = error!(Unsupported, "block_structure gives both {tile:?} and {other:?}, and either fits");
        return Err(scales.blame(error));
    }
    let [rows, cols] = matrix;
    let fits = grid == [1, 1] || (grid[0] == rows && cols % grid[1] == 0);
    scales.expect(fits, format_args!("a scale for the whole of {matrix:?}, or each row, group or block_structure"))?;
    Ok([rows / grid[0], cols / grid[1]])
}

/// An index that holds -1 was never filled in. Only packed codes can have one.
fn group_index<'a>(parts: &mut Parts<'a>, layout: &Layout) -> Result<Option<Tensor<'a>>> {
    let index = parts.take_optional(".weight_g_idx", parts.model.settings.integers.may_reorder)?;
    let is_unfilled = |index: &Tensor| index.is(DType::I32) && grouping::entries(index).any(|group| group == -1);
    match index.filter(|index| !is_unfilled(index)) {
        Some(index) if layout.bits == 0 => {
            Err(index.blame(error!(Unsupported, "this library reads a group index only beside a weight_packed")))
        }
        index => Ok(index),
    }
}

/// Unpacked ones that are all 0 are a symmetric weight's. Any of another type are left for the catalog to refuse.
fn zero_points<'a>(parts: &mut Parts<'a>, bits: i64, [down, across]: [i64; 2]) -> Result<Option<Tensor<'a>>> {
    const SUFFIX: &str = ".weight_zero_point";
    match parts.peek(SUFFIX) {
        Some(zeros) if zeros.is(DType::I32) && bits > 0 => {
            zeros.shaped(DType::I32, &[ceil_div(down * bits, 32), across])?
        }
        Some(zeros) if zeros.is(DType::I8) && zeros.bytes.iter().any(|&byte| byte != 0) => {
            zeros.holding(DType::I8, down * across).map(drop)?
        }
        Some(_) => return Ok(None),
        None => {}
    }
    parts.take_optional(SUFFIX, parts.model.settings.integers.may_be_asymmetric)
}
