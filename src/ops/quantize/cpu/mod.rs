//! The quantize steps on the CPU: plain loops that vectorize, compiled for each instruction set.

mod blocks;
mod groups;
mod reductions;
mod source;
mod tiles;

use super::params::{BlocksParams, GroupsParams, MeanParams, TensorScaleParams, TilesParams};
use super::steps::Steps;
use crate::base::{DType, Result};
use crate::format::{Encoder, Format};
use crate::runtime::cpu::Isa;

/// The CPU supports the instruction set.
impl Steps for Isa {
    unsafe fn blocks(&self, format: &'static Format, dtype: DType, params: BlocksParams) -> Result<()> {
        let Some(Encoder::Blocks(encoder)) = &format.encoder else { unreachable!("{format} has no block encoder") };
        with_float!(dtype, T => blocks::encode::<T>(format, encoder, &params, *self));
        Ok(())
    }

    unsafe fn tiles(&self, format: &'static Format, dtype: DType, params: TilesParams) -> Result<()> {
        let Some(Encoder::Tiles(encoder)) = &format.encoder else { unreachable!("{format} has no tile encoder") };
        with_float!(dtype, T => tiles::encode::<T>(encoder, &params, *self));
        Ok(())
    }

    unsafe fn groups(&self, dtype: DType, params: GroupsParams) -> Result<()> {
        with_float!(dtype, T => groups::encode::<T>(&params, *self));
        Ok(())
    }

    unsafe fn tensor_scale(&self, dtype: DType, params: TensorScaleParams) -> Result<()> {
        with_float!(dtype, T => reductions::tensor_scale::<T>(&params, *self));
        Ok(())
    }

    unsafe fn mean(&self, params: MeanParams) -> Result<()> {
        reductions::mean(params);
        Ok(())
    }
}
