//! Random weights, and the calls that convert or move one.

use super::draw::{Draw, FLOATS, blocks, times};
use crate::support::data::default_table;
use mixprec::*;
use std::ffi::{c_char, c_void};

pub const QUANTIZED: &[mxp_format] =
    &[MXP_FORMAT_INT8, MXP_FORMAT_FP4, MXP_FORMAT_NF4, MXP_FORMAT_FP8_BLOCK, MXP_FORMAT_MXFP4, MXP_FORMAT_NVFP4];

/// A whole weight with no buffers.
pub fn describe(g: &mut Draw, format: mxp_format, [experts, rows, cols]: [i64; 3]) -> mxp_weight {
    let (block_rows, blocksize, nested, scale_dtypes): (_, _, _, &[_]) = match format {
        MXP_FORMAT_INT8..=MXP_FORMAT_NF4 => (0, g.pick(&[32, 64, 64, 128, 4096]), g.pick(&[0, 0, 32, 256]), &[0]),
        MXP_FORMAT_FP8_BLOCK => (g.pick(&[1, 24, 128]), g.pick(&[24, 128, 128, 1000]), 0, &[0, MXP_DTYPE_E8M0]),
        _ => (0, 0, 0, &[0]),
    };
    mxp_weight {
        format,
        dtype: g.tag(FLOATS),
        scale_dtype: g.tag(scale_dtypes),
        nested_blocksize: g.number(nested) as i32,
        experts,
        rows,
        cols,
        row_offset: g.number(0),
        col_offset: g.number(0),
        stored_cols: g.number(0),
        block_rows: g.number(block_rows),
        blocksize: g.number(blocksize),
        ..g.blank()
    }
}

/// A count of columns that the format takes.
pub fn columns(g: &mut Draw, format: mxp_format) -> i64 {
    let round = g.round;
    g.round |= format >= MXP_FORMAT_MXFP4;
    let step = g.pick(&[32, 128]);
    let cols = g.width(640, step);
    g.round = round;
    cols
}

fn any_weight(g: &mut Draw, formats: &[mxp_format]) -> mxp_weight {
    let format = g.tag(formats);
    let shape = [g.maybe(|g| g.count(4)), g.count(160), columns(g, format)];
    describe(g, format, shape)
}

/// Sometimes makes it a view of a larger weight.
pub fn widen(g: &mut Draw, w: mxp_weight) -> mxp_weight {
    if g.chance(0.6) {
        return w;
    }
    let (row_offset, col_offset) = (g.pick(&[0, 3, 128]), g.pick(if g.round { &[0, 128] } else { &[0, 5] }));
    let stored_cols = g.number(w.cols.saturating_add(128));
    mxp_weight { row_offset: g.number(row_offset), col_offset: g.number(col_offset), stored_cols, ..w }
}

/// Gives it the buffers that its format has.
pub fn fill(g: &mut Draw, mut w: mxp_weight) -> *mut mxp_weight {
    let (rows, cols) = (w.row_offset.saturating_add(w.rows), if w.stored_cols == 0 { w.cols } else { w.stored_cols });
    let (values, experts, nested) = (times([rows, cols]), [w.experts.max(1)], w.nested_blocksize != 0);
    let mut plane = |name, dtype, count| {
        let (base, [stride]) = g.tensor::<c_void, 1>(name, dtype, count, experts);
        (base, stride)
    };
    (w.data, w.data_expert_stride) = match w.format {
        MXP_FORMAT_DENSE => plane("weight.data", w.dtype, values),
        MXP_FORMAT_INT8 | MXP_FORMAT_FP8_BLOCK => plane("weight.data", MXP_DTYPE_U8, values),
        _ => plane("weight.data", MXP_DTYPE_U8, blocks(values, 2)),
    };
    let (scale_dtype, scales) = match w.format {
        MXP_FORMAT_FP8_BLOCK => (
            if w.scale_dtype == 0 { MXP_DTYPE_F32 } else { w.scale_dtype },
            times([blocks(rows, w.block_rows), blocks(cols, w.blocksize)]),
        ),
        MXP_FORMAT_MXFP4 => (MXP_DTYPE_E8M0, blocks(values, 32)),
        MXP_FORMAT_NVFP4 => (MXP_DTYPE_E4M3, blocks(values, 16)),
        _ => (if nested { MXP_DTYPE_U8 } else { MXP_DTYPE_F32 }, blocks(values, w.blocksize)),
    };
    if w.format != MXP_FORMAT_DENSE {
        (w.scales, w.scales_expert_stride) = plane("weight.scales", scale_dtype, scales);
    }
    let mut floats = |name, count| {
        let (base, stride) = plane(name, MXP_DTYPE_F32, count);
        (base.cast(), stride)
    };
    if nested {
        (w.nested_scales, w.nested_scales_expert_stride) =
            floats("weight.nested_scales", blocks(scales, w.nested_blocksize.into()));
        (w.nested_offset, w.nested_offset_expert_stride) = floats("weight.nested_offset", 1);
    }
    if w.format == MXP_FORMAT_NVFP4 {
        (w.tensor_scale, w.tensor_scale_expert_stride) = floats("weight.tensor_scale", 1);
    }
    let mut table = |name| if g.is_wild() { g.array(name, MXP_DTYPE_F32, 256) } else { g.list(name, &default_table()) };
    if nested {
        w.nested_code = table("weight.nested_code");
    }
    if w.format == MXP_FORMAT_INT8 {
        w.code = table("weight.code");
    }
    g.host(w)
}

