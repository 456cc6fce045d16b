//! The weight descriptor and its helpers.

use super::boundary::{self, Growing, answer, guard, read, write};
use super::tags::{DTYPES, parse_format};
use super::types::*;
use crate::base::Result;
use crate::format::{Layout, Plane, PlanePointer, Weight};
use crate::ops::weight::{place, shard};
use std::ffi::c_void;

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

pub(super) unsafe fn write_weight(
    name: &str,
    out: *mut mxp_weight,
    size: usize,
    make: impl FnOnce() -> Result<Weight>,
) -> Result<()> {
    write(name, out, size, || {
        let weight = make()?;
        let (layout, stride) = (weight.layout, |plane| weight.buffer(plane).expert_stride);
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

/// Fills in the defaults. Here and below, `size` is `sizeof(mxp_weight)`, and a result may overwrite its source.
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
    let make = || crate::ops::weight::copy(&read_weight(weight)?, memory.cast(), bytes, boundary::stream(stream));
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
    let make = || place(&read_weight(weight)?.layout, memory.cast(), bytes, boundary::stream(stream));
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
    let make = || shard::run(&read_weight(view)?, memory.cast(), bytes, boundary::stream(stream));
    guard("mxp_weight_shard", || write_weight("shard", shard, size, make))
}
