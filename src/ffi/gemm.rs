//! GEMM and grouped GEMM.
//!
//! Dense matrix multiplication in f32, f16, bf16, FP8 and int8: one matrix, a strided batch, or groups whose sizes are in the
//! stream's memory. docs/gemm.md has the solvers and the accuracy.

use super::activation::{ACTIVATIONS, mxp_activation};
use super::arguments::{Arguments, call, call_on};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::epilogue::{element, scalar};
use super::marshal::{Growing, read, reserved};
use super::tags::Tags;
use super::typed::{Of, dtype};
use crate::base::{DType, Result};
use crate::call::Call;
use crate::call::epilogue::params::{Epilogue, Groups, Output, Scalar};
use crate::ops::gemm::params::{Gemm, Grouping, List, Operand, Scales};
use crate::ops::gemm::{self, GemmOp};
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

/// How a matrix lies in memory: one of the `MXP_LAYOUT_` constants.
pub type mxp_layout = i32;
/// A row's elements are adjacent, and the stride leads from row to row.
pub const MXP_LAYOUT_ROW_MAJOR: mxp_layout = 1;
/// A column's elements are adjacent, and the stride leads from column to column. A linear layer's `[n, k]` weight is a
/// column-major B.
pub const MXP_LAYOUT_COLUMN_MAJOR: mxp_layout = 2;

/// Whether it is row-major.
static LAYOUTS: Tags<bool> =
    Tags { prefix: "MXP_LAYOUT_", values: &[(MXP_LAYOUT_ROW_MAJOR, true), (MXP_LAYOUT_COLUMN_MAJOR, false)] };

/// What each scale of an 8-bit operand multiplies: one of the `MXP_SCALING_` constants, or 0 for no scales.
pub type mxp_scaling = i32;
/// One scale multiplies a whole matrix.
pub const MXP_SCALING_TENSOR: mxp_scaling = 1;
/// A scale multiplies 1 row by 128 of K in A, and 128 of K by 128 columns in B, as in DeepSeek-V3.
pub const MXP_SCALING_BLOCK: mxp_scaling = 2;
/// A scale multiplies a whole row of A, or a whole column of B: per-token by per-channel W8A8.
pub const MXP_SCALING_ROW: mxp_scaling = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scaling {
    Tensor,
    Block,
    Row,
}

static SCALINGS: Tags<Scaling> = Tags {
    prefix: "MXP_SCALING_",
    values: &[
        (MXP_SCALING_TENSOR, Scaling::Tensor),
        (MXP_SCALING_BLOCK, Scaling::Block),
        (MXP_SCALING_ROW, Scaling::Row),
    ],
};

/// For `mxp_gemm`: `d[m, n] = activation(alpha * a[m, k] * b[k, n] + beta * c[m, n] + bias[n])`, for each matrix of a
/// batch. `c` and `d` are row-major. Each `_batch_stride` leads from one matrix's buffer to the next's.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gemm_args {
    pub struct_size: usize,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub batch: i64,
    /// f32, f16, bf16, e4m3 or i8, the same for both. With i8, k is under 2^17, and the sums are exact.
    pub a_dtype: mxp_dtype,
    pub b_dtype: mxp_dtype,
    /// Each is f32, f16 or bf16, and is needed only with its buffer.
    pub c_dtype: mxp_dtype,
    pub d_dtype: mxp_dtype,
    pub bias_dtype: mxp_dtype,
    pub a_layout: mxp_layout,
    pub b_layout: mxp_layout,
    pub activation: mxp_activation,
    pub scaling: mxp_scaling,
    /// Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they
    /// point into the host's, are read at once, and have no batch strides.
    pub scalars_in_stream_memory: i32,
    /// Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    pub allow_tf32: i32,
    /// Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
    pub batch_invariant: i32,
    pub a: *const c_void,
    pub a_stride: i64,
    pub a_batch_stride: i64,
    pub b: *const c_void,
    pub b_stride: i64,
    pub b_batch_stride: i64,
    /// NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
    pub c: *const c_void,
    pub c_stride: i64,
    pub c_batch_stride: i64,
    pub d: *mut c_void,
    pub d_stride: i64,
    pub d_batch_stride: i64,
    /// NULL, or a value for each column.
    pub bias: *const c_void,
    pub bias_batch_stride: i64,
    /// NULL means 1.
    pub alpha: *const f32,
    pub alpha_batch_stride: i64,
    /// NULL means 1. `c` is not read when it is 0.
    pub beta: *const f32,
    pub beta_batch_stride: i64,
    /// For e4m3 and i8, in the stream's memory. NULL means 1. By blocks, which are for e4m3 alone, `a[i, j]` is multiplied
    /// by `a_scales[i * a_scales_row_stride + j / 128 * a_scales_k_stride]`, and by rows by
    /// `a_scales[i * a_scales_row_stride]`.
    pub a_scales: *const f32,
    pub a_scales_row_stride: i64,
    pub a_scales_k_stride: i64,
    pub a_scales_batch_stride: i64,
    /// Likewise, `b[i, j]` is multiplied by `b_scales[j / 128 * b_scales_col_stride + i / 128 * b_scales_k_stride]`,
    /// or by `b_scales[j * b_scales_col_stride]`.
    pub b_scales: *const f32,
    pub b_scales_col_stride: i64,
    pub b_scales_k_stride: i64,
    pub b_scales_batch_stride: i64,
    /// Scratch memory, which `mxp_gemm_workspace` sizes. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_gemm_args, oldest_size = 320);

