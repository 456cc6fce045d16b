//! The short causal convolution.

use crate::reference::Float;
use crate::reference::delta::{convolve, sigmoid};
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::convert::Placement;
use crate::support::pooled::{Batch, Outcome, Pool, Rows, Uploaded, any_batch, random_rows};
use crate::support::tensor::Tensor;
use crate::support::{Backend, Buffer, data, made, ok, ran, solver_name, tag};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ffi::{CStr, c_char};
use std::ptr::null;

cases! {
    any_shape_layout_and_option,
    many_ragged_sequences,
    a_step_of_decoding,
    pieces_equal_the_whole,
    a_tokens_slot_may_be_the_first,
    a_nan_reaches_only_as_far_as_the_filter,
    more_chunks_than_a_grid_has_blocks: heavy,
    zero_work_needs_no_pointers,
    bad_arguments,
}

const OPERATION: &CStr = c"causal_conv1d";

#[derive(Clone, Debug)]
struct Conv {
    float: Float,
    batch: Batch,
    channels: usize,
    width: usize,
    has_bias: bool,
    silu: bool,
}

struct Inputs {
    x: Rows,
    weights: Rows,
    bias: Vec<f64>,
    states: Rows,
}

struct Call {
    args: mxp_causal_conv1d_args,
    batch: Uploaded,
    y: Tensor,
    _kept: (Tensor, [Buffer; 2]),
}

impl Call {
    fn ran(&self, backend: &Backend) -> bool {
        ran(OPERATION, unsafe { mxp_causal_conv1d(&self.args, backend.stream) }, self.args.solver)
    }

    fn read(&self) -> Outcome {
        self.batch.outcome(&self.y)
    }
}

impl Conv {
    fn new(float: Float, batch: Batch, channels: usize) -> Self {
        Self { float, batch, channels, width: 4, has_bias: true, silu: true }
    }

    fn inputs(&self) -> Inputs {
        let rows = |seed, count, width| random_rows(seed, self.float, count, width, |x, _| x);
        Inputs {
            x: rows(2, self.batch.tokens(), self.channels),
            weights: rows(3, self.channels, self.width),
            bias: rows(4, 1, self.channels).remove(0),
            states: self.batch.first_states(self.float, self.channels * (self.width - 1)),
        }
    }

    fn prepare(&self, backend: &Backend, inputs: &Inputs, solver: *const c_char) -> Call {
        let [(x, strides), (y, _)] =
            [true, false].map(|filled| self.batch.tensor(backend, self.float, &inputs.x, [1, self.channels], filled));
        let shift = self.batch.place.shift * self.float.size();
        let filter = [&inputs.weights.concat(), &inputs.bias]
            .map(|values| Buffer::new(backend, &self.float.wide_bytes(values), shift));
        let uploaded = self.batch.upload(backend, self.float, &inputs.states);
        let [batch, length, max_length] = self.batch.sizes();
        let args = mxp_causal_conv1d_args {
            dtype: tag(self.float),
            activation: if self.silu { MXP_ACTIVATION_SILU } else { 0 },
            batch,
            length,
            channels: self.channels as i64,
            width: self.width as i64,
            x: x.ptr(),
            x_strides: [strides[0], strides[2]],
            weight: filter[0].ptr(),
            bias: if self.has_bias { filter[1].ptr() } else { null() },
            y: y.ptr(),
            y_strides: [strides[0], strides[2]],
            pool: uploaded.pool(),
            cu_seqlens: if self.batch.packed { uploaded.starts.ptr() } else { null() },
            max_length,
            solver,
            ..made(|args, size| unsafe { mxp_causal_conv1d_args_init(args, size) })
        };
        Call { args, batch: uploaded, y, _kept: (x, filter) }
    }

    fn expected(&self, inputs: &Inputs) -> Outcome {
        let kept = self.width - 1;
        self.batch.expected(&inputs.states, self.channels * kept, |state, token| {
            let output = |c: usize| {
                let sum = convolve(&mut state[c * kept..][..kept], &inputs.weights[c], inputs.x[token][c]);
                let sum = if self.has_bias { sum + inputs.bias[c] } else { sum };
                if self.silu { sum * sigmoid(sum) } else { sum }
            };
            (0..self.channels).map(output).collect()
        })
    }

    /// An output is within one rounding, and f32's error on terms of up to 9. A state is exact.
    #[track_caller]
    fn check_on(&self, backend: &Backend, inputs: &Inputs) {
        let expected = self.expected(inputs);
        let first_stray = |actual: &[f64], expected: &[f64], tolerance: &dyn Fn(f64) -> f64| {
            assert_eq!(actual.len(), expected.len());
            actual
                .iter()
                .zip(expected)
                .position(|(&a, &b)| !((a - b).abs() <= tolerance(b) || (a.is_nan() && b.is_nan())))
        };
        for solver in backend.solvers(OPERATION) {
            let call = self.prepare(backend, inputs, solver);
            if call.ran(backend) {
                let actual = call.read();
                let in_y = first_stray(&actual.out, &expected.out, &|y| self.float.ulp(y) / 2.0 + 1e-5);
                let in_states = first_stray(&actual.states.concat(), &expected.states.concat(), &|_| 0.0);
                assert_eq!([in_y, in_states], [None; 2], "{} {self:?}", solver_name(solver));
            }
        }
    }
}

