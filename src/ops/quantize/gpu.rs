//! Launches the quantize steps.

use super::params::{BlocksParams, MeanParams, QUANTIZE_THREADS, SUM_CHUNK, TensorScaleParams, TilesParams};
use super::{Steps, plan};
use crate::base::extent::ceil_div;
use crate::base::{DType, Format, Result};
use crate::runtime::Cover;
use crate::runtime::gpu::Queue;
use crate::runtime::gpu::kernels::{quantize_blocks, quantize_reductions, quantize_tiles};

impl Steps for Queue {
    unsafe fn blocks(&self, format: Format, dtype: DType, params: BlocksParams) -> Result<()> {
        let variants = match format {
            Format::Nf4 => &quantize_blocks::QUANTIZE_NF4,
            Format::Fp4 => &quantize_blocks::QUANTIZE_FP4,
            Format::Mxfp4 | Format::Nvfp4 => &quantize_blocks::QUANTIZE_E2M1,
            _ => &quantize_blocks::QUANTIZE_INT8,
        };
        self.launch(variants.of(dtype)?, plan::stretches(&params.source), &params)
    }

    unsafe fn tiles(&self, dtype: DType, params: TilesParams) -> Result<()> {
        let plan::Groups { group_shift, lane_shift, cover } =
            plan::groups(&params.source, params.tile_rows, params.tile_cols);
        self.launch(quantize_tiles::QUANTIZE_FP8.of(dtype)?, cover, &TilesParams { group_shift, lane_shift, ..params })
    }

    unsafe fn tensor_scale(&self, dtype: DType, params: TensorScaleParams) -> Result<()> {
        self.launch(quantize_reductions::CLEAR_TENSOR_SCALE, Cover::new([1, params.source.experts, 1], 32), &params)?;
        self.launch(quantize_reductions::RAISE_TENSOR_SCALE.of(dtype)?, plan::stretches(&params.source), &params)
    }

    unsafe fn mean(&self, params: MeanParams) -> Result<()> {
        let over = |chunks| Cover::new([chunks, params.experts, 1], QUANTIZE_THREADS);
        self.launch(quantize_reductions::SUM_CHUNKS, over(ceil_div(params.count, SUM_CHUNK.into())), &params)?;
        self.launch(quantize_reductions::FINISH_MEAN, over(1), &params)
    }
}
