//! SGD, LAMB, 8-bit moments and stochastic rounding.

use crate::reference::Float;
use crate::reference::attention::random_word;
use crate::support::convert::Placement;
use crate::support::optimizer::{Entry, entries};
use crate::support::rows::{assert_close, integers, random};
use crate::support::tensor::Tensor;
use crate::support::{Backend, Buffer, data, fails, made, ok, tag};
use mixprec::*;
use std::ptr::null_mut;

cases! {
    sgd_with_every_option,
    lamb_with_every_option,
    moments_of_8_bits,
    a_tiny_8_bit_second_moment_makes_no_huge_step,
    stochastic_rounding_has_no_bias,
    stochastic_rounding_takes_philox_s_words,
    refusals,
}

/// The arguments of `$operation` for a list.
macro_rules! listed {
    ($name:ident, $init:ident, $list:expr) => {
        args!(
            $name,
            $init {
                tensors: $list.as_ptr(),
                tensor_count: $list.len() as i64,
                tensor_size: size_of::<mxp_adam_tensor>()
            }
        )
    };
}

fn counts(length: usize) -> Vec<usize> {
    (0..length).map(|i| if i < 11 { [4099, 2048, 0, 40_000, 1][i % 5] } else { 1 + i % 9 }).collect()
}

impl Entry {
    /// The gradient, the parameter and the moments of each value, as they were.
    fn before(&self) -> impl Iterator<Item = [f64; 4]> {
        (0..self.values[0][0].len()).map(|i| [0, 1, 2, 3].map(|which| self.values[which][0][i]))
    }

    #[track_caller]
    fn check_buffers<const N: usize>(&self, expected: &[[(f64, f64); N]], what: &str) {
        for which in 1..=N {
            let column: Vec<_> = expected.iter().map(|values| values[which - 1]).collect();
            let what = format!("buffer {which} of {:?}, {what}", self.floats);
            assert_close(self.floats[which], &self.tensors[which].read(), &column, 16, &what);
        }
        let copied: Vec<f64> = self.tensors[1].read().iter().map(|&p| self.floats[4].wide_round(p)).collect();
        assert!(self.floats[4] == Float::F32 || self.tensors[4].read() == copied);
    }
}

fn sgd_with_every_option(backend: &Backend) {
    let scale = Buffer::floats(backend, &[4.0]);
    for (length, step, momentum, dampening, nesterov, decay) in [
        (11, 2i64, 0.0f64, 0.5f64, 0, MXP_DECAY_COUPLED),
        (11, 1, 0.875, 0.25, 0, MXP_DECAY_COUPLED),
        (22, 2, 0.875, 0.25, 0, MXP_DECAY_DECOUPLED),
        (570, 7, 0.875, 0.0, 1, MXP_DECAY_COUPLED),
    ] {
        let (entries, steps) = (entries(backend, &counts(length)), Buffer::of(backend, &[step - 1]));
        let mut list: Vec<_> =
            entries.iter().map(|entry| mxp_adam_tensor { v: null_mut(), ..entry.describe() }).collect();
        if momentum == 0.0 {
            (list[0].m, list[0].moment_dtype) = (null_mut(), 0);
        }
        if step == 1 {
            entries[0].tensors[2].buffer.write(0, &f32::NAN.to_le_bytes());
        }
        let args = mxp_sgd_args {
            lr: 0.5,
            weight_decay: 0.125,
            decay,
            momentum: momentum as f32,
            dampening: dampening as f32,
            nesterov,
            steps_taken: steps.ptr(),
            grad_scale: scale.ptr(),
            ..listed!(mxp_sgd_args, mxp_sgd_args_init, list)
        };
        ok(unsafe { mxp_sgd(&args, backend.stream) });
        let expected = |[g, p, old, _]: [f64; 4]| {
            let (early, late) = if decay == MXP_DECAY_COUPLED { (0.125 * p, 0.0) } else { (0.0, 0.125 * p) };
            let (d, size) = (g / 4.0 + early, g.abs() + p.abs() + old.abs());
            let m = if momentum == 0.0 || step == 1 { d } else { momentum * old + (1.0 - dampening) * d };
            let update = if nesterov != 0 { d + momentum * m } else { m };
            [(p - 0.5 * (update + late), size), (if momentum == 0.0 { old } else { m }, size)]
        };
        for entry in &entries {
            entry.check_buffers(&entry.before().map(expected).collect::<Vec<_>>(), &format!("{args:?}"));
        }
        assert_eq!(integers(&steps), [step as i32, 0]);
    }
}

