//! The general forms of quantize and dequantize.

use super::boundary::{self, Growing, answer, guard, optional_text, read, reserved, write};
use super::tags::DTYPES;
use super::types::*;
use super::weight::read_weight;
use crate::base::Result;
use crate::ops::values::Values;
use crate::ops::weight::Plane;
use crate::ops::{dequantize, quantize};
use crate::runtime::memory::Workspace;
use std::ffi::c_char;

unsafe fn read_dequantize<'a>(args: *const mxp_dequantize_args) -> Result<dequantize::Request<'a>> {
    let args = read("args", args)?;
    reserved(args.reserved)?;
    let dtype = DTYPES.parse("out_dtype", args.out_dtype)?;
    Ok(dequantize::Request {
        weight: read_weight(args.weight)?,
        out: Values {
            pointer: args.out.cast(),
            dtype,
            row_stride: args.out_row_stride,
            expert_stride: args.out_expert_stride,
        },
        solver: optional_text(args.solver),
    })
}

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize_args_init(args: *mut mxp_dequantize_args, size: usize) -> mxp_status {
    guard("mxp_dequantize_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// Decodes a weight of any format in one launch; a dense f32, f16 or bf16 one is converted. `out` must not overlap it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize(args: *const mxp_dequantize_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_dequantize", || read_dequantize(args)?.run(boundary::stream(stream)))
}

/// Gives the name of the solver that `mxp_dequantize` would run. Data pointers may be NULL, which counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize_solver(
    args: *const mxp_dequantize_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    let ask = || {
        let request = read_dequantize(args)?;
        dequantize::SOLVERS.ask(&request.problem()?, request.solver, boundary::stream(stream), request.out.pointer)
    };
    guard("mxp_dequantize_solver", || answer("name", name, || Ok(ask()?.as_ptr())))
}

/// Gives the workspace that `mxp_dequantize` wants, which is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_dequantize_workspace(
    args: *const mxp_dequantize_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let _ = stream;
    guard("mxp_dequantize_workspace", || answer("bytes", bytes, || read_dequantize(args)?.problem().map(|_| 0)))
}

unsafe fn read_quantize<'a>(args: *const mxp_quantize_args) -> Result<quantize::Request<'a>> {
    let args = read("args", args)?;
    reserved(args.reserved)?;
    let (pointer, dtype) = (args.input.cast_mut().cast(), DTYPES.parse("input_dtype", args.input_dtype)?);
    Ok(quantize::Request {
        input: Values { pointer, dtype, row_stride: args.input_row_stride, expert_stride: args.input_expert_stride },
        weight: read_weight(args.weight)?,
        options: quantize::Options {
            round_scales_up: args.round_scales_up != 0,
            keep_tensor_scale: args.keep_tensor_scale != 0,
        },
        workspace: Workspace::new(args.workspace, args.workspace_bytes),
        solver: optional_text(args.solver),
    })
}

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize_args_init(args: *mut mxp_quantize_args, size: usize) -> mxp_status {
    guard("mxp_quantize_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// Encodes values in any quantized format. The CPU and the GPU give the same bytes. No buffers may overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize(args: *const mxp_quantize_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_quantize", || read_quantize(args)?.run(boundary::stream(stream)))
}

/// Gives the name of the solver that `mxp_quantize` would run. Data pointers may be NULL, which counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize_solver(
    args: *const mxp_quantize_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    let ask = || {
        let request = read_quantize(args)?;
        let output = request.weight.pointer(Plane::Data);
        quantize::SOLVERS.ask(&request.problem()?, request.solver, boundary::stream(stream), output)
    };
    guard("mxp_quantize_solver", || answer("name", name, || Ok(ask()?.as_ptr())))
}

/// Gives the workspace that `mxp_quantize` needs: about 4 bytes per block for nested absmax, and otherwise none. Data
/// pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_quantize_workspace(
    args: *const mxp_quantize_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let _ = stream;
    guard("mxp_quantize_workspace", || answer("bytes", bytes, || Ok(read_quantize(args)?.problem()?.workspace_bytes())))
}
