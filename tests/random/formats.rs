//! Each weight format's fields and buffers.

use super::draw::{Draw, FLOATS, blocks, times};
use crate::support::data::default_table;
use mixprec::*;
use std::ffi::c_void;

/// Those that `mxp_quantize` writes.
pub const ENCODED: &[mxp_format] = &[
    MXP_FORMAT_INT8,
    MXP_FORMAT_FP4,
    MXP_FORMAT_NF4,
    MXP_FORMAT_FP8_BLOCK,
    MXP_FORMAT_MXFP4,
    MXP_FORMAT_NVFP4,
    MXP_FORMAT_Q8_0,
    MXP_FORMAT_Q4_0,
    MXP_FORMAT_CT_PACKED,
    MXP_FORMAT_CT_INT8,
];

/// Any that a file may have. Half are dense or have planar floats, which more solvers take as they are stored.
pub fn any_format(g: &mut Draw) -> mxp_format {
    let last = g.pick(&[MXP_FORMAT_NVFP4, MXP_FORMAT_LLM_INT8]);
    let formats: Vec<_> = (MXP_FORMAT_DENSE..=last).filter(|&format| format != MXP_FORMAT_REPACKED).collect();
    g.tag(&formats)
}

/// The values and bytes of a GGUF format's block.
fn gguf_block(format: mxp_format) -> Option<(i64, i64)> {
    Some(match format {
        MXP_FORMAT_GGUF_MXFP4 => (32, 17),
        MXP_FORMAT_Q4_0 | MXP_FORMAT_IQ4_NL => (32, 18),
        MXP_FORMAT_Q4_1 => (32, 20),
        MXP_FORMAT_Q5_0 => (32, 22),
        MXP_FORMAT_Q5_1 => (32, 24),
        MXP_FORMAT_Q8_0 => (32, 34),
        MXP_FORMAT_Q2_K => (256, 84),
        MXP_FORMAT_Q3_K => (256, 110),
        MXP_FORMAT_IQ4_XS => (256, 136),
        MXP_FORMAT_Q4_K => (256, 144),
        MXP_FORMAT_Q5_K => (256, 176),
        MXP_FORMAT_Q6_K => (256, 210),
        _ => return None,
    })
}

/// What a stored row's length is a multiple of.
pub fn row_unit(format: mxp_format) -> i64 {
    match format {
        MXP_FORMAT_MXFP4 | MXP_FORMAT_NVFP4 | MXP_FORMAT_CT_NVFP4 => 32,
        _ => gguf_block(format).map_or(1, |(values, _)| values),
    }
}

/// A count of columns that the format takes.
pub fn columns(g: &mut Draw, format: mxp_format) -> i64 {
    let round = g.round;
    g.round |= row_unit(format) > 1;
    let step = g.pick(&[32, 128]).max(row_unit(format));
    let cols = g.width(640, step);
    g.round = round;
    cols
}

/// A whole weight with no buffers.
pub fn describe(g: &mut Draw, format: mxp_format, [experts, rows, cols]: [i64; 3]) -> mxp_weight {
    let (block_rows, blocksize, nested, scale_dtypes): (_, _, _, &[_]) = match format {
        MXP_FORMAT_INT8..=MXP_FORMAT_NF4 => (0, g.pick(&[32, 64, 64, 128, 4096]), g.pick(&[0, 0, 32, 256]), &[0]),
        MXP_FORMAT_FP8_BLOCK => (g.pick(&[1, 24, 128]), g.pick(&[24, 128, 128, 1000]), 0, &[0, MXP_DTYPE_E8M0]),
        MXP_FORMAT_GPTQ..=MXP_FORMAT_CT_INT8 => (0, g.pick(&[0, 24, 32, 128]), 0, FLOATS),
        _ => (0, 0, 0, &[0]),
    };
    let (widths, zero_dtypes, may_index): (&[_], &[_], _) = match format {
        MXP_FORMAT_GPTQ | MXP_FORMAT_GPTQ_V2 => (&[2, 3, 4, 4, 8], &[0], true),
        MXP_FORMAT_CT_PACKED => (&[1, 4, 4, 5, 8], &[0, MXP_DTYPE_I32, MXP_DTYPE_I8], true),
        MXP_FORMAT_CT_INT8 => (&[0], &[0, MXP_DTYPE_I8], false),
        _ => (&[0], &[0], false),
    };
    let indexed_groups = if may_index && g.chance(0.3) { blocks(cols, blocksize.max(24)) } else { 0 };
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
        bits: g.tag(widths),
        zero_dtype: g.tag(zero_dtypes),
        indexed_groups: g.number(indexed_groups),
        even_groups: g.flag(),
        ..g.blank()
    }
}

/// The type and count of one expert's elements in a buffer.
type Extent = (mxp_dtype, i64);