fn lamb_with_every_option(backend: &Backend) {
    let [scale, skip] = [Buffer::floats(backend, &[4.0]), Buffer::of(backend, &[1i32])];
    for (length, weight_decay, always_adapt, is_averaged, decay) in [
        (570, 0.125f64, 0, true, MXP_DECAY_DECOUPLED),
        (11, 0.125, 0, false, MXP_DECAY_COUPLED),
        (11, 0.0, 1, true, MXP_DECAY_DECOUPLED),
        (11, 0.0, 0, true, MXP_DECAY_DECOUPLED),
    ] {
        let mut entries = entries(backend, &counts(length));
        entries[0].values[1][0].fill(0.0);
        entries[0].tensors[1].buffer.write(0, &[0; 4 * 4099]);
        let list: Vec<_> = entries.iter().map(Entry::describe).collect();
        let mut args = mxp_lamb_args {
            lr: 0.5,
            beta1: 0.875,
            beta2: 0.75,
            step: 3,
            weight_decay: weight_decay as f32,
            decay,
            always_adapt,
            bias_correction: is_averaged.into(),
            grad_averaging: is_averaged.into(),
            grad_scale: scale.ptr(),
            ..listed!(mxp_lamb_args, mxp_lamb_args_init, list)
        };
        args.workspace_bytes = made(|bytes, _| unsafe { mxp_lamb_workspace(&args, backend.stream, bytes) });
        let workspace = Buffer::poisoned(backend, args.workspace_bytes, 1);
        args.workspace = workspace.ptr();
        ok(unsafe { mxp_lamb(&mxp_lamb_args { skip: skip.ptr(), ..args }, backend.stream) });
        ok(unsafe { mxp_lamb(&args, backend.stream) });

        // The parameter, the moments and the update, with the size of their terms.
        let advance = |[g, p, m, v]: [f64; 4]| {
            let (early, late) =
                if decay == MXP_DECAY_COUPLED { (weight_decay * p, 0.0) } else { (0.0, weight_decay * p) };
            let (d, size) = (g / 4.0 + early, g.abs() + early.abs() + m.abs());
            let (m, v) = (0.875 * m + if is_averaged { 0.125 * d } else { d }, 0.75 * v + 0.25 * d * d);
            let [first, second] = [0.875f64, 0.75].map(|beta| if is_averaged { 1.0 - beta.powi(3) } else { 1.0 });
            let rate = 1.0 / first / ((v / second).sqrt() + 1e-6);
            [(p, p.abs()), (m, size), (v, v + size * size), (rate * m + late, rate * size + late.abs())]
        };
        for entry in &entries {
            let all: Vec<_> = entry.before().map(advance).collect();
            let norm = |part: fn(&[(f64, f64); 4]) -> f64| all.iter().map(|x| part(x).powi(2)).sum::<f64>().sqrt();
            let (p_norm, u_norm, u_size) = (norm(|x| x[0].0), norm(|x| x[3].0), norm(|x| x[3].1));
            let adapts = p_norm > 0.0 && (always_adapt != 0 || weight_decay != 0.0);
            let rate = 0.5 * if adapts { p_norm / u_norm } else { 1.0 };
            let step = |&[p, m, v, u]: &[(f64, f64); 4]| {
                [(p.0 - rate * u.0, p.1 + rate * (u.1 + u.0.abs() * u_size / u_norm)), m, v]
            };
            entry.check_buffers(&all.iter().map(step).collect::<Vec<_>>(), &format!("{args:?}"));
        }
        workspace.check_guards();
    }
}

/// The sorted tables of m and of v.
fn tables() -> [Vec<f64>; 2] {
    let decade = |i: i32| {
        let parts = 2 << i;
        (0..parts).map(move |part| (0.1 + 0.9 * (f64::from(part) + 0.5) / f64::from(parts)) * 10f64.powi(i - 6))
    };
    let unsigned = [0.0].into_iter().chain((0..7).flat_map(decade)).chain([1.0]).collect();
    [data::default_table().into_iter().map(f64::from).collect(), unsigned]
}

