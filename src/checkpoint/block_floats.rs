//! FP8 blocks (DeepSeek-V3 and its relatives), MXFP4 (gpt-oss) and NVFP4 (Model Optimizer).

use super::file::Tensor;
use super::keys::{self, Entry, Keys};
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::format::{self, Layout, Plane};
use safetensors::Dtype;

/// Claims the weight that `key` is the MXFP4 blocks of, or the FP8 or NVFP4 scales of.
pub fn claim(keys: &mut Keys, key: &str) -> Option<(String, Result<Entry>)> {
    if let Some(stem) = key.strip_suffix("blocks").filter(|_| keys.dtype(key) == Some(Dtype::U8)) {
        let (name, blocks) = (stem.strip_suffix(['.', '_'])?, keys.take(key)?);
        let scales = keys.take_for(&blocks, &format!("{stem}scales"));
        return Some((name.to_owned(), scales.and_then(|scales| mxfp4(&blocks, &scales))));
    }
    let name = match key.strip_suffix(".scale") {
        // DeepSeek's own converter renames `weight_scale_inv` to this.
        Some(layer) => Some(format!("{layer}.weight")).filter(|name| keys.dtype(name) == Some(Dtype::F8_E4M3))?,
        None => key.strip_suffix("_scale_inv").or(key.strip_suffix("_scale"))?.to_owned(),
    };
    // Beside wide floats, a key such as `logit_scale` is a parameter of its own.
    let stored = keys.dtype(&name).filter(|dtype| dtype.bitsize() <= 8 || matches!(dtype, Dtype::I32 | Dtype::U32))?;
    let (data, scales) = (keys.take(&name)?, keys.take(key)?);
    let entry = match stored {
        Dtype::F8_E4M3 => fp8(&data, &scales, keys.fp8_block),
        Dtype::U8 if scales.dtype == Dtype::F8_E4M3 => keys
            .take_for(&data, &format!("{name}_scale_2"))
            .and_then(|tensor_scale| nvfp4(&data, &scales, &tensor_scale)),
        _ => Err(data.blame(error!(
            Unsupported,
            "{stored} with {} scales is not a scheme that this library reads", scales.dtype
        ))),
    };
    Some((name, entry))
}

/// `shape` with its last axis multiplied.
fn widened(shape: &[i64], factor: i64) -> Vec<i64> {
    let mut shape = shape.to_vec();
    shape.iter_mut().last().into_iter().for_each(|cols| *cols = cols.saturating_mul(factor));
    shape
}

fn entry(
    layout: Layout,
    shape: Vec<i64>,
    data: &Tensor,
    scales: &Tensor,
    tensor_scale: Option<&Tensor>,
) -> Result<Entry> {
    let weight = keys::stacked(layout, |plane| {
        let tensor = if plane == Plane::Data {
            data
        } else {
            tensor_scale.filter(|_| plane == Plane::TensorScale).unwrap_or(scales)
        };
        (tensor.bytes.cast(), tensor.bytes.len() as i64 == layout.element_size(plane))
    })?;
    Ok(Entry { weight, shape, _offset: None })
}

fn mxfp4(blocks: &Tensor, scales: &Tensor) -> Result<Entry> {
    let groups = blocks.shape.strip_suffix(&[16]).unwrap_or_default();
    blocks.expect(!groups.is_empty(), format_args!("[..., K/32, 16]"))?;
    let fits = scales.shape == groups && matches!(scales.dtype, Dtype::U8 | Dtype::F8_E8M0);
    scales.expect(fits, format_args!("U8 {groups:?}"))?;
    let shape = widened(groups, 32);
    entry(keys::checked(blocks, keys::layout(&format::MXFP4, &shape, 0))?, shape, blocks, scales, None)
}

fn nvfp4(data: &Tensor, scales: &Tensor, tensor_scale: &Tensor) -> Result<Entry> {
    let shape = widened(&data.shape, 2);
    let layout = keys::checked(data, keys::layout(&format::NVFP4, &shape, 0))?;
    scales.expect(widened(&scales.shape, 16) == shape, format_args!("a scale for each 16 values of {shape:?}"))?;
    tensor_scale.holding(Dtype::F32, layout.matrices()).or_else(|_| tensor_scale.holding(Dtype::F32, 1))?;
    entry(layout, shape, data, scales, Some(tensor_scale))
}

/// The side of a tile, from how many cover `extent`. Ragged tiles that are not 128 wide cannot be told from the shapes.
fn tile_side(extent: i64, tiles: i64) -> Option<i64> {
    let whole = extent.max(1);
    let even = (tiles > 0 && whole % tiles == 0 && (whole / tiles).count_ones() == 1).then(|| whole / tiles);
    let mut candidates = [(tiles == extent).then_some(1), Some(128), even, Some(whole)].into_iter().flatten();
    candidates.find(|&side| ceil_div(extent, side) == tiles)
}

fn fp8(data: &Tensor, scales: &Tensor, configured: Option<[i64; 2]>) -> Result<Entry> {
    let matrix = keys::layout(&format::FP8_BLOCK, &data.shape, 1).map(|layout| Layout { block_rows: 1, ..layout });
    let Layout { experts, rows, cols, .. } = keys::checked(data, matrix)?;
    let stack = &data.shape[..data.shape.len().saturating_sub(2)];
    let per_tensor = scales.shape.iter().all(|&size| size == 1);
    let grid = match scales.shape.strip_prefix(stack) {
        Some(&[down, across]) => Some([down, across]),
        Some(&[down]) if down == rows => Some([down, 1]),
        Some([]) => Some([1, 1]),
        _ => per_tensor.then_some([1, 1]),
    };
    let covers = |sides: &[i64; 2]| {
        sides.iter().all(|side| (1..=1 << 40).contains(side))
            && grid == Some([ceil_div(rows, sides[0]), ceil_div(cols, sides[1])])
    };
    let sides = match configured {
        Some(sides) if covers(&sides) || !per_tensor => Some(sides).filter(covers),
        _ => grid.and_then(|[down, across]| Some([tile_side(rows, down)?, tile_side(cols, across)?])),
    };
    let tile = configured
        .map_or("a tile whose size the shapes or a config.json give".into(), |sides| format!("each {sides:?} tile"));
    scales.expect(sides.is_some(), format_args!("a scale for {tile} of {:?}", data.shape))?;
    let ([block_rows, blocksize], scale_dtype) = (sides.unwrap_or_default(), Some(scales.element_type()?));
    let layout =
        Layout { experts, block_rows, scale_dtype, ..Layout::matrix(&format::FP8_BLOCK, rows, cols, blocksize) };
    entry(keys::checked(scales, Ok(layout))?, data.shape.clone(), data, scales, None)
}
