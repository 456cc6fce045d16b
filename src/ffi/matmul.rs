//! Quantized matmul.
//!
//! A linear layer straight from quantized weights: `y[m, n] = x[m, k] * dequantize(w[n, k])^T`. One call can apply
//! several weights to the same x, or a stack of experts to its rows. docs/matmul.md has the solvers and the accuracy.

use super::activation::{ACTIVATIONS, mxp_activation};
use super::arguments::{Arguments, call, call_on};
use super::boundary::guard;
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::epilogue::{element, scalar};
use super::marshal::{Growing, read_element, required, reserved, write};
use super::status::mxp_status;
use super::typed::{Of, Planes, dtype, flat_weight};
use super::weight::{mxp_weight, read_weight};
use crate::base::{DType, Result, heap};
use crate::call::Call;
use crate::call::epilogue::params::{Epilogue, Output};
use crate::format::{Layout, Weight};
use crate::ops::matmul::{Matmul, Part};
use std::ffi::{c_char, c_void};
use std::ptr::null;

const MAX_PRODUCT_COUNT: i64 = 64;

/// The blocks that share a nested scale in bitsandbytes' checkpoints.
const NESTED_BLOCKSIZE: i64 = 256;

/// One weight of an `mxp_matmul`, and its `[m, weight->rows]` output. Columns are adjacent in every buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_matmul_product {
    pub struct_size: usize,
    /// In any format; a dense one has the type of x. May be a view, or a stack of experts.
    pub weight: *const mxp_weight,
    pub y: *mut c_void,
    pub y_row_stride: i64,
    /// NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
    pub c: *const c_void,
    pub c_row_stride: i64,
    /// NULL, or a value for each column of `y`.
    pub bias: *const c_void,
    pub bias_expert_stride: i64,
}
growing!(mxp_matmul_product, oldest_size = 64);

/// Sets an `mxp_matmul_product`'s `struct_size` to `size`, which is `sizeof *product`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_matmul_product_init(product: *mut mxp_matmul_product, size: usize) -> mxp_status {
    guard("mxp_matmul_product_init", || write("product", product, size, || Ok(Growing::zeroed())))
}

/// For `mxp_matmul`: each product's `y = activation(alpha * x * dequantize(weight)^T + beta * c + bias)`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_matmul_args {
    pub struct_size: usize,
    /// `[m, k]`, where k is every weight's `cols`.
    pub x: *const c_void,
    pub m: i64,
    pub x_row_stride: i64,
    /// Each is f32, f16 or bf16. The last two are needed only if a product has that buffer.
    pub x_dtype: mxp_dtype,
    pub y_dtype: mxp_dtype,
    pub c_dtype: mxp_dtype,
    pub bias_dtype: mxp_dtype,
    pub activation: mxp_activation,
    /// Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they
    /// point into the host's, and are read at once.
    pub scalars_in_stream_memory: i32,
    /// Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    pub batch_invariant: i32,
    /// Must be 0.
    pub reserved: i32,
    /// NULL means 1.
    pub alpha: *const f32,
    /// NULL means 1. `c` is not read when it is 0.
    pub beta: *const f32,
    /// For stacked weights, one value per expert in the stream's memory: expert e takes x's rows from `row_ends[e - 1]`
    /// up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last end become zeros.
    pub row_ends: *const i32,
    /// `product_count` structs, from 1 to 64, of `product_size` bytes each, in host memory. Up to four neighbours of
    /// one format share a launch.
    pub products: *const mxp_matmul_product,
    pub product_count: i64,
    pub product_size: usize,
    /// Scratch memory, which `mxp_matmul_workspace` sizes. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
    /// docs/matmul.md lists those formats and the rounding.
    pub quantize_x: i32,
    /// Must be 0.
    pub reserved2: i32,
}
growing!(mxp_matmul_args, oldest_size = 136);

/// # Safety
/// `args.products` has more than `index` elements, which are readable, as are their weight descriptors.
unsafe fn read_part(args: &mxp_matmul_args, index: usize) -> Result<Part> {
    let product = read_element("product", args.products, index, args.product_size)?;
    let weight = read_weight(product.weight)?;
    let output = Output {
        y: product.y.cast(),
        c: product.c.cast(),
        bias: product.bias.cast(),
        y_row_stride: product.y_row_stride,
        c_row_stride: product.c_row_stride,
        bias_group_stride: product.bias_expert_stride,
        cols: weight.layout.rows,
    };
    Ok(Part { weight, output })
}

