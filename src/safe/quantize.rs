//! Makes a quantized weight from values.

use super::error::Result;
use super::operations::QuantizeInto;
use super::tags::{DType, Format};
use super::tensor::Tensor;
use super::weight::{Weight, placed, shaped_like};
use crate::ffi::{MXP_DTYPE_I8, MXP_DTYPE_I32, mxp_weight};

/// A format and its parameters, which mean what [`mxp_weight`]'s do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    /// One that has an encoder.
    pub format: Format,
    /// The values of a block, or the width of a tile or a group.
    pub blocksize: u32,
    /// The height of a tile.
    pub block_rows: u32,
    /// How many blocks share a nested scale, or 0 for f32 absmax.
    pub nested_blocksize: u16,
    /// The width of a packed integer.
    pub bits: u8,
    /// The type of the scales, if not the format's usual one.
    pub scale_dtype: Option<DType>,
    /// Whether integers get zero points.
    pub zero_points: bool,
}

impl Encoding {
    /// With the blocks that the format's checkpoints usually have.
    pub fn new(format: Format) -> Self {
        let (block_rows, blocksize, bits) = match format {
            Format::Nf4 | Format::Fp4 => (0, 64, 0),
            Format::Int8 => (0, 256, 0),
            Format::Fp8Block => (128, 128, 0),
            Format::CtPacked => (0, 128, 4),
            _ => (0, 0, 0),
        };
        Self { format, blocksize, block_rows, nested_blocksize: 0, bits, scale_dtype: None, zero_points: false }
    }
}

impl Weight<'_> {
    /// Encodes `[rows, cols]` or `[experts, rows, cols]` values, on their stream.
    pub fn quantize(values: Tensor, encoding: Encoding) -> Result<Weight<'static>> {
        let zero_dtype = if encoding.bits > 0 { MXP_DTYPE_I32 } else { MXP_DTYPE_I8 };
        let raw = mxp_weight {
            format: encoding.format as i32,
            blocksize: encoding.blocksize.into(),
            block_rows: encoding.block_rows.into(),
            nested_blocksize: encoding.nested_blocksize.into(),
            bits: encoding.bits.into(),
            scale_dtype: encoding.scale_dtype.map_or(0, |dtype| dtype as i32),
            zero_dtype: if encoding.zero_points { zero_dtype } else { 0 },
            ..shaped_like(&values)?
        };
        let mut weight = placed(&raw, &values.view().stream)?;
        QuantizeInto::new(values, &mut weight).run()?;
        Ok(weight)
    }
}
