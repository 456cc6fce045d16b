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
use super::gate::{gate_kind, mxp_gate_kind};
use super::marshal::{Growing, read_element, required, reserved, write};
use super::status::mxp_status;
use super::tags::Tags;
use super::typed::{Of, Planes, dtype, flat_weight};
use super::weight::{mxp_weight, read_weight};
use crate::base::{DType, Result, heap};
use crate::call::Call;
use crate::call::epilogue::params::{Epilogue, Output};
use crate::format::{Layout, Weight};
use crate::ops::gate::params::Up;
use crate::ops::matmul::steps::{Gate, Gather, Norm, Steps};
use crate::ops::matmul::{Matmul, Part};
use std::ffi::{c_char, c_void};

const MAX_PRODUCT_COUNT: i64 = 64;

/// The blocks that share a nested scale in bitsandbytes' checkpoints.
const NESTED_BLOCKSIZE: i64 = 256;

/// Which way a matmul goes through its weights: `MXP_TRANSPOSE_WEIGHT`, or 0 for a linear layer's forward pass.
pub type mxp_transpose = i32;
/// `y[m, cols] = x[m, rows] * dequantize(weight)`. With x the gradient of a layer's output, y is that of its input.
pub const MXP_TRANSPOSE_WEIGHT: mxp_transpose = 1;

static TRANSPOSES: Tags<bool> = Tags { prefix: "MXP_TRANSPOSE_", values: &[(0, false), (MXP_TRANSPOSE_WEIGHT, true)] };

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
    /// With a gate: NULL, or the weight of the up values, of the same shape as `weight`.
    pub up_weight: *const mxp_weight,
    /// NULL, or the bias of `up_weight`, which `bias_expert_stride` serves too.
    pub up_bias: *const c_void,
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
    /// NULL, or m indices in the stream's memory: row i of the product is that of x's row `x_rows[i]`, or of zeros if x
    /// has no such row.
    pub x_rows: *const i32,
    /// The rows of x with `x_rows`, and otherwise 0.
    pub x_row_count: i64,
    /// With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones.
    pub norm_weight: *const c_void,
    /// 0 for no norm, or the type of its weight: x's or f32.
    pub norm_dtype: mxp_dtype,
    /// What the norm adds to the mean square.
    pub norm_eps: f32,
    /// What the norm adds to its weight: 1 for Gemma.
    pub norm_weight_offset: f32,
    /// 0, or the gate that the one product then goes through, as in `mxp_gate`. It takes over `activation`, and there
    /// is no `c`. Without `up_weight` the up values come from the second half of the weight's rows, or if the gate is
    /// interleaved from its odd rows, and `y` has half as many columns.
    pub gate: mxp_gate_kind,
    /// Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    pub gate_alpha: f32,
    /// The gate's limit, or 0 for none.
    pub gate_limit: f32,
    /// What the gate adds to the up values.
    pub gate_offset: f32,
    pub transpose: mxp_transpose,
    pub next_weight: *const mxp_weight,
    pub next_up_weight: *const mxp_weight,
}
growing!(mxp_matmul_args, oldest_size = 136);

/// # Safety
/// `args.products` has more than `index` elements, which are readable.
unsafe fn read_product(args: &mxp_matmul_args, index: usize) -> Result<mxp_matmul_product> {
    let product: mxp_matmul_product = read_element("product", args.products, index, args.product_size)?;
    let has_up = !product.up_weight.is_null();
    ensure!(args.gate != 0 || !has_up, InvalidArgument, "up_weight is not NULL; it needs a gate");
    ensure!(has_up || product.up_bias.is_null(), InvalidArgument, "up_bias is not NULL; it needs up_weight");
    Ok(product)
}

/// # Safety
/// The product's weight descriptor is readable.
unsafe fn read_part(args: &mxp_matmul_args, product: &mxp_matmul_product) -> Result<Part> {
    let weight = read_weight(product.weight)?;
    let output = Output {
        y: product.y.cast(),
        c: product.c.cast(),
        bias: product.bias.cast(),
        y_row_stride: product.y_row_stride,
        c_row_stride: product.c_row_stride,
        bias_group_stride: product.bias_expert_stride,
        cols: if args.transpose != 0 { weight.layout.cols } else { weight.layout.rows },
    };
    Ok(Part { weight, output })
}