/// Codes and absmax of m and of v, which start as zeros.
struct ByteMoments([[Buffer; 2]; 2]);

impl ByteMoments {
    fn new(backend: &Backend, count: usize, shift: usize) -> Self {
        let zeros = |bytes, shift| Buffer::new(backend, &vec![0; bytes], shift);
        Self([(); 2].map(|()| [zeros(count, shift), zeros(4 * count.div_ceil(256), 0)]))
    }

    fn of(&self, tensor: mxp_adam_tensor) -> mxp_adam_tensor {
        let [[m, m_absmax], [v, v_absmax]] = &self.0;
        let (m_absmax, v_absmax) = (m_absmax.ptr(), v_absmax.ptr());
        mxp_adam_tensor { moment_dtype: MXP_DTYPE_U8, m: m.ptr(), v: v.ptr(), m_absmax, v_absmax, ..tensor }
    }

    /// Each moment's entry of its table, and its absmax.
    fn read(&self, tables: &[Vec<f64>; 2]) -> [Vec<(f64, f64)>; 2] {
        std::array::from_fn(|which| {
            let [codes, absmax] = self.0[which].each_ref().map(Buffer::read);
            let absmax = Float::F32.wide_values(&absmax);
            codes.iter().enumerate().map(|(i, &code)| (tables[which][usize::from(code)], absmax[i / 256])).collect()
        })
    }
}

/// In a list with other moments, and with gradients that span every decade of the tables.
fn moments_of_8_bits(backend: &Backend) {
    let (entries, tables) = (entries(backend, &counts(140)), tables());
    let lengths = || entries.iter().map(|entry| entry.values[0][0].len());
    let moments: Vec<_> = lengths().enumerate().map(|(i, count)| ByteMoments::new(backend, count, i % 2)).collect();
    let mut list: Vec<_> = entries.iter().zip(&moments).map(|(entry, moments)| moments.of(entry.describe())).collect();
    list[1] = entries[1].describe();
    for step in 1..=2u64 {
        let chosen = || entries.iter().zip(&moments).enumerate().filter(|(i, _)| *i != 1).map(|(_, pair)| pair);
        let prepare = |(entry, moments): (&Entry, &ByteMoments)| {
            let (float, values) = (entry.floats[0], random(Float::F32, [1, entry.values[0][0].len()], step).concat());
            let spread =
                |(i, g): (usize, &f64)| if i / 256 == 2 { 0.0 } else { float.wide_round(g / 3f64.powi(i as i32 % 16)) };
            let grads: Vec<f64> = values.iter().enumerate().map(spread).collect();
            entry.tensors[0].buffer.write(0, &float.wide_bytes(&grads));
            (grads, entry.tensors[1].read(), moments.read(&tables))
        };
        let before: Vec<_> = chosen().map(prepare).collect();
        let args = mxp_adam_args {
            lr: 0.5,
            beta1: 0.875,
            beta2: 0.75,
            weight_decay: 0.125,
            step: step as i64,
            ..listed!(mxp_adam_args, mxp_adam_args_init, list)
        };
        ok(unsafe { mxp_adam(&args, backend.stream) });
        if step == 1 {
            entries[1].check(&args, 1.0);
        }
        for ((entry, moments), (grads, params, old)) in chosen().zip(before) {
            let exact = |which: usize, beta: f64| -> Vec<(f64, f64)> {
                let terms = old[which].iter().zip(&grads);
                let terms =
                    terms.map(|((entry, absmax), g)| (beta * entry * absmax, (1.0 - beta) * g.powi(1 + which as i32)));
                terms.map(|(kept, added)| (kept + added, kept.abs() + added.abs())).collect()
            };
            let [m, v] = [exact(0, 0.875), exact(1, 0.75)];
            let moved = |i: usize| {
                let [first, second] = [0.875f64, 0.75].map(|beta| 1.0 - beta.powi(step as i32));
                let rate = 0.5 / first / ((v[i].0 / second).sqrt() + 1e-8);
                (params[i] * (1.0 - 0.5 * 0.125) - rate * m[i].0, params[i].abs() + rate * m[i].1)
            };
            let expected: Vec<_> = (0..params.len()).map(moved).collect();
            assert_close(entry.floats[1], &entry.tensors[1].read(), &expected, 16, "the parameter");
            for ((stored, exact), table) in moments.read(&tables).iter().zip([m, v]).zip(&tables) {
                stored.chunks(256).zip(exact.chunks(256)).for_each(|(stored, exact)| check_block(table, stored, exact));
            }
        }
    }
}