/// # Safety
/// `alpha` and `beta` are as [`scalar`] needs them.
unsafe fn read_epilogue(args: &mxp_matmul_args, parts: &[Part]) -> Result<Epilogue> {
    let element = |name, tag, used| element("matmul", name, tag, used);
    let scalar = |name, at| scalar(name, at, args.scalars_in_stream_memory);
    Ok(Epilogue {
        alpha: scalar("alpha", args.alpha)?,
        beta: scalar("beta", args.beta)?,
        y_dtype: element("y_dtype", args.y_dtype, true)?,
        c_dtype: element("c_dtype", args.c_dtype, parts.iter().any(|part| !part.output.c.is_null()))?,
        bias_dtype: element("bias_dtype", args.bias_dtype, parts.iter().any(|part| !part.output.bias.is_null()))?,
        activation: ACTIVATIONS.parse("activation", args.activation)?,
    })
}

/// Multiplies by quantized weights without unpacking them, with f32 accumulation. On tensor cores the decoded weights
/// are first rounded to x's type. A dense weight must have x's type. An output may overlap nothing but its own `c`.
///
/// # Defaults
/// `product_count` is 1.
///
/// # Solver
/// It answers for the first product.
///
/// # Workspace
/// Gives the workspace that the fastest solver of `mxp_matmul` wants. On a GPU it holds split-K's partial results. A repacked
/// weight with a group index wants room for a copy of x, and is far slower without. With `quantize_x`, an int8 or FP8
/// weight must have room for x's codes.
impl Arguments for mxp_matmul_args {
    type Operation = Matmul<'static>;

    fn defaults() -> Self {
        Self { product_count: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        reserved(self.reserved2)?;
        let count = self.product_count;
        ensure!(
            (1..=MAX_PRODUCT_COUNT).contains(&count),
            InvalidArgument,
            "product_count is {count}; it must be from 1 to {MAX_PRODUCT_COUNT}"
        );
        required("products", self.products)?;
        let part = |index| read_part(self, index).map_err(|error| error.within(format_args!("products[{index}]")));
        let parts = heap::try_list(count as usize, "products", part)?;
        let matmul = Matmul {
            x: self.x.cast(),
            dtype: DTYPES.parse("x_dtype", self.x_dtype)?,
            m: self.m,
            x_row_stride: self.x_row_stride,
            row_ends: self.row_ends,
            epilogue: read_epilogue(self, &parts)?,
            parts: parts.into(),
            invariant: self.batch_invariant != 0,
            quantize_x: self.quantize_x != 0,
            x_is_quantized: false,
        };
        Ok((matmul, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// # Safety
/// As for [`Call::run`].
unsafe fn run_flat(weight: Weight, x: *const c_void, y: *mut c_void, dtype: DType, m: i64, call: Call) -> Result<()> {
    let Layout { rows: n, cols: k, .. } = weight.layout;
    let parts = [Part { weight, output: Output::plain(y.cast(), n, n) }];
    let matmul = Matmul {
        x: x.cast(),
        dtype,
        m,
        x_row_stride: k,
        row_ends: null(),
        epilogue: Epilogue::plain(dtype),
        parts: parts[..].into(),
        invariant: false,
        quantize_x: false,
        x_is_quantized: false,
    };
    call.run(&matmul)
}

/// Multiplies contiguous {T} `x[m, k]` by a whole {F} weight `[n, k]`, transposed, into {T} `y[m, n]`.
///
/// # Arguments
/// {F.arguments} `workspace` may be NULL.
///
/// # Exports
/// `mxp_matmul_{T}_{F}` for F = quantized formats; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn matmul<const T: mxp_dtype>(
    x: *const Of<T>,
    planes: Planes,
    y: *mut Of<T>,
    m: i64,
    layout: Layout,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    run_flat(
        flat_weight(layout, "k", planes)?,
        x,
        y,
        dtype::<T>(),
        m,
        call_on(stream).with_workspace(workspace, workspace_bytes),
    )
}

/// Multiplies contiguous {T} `x[m, k]` by a whole {F} weight `[n, k]` with nested absmax, transposed, into {T}
/// `y[m, n]`.
///
/// # Arguments
/// Block j's absmax is `nested_code[absmax[j]] * nested_absmax[j / 256] + *nested_offset`. All four are in the stream's
/// memory. `workspace` may be NULL.
///
/// # Exports
/// `mxp_matmul_nested_{T}_{F}` for F = fp4 nf4; T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn matmul_nested<const T: mxp_dtype>(
    x: *const Of<T>,
    packed: *const u8,
    absmax: *const u8,
    nested_absmax: *const f32,
    nested_code: *const f32,
    nested_offset: *const f32,
    y: *mut Of<T>,
    m: i64,
    layout: Layout,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    let layout = Layout { nested_blocksize: NESTED_BLOCKSIZE, ..layout };
    let planes = [
        ("packed", packed),
        ("absmax", absmax),
        ("nested_absmax", nested_absmax.cast()),
        ("nested_offset", nested_offset.cast()),
        ("nested_code", nested_code.cast()),
    ];
    run_flat(
        flat_weight(layout, "k", &planes)?,
        x,
        y,
        dtype::<T>(),
        m,
        call_on(stream).with_workspace(workspace, workspace_bytes),
    )
}
