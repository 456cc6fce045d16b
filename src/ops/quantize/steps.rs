//! The steps that quantizing any format is made of, and their order.

use super::params::{BlocksParams, GroupsParams, MeanParams, PerExpert, Source, TensorScaleParams, TilesParams};
use super::problem::{Problem, Quantize};
use crate::base::{DType, Result};
use crate::format::params::{Cells, EncoderParams};
use crate::format::{BlockEncoder, Encoder, Format, GroupEncoder, NESTED_SCALES, Plane};

/// A back end's form of each step. Each runs after the one before.
pub trait Steps {
    /// # Safety
    /// The pointers in `params` are in the back end's memory and cover their extents, and the format has a block
    /// encoder.
    unsafe fn blocks(&self, format: &'static Format, dtype: DType, params: BlocksParams) -> Result<()>;
    /// # Safety
    /// The same, with a tile encoder.
    unsafe fn tiles(&self, format: &'static Format, dtype: DType, params: TilesParams) -> Result<()>;
    /// # Safety
    /// The pointers in `params` are in the back end's memory and cover their extents.
    unsafe fn groups(&self, dtype: DType, params: GroupsParams) -> Result<()>;
    /// # Safety
    /// The same.
    unsafe fn tensor_scale(&self, dtype: DType, params: TensorScaleParams) -> Result<()>;
    /// # Safety
    /// The same.
    unsafe fn mean(&self, params: MeanParams) -> Result<()>;
}

/// One run of the steps.
pub struct Sequence<'a, Backend> {
    pub quantize: &'a Quantize,
    pub problem: &'a Problem,
    pub backend: &'a Backend,
    /// Whether the input can be loaded, and its codes stored, as aligned vectors.
    pub vectors: bool,
    /// Aligned, with the problem's `workspace_bytes`.
    pub workspace: *mut u8,
}

impl PerExpert {
    const NONE: Self = Self { base: std::ptr::null_mut(), pitch: 0 };
}

impl<Backend: Steps> Sequence<'_, Backend> {
    /// # Safety
    /// The buffers are checked, in the back end's memory, and cover their extents.
    pub unsafe fn run(&self) -> Result<()> {
        match self.problem.encoder {
            Encoder::Blocks(encoder) => self.encode_blocks(encoder),
            Encoder::Tiles(_) => self.encode_tiles(),
            Encoder::Groups(encoder) => self.encode_groups(encoder),
        }
    }

    fn parts(&self, plane: Plane) -> PerExpert {
        let weight = &self.quantize.weight;
        PerExpert { base: weight.pointer(plane), pitch: weight.pitch(plane) }
    }

    fn source(&self) -> Source {
        let input = &self.quantize.input;
        let layout = &self.problem.layout;
        Source {
            values: input.pointer,
            row_stride: input.row_stride,
            expert_stride: input.expert_stride,
            experts: layout.matrices(),
            rows: layout.rows,
            cols: layout.cols,
            vectors: self.vectors,
        }
    }

    fn encoder_params(&self, cells: Cells) -> EncoderParams {
        EncoderParams {
            code: self.quantize.weight.pointer(Plane::Code),
            scale_dtype: self.problem.layout.element_type(Plane::Scales),
            round_scales_up: self.quantize.round_scales_up,
            cells,
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn encode_tiles(&self) -> Result<()> {
        let layout = &self.problem.layout;
        let params = TilesParams {
            source: self.source(),
            data: self.parts(Plane::Data),
            scales: self.parts(Plane::Scales),
            tile_rows: layout.block_rows.min(layout.rows),
            tile_cols: layout.blocksize.min(layout.cols),
            tiles_across: layout.scale_cols(),
            group_shift: 0,
            lane_shift: 0,
            in_registers: false,
            encoder: self.encoder_params(Cells::UNUSED),
        };
        self.backend.tiles(layout.format, self.quantize.input.dtype, params)
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn encode_groups(&self, &GroupEncoder { signed_bytes }: &GroupEncoder) -> Result<()> {
        let layout = &self.problem.layout;
        let params = GroupsParams {
            source: self.source(),
            data: self.parts(Plane::Data),
            scales: self.parts(Plane::Scales),
            zeros: self.parts(Plane::Zeros),
            row_bytes: layout.row_pitch(Plane::Data) * layout.element_size(Plane::Data),
            blocksize: layout.blocksize.min(layout.cols),
            groups: layout.scale_cols(),
            group_shift: 0,
            bits: if signed_bytes { 8 } else { layout.bits as i32 },
            scale_dtype: layout.element_type(Plane::Scales),
            zero_dtype: layout.element_type(Plane::Zeros),
            signed_bytes,
        };
        self.backend.groups(self.quantize.input.dtype, params)
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn encode_blocks(&self, encoder: &BlockEncoder) -> Result<()> {
        let layout = &self.problem.layout;
        let dtype = self.quantize.input.dtype;
        let source = self.source();
        let tensor_scale = self.parts(Plane::TensorScale);
        if let Some(divisor) = encoder.tensor_scale_divisor.filter(|_| !self.quantize.keep_tensor_scale) {
            self.backend.tensor_scale(dtype, TensorScaleParams { source, scale: tensor_scale, divisor })?;
        }
        let params = BlocksParams {
            source,
            data: self.parts(Plane::Data),
            scales: self.parts(Plane::Scales),
            tensor_scale,
            offset: PerExpert::NONE,
            spans_per_cta: 1,
            block_shift: layout.blocksize.ilog2() as i32,
            encoder: self.encoder_params(encoder.cells),
        };
        if layout.is_nested() { self.encode_nested(params) } else { self.backend.blocks(layout.format, dtype, params) }
    }

    /// Encodes with the f32 scales going to the workspace, and then encodes those, less their mean.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn encode_nested(&self, first: BlocksParams) -> Result<()> {
        let layout = &self.problem.layout;
        let scratch = self.problem.scratch();
        let weight = &self.quantize.weight;
        let experts = layout.matrices();
        let count = layout.elements(Plane::Scales);
        let absmax = PerExpert { base: self.workspace, pitch: scratch.absmax_pitch };
        let sums = PerExpert { base: self.workspace.add((experts * absmax.pitch) as usize), pitch: scratch.sums_pitch };
        let mean = self.parts(Plane::NestedOffset);
        self.backend.blocks(layout.format, self.quantize.input.dtype, BlocksParams { scales: absmax, ..first })?;
        self.backend.mean(MeanParams { values: absmax, sums, mean, experts, count })?;
        let second = BlocksParams {
            source: Source {
                values: absmax.base,
                row_stride: 0,
                expert_stride: absmax.pitch / DType::F32.size(),
                experts,
                rows: 1,
                cols: count,
                vectors: self.vectors && weight.alignment(Plane::Scales) == 16,
            },
            data: first.scales,
            scales: self.parts(Plane::NestedScales),
            tensor_scale: PerExpert::NONE,
            offset: mean,
            spans_per_cta: 1,
            block_shift: layout.nested_blocksize.ilog2() as i32,
            encoder: EncoderParams { code: weight.pointer(Plane::NestedCode), ..first.encoder },
        };
        self.backend.blocks(NESTED_SCALES, DType::F32, second)
    }
}