fn check_block(table: &[f64], stored: &[(f64, f64)], exact: &[(f64, f64)]) {
    let largest = |part: fn(&(f64, f64)) -> f64| exact.iter().map(part).fold(0.0, f64::max);
    let absmax = stored[0].1;
    assert_close(Float::F32, &[absmax], &[(largest(|value| value.0.abs()), largest(|value| value.1))], 1, "an absmax");
    for (&(entry, _), &(value, size)) in stored.iter().zip(exact) {
        let keeps_its_sign = if table[0] < 0.0 { value < 0.0 } else { value > 0.0 };
        let unit = if absmax == 0.0 { 0.0 } else { value / absmax };
        let above = table.partition_point(|&entry| entry < unit).clamp(1, 255);
        let allowed = table[above - 1..=above].iter().filter(|&&entry| !keeps_its_sign || entry != 0.0);
        let best = allowed.map(|entry| (entry - unit).abs()).fold(f64::INFINITY, f64::min);
        let slack = 2e-6 * if absmax == 0.0 { 0.0 } else { size / absmax };
        let is_lost = keeps_its_sign && entry == 0.0 && value.abs() > 1e-6 * size;
        assert!((entry - unit).abs() <= best + slack && !is_lost, "{value} of {absmax} is stored as {entry}");
    }
}

/// Also where the block's largest second moment is subnormal.
fn a_tiny_8_bit_second_moment_makes_no_huge_step(backend: &Backend) {
    for size in [1.0f64, 2e-19] {
        let (entry, moments) = (Entry::new(backend, [Float::F32; 4], 2, 0), ByteMoments::new(backend, 2, 0));
        let list = [moments.of(entry.describe())];
        entry.tensors[1].buffer.write(0, &[0; 8]);
        for (step, grads) in [(1, [size, 1e-4 * size]), (2, [0.0; 2])] {
            entry.tensors[0].buffer.write(0, &Float::F32.wide_bytes(&grads));
            let args = mxp_adam_args { step, eps: 0.0, ..listed!(mxp_adam_args, mxp_adam_args_init, list) };
            ok(unsafe { mxp_adam(&args, backend.stream) });
            assert_eq!(moments.read(&tables())[1][0].0, 1.0);
        }
        // Exact Adam gives -1.67e-3. Where even f32 loses v, each step is limited to lr.
        let after = entry.tensors[1].read();
        assert!(after.iter().all(|p| (-2.01e-3..0.0).contains(p)), "{size}: {after:?}");
    }
}

fn tensor_of(float: Float, count: usize, buffers: &[Tensor; 4]) -> mxp_adam_tensor {
    let ([grad, param, m, v], dtype) = (buffers.each_ref().map(|buffer| buffer.ptr()), tag(float));
    let tensor = args!(mxp_adam_tensor, mxp_adam_tensor_init { count: count as i64, grad, param, m, v });
    mxp_adam_tensor { grad_dtype: dtype, param_dtype: dtype, moment_dtype: dtype, ..tensor }
}

/// Rounding to nearest would leave the parameter at 1, and v at 1/4.
fn stochastic_rounding_has_no_bias(backend: &Backend) {
    const COUNT: usize = 2500;
    let buffers = || [1.0, 1.0, 0.0, 0.0].map(|x| Placement::TIGHT.input(backend, Float::BF16, &vec![vec![x; COUNT]]));
    let (all, moments) = ([buffers(), buffers(), buffers()], ByteMoments::new(backend, COUNT, 0));
    let mut list = all.each_ref().map(|buffers| tensor_of(Float::BF16, COUNT, buffers));
    list[0] = moments.of(list[0]);
    let steps = Buffer::of(backend, &[0i64]);
    let plain = listed!(mxp_adam_args, mxp_adam_args_init, list);
    let args = mxp_adam_args { stochastic_rounding: 1, seed: 7, steps_taken: steps.ptr(), ..plain };
    (0..400).for_each(|_| ok(unsafe { mxp_adam(&args, backend.stream) }));
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / COUNT as f64;
    let params = all.each_ref().map(|buffers| buffers[1].read());
    assert!(params[0] != params[1] && params[1] != params[2], "tensors share their random bits");
    // A value's standard deviation is 0.034, and so the mean's 0.0007.
    params.map(mean).iter().for_each(|p| assert!((p - 0.6).abs() < 0.003, "{p}"));
    let v = mean(all[1][3].read());
    assert!((v - (1.0 - 0.999f64.powi(400))).abs() < 0.001, "{v}");
}

