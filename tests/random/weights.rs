//! Random weights, and the calls that convert or move one.

use super::draw::{Draw, FLOATS};
use super::formats::{ENCODED, any_format, columns, describe, fill, row_unit};
use mixprec::*;
use std::ffi::{c_char, c_void};

fn any_weight(g: &mut Draw, format: mxp_format) -> mxp_weight {
    let shape = [g.maybe(|g| g.count(4)), g.count(160), columns(g, format)];
    describe(g, format, shape)
}

/// Sometimes makes it a view of a larger weight.
pub fn widen(g: &mut Draw, w: mxp_weight) -> mxp_weight {
    if g.chance(0.6) {
        return w;
    }
    let (row_offset, col_offset) = (g.pick(&[0, 3, 128]), g.pick(if g.round { &[0, 128] } else { &[0, 5] }));
    let stored_cols = g.number(w.cols.saturating_add(row_unit(w.format).max(128)));
    mxp_weight { row_offset: g.number(row_offset), col_offset: g.number(col_offset), stored_cols, ..w }
}

fn any_view(g: &mut Draw) -> mxp_weight {
    let format = any_format(g);
    let whole = any_weight(g, format);
    widen(g, whole)
}

pub fn dequantize(g: &mut Draw) -> *mut mxp_dequantize_args {
    let (w, mut a) = (any_view(g), g.blank::<mxp_dequantize_args>());
    (a.weight, a.out_dtype, a.reserved, a.solver) = (fill(g, w), g.tag(FLOATS), g.tag(&[0]), g.solver());
    if g.chance(0.2) {
        a.index_count = g.count(40);
        a.indices = g.indices("indices", a.index_count, w.rows);
    }
    let rows = if a.indices.is_null() && a.index_count == 0 { w.rows } else { a.index_count };
    (a.out, [a.out_row_stride, a.out_expert_stride]) = g.tensor("out", a.out_dtype, w.cols, [rows, w.experts.max(1)]);
    g.host(a)
}

pub fn quantize(g: &mut Draw) -> *mut mxp_quantize_args {
    let format = g.tag(ENCODED);
    let (w, mut a) = (any_weight(g, format), g.blank::<mxp_quantize_args>());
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
    let format = g.tag(&[MXP_FORMAT_INT8]);
    let weight = any_weight(g, format);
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

pub unsafe fn repack(a: *const Move, stream: mxp_stream) -> mxp_status {
    mxp_weight_repack((*a).weight, (*a).memory, (*a).bytes, &mut { *(*a).weight }, SIZE, stream)
}

pub unsafe fn repack_size(a: *const Move, stream: mxp_stream, bytes: *mut usize) -> mxp_status {
    mxp_weight_repack_size((*a).weight, stream, bytes)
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
