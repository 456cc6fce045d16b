//! Quantization.
//!
//! Encodes f32, f16 or bf16 values as a weight's codes and scales. `mxp_weight_place` lays out the buffers for the
//! general form.

use super::arguments::{Arguments, call, call_on};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::reserved;
use super::typed::{Of, WrittenPlanes, blockwise_weight, dtype, flat_weight};
use super::weight::{mxp_weight, read_weight};
use crate::base::{DType, Result};
use crate::call::{Call, Values};
use crate::format::{Format, Layout, Weight};
use crate::ops::quantize::Quantize;
use std::ffi::{c_char, c_void};

/// For `mxp_quantize`: the weight's value at (e, r, c) is made from
/// `input[e * input_expert_stride + r * input_row_stride + c]`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_quantize_args {
    pub struct_size: usize,
    /// A whole weight, not a view. Its tables are read, and its other buffers written.
    pub weight: *const mxp_weight,
    pub input: *const c_void,
    pub input_row_stride: i64,
    pub input_expert_stride: i64,
    /// f32, f16 or bf16.
    pub input_dtype: mxp_dtype,
    /// Non-zero rounds each scale up to a power of two: DeepSeek's "ue8m0" for FP8, and no clipping for MXFP4.
    pub round_scales_up: i32,
    /// NVFP4: non-zero reads `tensor_scale` instead of computing it.
    pub keep_tensor_scale: i32,
    /// Must be 0.
    pub reserved: i32,
    /// Nested absmax needs what `mxp_quantize_workspace` says; nothing else needs any.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_quantize_args, oldest_size = 80);

/// Encodes values in any format that has an encoder. The CPU and the GPU give the same bytes. No buffers may overlap.
///
/// # Workspace
/// Gives the workspace that `mxp_quantize` needs: about 4 bytes per block for nested absmax, and otherwise none.
impl Arguments for mxp_quantize_args {
    type Operation = Quantize;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let quantize = Quantize {
            input: Values {
                pointer: self.input.cast_mut().cast(),
                dtype: DTYPES.parse("input_dtype", self.input_dtype)?,
                row_stride: self.input_row_stride,
                expert_stride: self.input_expert_stride,
            },
            weight: read_weight(self.weight)?,
            round_scales_up: self.round_scales_up != 0,
            keep_tensor_scale: self.keep_tensor_scale != 0,
        };
        Ok((quantize, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// # Safety
/// As for [`Call::run`].
unsafe fn run_flat(weight: Weight, input: *const c_void, dtype: DType, stream: mxp_stream) -> Result<()> {
    let input = Values::contiguous(input, dtype, weight.layout.cols);
    call_on(stream).run(&Quantize { input, weight, round_scales_up: false, keep_tensor_scale: false })
}

/// Encodes contiguous `[n, k]` {T} values as {F}, and writes every buffer of the weight but a table.
///
/// # Arguments
/// {F.arguments}
///
/// # Exports
/// `mxp_quantize_{T}_{F}` for F = formats with an encoder; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn quantize<const T: mxp_dtype>(
    input: *const Of<T>,
    planes: WrittenPlanes,
    layout: Layout,
    stream: mxp_stream,
) -> Result<()> {
    run_flat(flat_weight(layout, "k", planes)?, input, dtype::<T>(), stream)
}

/// Encodes a flat array of `n` {T} values as {F}.
///
/// # Arguments
/// `packed` gets `n` bytes, or `(n + 1) / 2` at 4 bits, and `absmax` one value per block. `code` is int8's sorted table
/// of 256 values; fp4 and nf4 ignore it. No buffers may overlap.
///
/// # Exports
/// `mxp_quantize_blockwise_{T}_{F}` for F = int8 fp4 nf4; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn quantize_blockwise<const T: mxp_dtype>(
    format: &'static Format,
    code: *const f32,
    input: *const Of<T>,
    packed: *mut u8,
    absmax: *mut f32,
    blocksize: i64,
    n: i64,
    stream: mxp_stream,
) -> Result<()> {
    run_flat(blockwise_weight(format, code, packed, absmax, blocksize, n)?, input, dtype::<T>(), stream)
}
