//! Launches the quantize steps.

use super::params::{
    BlocksParams, GroupsParams, MeanParams, QUANTIZE_THREADS, SUM_CHUNK, TensorScaleParams, TilesParams,
};
use super::plan;
use super::steps::Steps;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::format::{Format, Plane};
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;
use kernels::{blocks, groups, reductions, tiles};

include_kernels!("quantize");

impl Steps for Queue {
    unsafe fn blocks(&self, format: &'static Format, dtype: DType, params: BlocksParams) -> Result<()> {
        let has_table = format.other_planes.contains(&Plane::Code);
        let is_second_pass = !params.tensor_scale.base.is_null() && params.source.vectors;
        let spans_per_cta =
            if has_table || is_second_pass { plan::spans_per_cta(&params.source, dtype, self.device()) } else { 1 };
        let grid = plan::flat_grid(&params.source, spans_per_cta);
        self.launch(blocks::QUANTIZE.of((format, dtype))?, grid, &BlocksParams { spans_per_cta, ..params })
    }

    unsafe fn tiles(&self, format: &'static Format, dtype: DType, params: TilesParams) -> Result<()> {
        let (grid, params) = plan::tiles(params);
        self.launch(tiles::QUANTIZE.of((format, dtype))?, grid, &params)
    }

    unsafe fn groups(&self, dtype: DType, params: GroupsParams) -> Result<()> {
        let (grid, params) = plan::groups(params);
        self.launch(groups::QUANTIZE_GROUPS.of(dtype)?, grid, &params)
    }

    unsafe fn tensor_scale(&self, dtype: DType, params: TensorScaleParams) -> Result<()> {
        self.launch(&reductions::CLEAR_TENSOR_SCALE, Grid::new([1, params.source.experts, 1], 32), &params)?;
        self.launch(reductions::RAISE_TENSOR_SCALE.of(dtype)?, plan::flat_grid(&params.source, 1), &params)
    }

    unsafe fn mean(&self, params: MeanParams) -> Result<()> {
        let over = |chunks| Grid::new([chunks, params.experts, 1], QUANTIZE_THREADS);
        self.launch(&reductions::SUM_CHUNKS, over(ceil_div(params.count, SUM_CHUNK.into())), &params)?;
        self.launch(&reductions::FINISH_MEAN, over(1), &params)
    }
}
