//! The general forms of quantize and dequantize.

use super::arguments::{self, Arguments, call};
use super::boundary::{Growing, guard, read, reserved, write};
use super::tags::DTYPES;
use super::types::*;
use super::weight::read_weight;
use crate::base::Result;
use crate::call::Call;
use crate::call::Values;
use crate::ops::dequantize::Dequantize;
use crate::ops::quantize::Quantize;
use std::ffi::c_char;

impl Arguments for mxp_dequantize_args {
    type Operation = Dequantize;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let dtype = DTYPES.parse("out_dtype", self.out_dtype)?;
        let out = Values {
            pointer: self.out.cast(),
            dtype,
            row_stride: self.out_row_stride,
            expert_stride: self.out_expert_stride,
        };
        Ok((Dequantize { weight: read_weight(self.weight)?, out }, call(stream, self.solver)))
    }
}

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize_args_init(args: *mut mxp_dequantize_args, size: usize) -> mxp_status {
    guard("mxp_dequantize_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// Decodes a weight of any format in one launch; a dense f32, f16 or bf16 one is converted. `out` must not overlap it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize(args: *const mxp_dequantize_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_dequantize", || read("args", args)?.run(stream))
}

/// Gives the name of the solver that `mxp_dequantize` would run. Data pointers may be NULL, which counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize_solver(
    args: *const mxp_dequantize_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    guard("mxp_dequantize_solver", || arguments::solver_name(args, stream, name))
}

/// Gives the workspace that `mxp_dequantize` wants, which is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize_workspace(
    args: *const mxp_dequantize_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_dequantize_workspace", || arguments::workspace_bytes(args, stream, bytes))
}

impl Arguments for mxp_quantize_args {
    type Operation = Quantize;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let (pointer, dtype) = (self.input.cast_mut().cast(), DTYPES.parse("input_dtype", self.input_dtype)?);
        let quantize = Quantize {
            input: Values {
                pointer,
                dtype,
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

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize_args_init(args: *mut mxp_quantize_args, size: usize) -> mxp_status {
    guard("mxp_quantize_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// Encodes values in any quantized format. The CPU and the GPU give the same bytes. No buffers may overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize(args: *const mxp_quantize_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_quantize", || read("args", args)?.run(stream))
}

/// Gives the name of the solver that `mxp_quantize` would run. Data pointers may be NULL, which counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize_solver(
    args: *const mxp_quantize_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    guard("mxp_quantize_solver", || arguments::solver_name(args, stream, name))
}

/// Gives the workspace that `mxp_quantize` needs: about 4 bytes per block for nested absmax, and otherwise none. Data
/// pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize_workspace(
    args: *const mxp_quantize_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_quantize_workspace", || arguments::workspace_bytes(args, stream, bytes))
}
