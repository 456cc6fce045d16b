//! Weights.
//!
//! One descriptor serves every format and every operation. The functions here view, copy, lay out and shard a weight.
//! In each, `size` is `sizeof(mxp_weight)`, and a result may overwrite its source.

use super::boundary::guard;
use super::device::{mxp_stream, parse_stream};
use super::dtype::{DTYPES, mxp_dtype};
use super::format::{mxp_format, parse_format};
use super::marshal::{Growing, answer, read, write};
use super::status::mxp_status;
use crate::base::Result;
use crate::format::{Layout, Plane, PlanePointer, Weight};
use crate::ops::weight::{place, shard};
use std::ffi::c_void;

/// A row-major `[rows, cols]` weight, or a stack of them, or a view of some rows and columns of either. It owns
/// nothing. Every pointer is into the memory of the stream that the weight is used on; those that the format lacks are
/// ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_weight {
    pub struct_size: usize,
    pub format: mxp_format,
    /// A dense weight's element type. For the other formats it is only a record of the original type, and may be unset.
    pub dtype: mxp_dtype,
    /// The type of `scales`. FP8 blocks take f32 (the default), f16, bf16 or e8m0; the other formats each have one.
    pub scale_dtype: mxp_dtype,
    /// With int8, fp4 and nf4: 0 for f32 absmax, or how many blocks share a nested scale, which is 256 in checkpoints.
    pub nested_blocksize: i32,
    /// How many matrices are stacked, or 0 for a plain matrix.
    pub experts: i64,
    /// N, the outputs.
    pub rows: i64,
    /// K, the inputs.
    pub cols: i64,
    /// Where a view starts in the stored matrix. The pointers stay at that matrix's start.
    pub row_offset: i64,
    pub col_offset: i64,
    /// The stored matrix's columns, or 0 for `cols`.
    pub stored_cols: i64,
    /// The height of an FP8 tile. 0 or 1 for the other formats.
    pub block_rows: i64,
    /// Values per block, or the width of an FP8 tile. May be 0 where the format fixes it.
    pub blocksize: i64,
    /// The codes, or a dense weight's values.
    pub data: *mut c_void,
    /// One per block: absmax, or when nested its index into `nested_code`.
    pub scales: *mut c_void,
    /// Nested: one per `nested_blocksize` blocks.
    pub nested_scales: *mut f32,
    /// Nested: one value, added to every decoded absmax.
    pub nested_offset: *mut f32,
    /// One value, which multiplies every block's scale in nvfp4, and divides it in nvfp4ct.
    pub tensor_scale: *mut f32,
    /// int8: the sorted table of 256 values, shared by all experts.
    pub code: *const f32,
    /// Nested: the sorted table of 256 values, shared by all experts.
    pub nested_code: *const f32,
    /// From one expert to the next, each in its buffer's elements (bytes, for codes). 0 shares a buffer that is read.
    pub data_expert_stride: i64,
    pub scales_expert_stride: i64,
    pub nested_scales_expert_stride: i64,
    pub nested_offset_expert_stride: i64,
    pub tensor_scale_expert_stride: i64,
}
growing!(mxp_weight, oldest_size = 184);

/// # Safety
/// As for [`read`]. The weight's buffers are not touched.
pub(super) unsafe fn read_weight(pointer: *const mxp_weight) -> Result<Weight> {
    let w = read("weight", pointer)?;
    let layout = Layout {
        format: parse_format("weight.format", w.format)?,
        dtype: DTYPES.parse_optional("weight.dtype", w.dtype)?,
        scale_dtype: DTYPES.parse_optional("weight.scale_dtype", w.scale_dtype)?,
        experts: w.experts,
        rows: w.rows,
        cols: w.cols,
        row_offset: w.row_offset,
        col_offset: w.col_offset,
        stored_cols: w.stored_cols,
        block_rows: w.block_rows,
        blocksize: w.blocksize,
        nested_blocksize: w.nested_blocksize.into(),
    };
    Weight::new(layout, |plane| match plane {
        Plane::Data => PlanePointer { expert_stride: w.data_expert_stride, ..PlanePointer::at(w.data) },
        Plane::Scales => PlanePointer { expert_stride: w.scales_expert_stride, ..PlanePointer::at(w.scales) },
        Plane::NestedScales => {
            PlanePointer { expert_stride: w.nested_scales_expert_stride, ..PlanePointer::at(w.nested_scales) }
        }
        Plane::NestedOffset => {
            PlanePointer { expert_stride: w.nested_offset_expert_stride, ..PlanePointer::at(w.nested_offset) }
        }
        Plane::TensorScale => {
            PlanePointer { expert_stride: w.tensor_scale_expert_stride, ..PlanePointer::at(w.tensor_scale) }
        }
        Plane::Code => PlanePointer::at(w.code),
        Plane::NestedCode => PlanePointer::at(w.nested_code),
    })
}

