//! A request to quantize, and its checks.

use super::params::{QUANTIZE_CHUNK, SUM_CHUNK};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::call::Values;
use crate::format::{Encoder, GroupEncoder, Layout, Plane, Weight};
use crate::runtime::memory::Workspace;

pub struct Quantize {
    pub input: Values,
    pub weight: Weight,
    pub round_scales_up: bool,
    pub keep_tensor_scale: bool,
}

pub struct Problem {
    pub layout: Layout,
    pub encoder: &'static Encoder,
    /// Whether each run of blocks (a row for tiles and groups, otherwise a matrix) is contiguous and starts on 16 bytes.
    pub input_in_vectors: bool,
    pub data_alignment: i64,
}

/// Where nested quantization keeps its f32 absmax values and their partial sums, in bytes per expert.
pub struct Scratch {
    pub absmax_pitch: i64,
    pub sums_pitch: i64,
}

/// Refuses the integer weights that can be read but not written.
fn check_groups(layout: &Layout, encoder: &GroupEncoder) -> Result<()> {
    let Layout { format, bits, block_rows, blocksize, indexed_groups, cols, .. } = *layout;
    ensure!(
        block_rows == 1,
        Unsupported,
        "weight.block_rows is {block_rows}; {format} is encoded in groups of one row"
    );
    ensure!(
        indexed_groups == 0,
        Unsupported,
        "weight.indexed_groups is {indexed_groups}; {format} is encoded without a group index"
    );
    if encoder.signed_bytes {
        return Ok(());
    }
    ensure!(matches!(bits, 4 | 8), Unsupported, "weight.bits is {bits}; {format} is encoded with 4 or 8");
    let per_word = 32 / bits;
    ensure!(
        blocksize % per_word == 0 || blocksize >= cols,
        Unsupported,
        "weight.blocksize is {blocksize}; to encode {bits} bits it must be a multiple of {per_word}, or the whole row"
    );
    Ok(())
}

impl Problem {
    pub fn new(&Quantize { ref input, ref weight, round_scales_up, keep_tensor_scale }: &Quantize) -> Result<Self> {
        let layout @ Layout { format, row_offset, col_offset, cols, stored_cols, .. } = weight.layout;
        ensure!(!format.is_dense(), InvalidArgument, "weight.format is dense; it must be a quantized format");
        ensure!(
            row_offset == 0 && layout.has_whole_rows(),
            InvalidArgument,
            "weight is a view (row_offset {row_offset}, col_offset {col_offset}, cols {cols} of {stored_cols}); it must be whole"
        );
        let encoder = format
            .encoder
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "weight.format is {format}, which has no encoder"))?;
        let rounds = match encoder {
            Encoder::Blocks(encoder) => encoder.can_round_scales_up,
            Encoder::Tiles(_) => true,
            Encoder::Groups(_) => false,
        };
        ensure!(rounds || !round_scales_up, InvalidArgument, "round_scales_up is set; {format} has no such option");
        ensure!(
            layout.has(Plane::TensorScale) || !keep_tensor_scale,
            InvalidArgument,
            "keep_tensor_scale is set; {format} has no tensor scale"
        );
        input.dtype.among(DType::FLOATS, "quantize", "input_dtype")?;
        let input_in_vectors = match encoder {
            Encoder::Blocks(_) => input.alignment(1, &layout) == 16 && (layout.rows == 1 || input.row_stride == cols),
            Encoder::Tiles(encoder) => {
                layout.element_type(Plane::Scales).among(encoder.scale_dtypes, "quantize", "weight.scale_dtype")?;
                input.alignment(layout.rows, &layout) == 16 && layout.rows_start_on(QUANTIZE_CHUNK.into())
            }
            Encoder::Groups(encoder) => {
                check_groups(&layout, encoder)?;
                input.alignment(layout.rows, &layout) == 16 && layout.rows_start_on(QUANTIZE_CHUNK.into())
            }
        };
        Ok(Self { layout, encoder, input_in_vectors, data_alignment: weight.alignment(Plane::Data) })
    }

    pub fn scratch(&self) -> Scratch {
        let blocks = self.layout.elements(Plane::Scales);
        Scratch { absmax_pitch: 16 * ceil_div(blocks, 4), sums_pitch: 8 * ceil_div(blocks, SUM_CHUNK.into()) }
    }

    /// What every solver needs, with room to align it.
    pub fn workspace_bytes(&self) -> usize {
        if !self.layout.is_nested() || self.layout.is_empty() {
            return 0;
        }
        let Scratch { absmax_pitch, sums_pitch } = self.scratch();
        Workspace::asking_for(self.layout.matrices() * (absmax_pitch + sums_pitch)) as usize
    }
}