/// The parts that [`Gate`] describes.
///
/// # Safety
/// `args.products` is readable, as are its weight descriptors.
unsafe fn read_gated_parts(args: &mxp_matmul_args, gate: Gate) -> Result<Vec<Part>> {
    let count = args.product_count;
    ensure!(count == 1, InvalidArgument, "product_count is {count}; with a gate it must be 1");
    ensure!(args.transpose == 0, InvalidArgument, "transpose is not 0; with a gate it must be");
    let product = read_product(args, 0)?;
    ensure!(product.c.is_null(), InvalidArgument, "c is not NULL; with a gate it must be");
    let first @ Part { weight, output } = read_part(args, &product)?;
    let Layout { rows, cols, .. } = weight.layout;
    if !product.up_weight.is_null() {
        ensure!(!gate.is_interleaved, InvalidArgument, "up_weight is not NULL; with an interleaved gate it must be");
        let up = mxp_matmul_product { weight: product.up_weight, bias: product.up_bias, ..product };
        let up = read_part(args, &up).map_err(|error| error.within(format_args!("up_weight")))?;
        let up_rows = up.output.cols;
        ensure!(up_rows == rows, InvalidArgument, "up_weight.rows is {up_rows}; it must be weight.rows, {rows}");
        return heap::try_list(2, "weights", |i| Ok([first, up][i]));
    }
    ensure!(rows % 2 == 0, InvalidArgument, "weight.rows is {rows}; with a gate and no up_weight it must be even");
    let epilogue = read_epilogue(args, &[first])?;
    let count = if gate.is_interleaved { 1 } else { 2 };
    heap::try_list(count, "weights", |i| {
        let rows = rows / count as i64;
        let row = i as i64 * rows;
        let output = Output { cols: rows, bias: epilogue.advanced(&output, row).bias, ..output };
        Ok(Part { weight: weight.view(row, rows, 0, cols)?, output })
    })
}

fn read_steps(args: &mxp_matmul_args) -> Result<Steps> {
    let mxp_matmul_args { norm_eps: eps, norm_weight_offset: offset, x_rows: indices, x_row_count: rows, .. } = *args;
    let weight = args.norm_weight.cast::<u8>();
    let norm = DTYPES.parse_optional("norm_dtype", args.norm_dtype)?.map(|dtype| Norm { weight, dtype, offset, eps });
    ensure!(
        norm.is_some() || (weight.is_null() && [eps, offset] == [0.0; 2]),
        InvalidArgument,
        "norm_dtype is 0; norm_weight, norm_eps and norm_weight_offset need it"
    );
    let numbers = [args.gate_alpha, args.gate_limit, args.gate_offset];
    ensure!(
        args.gate != 0 || numbers == [0.0; 3],
        InvalidArgument,
        "gate is 0; gate_alpha, gate_limit and gate_offset need one"
    );
    let names = ["gate", "activation", "gate_alpha", "gate_limit", "gate_offset"];
    let gate = (args.gate != 0).then(|| gate_kind(names, args.gate, args.activation, numbers)).transpose()?;
    Ok(Steps {
        norm,
        gather: (!indices.is_null() || rows != 0).then_some(Gather { indices, rows }),
        gate: gate.map(|(up, gating)| Gate { gating, is_interleaved: up == Up::Interleaved }),
        next: [args.next_weight, args.next_up_weight].map(|w| unsafe { read_weight(w) }.ok().map(|w| w.params()).map(|p| (p.data, p.scales, p.stored_cols * unsafe { (*w).rows }))),
    })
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
        activation: ACTIVATIONS.parse("activation", if args.gate == 0 { args.activation } else { 0 })?,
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
/// weight must have room for x's codes. A norm, `x_rows`, a gate and `transpose` must have it too, on the CPU as
/// well.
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
        let steps = read_steps(self)?;
        let part = |index| {
            let part = read_product(self, index).and_then(|product| read_part(self, &product));
            part.map_err(|error| error.within(format_args!("products[{index}]")))
        };
        let parts = match steps.gate {
            Some(gate) => read_gated_parts(self, gate)?,
            None => heap::try_list(count as usize, "products", part)?,
        };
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
            transposed: TRANSPOSES.parse("transpose", self.transpose)?,
            steps,
        };
        Ok((matmul, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// # Safety
/// As for [`Call::run`].
unsafe fn run_flat(weight: Weight, x: *const c_void, y: *mut c_void, dtype: DType, m: i64, call: Call) -> Result<()> {
    let n = weight.layout.rows;
    let parts = [Part { weight, output: Output::plain(y.cast(), n, n) }];
    call.run(&Matmul::plain(x.cast(), dtype, m, parts[..].into()))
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
