//! The general forms of GEMM and grouped GEMM. `typed/decoder.rs.in` has their initializers and solver queries.

use super::arguments::{self, Arguments, call};
use super::boundary::{Growing, guard, read, reserved};
use super::epilogue::{ACTIVATIONS, element, scalar};
use super::tags::{DTYPES, Tags};
use super::types::*;
use crate::base::{DType, Result};
use crate::call::Call;
use crate::call::epilogue::params::{Epilogue, Groups, Output, Scalar};
use crate::ops::gemm::params::{Gemm, Grouping, List, Operand, Scales};
use crate::ops::gemm::{self, GemmOp};

/// Whether it is row-major.
static LAYOUTS: Tags<bool> =
    Tags { prefix: "MXP_LAYOUT_", values: &[(MXP_LAYOUT_ROW_MAJOR, true), (MXP_LAYOUT_COLUMN_MAJOR, false)] };

/// Whether it is by blocks.
static SCALINGS: Tags<bool> =
    Tags { prefix: "MXP_SCALING_", values: &[(MXP_SCALING_TENSOR, false), (MXP_SCALING_BLOCK, true)] };

static GROUPINGS: Tags<Grouping> = Tags {
    prefix: "MXP_GROUPING_",
    values: &[
        (MXP_GROUPING_ROWS, Grouping::Rows),
        (MXP_GROUPING_K, Grouping::Depth),
        (MXP_GROUPING_LIST, Grouping::List),
    ],
};

unsafe fn read_epilogue(args: &mxp_gemm_args, list: &List) -> Result<Epilogue> {
    let per_group = |name, at, group_stride| {
        ensure!(
            group_stride == 0 || args.scalars_in_stream_memory != 0,
            InvalidArgument,
            "{name}_batch_stride is {group_stride}; it must be 0 unless scalars_in_stream_memory is set"
        );
        Ok(Scalar { group_stride, ..scalar(name, at, args.scalars_in_stream_memory)? })
    };
    Ok(Epilogue {
        alpha: per_group("alpha", args.alpha, args.alpha_batch_stride)?,
        beta: per_group("beta", args.beta, args.beta_batch_stride)?,
        y_dtype: element("gemm", "d_dtype", args.d_dtype, true)?,
        c_dtype: element("gemm", "c_dtype", args.c_dtype, !args.c.is_null() || !list.c.is_null())?,
        bias_dtype: element("gemm", "bias_dtype", args.bias_dtype, !args.bias.is_null() || !list.bias.is_null())?,
        activation: ACTIVATIONS.parse("activation", args.activation)?,
    })
}

/// The operands' type, and whether their scales are by blocks.
fn read_inputs(args: &mxp_gemm_args, list: &List) -> Result<(DType, bool)> {
    let dtype = DTYPES.parse("a_dtype", args.a_dtype)?.among(gemm::DTYPES, "gemm", "a_dtype")?;
    DTYPES.parse("b_dtype", args.b_dtype)?.among(&[dtype], "gemm", "b_dtype, given a_dtype,")?;
    let scaled =
        [args.a_scales, args.b_scales, list.a_scales.cast(), list.b_scales.cast()].iter().any(|at| !at.is_null());
    if !scaled && args.scaling == 0 {
        return Ok((dtype, false));
    }
    Ok((dtype.among(&[DType::E4M3], "gemm with scales", "a_dtype")?, SCALINGS.parse("scaling", args.scaling)?))
}

