//! Quantize and dequantize through their general forms, with each solver in turn.

use super::{Backend, Buffer, Grid, Uploaded, assert_same, data, made, ran, solver_name, tag};
use crate::reference::{Float, Options, Spec, Stored};
use mixprec::*;

/// Elements between rows, and before the first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    pub padding: usize,
    pub shift: usize,
}

impl Placement {
    pub const TIGHT: Self = Self { padding: 0, shift: 0 };
    pub const ALL: [Self; 3] = [Self::TIGHT, Self { padding: 16, shift: 0 }, Self { padding: 1, shift: 1 }];
}

pub fn dequantize_args(weight: &mxp_weight, float: Float, out: &Grid) -> mxp_dequantize_args {
    mxp_dequantize_args {
        weight,
        out: out.buffer.ptr(),
        out_dtype: tag(float),
        out_row_stride: out.stride,
        out_expert_stride: weight.rows * out.stride,
        ..made(|args, size| unsafe { mxp_dequantize_args_init(args, size) })
    }
}

pub fn output_for(backend: &Backend, weight: &mxp_weight, float: Float, place: Placement) -> Grid {
    let shape = [(weight.experts.max(1) * weight.rows) as usize, weight.cols as usize];
    Grid::new(backend, float, shape, None, place.padding, place.shift)
}

/// Checks that every solver that applies decodes `weight` to exactly `expected`.
#[track_caller]
pub fn check_decoding(backend: &Backend, weight: &mxp_weight, float: Float, place: Placement, expected: &[f32]) {
    for solver in backend.solvers(c"dequantize") {
        let out = output_for(backend, weight, float, place);
        if ran(
            c"dequantize",
            unsafe {
                mxp_dequantize(&mxp_dequantize_args { solver, ..dequantize_args(weight, float, &out) }, backend.stream)
            },
            solver,
        ) {
            assert_same(
                float,
                &out.read(),
                expected,
                &format!("{} to {float:?} at {place:?} of {weight:?}", solver_name(solver)),
            );
        } else {
            assert!(out.buffer.is_untouched());
        }
    }
}

pub fn quantize_args(weight: &mxp_weight, float: Float, input: &Grid) -> mxp_quantize_args {
    mxp_quantize_args {
        weight,
        input: input.buffer.ptr(),
        input_dtype: tag(float),
        input_row_stride: input.stride,
        input_expert_stride: weight.rows * input.stride,
        ..made(|args, size| unsafe { mxp_quantize_args_init(args, size) })
    }
}

/// Checks that every solver that applies writes exactly the reference's bytes, and returns those.
#[track_caller]
pub fn check_encoding(
    backend: &Backend,
    spec: Spec,
    float: Float,
    place: Placement,
    values: &[f32],
    options: Options,
) -> Stored {
    let expected = Stored::encode(spec, values, &data::default_table(), options);
    let input =
        Grid::new(backend, float, [spec.experts * spec.rows, spec.cols], Some(values), place.padding, place.shift);
    for solver in backend.solvers(c"quantize") {
        let mut out = Uploaded::poisoned(backend, &expected, place.shift);
        let (round_scales_up, keep_tensor_scale) = (options.round_up.into(), options.tensor_scale.is_some().into());
        if let Some(scale) = options.tensor_scale {
            out.buffers[3].write(0, &scale.to_le_bytes());
            out.weight.tensor_scale_expert_stride = 0;
        }
        let mut args = mxp_quantize_args {
            solver,
            round_scales_up,
            keep_tensor_scale,
            ..quantize_args(&out.weight, float, &input)
        };
        args.workspace_bytes = made(|bytes, _| unsafe { mxp_quantize_workspace(&args, backend.stream, bytes) });
        let workspace = Buffer::poisoned(backend, args.workspace_bytes, place.shift);
        args.workspace = workspace.ptr();
        if ran(c"quantize", unsafe { mxp_quantize(&args, backend.stream) }, solver) {
            out.assert_holds(&expected, &format!("{} from {float:?} at {place:?} to {spec:?}", solver_name(solver)));
            workspace.read();
        }
    }
    expected
}

/// The same for contiguous f32, followed by decoding. Returns the decoded values too.
#[track_caller]
pub fn round_trip(backend: &Backend, spec: Spec, values: &[f32], options: Options) -> (Stored, Vec<f32>) {
    let stored = check_encoding(backend, spec, Float::F32, Placement::TIGHT, values, options);
    let decoded = stored.values(stored.whole());
    check_decoding(backend, &Uploaded::new(backend, &stored, 0).weight, Float::F32, Placement::TIGHT, &decoded);
    (stored, decoded)
}
