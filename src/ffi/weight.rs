//! Weights.
//!
//! One descriptor serves every format and every operation. The functions here view, copy, lay out, shard, stack and
//! repack weights. In each, `size` is `sizeof(mxp_weight)`, and a result may overwrite its source.

use super::boundary::guard;
use super::device::{mxp_stream, parse_stream};
use super::dtype::{DTYPES, mxp_dtype};
use super::format::{mxp_format, parse_format};
use super::marshal::{Growing, answer, read, read_element, required, write};
use super::status::mxp_status;
use crate::base::{Result, extent, heap};
use crate::format::{Layout, Plane, PlanePointer, Weight};
use crate::ops::weight::{copy as copy_weight, place, repack, shard, stack};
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
    /// The type of `scales`. FP8 blocks take f32 (the default), f16, bf16 or e8m0, and GPTQ, AWQ and compressed-tensors'
    /// integers f16 (the default), bf16 or f32. The other formats each have one.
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
    /// The height of a tile of FP8 or of compressed-tensors' integers. For the other formats it is 0 or 1.
    pub block_rows: i64,
    /// Values per block, or the width of a tile or a group. May be 0 where the format fixes it, and for a group that is
    /// the whole row.
    pub blocksize: i64,
    /// The codes, or a dense weight's values.
    pub data: *mut c_void,
    /// One per block: absmax, or when nested its index into `nested_code`.
    pub scales: *mut c_void,
    /// Nested: one per `nested_blocksize` blocks.
    pub nested_scales: *mut f32,
    /// Nested: one value, added to every decoded absmax.
    pub nested_offset: *mut f32,
    /// One value, which multiplies every block's scale in nvfp4, and divides it in ct_nvfp4.
    pub tensor_scale: *mut f32,
    /// int8: the sorted table of 256 values, shared by all experts.
    pub code: *const f32,
    /// Nested: the sorted table of 256 values, shared by all experts.
    pub nested_code: *const f32,
    /// From one expert to the next, each in its buffer's elements (bytes for codes, or words where `bits` is set). 0 shares a buffer that is read.
    pub data_expert_stride: i64,
    pub scales_expert_stride: i64,
    pub nested_scales_expert_stride: i64,
    pub nested_offset_expert_stride: i64,
    pub tensor_scale_expert_stride: i64,
    /// The width of a code in gptq, gptq_v2, awq and ct_packed. 0 for the other formats.
    pub bits: i32,
    /// The type of `zeros`: i32 if they are packed as the codes are, i8 if not, or unset if the weight is symmetric. GPTQ
    /// and AWQ always have packed ones.
    pub zero_dtype: mxp_dtype,
    /// GPTQ and AWQ, whose buffers are transposed: the stored matrix's rows, or 0 for `row_offset + rows`.
    pub stored_rows: i64,
    /// How many groups `group_index` names, or 0 if there is none, and column k is in group `k / blocksize`.
    pub indexed_groups: i64,
    /// 1 if `group_index` gives `blocksize` columns to each group but the last. Only then can repacking sort the columns.
    pub even_groups: i32,
    /// Only `mxp_weight_repack` sets this.
    pub repacked_from: mxp_format,
    /// A zero point for each group.
    pub zeros: *mut c_void,
    /// Each stored column's group, as in GPTQ's `g_idx`. One that is out of range counts as the last.
    pub group_index: *const i32,
    pub zeros_expert_stride: i64,
    pub group_index_expert_stride: i64,
}
growing!(mxp_weight, oldest_size = 184);

/// # Safety
/// As for [`read`]. The weight's buffers are not touched.
pub(super) unsafe fn read_weight(pointer: *const mxp_weight) -> Result<Weight> {
    parse_weight(&read("weight", pointer)?)
}

fn parse_weight(w: &mxp_weight) -> Result<Weight> {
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
        bits: w.bits.into(),
        zero_dtype: DTYPES.parse_optional("weight.zero_dtype", w.zero_dtype)?,
        stored_rows: w.stored_rows,
        indexed_groups: w.indexed_groups,
        even_groups: w.even_groups != 0,
        source: (w.repacked_from != 0).then(|| parse_format("weight.repacked_from", w.repacked_from)).transpose()?,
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
        Plane::Zeros => PlanePointer { expert_stride: w.zeros_expert_stride, ..PlanePointer::at(w.zeros) },
        Plane::GroupIndex => {
            PlanePointer { expert_stride: w.group_index_expert_stride, ..PlanePointer::at(w.group_index) }
        }
    })
}

