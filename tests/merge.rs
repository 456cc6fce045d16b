//! Merging attention states.

use crate::reference::Float;
use crate::support::rows::{assert_close, random};
use crate::support::tensor::Tensor;
use crate::support::{Backend, Buffer, data, fails, ok, tag};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ptr::null_mut;

cases! {
    any_merge,
    attention_over_parts_of_the_keys_merges_to_the_whole,
    a_nan_stays_in_its_row,
    refusals,
}

/// One row's values, each with its terms' size, and its log-sum-exp.
fn merged(states: &[(f64, &Vec<f64>)], dim: usize) -> (Vec<(f64, f64)>, f64) {
    let seen = || states.iter().filter(|state| state.0.is_finite());
    let max = seen().fold(f64::NEG_INFINITY, |max, state| max.max(state.0));
    let total = max + seen().map(|state| (state.0 - max).exp()).sum::<f64>().ln();
    // A weight's exponent is rounded to f32, so its relative error grows with that exponent.
    let term = |&(own, values): &(f64, &Vec<f64>), col: usize| {
        let term = (own - total).exp() * values[col];
        (term, term.abs() * (1.0 + (total - own) / 8.0))
    };
    let add = |sum: (f64, f64), term: (f64, f64)| (sum.0 + term.0, sum.1 + term.1);
    ((0..dim).map(|col| seen().map(|state| term(state, col)).fold((0.0, 0.0), add)).collect(), total)
}

/// Rows of `[parts, batch, heads, length]`, which lie heads first or tokens first.
#[derive(Clone, Copy, Debug)]
struct Layout {
    lengths: [usize; 3],
    tokens_first: bool,
    padding: usize,
}

impl Layout {
    fn strides(&self, run: usize) -> [usize; 4] {
        let ([batch, heads, length], row) = (self.lengths, run + self.padding);
        let [head, token] = if self.tokens_first { [row, heads * row] } else { [length * row, row] };
        [batch * heads * length * row, heads * length * row, head, token]
    }

    /// The tensor, and its strides.
    fn place(&self, backend: &Backend, float: Float, rows: &[Vec<f64>], filled: bool) -> (Tensor, [i64; 4]) {
        let ([batch, heads, length], strides) = (self.lengths, self.strides(rows.first().map_or(0, Vec::len)));
        let offset = |i: usize| {
            let place = [i / length / heads / batch, i / length / heads % batch, i / length % heads, i % length];
            place.iter().zip(strides).map(|(at, stride)| at * stride).sum()
        };
        let rows = rows.iter().enumerate().map(|(i, row)| (offset(i), row));
        (Tensor::new(backend, float, rows, filled, self.padding % 2), strides.map(|stride| stride as i64))
    }
}