/// # Safety
/// `alpha` and `beta` are as [`scalar`] needs them.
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

/// The operands' type, and what their scales multiply.
fn read_inputs(args: &mxp_gemm_args, list: &List) -> Result<(DType, Scaling)> {
    let dtype = DTYPES.parse("a_dtype", args.a_dtype)?.among(gemm::DTYPES, "gemm", "a_dtype")?;
    DTYPES.parse("b_dtype", args.b_dtype)?.among(&[dtype], "gemm", "b_dtype, given a_dtype,")?;
    let scaled =
        [args.a_scales, args.b_scales, list.a_scales.cast(), list.b_scales.cast()].iter().any(|at| !at.is_null());
    if !scaled && args.scaling == 0 {
        return Ok((dtype, Scaling::Tensor));
    }
    dtype.among(&[DType::E4M3, DType::I8], "gemm with scales", "a_dtype")?;
    let scaling = SCALINGS.parse("scaling", args.scaling)?;
    if scaling == Scaling::Block {
        dtype.among(&[DType::E4M3], "gemm with block scales", "a_dtype")?;
    }
    Ok((dtype, scaling))
}

/// Clears the fields that a grouping ignores: what the groups partition, or what the list gives, has no batch stride.
fn clear_ignored(args: &mut mxp_gemm_args, grouping: Grouping, list: &List) {
    match grouping {
        Grouping::Batch => {}
        Grouping::Rows => {
            args.a_batch_stride = 0;
            args.c_batch_stride = 0;
            args.d_batch_stride = 0;
        }
        Grouping::K => {
            args.a_batch_stride = 0;
            args.b_batch_stride = 0;
        }
        Grouping::List => {
            *args = mxp_gemm_args {
                a: null(),
                a_batch_stride: 0,
                b: null(),
                b_batch_stride: 0,
                c: null(),
                c_batch_stride: 0,
                d: null_mut(),
                d_batch_stride: 0,
                bias_batch_stride: if list.bias.is_null() { args.bias_batch_stride } else { 0 },
                a_scales_batch_stride: if list.a_scales.is_null() { args.a_scales_batch_stride } else { 0 },
                b_scales_batch_stride: if list.b_scales.is_null() { args.b_scales_batch_stride } else { 0 },
                ..*args
            }
        }
    }
}

