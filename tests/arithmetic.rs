//! `mxp_elementwise`.

use crate::reference::Float;
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::matmul::activate;
use crate::support::rows::{assert_close, initialized, random, shapes};
use crate::support::{Backend, Buffer, ok, tag};
use mixprec::*;
use std::ptr::null;

cases! {
    every_type_and_broadcast,
    zero_work_and_bad_arguments,
}

fn every_type_and_broadcast(backend: &Backend) {
    let activations = [0, MXP_ACTIVATION_SILU, MXP_ACTIVATION_SIGMOID, MXP_ACTIVATION_GELU, MXP_ACTIVATION_RELU];
    for (i, (shape @ [rows, cols], place)) in shapes().flat_map(|shape| [shape; 7]).enumerate() {
        let [x, factor, addend] = [1, 3, 11].map(|period| {
            let (float, kind) = (Float::ALL[i / period % 3], (i / period + period) % 6);
            let values =
                random(float, [[rows, cols], [1, cols], [rows, 1], [1, 1]][kind.saturating_sub(2)], period as u64);
            let strides = [
                if values.len() == rows { place.stride(values[0].len()) } else { 0 },
                (values[0].len() == cols).into(),
            ];
            (place.input(backend, float, &values), strides, float, values)
        });
        let (has_factor, has_addend, activation) = (i % 4 > 0, i % 7 > 1, activations[i % 5]);
        let is_in_place = i % 2 == 0 && [x.3.len(), x.3[0].len()] == shape;
        let float = if is_in_place { x.2 } else { Float::ALL[i / 2 % 3] };
        let apart = place.output(backend, float, shape);
        let out = if is_in_place { &x.0 } else { &apart };
        let args = args!(
            mxp_elementwise_args,
            mxp_elementwise_args_init {
                x_dtype: tag(x.2),
                factor_dtype: tag(factor.2),
                addend_dtype: tag(addend.2),
                out_dtype: tag(float),
                rows: rows as i64,
                cols: cols as i64,
                x: x.0.ptr(),
                x_strides: x.1,
                factor: if has_factor { factor.0.ptr() } else { null() },
                factor_strides: factor.1,
                addend: if has_addend { addend.0.ptr() } else { null() },
                addend_strides: addend.1,
                out: out.ptr(),
                out_stride: place.stride(cols),
                activation,
                scale: -1.5
            }
        );
        ok(unsafe { mxp_elementwise(&args, backend.stream) });
        let element = |at: usize| {
            let [x, factor, addend] = [&x.3, &factor.3, &addend.3].map(|of| of[at / cols % of.len()][at % of[0].len()]);
            let (factor, addend) =
                (if has_factor { -1.5 * factor } else { -1.5 }, if has_addend { addend } else { 0.0 });
            let activated =
                if activation == MXP_ACTIVATION_SIGMOID { 1.0 / (1.0 + (-x).exp()) } else { activate(activation, x) };
            (activated * factor + addend, (activated.abs().max(x.abs()) * factor).abs() + addend.abs())
        };
        assert_close(float, &out.read(), &(0..rows * cols).map(element).collect::<Vec<_>>(), 1, &format!("{args:?}"));
    }
}

fn zero_work_and_bad_arguments(backend: &Backend) {
    let (stream, buffer, dtype) = (backend.stream, Buffer::poisoned(backend, 256, 0), MXP_DTYPE_F16);
    let empty =
        mxp_elementwise_args { x_dtype: dtype, out_dtype: dtype, cols: 8, ..initialized(mxp_elementwise_args_init) };
    ok(unsafe { mxp_elementwise(&empty, stream) });
    let spoilers: &[Spoiler<mxp_elementwise_args>] = &[
        (|a| a.out_dtype = MXP_DTYPE_I32, MXP_UNSUPPORTED, "may be f32, f16, bf16"),
        (|a| a.factor = a.x, MXP_INVALID_ARGUMENT, "factor_dtype is 0"),
        (|a| a.x_strides[1] = 2, MXP_UNSUPPORTED, "x_strides[1] is 2"),
        (|a| a.x_strides[0] = -1, MXP_INVALID_ARGUMENT, "x_strides[0] is -1"),
        (|a| a.out_stride = 0, MXP_INVALID_ARGUMENT, "out_stride is 0"),
        (|a| a.activation = 99, MXP_INVALID_ARGUMENT, "activation is 99"),
    ];
    let valid = mxp_elementwise_args { rows: 2, x: buffer.ptr(), out: buffer.ptr(), out_stride: 8, ..empty };
    check_spoilers("mxp_elementwise", valid, spoilers, |args| unsafe { mxp_elementwise(args, stream) });
    assert!(buffer.is_untouched());
}