unsafe fn request<'a>(
    mut args: mxp_gemm_args,
    grouping: Grouping,
    ends: *const i32,
    list: List,
    stream: mxp_stream,
) -> Result<(GemmOp, Call<'a>)> {
    let (dtype, block_scaled) = read_inputs(&args, &list)?;
    let a = &mut args;
    // What the groups share out, or what the list gives, does not step from one group to the next.
    match grouping {
        Grouping::Batch => {}
        Grouping::Rows => [a.a_batch_stride, a.c_batch_stride, a.d_batch_stride] = [0; _],
        Grouping::Depth => [a.a_batch_stride, a.b_batch_stride] = [0; _],
        Grouping::List => {
            [a.a_batch_stride, a.b_batch_stride, a.c_batch_stride, a.d_batch_stride] = [0; _];
            let arrays = [list.bias.is_null(), list.a_scales.is_null(), list.b_scales.is_null()];
            let strides = [&mut a.bias_batch_stride, &mut a.a_scales_batch_stride, &mut a.b_scales_batch_stride];
            strides.into_iter().zip(arrays).filter(|(_, absent)| !absent).for_each(|(stride, _)| *stride = 0);
            [a.a, a.b, a.c] = [std::ptr::null(); _];
            a.d = std::ptr::null_mut();
        }
    }
    let scales = |at, line_stride, depth_stride, group_stride| match block_scaled {
        true => Scales { at, line_stride, depth_stride, group_stride },
        false => Scales { at, group_stride, ..Scales::NONE },
    };
    let gemm = Gemm {
        a: Operand {
            base: args.a.cast(),
            stride: args.a_stride,
            group_stride: args.a_batch_stride,
            transposed: !LAYOUTS.parse("a_layout", args.a_layout)?,
            scales: scales(args.a_scales, args.a_scales_row_stride, args.a_scales_k_stride, args.a_scales_batch_stride),
        },
        b: Operand {
            base: args.b.cast(),
            stride: args.b_stride,
            group_stride: args.b_batch_stride,
            transposed: LAYOUTS.parse("b_layout", args.b_layout)?,
            scales: scales(args.b_scales, args.b_scales_col_stride, args.b_scales_k_stride, args.b_scales_batch_stride),
        },
        m: args.m,
        k: args.k,
        element_size: dtype.size() as i32,
        grouping,
        groups: Groups { ends, count: args.batch, rows: if grouping == Grouping::Depth { args.k } else { args.m } },
        list: if block_scaled { list } else { List { scale_strides: std::ptr::null(), ..list } },
        epilogue: read_epilogue(&args, &list)?,
        output: Output {
            c: args.c.cast(),
            bias: args.bias.cast(),
            c_row_stride: args.c_stride,
            bias_group_stride: args.bias_batch_stride,
            ..Output::plain(args.d.cast(), args.n, args.d_stride)
        },
        c_group_stride: args.c_batch_stride,
        y_group_stride: args.d_batch_stride,
    };
    let operation =
        GemmOp { gemm, dtype, block_scaled, allow_tf32: args.allow_tf32 != 0, invariant: args.batch_invariant != 0 };
    Ok((operation, call(stream, args.solver).with_workspace(args.workspace, args.workspace_bytes)))
}

impl Arguments for mxp_gemm_args {
    type Operation = GemmOp;

    fn defaults() -> Self {
        Self { batch: 1, a_layout: MXP_LAYOUT_ROW_MAJOR, b_layout: MXP_LAYOUT_ROW_MAJOR, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        request(*self, Grouping::Batch, std::ptr::null(), List::NONE, stream)
    }
}

impl Arguments for mxp_grouped_gemm_args {
    type Operation = GemmOp;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let (gemm, grouping) = (read("args.gemm", self.gemm)?, GROUPINGS.parse("grouping", self.grouping)?);
        if grouping != Grouping::List {
            return request(gemm, grouping, self.ends, List::NONE, stream);
        }
        let mxp_grouped_gemm_args { sizes, a, b, c, d, bias, a_scales, b_scales, strides, scale_strides, .. } = *self;
        let list = List {
            sizes,
            a: a.cast(),
            b: b.cast(),
            d: d.cast(),
            c: c.cast(),
            bias: bias.cast(),
            a_scales,
            b_scales,
            strides,
            scale_strides,
        };
        request(gemm, grouping, std::ptr::null(), list, stream)
    }
}

/// Multiplies matrices with f32 sums, and rounds once. `d` may overlap nothing but `c`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_gemm(args: *const mxp_gemm_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_gemm", || read("args", args)?.run(stream))
}

/// Gives the workspace that serves this call and any smaller one best. It holds the partial sums of a product that is too
/// thin to fill the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_gemm_workspace(
    args: *const mxp_gemm_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_gemm_workspace", || arguments::workspace_bytes(args, stream, bytes))
}

/// Multiplies groups of any sizes in one launch. The host never reads the sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_grouped_gemm(args: *const mxp_grouped_gemm_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_grouped_gemm", || read("args", args)?.run(stream))
}

/// Gives the workspace that the fastest solver wants. Only a list wants any, for Hopper's tensor maps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_grouped_gemm_workspace(
    args: *const mxp_grouped_gemm_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_grouped_gemm_workspace", || arguments::workspace_bytes(args, stream, bytes))
}