fn any_view(g: &mut Draw) -> mxp_weight {
    let whole = any_weight(g, &[QUANTIZED, &[MXP_FORMAT_DENSE]].concat());
    widen(g, whole)
}

pub fn dequantize(g: &mut Draw) -> *mut mxp_dequantize_args {
    let (w, mut a) = (any_view(g), g.blank::<mxp_dequantize_args>());
    (a.weight, a.out_dtype, a.reserved, a.solver) = (fill(g, w), g.tag(FLOATS), g.tag(&[0]), g.solver());
    (a.out, [a.out_row_stride, a.out_expert_stride]) = g.tensor("out", a.out_dtype, w.cols, [w.rows, w.experts.max(1)]);
    g.host(a)
}

pub fn quantize(g: &mut Draw) -> *mut mxp_quantize_args {
    let (w, mut a) = (any_weight(g, QUANTIZED), g.blank::<mxp_quantize_args>());
    (a.weight, a.input_dtype, a.solver) = (fill(g, w), g.tag(FLOATS), g.solver());
    (a.input, [a.input_row_stride, a.input_expert_stride]) =
        g.tensor("input", a.input_dtype, w.cols, [w.rows, w.experts.max(1)]);
    a.round_scales_up = g.tag(&[0, matches!(w.format, MXP_FORMAT_FP8_BLOCK | MXP_FORMAT_MXFP4).into()]);
    a.keep_tensor_scale = g.tag(&[0, (w.format == MXP_FORMAT_NVFP4).into()]);
    with_workspace!(g, a)
}

/// The arguments of the calls that take a weight and no struct. Those that make views stand in for a solver query.
#[derive(Debug)]
pub struct Move {
    weight: *const mxp_weight,
    window: [i64; 4],
    memory: *mut c_void,
    bytes: usize,
}

fn to_move(g: &mut Draw, weight: *const mxp_weight) -> *mut Move {
    let window = [g.number(0), g.count(4), g.number(0), g.count(4)];
    let args = g.host(Move { weight, window, memory: std::ptr::null_mut(), bytes: 0 });
    g.workspace = unsafe { Some(("memory", 4, &raw mut (*args).memory, &raw mut (*args).bytes)) };
    args
}

pub fn to_copy(g: &mut Draw) -> *mut Move {
    let view = any_view(g);
    let weight = fill(g, view);
    to_move(g, weight)
}

pub fn to_place(g: &mut Draw) -> *mut Move {
    let weight = any_weight(g, &[MXP_FORMAT_INT8]);
    let weight = g.host(weight);
    to_move(g, weight)
}

pub fn to_shard(g: &mut Draw) -> *mut Move {
    g.round = true;
    to_copy(g)
}

const SIZE: usize = size_of::<mxp_weight>();

pub unsafe fn copy(a: *const Move, stream: mxp_stream) -> mxp_status {
    mxp_weight_copy((*a).weight, (*a).memory, (*a).bytes, &mut { *(*a).weight }, SIZE, stream)
}

pub unsafe fn place(a: *const Move, stream: mxp_stream) -> mxp_status {
    mxp_weight_place((*a).weight, (*a).memory, (*a).bytes, &mut { *(*a).weight }, SIZE, stream)
}

pub unsafe fn shard(a: *const Move, stream: mxp_stream) -> mxp_status {
    mxp_weight_shard((*a).weight, (*a).memory, (*a).bytes, &mut { *(*a).weight }, SIZE, stream)
}

pub unsafe fn copy_size(a: *const Move, _: mxp_stream, bytes: *mut usize) -> mxp_status {
    mxp_weight_size((*a).weight, bytes)
}

pub unsafe fn shard_size(a: *const Move, _: mxp_stream, bytes: *mut usize) -> mxp_status {
    mxp_weight_shard_size((*a).weight, bytes)
}

pub unsafe fn view(a: *const Move, _: mxp_stream, _: *mut *const c_char) -> mxp_status {
    let [row, rows, col, cols] = (*a).window;
    mxp_weight_view((*a).weight, row, rows, col, cols, &mut { *(*a).weight }, SIZE)
}

pub unsafe fn experts(a: *const Move, _: mxp_stream, _: *mut *const c_char) -> mxp_status {
    mxp_weight_experts((*a).weight, (*a).window[0], (*a).window[1], &mut { *(*a).weight }, SIZE)
}
