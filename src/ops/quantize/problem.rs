//! A checked request to quantize.

use super::params::{QUANTIZE_PIECE, SUM_CHUNK};
use crate::base::extent::{self, ceil_div};
use crate::base::{DType, Format, Result};
use crate::ops::values::Values;
use crate::ops::weight::{Layout, Plane, Weight};
use crate::runtime::memory::Workspace;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub round_scales_up: bool,
    pub keep_tensor_scale: bool,
}

pub struct Problem {
    pub layout: Layout,
    /// Whether each run of blocks (a row for tiles, otherwise a matrix) is contiguous and starts on 16 bytes.
    pub input_in_vectors: bool,
    pub data_alignment: i64,
}

/// Where nested quantization keeps its f32 absmax values and their partial sums, in bytes per expert.
pub struct Scratch {
    pub absmax_pitch: i64,
    pub sums_pitch: i64,
}

impl Problem {
    pub fn new(input: &Values, weight: &Weight, options: Options) -> Result<Self> {
        let layout @ Layout { format, row_offset, col_offset, cols, stored_cols, .. } = weight.layout;
        ensure!(format != Format::Dense, InvalidArgument, "weight.format is dense; it must be a quantized format");
        ensure!(
            row_offset == 0 && layout.has_whole_rows(),
            InvalidArgument,
            "weight is a view (row_offset {row_offset}, col_offset {col_offset}, cols {cols} of {stored_cols}); it must be whole"
        );
        let rounds = matches!(format, Format::Fp8Block | Format::Mxfp4);
        ensure!(
            rounds || !options.round_scales_up,
            InvalidArgument,
            "round_scales_up is set; {format} has no such option"
        );
        let keeps = format == Format::Nvfp4;
        ensure!(
            keeps || !options.keep_tensor_scale,
            InvalidArgument,
            "keep_tensor_scale is set; {format} has no tensor scale"
        );
        let dtype = input.dtype.among(DType::FLOATS, "quantize", "input_dtype")?;
        if let (Format::Fp8Block, Some(scales)) = (format, layout.scale_dtype) {
            scales.among(&[DType::F32, DType::E8M0], "quantize", "weight.scale_dtype")?;
        }
        for plane in layout.planes().filter(|&plane| !(plane == Plane::TensorScale && options.keep_tensor_scale)) {
            extent::check_output(
                if layout.is_empty() { 0 } else { layout.elements(plane) },
                [weight.expert_axis(plane)],
            )?;
        }
        let axes = input.axes(&layout, "input_row_stride", "input_expert_stride");
        extent::check_input(&axes)?;
        let aligned = |axes| extent::alignment(input.pointer.addr(), dtype.size(), axes) == 16;
        let input_in_vectors = if layout.is_tiled() {
            aligned(&axes) && layout.rows_start_on(QUANTIZE_PIECE.into())
        } else {
            aligned(&axes[1..]) && (layout.rows == 1 || input.row_stride == cols)
        };
        Ok(Self { layout, input_in_vectors, data_alignment: weight.alignment(Plane::Data) })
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