fn any_shape_layout_and_option(backend: &Backend) {
    let channels = (1..600usize, select(vec![1, 4, 4])).prop_map(|(channels, unit)| channels.next_multiple_of(unit));
    let cases =
        (select(Float::ALL.to_vec()), any_batch(), channels, select(vec![1, 2, 3, 4, 4, 4]), any::<[bool; 2]>());
    data::property(200, cases, |(float, batch, channels, width, [has_bias, silu])| {
        let conv = Conv { float, batch, channels, width, has_bias, silu };
        conv.check_on(backend, &conv.inputs());
    });
}

fn many_ragged_sequences(backend: &Backend) {
    let lengths: Vec<usize> = (0..100).map(|i| [0, 1, 32, 2, 33, 0, 64, 31, 3, 95, 34][i % 11]).collect();
    let conv = Conv::new(Float::BF16, Batch::packed(&lengths), 8);
    conv.check_on(backend, &conv.inputs());
}

fn a_step_of_decoding(backend: &Backend) {
    let cases = (select(Float::ALL.to_vec()), any_batch(), 1..140usize, any::<[bool; 2]>());
    data::property(60, cases, |(float, mut batch, vectors, [has_bias, silu])| {
        batch.lengths.iter_mut().for_each(|length| *length = 1.min(*length));
        let batch = Batch { bounded: true, place: Placement::TIGHT, ..batch };
        let conv = Conv { has_bias, silu, ..Conv::new(float, batch, 8 * vectors) };
        conv.check_on(backend, &conv.inputs());
    });
}

/// Pieces shorter than the state keep some of its older inputs.
fn pieces_equal_the_whole(backend: &Backend) {
    for (float, solver) in
        Float::ALL.into_iter().flat_map(|float| backend.solvers(OPERATION).into_iter().map(move |s| (float, s)))
    {
        let conv = Conv::new(float, Batch::packed(&[100]), 40);
        let [whole, pieces] = [&[0, 100][..], &[0, 1, 3, 4, 4, 70, 99, 100]].map(|ends| {
            let mut call = conv.prepare(backend, &conv.inputs(), solver);
            for piece in ends.windows(2) {
                call.args.max_length = (piece[1] - piece[0]).into();
                call.batch.starts.write(0, &[piece[0], piece[1]].map(i32::to_le_bytes).concat());
                assert!(call.ran(backend));
            }
            call.read()
        });
        assert!(pieces.out == whole.out && pieces.states == whole.states, "{conv:?}");
    }
}

fn a_tokens_slot_may_be_the_first(backend: &Backend) {
    for (length, start) in [(4, 0), (4, 2), (70, 69)] {
        let token_indices = Some((0..length as i32).collect());
        let pool = Pool { slots: length, indices: Some(vec![start]), has_state: None, token_indices };
        let conv = Conv::new(Float::BF16, Batch { pool: Some(pool), ..Batch::even(1, length) }, 520);
        conv.check_on(backend, &conv.inputs());
    }
}

fn a_nan_reaches_only_as_far_as_the_filter(backend: &Backend) {
    for width in 1..=4 {
        let conv = Conv { width, ..Conv::new(Float::F16, Batch::even(1, 40), 4) };
        let mut inputs = conv.inputs();
        [5, 30].into_iter().for_each(|token| inputs.x[token][1] = f64::NAN);
        conv.check_on(backend, &inputs);
    }
}

fn more_chunks_than_a_grid_has_blocks(backend: &Backend) {
    let conv = Conv::new(Float::BF16, Batch::even(1, 66_000 * 32), 1);
    conv.check_on(backend, &conv.inputs());
}

fn zero_work_needs_no_pointers(backend: &Backend) {
    let blank = made(|args, size| unsafe { mxp_causal_conv1d_args_init(args, size) });
    for [batch, length, channels] in [[0, 3, 8], [2, 0, 8], [2, 3, 0]] {
        let args = mxp_causal_conv1d_args { dtype: MXP_DTYPE_F16, batch, length, channels, width: 4, ..blank };
        ok(unsafe { mxp_causal_conv1d(&args, backend.stream) });
    }
}

fn bad_arguments(backend: &Backend) {
    let conv = Conv::new(Float::F16, Batch::even(2, 4), 8);
    let inputs = conv.inputs();
    let call = conv.prepare(backend, &inputs, null());
    let spoilers: &[Spoiler<mxp_causal_conv1d_args>] = &[
        (|a| a.dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, "not implemented for 'f64'"),
        (|a| a.activation = MXP_ACTIVATION_GELU, MXP_UNSUPPORTED, "activation is 2"),
        (|a| a.width = 0, MXP_INVALID_ARGUMENT, "width is 0"),
        (|a| a.width = 5, MXP_UNSUPPORTED, "width is 5"),
        (|a| a.channels = -1, MXP_INVALID_ARGUMENT, "channels is -1"),
        (|a| a.batch = 3, MXP_INVALID_ARGUMENT, "pool.slots is 2"),
        (|a| a.weight = null(), MXP_INVALID_ARGUMENT, "weight is NULL"),
        (|a| a.y_strides[1] = 7, MXP_INVALID_ARGUMENT, "y_strides is 7"),
    ];
    check_spoilers("mxp_causal_conv1d", call.args, spoilers, |args| unsafe { mxp_causal_conv1d(args, backend.stream) });
    assert!(call.y.buffer.is_untouched() && call.read().states == inputs.states);
}