/// Refuses to describe a weight that needs fields which the caller's struct lacks.
fn check_room(name: &str, size: usize, layout: &Layout) -> Result<()> {
    let fits = size >= size_of::<mxp_weight>() || (layout.bits == 0 && layout.zero_dtype.is_none());
    ensure!(
        fits,
        Unsupported,
        "the size of {name} is given as {size}; a weight of {} needs the {} bytes of a newer header's mxp_weight",
        layout.format,
        size_of::<mxp_weight>()
    );
    Ok(())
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
        check_room(name, size, &layout)?;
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
            bits: layout.bits as i32,
            zero_dtype: DTYPES.tag(layout.zero_dtype),
            stored_rows: layout.stored_rows,
            indexed_groups: layout.indexed_groups,
            even_groups: layout.even_groups.into(),
            repacked_from: layout.source.map_or(0, |source| source.tag),
            zeros: weight.pointer(Plane::Zeros),
            group_index: weight.pointer(Plane::GroupIndex),
            zeros_expert_stride: stride(Plane::Zeros),
            group_index_expert_stride: stride(Plane::GroupIndex),
        })
    })
}

/// Reads a weight whose like is to be described in `size` bytes, so that a refusal comes before anything is written.
///
/// # Safety
/// As for [`read_weight`].
unsafe fn read_for(pointer: *const mxp_weight, name: &str, size: usize) -> Result<Weight> {
    let weight = read_weight(pointer)?;
    check_room(name, size, &weight.layout).map(|()| weight)
}

/// # Safety
/// `weights` has `count` structs of `size` bytes.
unsafe fn read_list(weights: *const mxp_weight, count: i64, size: usize) -> Result<Vec<Weight>> {
    ensure!(extent::count("count", count)? > 0, InvalidArgument, "count is 0; it must be at least 1");
    required("weights", weights)?;
    heap::try_list(count as usize, "weights", |index| {
        let weight = read_element("weight", weights, index, size).and_then(|weight| parse_weight(&weight));
        weight.map_err(|error| error.within(format_args!("weights[{index}]")))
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
    let make = || copy_weight(&read_for(weight, "copy", size)?, memory.cast(), bytes, parse_stream(stream));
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
    let make = || place(&read_for(weight, "placed", size)?.layout, memory.cast(), bytes, parse_stream(stream));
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
    let make = || shard::run(&read_for(view, "shard", size)?, memory.cast(), bytes, parse_stream(stream));
    guard("mxp_weight_shard", || write_weight("shard", shard, size, make))
}

/// Gives the bytes that `mxp_weight_stack` needs. The weights' pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_stack_size(
    weights: *const mxp_weight,
    count: i64,
    size: usize,
    bytes: *mut usize,
) -> mxp_status {
    let compute = || Ok(stack::layout(&read_list(weights, count, size)?)?.storage_bytes());
    guard("mxp_weight_stack_size", || answer("bytes", bytes, compute))
}

/// Copies an array of `count` weights of one shape and format into `memory`, as `mxp_weight_copy` would, as the experts of
/// one stack. The experts share one copy of a table such as `nested_code`, so where theirs lie apart the call reads them back
/// to compare them, and cannot be captured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_stack(
    weights: *const mxp_weight,
    count: i64,
    memory: *mut c_void,
    bytes: usize,
    stacked: *mut mxp_weight,
    size: usize,
    stream: mxp_stream,
) -> mxp_status {
    let make = || stack::run(&read_list(weights, count, size)?, memory.cast(), bytes, parse_stream(stream));
    guard("mxp_weight_stack", || write_weight("stacked", stacked, size, make))
}

/// Gives the bytes that `mxp_weight_repack` needs on this stream: at most 1.15 times `mxp_weight_size`. The weight's
/// pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_repack_size(
    weight: *const mxp_weight,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let compute = || Ok(repack::layout(&read_weight(weight)?, parse_stream(stream))?.storage_bytes());
    guard("mxp_weight_repack_size", || answer("bytes", bytes, compute))
}

/// Rewrites a weight into `memory`, in the layout that multiplies fastest on this stream. Both are in the stream's memory,
/// and must not overlap. The result decodes to the same bits, and every operation takes it. It is `MXP_FORMAT_REPACKED`,
/// which only this process can read, or else a plain copy if the stored layout is already the best.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_weight_repack(
    weight: *const mxp_weight,
    memory: *mut c_void,
    bytes: usize,
    repacked: *mut mxp_weight,
    size: usize,
    stream: mxp_stream,
) -> mxp_status {
    let make = || {
        let weight = read_weight(weight)?;
        let stream = parse_stream(stream);
        check_room("repacked", size, &repack::layout(&weight, stream)?)?;
        repack::run(&weight, memory.cast(), bytes, stream)
    };
    guard("mxp_weight_repack", || write_weight("repacked", repacked, size, make))
}