/// # Safety
/// As for [`Arguments::parse`].
unsafe fn request<'a>(
    mut args: mxp_gemm_args,
    grouping: Grouping,
    ends: *const i32,
    list: List,
    stream: mxp_stream,
) -> Result<(GemmOp, Call<'a>)> {
    let (dtype, scaling) = read_inputs(&args, &list)?;
    clear_ignored(&mut args, grouping, &list);
    let scales = |at, mn_stride, k_stride, group_stride| match scaling {
        Scaling::Block => Scales { at, mn_stride, k_stride, group_stride },
        Scaling::Row => Scales { at, mn_stride, k_stride: 0, group_stride },
        Scaling::Tensor => Scales { at, group_stride, ..Scales::NONE },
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
        dtype,
        outer_scales: scaling == Scaling::Row || dtype == DType::I8,
        grouping,
        groups: Groups { ends, count: args.batch, rows: if grouping == Grouping::K { args.k } else { args.m } },
        list: if scaling == Scaling::Tensor { List { scale_strides: null(), ..list } } else { list },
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
    let operation = GemmOp {
        gemm,
        block_scaled: scaling == Scaling::Block,
        allow_tf32: args.allow_tf32 != 0,
        invariant: args.batch_invariant != 0,
    };
    Ok((operation, call(stream, args.solver).with_workspace(args.workspace, args.workspace_bytes)))
}

/// Multiplies dense matrices, or a batch of them, with f32 accumulation, and rounds once. `d` may overlap nothing but
/// `c`.
///
/// # Defaults
/// `batch` is 1, and A and B are row-major.
///
/// # Workspace
/// Gives the workspace that serves this `mxp_gemm` and any smaller one best. It holds the split-K partial results of a
/// GEMM that has too few tiles to fill the GPU.
impl Arguments for mxp_gemm_args {
    type Operation = GemmOp;

    fn defaults() -> Self {
        Self { batch: 1, a_layout: MXP_LAYOUT_ROW_MAJOR, b_layout: MXP_LAYOUT_ROW_MAJOR, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        request(*self, Grouping::Batch, null(), List::NONE, stream)
    }
}

/// `d[m, n] = a[m, k] * b[n, k]^T` on contiguous {T} matrices, with f32 accumulation. `workspace` may be NULL.
///
/// # Exports
/// `mxp_gemm_{T}` for T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn gemm<const T: mxp_dtype>(
    a: *const Of<T>,
    b: *const Of<T>,
    d: *mut Of<T>,
    m: i64,
    n: i64,
    k: i64,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    let gemm = GemmOp::plain(dtype::<T>(), [a.cast(), b.cast()], d.cast(), [m, n, k]);
    call_on(stream).with_workspace(workspace, workspace_bytes).run(&gemm)
}

/// How a grouped GEMM's groups are given: one of the `MXP_GROUPING_` constants.
pub type mxp_grouping = i32;
/// `ends` partitions the rows of one `a`, `c` and `d` among a batch of `b`. Rows after the last end become zeros.
pub const MXP_GROUPING_ROWS: mxp_grouping = 1;
/// `ends` partitions the K of one `a` and `b` among a batch of `c` and `d`: the weight gradient of `MXP_GROUPING_ROWS`.
pub const MXP_GROUPING_K: mxp_grouping = 2;
/// Each group has its own sizes and buffers.
pub const MXP_GROUPING_LIST: mxp_grouping = 3;

static GROUPINGS: Tags<Grouping> = Tags {
    prefix: "MXP_GROUPING_",
    values: &[(MXP_GROUPING_ROWS, Grouping::Rows), (MXP_GROUPING_K, Grouping::K), (MXP_GROUPING_LIST, Grouping::List)],
};

/// For `mxp_grouped_gemm`. Every array is in the stream's memory, and has an entry for each group.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_grouped_gemm_args {
    pub struct_size: usize,
    /// The types, options and workspace. Its `batch` counts the groups; the batch strides of what they partition are
    /// ignored. For a list its m, n and k are upper bounds, and the arrays below replace its `a`, `b`, `c` and `d`.
    pub gemm: *const mxp_gemm_args,
    pub grouping: mxp_grouping,
    /// Must be 0.
    pub reserved: i32,
    /// Not for a list: group g takes from `ends[g - 1]` up to `ends[g]`. Each is clamped between the one before and m,
    /// or k.
    pub ends: *const i32,
    /// For a list, as all that follow are: m, n and k for each group. Each is clamped between 0 and its upper bound.
    pub sizes: *const i64,
    pub a: *const *const c_void,
    pub b: *const *const c_void,
    /// The array, or any entry, may be NULL.
    pub c: *const *const c_void,
    pub d: *const *mut c_void,
    /// Where one of the rest is NULL, `gemm`'s fields serve.
    pub bias: *const *const c_void,
    pub a_scales: *const *const f32,
    pub b_scales: *const *const f32,
    /// Four for each group: `a_stride`, `b_stride`, `c_stride` and `d_stride`. Like the pointers, they are trusted.
    pub strides: *const i64,
    /// Four for each group: `a_scales_row_stride`, `a_scales_k_stride`, `b_scales_col_stride` and `b_scales_k_stride`.
    pub scale_strides: *const i64,
}
growing!(mxp_grouped_gemm_args, oldest_size = 112);

/// Multiplies groups of matrices of any sizes in one launch. The host never reads the sizes.
///
/// # Workspace
/// Gives the workspace that the fastest solver of `mxp_grouped_gemm` wants. Only a list wants any, for Hopper's TMA
/// descriptors.
impl Arguments for mxp_grouped_gemm_args {
    type Operation = GemmOp;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let gemm = read("args.gemm", self.gemm)?;
        let grouping = GROUPINGS.parse("grouping", self.grouping)?;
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
        request(gemm, grouping, null(), list, stream)
    }
}

/// Multiplies each group of the rows of {T} `a[rows, k]` by its own matrix of `b[groups, n, k]`, transposed, into
/// `d[rows, n]`.
///
/// # Arguments
/// All are contiguous. Group g takes the rows from `row_ends[g - 1]` up to `row_ends[g]`, which are in the stream's
/// memory. Rows after the last end become zeros. `workspace` may be NULL.
///
/// # Exports
/// `mxp_grouped_gemm_{T}` for T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn grouped_gemm<const T: mxp_dtype>(
    a: *const Of<T>,
    b: *const Of<T>,
    row_ends: *const i32,
    d: *mut Of<T>,
    groups: i64,
    rows: i64,
    n: i64,
    k: i64,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    let gemm = GemmOp::plain(dtype::<T>(), [a.cast(), b.cast()], d.cast(), [rows, n, k]);
    call_on(stream).with_workspace(workspace, workspace_bytes).run(&gemm.with_row_ends(row_ends, groups)?)
}