fn any_merge(backend: &Backend) {
    let sizes = ((1..3usize, 1..6usize, 1..9usize), select(vec![0, 1, 7, 64, 128, 200, 512, 1100]), 0..6usize);
    let choices = (select(Float::ALL.to_vec()), sizes, select(vec![0, 1, 8]), any::<[bool; 5]>());
    data::property(200, choices, |(float, (lengths, dim, parts), padding, flags)| {
        let ([has_other, in_place, has_sums, inputs_order, outputs_order], lengths) = (flags, lengths.into());
        let [inputs, outputs] =
            [inputs_order, outputs_order].map(|tokens_first| Layout { lengths, tokens_first, padding });
        let (rows, states): (usize, _) = (lengths.iter().product(), parts + usize::from(has_other));
        // Some rows are far from 0, and some states saw no key and hold NaN.
        let sum_of = |i: usize| match (i * 7 + i / rows) % 11 {
            0 | 1 => f64::NEG_INFINITY,
            2 => f64::INFINITY,
            step => [0.0, 300.0, -300.0][i % rows % 3] + (step * step) as f64 / 8.0,
        };
        let sums: Vec<_> = (0..(parts + 1) * rows).map(|i| vec![sum_of(i)]).collect();
        let mut values = random(float, [sums.len(), dim], 1);
        values.iter_mut().zip(&sums).filter(|(_, sum)| sum[0].is_infinite()).for_each(|(row, _)| row.fill(f64::NAN));

        let sides = [(float, &values), (Float::F32, &sums)];
        let [x, x_sums] = sides.map(|(float, all)| inputs.place(backend, float, &all[..parts * rows], true));
        let last = |filled| sides.map(|(float, all)| outputs.place(backend, float, &all[parts * rows..], filled));
        let (other, fresh) = (last(true), last(false));
        let [out, out_sums] = if in_place { &other } else { &fresh };
        let three = |[_, strides @ ..]: [i64; 4]| strides;
        let args = args!(
            mxp_attention_merge_args,
            mxp_attention_merge_args_init {
                dtype: tag(float),
                parts: parts as i64,
                batch: lengths[0] as i64,
                heads: lengths[1] as i64,
                length: lengths[2] as i64,
                value_dim: dim as i64,
                x: x.0.ptr(),
                x_strides: x.1,
                x_log_sum_exp: x_sums.0.ptr(),
                x_log_sum_exp_strides: x_sums.1,
                other: if has_other { other[0].0.ptr() } else { null_mut() },
                other_strides: three(other[0].1),
                other_log_sum_exp: if has_other { other[1].0.ptr() } else { null_mut() },
                other_log_sum_exp_strides: three(other[1].1),
                out: out.0.ptr(),
                out_strides: three(out.1),
                log_sum_exp: if has_sums { out_sums.0.ptr() } else { null_mut() },
                log_sum_exp_strides: three(out_sums.1)
            }
        );
        ok(unsafe { mxp_attention_merge(&args, backend.stream) });

        let of_row = |row: usize| {
            (0..states).map(|part: usize| part * rows + row).map(|i| (sums[i][0], &values[i])).collect::<Vec<_>>()
        };
        let (expected, totals): (Vec<_>, Vec<_>) = (0..rows).map(|row| merged(&of_row(row), dim)).unzip();
        assert_close(float, &out.0.read(), &expected.concat(), states, &format!("{args:?}"));
        for (actual, total) in out_sums.0.read().into_iter().zip(totals).filter(|_| has_sums) {
            assert!(actual == total || (actual - total).abs() <= Float::F32.ulp(total) + 1e-6, "{actual} for {total}");
        }
    });
}

fn attention_over_parts_of_the_keys_merges_to_the_whole(backend: &Backend) {
    const QUERIES: usize = 5;
    const DIM: usize = 16;
    let [q, k, v] = [(QUERIES, 1), (90, 2), (90, 3)].map(|(rows, seed)| {
        let values: Vec<_> =
            data::values(Float::F32, rows * DIM, seed).iter().map(|value| value.clamp(-2.0, 2.0)).collect();
        Buffer::floats(backend, &values)
    });
    // The first sequence has all the keys, and the other three share them out.
    let [outs, sums, out] = [4 * DIM, 4, DIM].map(|each| Buffer::poisoned(backend, 4 * QUERIES * each, 0));
    let (row, state) = (DIM as i64, (QUERIES * DIM) as i64);
    for (part, keys) in [0..90, 0..17, 17..17, 17..90].into_iter().enumerate() {
        let [k, v] = [&k, &v].map(|keys_or_values| keys_or_values.ptr::<f32>().wrapping_add(keys.start * DIM).cast());
        let args = args!(
            mxp_attention_args,
            mxp_attention_args_init {
                dtype: MXP_DTYPE_F32,
                batch: 1,
                q_heads: 1,
                kv_heads: 1,
                q_length: QUERIES as i64,
                kv_length: keys.len() as i64,
                head_dim: row,
                q: q.ptr(),
                q_strides: [0, 0, row],
                k,
                k_strides: [0, 0, row],
                v,
                v_strides: [0, 0, row],
                out: outs.ptr::<f32>().wrapping_add(part * QUERIES * DIM).cast(),
                out_strides: [0, 0, row],
                log_sum_exp: sums.ptr::<f32>().wrapping_add(part * QUERIES)
            }
        );
        ok(unsafe { mxp_attention(&args, backend.stream) });
    }
    let args = mxp_attention_merge_args {
        x: outs.ptr::<f32>().wrapping_add(QUERIES * DIM).cast(),
        x_strides: [state, 0, 0, row],
        x_log_sum_exp: sums.ptr::<f32>().wrapping_add(QUERIES),
        ..stacked([3, QUERIES, DIM], &out)
    };
    ok(unsafe { mxp_attention_merge(&args, backend.stream) });
    for (merged, whole) in Float::F32.values(&out.read()).into_iter().zip(Float::F32.values(&outs.read())) {
        assert!((merged - whole).abs() < 1e-5, "{merged} for {whole}");
    }
}

