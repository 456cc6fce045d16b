//! Dequantization.
//!
//! Decodes a weight to f32, f16 or bf16. The typed forms take a whole `[n, k]` weight, or in bitsandbytes' blockwise
//! formats a flat array of `n` values.

use super::arguments::{Arguments, call, call_on};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::reserved;
use super::typed::{Of, Planes, blockwise_weight, dtype, flat_weight};
use super::weight::{mxp_weight, read_weight};
use crate::base::{DType, Result};
use crate::call::{Call, Values};
use crate::format::{Format, Layout, Weight};
use crate::ops::dequantize::{Dequantize, Gather};
use std::ffi::{c_char, c_int, c_void};

/// For `mxp_dequantize`: `out[e * out_expert_stride + r * out_row_stride + c]` gets the weight's value at (e, r, c).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_dequantize_args {
    pub struct_size: usize,
    pub weight: *const mxp_weight,
    pub out: *mut c_void,
    pub out_row_stride: i64,
    pub out_expert_stride: i64,
    /// f32, f16 or bf16.
    pub out_dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// NULL for every row, or `index_count` indices in the stream's memory, as for an embedding: row r of `out` then gets
    /// the weight's row `indices[r]`, or zeros if it has none.
    pub indices: *const i32,
    pub index_count: i64,
}
growing!(mxp_dequantize_args, oldest_size = 56);

/// Decodes a weight of any format, or chosen rows of it, in one launch; a dense f32, f16 or bf16 one is converted. `out`
/// must not overlap it.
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
        let gathers = !self.indices.is_null() || self.index_count != 0;
        let gather = gathers.then_some(Gather { indices: self.indices, count: self.index_count });
        Ok((Dequantize { weight: read_weight(self.weight)?, out, gather }, call(stream, self.solver)))
    }
}

/// # Safety
/// As for [`Call::run`].
unsafe fn run_flat(weight: Weight, out: *mut c_void, dtype: DType, stream: mxp_stream) -> Result<()> {
    let out = Values::contiguous(out, dtype, weight.layout.cols);
    call_on(stream).run(&Dequantize { weight, out, gather: None })
}

/// Decodes a whole, contiguous `[n, k]` {F} weight to {T}.
///
/// # Arguments
/// {F.arguments}
///
/// # Exports
/// `mxp_dequantize_{T}_{F}` for F = quantized formats; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn dequantize<const T: mxp_dtype>(
    planes: Planes,
    out: *mut Of<T>,
    layout: Layout,
    stream: mxp_stream,
) -> Result<()> {
    run_flat(flat_weight(layout, "k", planes)?, out, dtype::<T>(), stream)
}

/// Decodes a flat array of `n` {F} values to {T}.
///
/// # Arguments
/// `out[i] = table[code i of packed] * absmax[i / blocksize]`, rounded once. `code` is int8's table of 256 values; fp4
/// and nf4 ignore it. `blocksize` is a power of two from 32 to 4096. `out` must not overlap an input.
///
/// # Exports
/// `mxp_dequantize_blockwise_{T}_{F}` for F = int8 fp4 nf4; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn dequantize_blockwise<const T: mxp_dtype>(
    format: &'static Format,
    code: *const f32,
    packed: *const u8,
    absmax: *const f32,
    out: *mut Of<T>,
    blocksize: i64,
    n: i64,
    stream: mxp_stream,
) -> Result<()> {
    run_flat(blockwise_weight(format, code, packed, absmax, blocksize, n)?, out, dtype::<T>(), stream)
}

/// Decodes `n` {F} values to {T}, call-compatible with mistral.rs: `mxp_dequantize_blockwise_{T}_{F}` with `int` sizes.
/// A caller that declares it `void` misses a refusal, after which `out` is unwritten.
///
/// # Exports
/// `dequantize_blockwise_{T}_{F}` for F = int8 fp4 nf4; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn dequantize_blockwise_int<const T: mxp_dtype>(
    format: &'static Format,
    code: *const f32,
    packed: *const u8,
    absmax: *const f32,
    out: *mut Of<T>,
    blocksize: c_int,
    n: c_int,
    stream: mxp_stream,
) -> Result<()> {
    dequantize_blockwise::<T>(format, code, packed, absmax, out, blocksize.into(), n.into(), stream)
}
