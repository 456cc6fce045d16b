//! The general form of the quantized matmul.

use super::arguments::{self, Arguments, call};
use super::boundary::{Growing, guard, read, read_element, required, reserved, write};
use super::epilogue::{ACTIVATIONS, element, scalar};
use super::tags::DTYPES;
use super::types::*;
use super::weight::read_weight;
use crate::base::Result;
use crate::call::Call;
use crate::call::epilogue::params::{Epilogue, Output};
use crate::ops::matmul::{Matmul, Part};
use std::ffi::c_char;

const MAX_PRODUCT_COUNT: i64 = 64;

unsafe fn read_part(args: &mxp_matmul_args, index: usize) -> Result<Part> {
    let product = read_element("product", args.products, index, args.product_size)?;
    let weight = read_weight(product.weight)?;
    let mxp_matmul_product { y, c, bias, y_row_stride, c_row_stride, bias_expert_stride: bias_group_stride, .. } =
        product;
    let cols = weight.layout.rows;
    Ok(Part {
        weight,
        output: Output {
            y: y.cast(),
            c: c.cast(),
            bias: bias.cast(),
            y_row_stride,
            c_row_stride,
            bias_group_stride,
            cols,
        },
    })
}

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

impl Arguments for mxp_matmul_args {
    type Operation = Matmul<'static>;

    fn defaults() -> Self {
        Self { product_count: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let args = self;
        reserved(args.reserved)?;
        let count = args.product_count;
        ensure!(
            (1..=MAX_PRODUCT_COUNT).contains(&count),
            InvalidArgument,
            "product_count is {count}; it must be from 1 to {MAX_PRODUCT_COUNT}"
        );
        required("products", args.products)?;
        let part = |index| read_part(args, index).map_err(|error| error.within(format_args!("products[{index}]")));
        let parts = (0..count as usize).map(part).collect::<Result<Vec<_>>>()?;
        let mxp_matmul_args { x, m, x_row_stride, row_ends, .. } = *args;
        let (dtype, epilogue) = (DTYPES.parse("x_dtype", args.x_dtype)?, read_epilogue(args, &parts)?);
        let request = Matmul {
            x: x.cast(),
            dtype,
            m,
            x_row_stride,
            row_ends,
            epilogue,
            parts: parts.into(),
            invariant: args.batch_invariant != 0,
        };
        Ok((request, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// Fills in the defaults. `size` is `sizeof *product`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_matmul_product_init(product: *mut mxp_matmul_product, size: usize) -> mxp_status {
    guard("mxp_matmul_product_init", || write("product", product, size, || Ok(Growing::zeroed())))
}

/// Fills in the defaults, among them a `product_count` of 1. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_matmul_args_init(args: *mut mxp_matmul_args, size: usize) -> mxp_status {
    guard("mxp_matmul_args_init", || write("args", args, size, || Ok(Arguments::defaults())))
}

/// Multiplies by quantized weights without unpacking them, with f32 sums. On tensor cores the decoded weights are first
/// rounded to x's type. A dense weight must have x's type. An output may overlap nothing but its own `c`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_matmul(args: *const mxp_matmul_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_matmul", || read("args", args)?.run(stream))
}

/// Gives the name of the solver that `mxp_matmul` would run for the first product. Data pointers may be NULL, which
/// counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_matmul_solver(
    args: *const mxp_matmul_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    guard("mxp_matmul_solver", || arguments::solver_name(args, stream, name))
}

/// Gives the workspace that the fastest solver wants. Only dense weights want any: see `mxp_gemm_workspace`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_matmul_workspace(
    args: *const mxp_matmul_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_matmul_workspace", || arguments::workspace_bytes(args, stream, bytes))
}
