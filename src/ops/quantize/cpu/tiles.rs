//! Formats with a scale per tile. `cuda/quantize/tiles.cu` is the GPU's form.

use super::source::{Batch, TASK_VALUES};
use crate::base::Float;
use crate::base::extent::ceil_div;
use crate::base::number::absmax;
use crate::format::{MAX_BATCH, TileEncoder};
use crate::ops::quantize::params::TilesParams;
use crate::runtime::cpu::{Isa, Shared, for_each_task};

/// # Safety
/// The buffers are in host memory and cover their extents, the source is of `T`, and this CPU supports `isa`.
pub unsafe fn encode<T: Float>(encoder: &TileEncoder, params: &TilesParams, isa: Isa) {
    let TilesParams { source, tile_rows, tile_cols, .. } = *params;
    let per_expert = ceil_div(source.rows, tile_rows) * ceil_div(source.cols, tile_cols);
    let tiles = source.experts * per_expert;
    let per_task = ceil_div(TASK_VALUES, tile_rows * tile_cols);
    let shared = Shared::new(params);
    for_each_task(ceil_div(tiles, per_task), |task| {
        let params = *shared.get();
        let mut batch = [0.0; MAX_BATCH];
        for tile in task * per_task..tiles.min((task + 1) * per_task) {
            with_isa!(isa, encode_tile::<T>(encoder, params, [tile / per_expert, tile % per_expert], &mut batch, isa));
        }
    });
}

/// Reads the tile twice: for its scale, and for its codes.
///
/// # Safety
/// As for [`encode`], and the source has this tile.
#[inline(always)]
unsafe fn encode_tile<T: Float>(
    encoder: &TileEncoder,
    p: &TilesParams,
    [expert, tile]: [i64; 2],
    batch: &mut Batch,
    isa: Isa,
) {
    let source = &p.source;
    let across = ceil_div(p.source.cols, p.tile_cols);
    let top = tile / across * p.tile_rows;
    let left = tile % across * p.tile_cols;
    let right = source.cols.min(left + p.tile_cols);
    let rows = (top..source.rows.min(top + p.tile_rows)).map(|row| row * source.cols + left..row * source.cols + right);
    let mut largest = 0.0;
    for row in rows.clone() {
        source.for_each_batch::<T>(
            expert,
            row,
            batch,
            #[inline(always)]
            |values, _| largest = absmax(&[largest, absmax(values)]),
        );
    }
    let scale = (encoder.scale)(largest, p.scales.at(expert, tile * p.encoder.scale_dtype.size()), &p.encoder);
    for row in rows {
        source.for_each_batch::<T>(expert, row, batch, |values, index| {
            (encoder.encode)(values, scale, p.data.at(expert, index), isa)
        });
    }
}