/// The last tensor's step takes a quarter of an ulp from 1.5, so it moves where the low half of its word is under 2^14.
fn stochastic_rounding_takes_philox_s_words(backend: &Backend) {
    const COUNT: usize = 40_001;
    let (seed, step) = (0x0123_4567_89AB_CDEF, 3i64);
    let mut start = vec![1.5; COUNT];
    start[..3].copy_from_slice(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    let buffers = || {
        [&vec![1.0; COUNT], &start, &start, &start]
            .map(|x| Placement::TIGHT.input(backend, Float::BF16, &vec![x.clone()]))
    };
    let all = [buffers(), buffers()];
    let list = all.each_ref().map(|buffers| tensor_of(Float::BF16, COUNT, buffers));
    let plain = listed!(mxp_sgd_args, mxp_sgd_args_init, list);
    let args = mxp_sgd_args { lr: 1.0 / 512.0, stochastic_rounding: 1, seed, step, ..plain };
    ok(unsafe { mxp_sgd(&args, backend.stream) });
    let after = all[1][1].read();
    assert!(after[0].is_nan() && after[1..3] == start[1..3]);
    for (i, &p) in after.iter().enumerate().skip(3) {
        let word = random_word(seed, (step as u64) << 32 | 1, i as u64);
        assert_eq!(p, if word & 0xFFFF < 1 << 14 { 1.5 - 1.0 / 128.0 } else { 1.5 }, "value {i}");
    }
}

fn refusals(backend: &Backend) {
    let entry = Entry::new(backend, [Float::F16, Float::F16, Float::F32, Float::F32], 4, 0);
    let (stream, good) = (backend.stream, entry.describe());
    let [list, bytes, bare] =
        [good, mxp_adam_tensor { moment_dtype: MXP_DTYPE_U8, ..good }, mxp_adam_tensor { m: null_mut(), ..good }]
            .map(|t| [t]);
    let adam = listed!(mxp_adam_args, mxp_adam_args_init, list);
    let sgd = mxp_sgd_args { momentum: 0.9, ..listed!(mxp_sgd_args, mxp_sgd_args_init, list) };
    let lamb = listed!(mxp_lamb_args, mxp_lamb_args_init, list);
    let (invalid, unsupported) = (MXP_INVALID_ARGUMENT, MXP_UNSUPPORTED);
    unsafe {
        fails(
            mxp_adam(&mxp_adam_args { stochastic_rounding: 1, ..adam }, stream),
            unsupported,
            &["param_dtype is f16"],
        );
        fails(mxp_adam(&mxp_adam_args { tensors: bytes.as_ptr(), ..adam }, stream), invalid, &["m_absmax is NULL"]);
        fails(mxp_sgd(&mxp_sgd_args { tensors: bytes.as_ptr(), ..sgd }, stream), unsupported, &["f16/u8"]);
        fails(mxp_sgd(&mxp_sgd_args { tensors: bare.as_ptr(), ..sgd }, stream), invalid, &["m is NULL"]);
        fails(mxp_sgd(&mxp_sgd_args { momentum: -1.0, ..sgd }, stream), invalid, &["momentum is -1"]);
        fails(mxp_sgd(&mxp_sgd_args { nesterov: 1, dampening: 0.1, ..sgd }, stream), invalid, &["nesterov"]);
        fails(mxp_lamb(&mxp_lamb_args { tensors: bytes.as_ptr(), ..lamb }, stream), unsupported, &["f16/u8"]);
        fails(mxp_lamb(&mxp_lamb_args { beta2: 1.0, ..lamb }, stream), invalid, &["beta2 is 1"]);
        fails(mxp_lamb(&lamb, stream), invalid, &["workspace is NULL"]);
    }
    assert_eq!(entry.tensors[1].read(), entry.values[1][0]);
}