/// Those of `data`, `scales` and `zeros`, for a stored matrix of this shape.
fn extents(w: &mxp_weight, rows: i64, cols: i64) -> (Extent, Option<Extent>, Option<Extent>) {
    let values = times([rows, cols]);
    let scales = |default, count| Some((if w.scale_dtype == 0 { default } else { w.scale_dtype }, count));
    let (bytes, nibbles) = ((MXP_DTYPE_U8, values), (MXP_DTYPE_U8, blocks(values, 2)));
    let words = |fields| blocks(times([fields, if w.bits == 0 { 4 } else { w.bits.into() }]), 32);
    let in_words = |lines, fields| (MXP_DTYPE_I32, times([lines, words(fields)]));
    let in_order = blocks(cols, if w.blocksize == 0 { cols } else { w.blocksize });
    let groups = if w.indexed_groups == 0 { in_order } else { w.indexed_groups };
    let tile_rows = blocks(rows, w.block_rows);
    let tiles = times([tile_rows, groups]);
    let own_zeros = match w.zero_dtype {
        0 => None,
        MXP_DTYPE_I32 => Some(in_words(groups, tile_rows)),
        dtype => Some((dtype, tiles)),
    };
    match w.format {
        MXP_FORMAT_DENSE => ((w.dtype, values), None, None),
        MXP_FORMAT_INT8..=MXP_FORMAT_NF4 => {
            let dtype = if w.nested_blocksize == 0 { MXP_DTYPE_F32 } else { MXP_DTYPE_U8 };
            (
                if w.format == MXP_FORMAT_INT8 { bytes } else { nibbles },
                Some((dtype, blocks(values, w.blocksize))),
                None,
            )
        }
        MXP_FORMAT_MXFP4 => (nibbles, Some((MXP_DTYPE_E8M0, blocks(values, 32))), None),
        MXP_FORMAT_NVFP4 | MXP_FORMAT_CT_NVFP4 => (nibbles, Some((MXP_DTYPE_E4M3, blocks(values, 16))), None),
        MXP_FORMAT_FP8_BLOCK | MXP_FORMAT_LLM_INT8 => (bytes, scales(MXP_DTYPE_F32, tiles), own_zeros),
        MXP_FORMAT_CT_INT8 => (bytes, scales(MXP_DTYPE_F16, tiles), own_zeros),
        MXP_FORMAT_CT_PACKED => (in_words(rows, cols), scales(MXP_DTYPE_F16, tiles), own_zeros),
        MXP_FORMAT_GPTQ..=MXP_FORMAT_AWQ => {
            let data = if w.format == MXP_FORMAT_AWQ { in_words(cols, rows) } else { in_words(rows, cols) };
            (data, scales(MXP_DTYPE_F16, tiles), Some(in_words(groups, rows)))
        }
        format => {
            let (block_values, block_bytes) = gguf_block(format).unwrap_or((1, 1));
            ((MXP_DTYPE_U8, times([blocks(values, block_values), block_bytes])), None, None)
        }
    }
}

/// Gives it the buffers that its format has.
pub fn fill(g: &mut Draw, mut w: mxp_weight) -> *mut mxp_weight {
    let (rows, cols) = (w.row_offset.saturating_add(w.rows), if w.stored_cols == 0 { w.cols } else { w.stored_cols });
    let (experts, nested) = ([w.experts.max(1)], w.nested_blocksize != 0);
    let mut plane = |name, (dtype, count): Extent| {
        let (base, [stride]) = g.tensor::<c_void, 1>(name, dtype, count, experts);
        (base, stride)
    };
    let (data, scales, zeros) = extents(&w, rows, cols);
    (w.data, w.data_expert_stride) = plane("weight.data", data);
    if let Some(scales) = scales {
        (w.scales, w.scales_expert_stride) = plane("weight.scales", scales);
    }
    if let Some(zeros) = zeros {
        (w.zeros, w.zeros_expert_stride) = plane("weight.zeros", zeros);
    }
    if w.indexed_groups != 0 {
        let (base, stride) = plane("weight.group_index", (MXP_DTYPE_I32, cols));
        (w.group_index, w.group_index_expert_stride) = (base.cast(), stride);
    }
    let mut floats = |name, count| {
        let (base, stride) = plane(name, (MXP_DTYPE_F32, count));
        (base.cast(), stride)
    };
    if let Some((_, count)) = scales.filter(|_| nested) {
        (w.nested_scales, w.nested_scales_expert_stride) =
            floats("weight.nested_scales", blocks(count, w.nested_blocksize.into()));
        (w.nested_offset, w.nested_offset_expert_stride) = floats("weight.nested_offset", 1);
    }
    if matches!(w.format, MXP_FORMAT_NVFP4 | MXP_FORMAT_CT_NVFP4) {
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