/// For contiguous f32 states of one head, which are left to give.
fn stacked(sizes: [usize; 3], out: &Buffer) -> mxp_attention_merge_args {
    let [parts, length, value_dim] = sizes.map(|size| size as i64);
    args!(
        mxp_attention_merge_args,
        mxp_attention_merge_args_init {
            dtype: MXP_DTYPE_F32,
            parts,
            heads: 1,
            length,
            value_dim,
            x_strides: [length * value_dim, 0, 0, value_dim],
            x_log_sum_exp_strides: [length, 0, 0, 1],
            out: out.ptr(),
            out_strides: [0, 0, value_dim]
        }
    )
}

fn a_nan_stays_in_its_row(backend: &Backend) {
    let x = Buffer::floats(backend, &[1.0, 1.0, 1.0, 3.0, 3.0, 3.0]);
    let sums = Buffer::floats(backend, &[f32::NAN, 5.0, 5.0, 5.0, 5.0, f32::NAN]);
    let out = Buffer::floats(backend, &[0.0; 3]);
    let args = mxp_attention_merge_args { x: x.ptr(), x_log_sum_exp: sums.ptr(), ..stacked([2, 3, 1], &out) };
    ok(unsafe { mxp_attention_merge(&args, backend.stream) });
    assert!(matches!(Float::F32.values(&out.read())[..], [first, 2.0, last] if first.is_nan() && last.is_nan()));
}

fn refusals(backend: &Backend) {
    let (x, out) = (Buffer::floats(backend, &[0.0; 16]), Buffer::poisoned(backend, 32, 0));
    let valid = mxp_attention_merge_args { x: x.ptr(), x_log_sum_exp: x.ptr(), ..stacked([2, 2, 4], &out) };
    for (args, status, words) in [
        (mxp_attention_merge_args { dtype: MXP_DTYPE_E4M3, ..valid }, MXP_UNSUPPORTED, "e4m3"),
        (mxp_attention_merge_args { parts: -1, ..valid }, MXP_INVALID_ARGUMENT, "parts is -1"),
        (mxp_attention_merge_args { out_strides: [0, 0, 3], ..valid }, MXP_INVALID_ARGUMENT, "out_strides"),
        (mxp_attention_merge_args { other: x.ptr(), ..valid }, MXP_INVALID_ARGUMENT, "other_log_sum_exp is NULL"),
        (mxp_attention_merge_args { other_log_sum_exp: x.ptr(), ..valid }, MXP_INVALID_ARGUMENT, "other is NULL"),
    ] {
        fails(unsafe { mxp_attention_merge(&args, backend.stream) }, status, &[words]);
    }
    let empty = mxp_attention_merge_args { out: null_mut(), ..stacked([2, 0, 4], &out) };
    ok(unsafe { mxp_attention_merge(&empty, backend.stream) });
    assert!(out.is_untouched());
}