/// # Safety
/// `out` is NULL, or writable for `size` bytes.
pub(super) unsafe fn write_weight(
    name: &str,
    out: *mut mxp_weight,
    size: usize,
    make: impl FnOnce() -> Result<Weight>,
) -> Result<()> {
    write(name, out, size, || {
        let weight = make()?;
        let layout = weight.layout;
        let stride = |plane| weight.buffer(plane).expert_stride;
        Ok(mxp_weight {
            struct_size: size,
            format: layout.format.tag,
            dtype: DTYPES.tag(layout.dtype),
            scale_dtype: DTYPES.tag(layout.scale_dtype),
            nested_blocksize: layout.nested_blocksize as i32,
            experts: layout.experts,
            rows: layout.rows,
            cols: layout.cols,
            row_offset: layout.row_offset,
            col_offset: layout.col_offset,
            stored_cols: layout.stored_cols,
            block_rows: layout.block_rows,
            blocksize: layout.blocksize,
            data: weight.pointer(Plane::Data),
            scales: weight.pointer(Plane::Scales),
            nested_scales: weight.pointer(Plane::NestedScales),
            nested_offset: weight.pointer(Plane::NestedOffset),
            tensor_scale: weight.pointer(Plane::TensorScale),
            code: weight.pointer(Plane::Code),
            nested_code: weight.pointer(Plane::NestedCode),
            data_expert_stride: stride(Plane::Data),
            scales_expert_stride: stride(Plane::Scales),
            nested_scales_expert_stride: stride(Plane::NestedScales),
            nested_offset_expert_stride: stride(Plane::NestedOffset),
            tensor_scale_expert_stride: stride(Plane::TensorScale),
        })
    })
}

/// Sets a weight descriptor's `struct_size`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_init(weight: *mut mxp_weight, size: usize) -> mxp_status {
    guard("mxp_weight_init", || write("weight", weight, size, || Ok(Growing::zeroed())))
}

/// Describes `rows` rows from `row` and `cols` columns from `col`, over the same buffers. Any rectangle will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_view(
    weight: *const mxp_weight,
    row: i64,
    rows: i64,
    col: i64,
    cols: i64,
    view: *mut mxp_weight,
    size: usize,
) -> mxp_status {
    guard("mxp_weight_view", || write_weight("view", view, size, || read_weight(weight)?.view(row, rows, col, cols)))
}

/// Describes `count` experts from `first`, over the same buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_experts(
    weight: *const mxp_weight,
    first: i64,
    count: i64,
    view: *mut mxp_weight,
    size: usize,
) -> mxp_status {
    guard("mxp_weight_experts", || write_weight("view", view, size, || read_weight(weight)?.experts(first, count)))
}

/// Gives the bytes that `mxp_weight_copy` and `mxp_weight_place` need. The weight's pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_size(weight: *const mxp_weight, bytes: *mut usize) -> mxp_status {
    guard("mxp_weight_size", || answer("bytes", bytes, || Ok(read_weight(weight)?.layout.storage_bytes())))
}

/// Copies all of a weight's buffers into `memory`, as `mxp_memcpy` would, and describes the copy. A view stays a view,
/// and brings along the whole of the stored rows that it spans; `mxp_weight_shard` leaves the rest behind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_copy(
    weight: *const mxp_weight,
    memory: *mut c_void,
    bytes: usize,
    copy: *mut mxp_weight,
    size: usize,
    stream: mxp_stream,
) -> mxp_status {
    let make = || crate::ops::weight::copy(&read_weight(weight)?, memory.cast(), bytes, parse_stream(stream));
    guard("mxp_weight_copy", || write_weight("copy", copy, size, make))
}

/// Describes a weight of the same shape and format whose buffers lie in `memory`, in the stream's memory, ready for
/// `mxp_quantize`. Its tables are filled with the default one. The given weight's pointers are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_place(
    weight: *const mxp_weight,
    memory: *mut c_void,
    bytes: usize,
    placed: *mut mxp_weight,
    size: usize,
    stream: mxp_stream,
) -> mxp_status {
    let make = || place(&read_weight(weight)?.layout, memory.cast(), bytes, parse_stream(stream));
    guard("mxp_weight_place", || write_weight("placed", placed, size, make))
}

/// Gives the bytes that `mxp_weight_shard` needs. The view's pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_shard_size(view: *const mxp_weight, bytes: *mut usize) -> mxp_status {
    let compute = || Ok(shard::layout(&read_weight(view)?.layout)?.storage_bytes());
    guard("mxp_weight_shard_size", || answer("bytes", bytes, compute))
}

/// Cuts a view that starts on a block boundary out into `memory`, as a whole weight that decodes to the same bits. The
/// view and `memory` are both in the stream's memory. Nested absmax becomes plain f32 absmax, unless the view is of
/// whole rows and starts where a nested scale does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_shard(
    view: *const mxp_weight,
    memory: *mut c_void,
    bytes: usize,
    shard: *mut mxp_weight,
    size: usize,
    stream: mxp_stream,
) -> mxp_status {
    let make = || shard::run(&read_weight(view)?, memory.cast(), bytes, parse_stream(stream));
    guard("mxp_weight_shard", || write_weight("shard", shard, size, make))
}
