//! Cross-entropy, and the scaled softmax with its backward pass.

use crate::reference::Float;
use crate::reference::sampling::{largest, log_softmax, soft_capped};
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::convert::Placement;
use crate::support::rows::{Rows, assert_close, initialized, integers, random};
use crate::support::{Backend, Buffer, ok, tag};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    cross_entropy_and_its_gradient,
    cross_entropy_of_extreme_logits,
    cross_entropy_of_huge_logits,
    cross_entropy_under_any_cap,
    a_mean_of_no_labels_is_zero,
    scaled_softmax_and_its_gradient,
    rows_2_31_elements_apart: heavy,
    zero_work_and_bad_arguments,
}

#[derive(Clone, Copy, Debug)]
struct Loss {
    float: Float,
    place: Placement,
    soft_cap: f32,
    smoothing: f32,
    mean: bool,
    in_place: bool,
    has_factors: bool,
}

impl Loss {
    const IGNORED: i64 = 2;

    fn new(float: Float) -> Self {
        Self {
            float,
            place: Placement::TIGHT,
            soft_cap: 0.0,
            smoothing: 0.0,
            mean: true,
            in_place: true,
            has_factors: false,
        }
    }

    /// A row's loss and its gradient, each with the size of its terms.
    fn expected(&self, x: &[f64], label: i64, factor: f64) -> ((f64, f64), Vec<(f64, f64)>) {
        let (vocab, smoothing) = (x.len() as f64, f64::from(self.smoothing));
        if label == Self::IGNORED || !(0..x.len() as i64).contains(&label) {
            return ((0.0, 0.0), vec![(0.0, 0.0); x.len()]);
        }
        let z: Vec<f64> = x.iter().map(|&x| soft_capped(x, self.soft_cap)).collect();
        let logprobs = log_softmax(&z);
        let target = |i: usize| smoothing / vocab + if i as i64 == label { 1.0 - smoothing } else { 0.0 };
        let loss: f64 = (0..x.len()).filter(|&i| target(i) > 0.0).map(|i| -target(i) * logprobs[i]).sum();
        // A soft-capped logit is rounded before its exponential is taken.
        let gain = 1.0 + f64::from(self.soft_cap);
        let grad = |i: usize| {
            let slope = if self.soft_cap > 0.0 { 1.0 - (z[i] / f64::from(self.soft_cap)).powi(2) } else { 1.0 };
            let p = logprobs[i].exp();
            (factor * (p - target(i)) * slope, factor.abs() * gain * (p + target(i)))
        };
        ((loss, loss + gain), (0..x.len()).map(grad).collect())
    }

    fn check(&self, backend: &Backend, x: &Rows, labels: &[i64]) {
        let (Self { float, place, .. }, rows, vocab) = (*self, x.len(), x[0].len());
        let factors: Vec<f32> =
            (0..rows).map(|row| if self.has_factors { 100.0 - 75.0 * row as f32 } else { 1.0 }).collect();
        let (input, apart) = (place.input(backend, float, x), Placement::TIGHT.output(backend, float, [rows, vocab]));
        let narrow: Vec<i32> = labels.iter().map(|&label| label.clamp(-1, i32::MAX.into()) as i32).collect();
        let stored = if self.in_place { Buffer::of(backend, labels) } else { Buffer::of(backend, &narrow) };
        let (grad, grad_loss) = (if self.in_place { &input } else { &apart }, Buffer::floats(backend, &factors));
        let [losses, loss, alone] = [rows, 1, rows].map(|count| place.output(backend, Float::F32, [1, count]));
        let args = args!(
            mxp_cross_entropy_args,
            mxp_cross_entropy_args_init {
                dtype: tag(float),
                label_dtype: if self.in_place { MXP_DTYPE_I64 } else { MXP_DTYPE_I32 },
                rows: rows as i64,
                vocab: vocab as i64,
                logits: input.ptr(),
                logits_stride: place.stride(vocab),
                labels: stored.ptr(),
                ignore_index: Self::IGNORED,
                label_smoothing: self.smoothing,
                soft_cap: self.soft_cap,
                losses: alone.ptr()
            }
        );
        ok(unsafe { mxp_cross_entropy(&args, backend.stream) });
        let args = mxp_cross_entropy_args {
            losses: losses.ptr(),
            loss: loss.ptr(),
            mean: self.mean.into(),
            grad_logits: grad.ptr(),
            grad_logits_stride: if self.in_place { place.stride(vocab) } else { vocab as i64 },
            grad_loss: if self.has_factors { grad_loss.ptr() } else { null() },
            grad_loss_stride: 1,
            ..args
        };
        ok(unsafe { mxp_cross_entropy(&args, backend.stream) });

        let counted = labels.iter().filter(|&&label| label != Self::IGNORED && (0..vocab as i64).contains(&label));
        let count = if self.mean { counted.count().max(1) as f64 } else { 1.0 };
        let (each, grads): (Vec<_>, Vec<_>) =
            (0..rows).map(|row| self.expected(&x[row], labels[row], f64::from(factors[row]) / count)).unzip();
        let total = each.iter().fold((0.0, 0.0), |sum, loss| (sum.0 + loss.0 / count, sum.1 + loss.1 / count));
        let what = format!("{rows} x {vocab}, {self:?}");
        assert_close(Float::F32, &losses.read(), &each, 16, &format!("the losses of {what}"));
        assert_close(Float::F32, &loss.read(), &[total], 16, &format!("the loss of {what}"));
        assert_close(float, &grad.read(), &grads.concat(), 64, &format!("the gradient of {what}"));
        assert_eq!(alone.read(), losses.read(), "{what}");
    }
}

fn cross_entropy_and_its_gradient(backend: &Backend) {
    let shapes = [[3, 1], [700, 5], [40, 19], [9, 1000], [8, 32_003], [8, 50_257], [3, 151_936], [1, 400_001]];
    for (i, (shape @ [rows, vocab], float)) in
        shapes.into_iter().flat_map(|shape| Float::ALL.map(|float| (shape, float))).enumerate()
    {
        let x =
            random(float, shape, i as u64).into_iter().map(|row| row.into_iter().map(|x| 2.0 * x).collect()).collect();
        let last = vocab as i64 - 1;
        let labels: Vec<i64> =
            (0..rows).map(|row| [last / 2, last, 0, -100, Loss::IGNORED, last + 1, 1 << 32, 1][row % 8]).collect();
        let loss = Loss {
            place: Placement::ALL[i / 2 % 3],
            soft_cap: if i % 4 == 1 { 5.0 } else { 0.0 },
            smoothing: if i % 5 < 2 { 0.1 } else { 0.0 },
            mean: i % 2 == 0,
            in_place: i % 7 < 5,
            has_factors: i % 8 > 2,
            ..Loss::new(float)
        };
        loss.check(backend, &x, &labels);
    }
}

fn cross_entropy_of_extreme_logits(backend: &Backend) {
    for vocab in [6, 30_000] {
        let patterns = [[0.0, f64::NEG_INFINITY, 1.0], [60_000.0, 59_968.0, -60_000.0], [-60_000.0; 3]];
        let x = patterns.map(|pattern| pattern.repeat(vocab / 3)).to_vec();
        let mut lonely = vec![f64::NEG_INFINITY; vocab];
        lonely[3] = -5.0;
        for float in [Float::F32, Float::F16] {
            Loss::new(float).check(backend, &[&x[..], &[lonely.clone()]].concat(), &[3, 1, 0, 3]);
        }
    }
}

/// As where a model masks tokens with the type's least value.
fn cross_entropy_of_huge_logits(backend: &Backend) {
    let patterns = [[-3e38, -3e38], [-1e30, 0.5], [2e6, 2e6 - 1.0], [1e6, 1e6 - 1.0]];
    let x = patterns.map(|pair| pair.map(|z| vec![Float::F32.wide_round(z); 9000]).concat());
    Loss::new(Float::F32).check(backend, &x.to_vec(), &[5, 9000, 9001, 7]);
}

/// A GPU has a shorter tanh for moderate caps and logits, and with 16 bits and no smoothing computes it only once.
fn cross_entropy_under_any_cap(backend: &Backend) {
    let patterns = [[0.5, f64::NEG_INFINITY, 40.0], [-70.0, -80.0, -200.0], [1024.0, 512.0, -24.0]];
    for (float, soft_cap) in Float::ALL.into_iter().flat_map(|float| [0.01, 30.0, 1000.0].map(|cap| (float, cap))) {
        let mut x = patterns.map(|pattern| pattern.repeat(7000)).to_vec();
        x.extend(random(float, [1, 21_000], 5).iter().map(|row| row.iter().map(|x| 8.0 * x).collect()));
        for smoothing in [0.0, 0.1] {
            Loss { soft_cap, smoothing, ..Loss::new(float) }.check(backend, &x, &[5, 1, 0, 20_999]);
        }
    }
}

fn a_mean_of_no_labels_is_zero(backend: &Backend) {
    Loss::new(Float::BF16).check(backend, &vec![vec![f64::NAN; 100]; 2], &[-100, Loss::IGNORED]);
    let loss = Placement::TIGHT.output(backend, Float::F32, [1, 1]);
    let args = args!(
        mxp_cross_entropy_args,
        mxp_cross_entropy_args_init { dtype: MXP_DTYPE_F32, vocab: 9, mean: 1, loss: loss.ptr() }
    );
    ok(unsafe { mxp_cross_entropy(&args, backend.stream) });
    assert_eq!(loss.read(), [0.0]);
}

fn scaled_softmax_and_its_gradient(backend: &Backend) {
    const SCALE: f32 = 0.3;
    let shapes = [
        [1, 1, 1, 1],
        [2, 3, 9, 7],
        [2, 2, 40, 40],
        [1, 3, 19, 16],
        [1, 1, 9, 8192],
        [2, 1, 5, 1000],
        [1, 2, 3, 4096],
        [1, 1, 3, 17_003],
    ];
    let options = [(false, false), (true, false), (false, true), (true, true)];
    for (i, ([batch, heads, queries, keys], (is_masked, is_causal))) in
        shapes.into_iter().flat_map(|shape| options.map(|option| (shape, option))).enumerate()
    {
        let (float, place, shape) =
            (Float::ALL[i % 3], Placement::ALL[[0, 1, 0, 1, 0, 1, 2][i % 7]], [batch * heads * queries, keys]);
        let what = format!("{batch} x {heads} x {queries} x {keys}, masked {is_masked}, causal {is_causal}, {place:?}");
        let visible = |row: usize| if is_causal { (row % queries + 1 + keys).saturating_sub(queries) } else { keys };
        // Only a byte of 1 masks. Each sequence's second query has all masked.
        let mask_row =
            |row: usize| (0..keys).map(move |key| if row % queries == 1 { 1 } else { ((row + key) % 3) as u8 });
        let mask: Vec<u8> = (0..batch * queries).flat_map(mask_row).collect();
        let [mut x, mut grad_y] = [1, 2].map(|seed| random(float, shape, seed));
        x.iter_mut().skip(2).take(1).for_each(|row| row.fill(f64::NEG_INFINITY));
        for row in 0..shape[0] {
            x[row][visible(row)..].fill(f64::NAN);
            grad_y[row][visible(row)..].fill(f64::NAN);
        }

        let (input, apart, bytes) =
            (place.input(backend, float, &x), place.output(backend, float, shape), Buffer::of(backend, &mask));
        let (y, stride) = (if i % 5 < 2 { &input } else { &apart }, place.stride(keys));
        let forward = args!(
            mxp_scaled_softmax_args,
            mxp_scaled_softmax_args_init {
                dtype: tag(float),
                batch: batch as i64,
                heads: heads as i64,
                q_length: queries as i64,
                kv_length: keys as i64,
                x: input.ptr(),
                x_stride: stride,
                y: y.ptr(),
                y_stride: stride,
                mask: if is_masked { bytes.ptr() } else { null() },
                mask_strides: [(queries * keys) as i64, 0, keys as i64],
                scale: SCALE,
                causal: is_causal.into()
            }
        );
        ok(unsafe { mxp_scaled_softmax(&forward, backend.stream) });
        let probabilities = |row: usize| {
            let mask = &mask[(row / (heads * queries) * queries + row % queries) * keys..];
            let score = |key: usize| match key < visible(row) {
                true if is_masked && mask[key] == 1 => -10000.0,
                true => f64::from(SCALE) * x[row][key],
                false => f64::NEG_INFINITY,
            };
            let scores: Vec<f64> = (0..keys).map(score).collect();
            let is_empty = largest(&scores) == f64::NEG_INFINITY;
            log_softmax(&scores)
                .into_iter()
                .map(move |logprob| if is_empty { (0.0, 0.0) } else { (logprob.exp(), logprob.exp()) })
        };
        let stored = y.read();
        assert_close(float, &stored, &(0..shape[0]).flat_map(probabilities).collect::<Vec<_>>(), 16, &what);

        let (incoming, apart) = (place.input(backend, float, &grad_y), place.output(backend, float, shape));
        let grad_x = if i % 5 < 3 { &incoming } else { &apart };
        let backward = args!(
            mxp_scaled_softmax_backward_args,
            mxp_scaled_softmax_backward_args_init {
                dtype: forward.dtype,
                batch: forward.batch,
                heads: forward.heads,
                q_length: forward.q_length,
                kv_length: forward.kv_length,
                y: y.ptr(),
                y_stride: stride,
                grad_y: incoming.ptr(),
                grad_y_stride: stride,
                grad_x: grad_x.ptr(),
                grad_x_stride: stride,
                scale: SCALE,
                causal: forward.causal
            }
        );
        ok(unsafe { mxp_scaled_softmax_backward(&backward, backend.stream) });
        let mut expected = Vec::new();
        for (row, (y, grad)) in stored.chunks(keys).zip(&grad_y).enumerate() {
            let terms = || y.iter().zip(grad).take(visible(row));
            let (dot, size) =
                terms().fold((0.0, 0.0), |(dot, size), (y, grad)| (dot + y * grad, size + (y * grad).abs()));
            expected.extend(terms().map(|(y, grad)| (f64::from(SCALE) * y * (grad - dot), y * (grad.abs() + size))));
            expected.resize((row + 1) * keys, (0.0, 0.0));
        }
        assert_close(float, &grad_x.read(), &expected, 1, &format!("the gradient of {what}"));
    }
}

/// Each call works in place on what the one before left.
fn rows_2_31_elements_apart(backend: &Backend) {
    const FAR: i64 = 1 << 31;
    let (stream, dtype, far) = (backend.stream, MXP_DTYPE_F16, Buffer::raw(backend, 2 * FAR as usize + 16));
    let (x, labels, out) = (far.ptr(), Buffer::of(backend, &[0i64, 7]), Buffer::poisoned(backend, 8, 0));
    let second_row = || Float::F16.values(&far.read_part(2 * FAR as usize, 16));
    let fill =
        args!(mxp_fill_args, mxp_fill_args_init { dtype, rows: 2, cols: 8, out: x, out_stride: FAR, value: 3.0 });
    let loss = args!(
        mxp_cross_entropy_args,
        mxp_cross_entropy_args_init {
            dtype,
            rows: 2,
            vocab: 8,
            logits: x,
            logits_stride: FAR,
            labels: labels.ptr(),
            losses: out.ptr(),
            grad_logits: x,
            grad_logits_stride: FAR
        }
    );
    let scale = args!(
        mxp_elementwise_args,
        mxp_elementwise_args_init {
            x_dtype: dtype,
            out_dtype: dtype,
            rows: 2,
            cols: 8,
            x,
            x_strides: [FAR, 1],
            out: x,
            out_stride: FAR,
            scale: -64.0
        }
    );
    let sample = args!(
        mxp_sample_args,
        mxp_sample_args_init { dtype, rows: 2, vocab: 8, logits: x, logits_stride: FAR, tokens: out.ptr() }
    );
    let softmax = args!(
        mxp_scaled_softmax_args,
        mxp_scaled_softmax_args_init {
            dtype,
            batch: 1,
            heads: 1,
            q_length: 2,
            kv_length: 8,
            x,
            x_stride: FAR,
            y: x,
            y_stride: FAR
        }
    );
    unsafe {
        ok(mxp_fill(&fill, stream));
        ok(mxp_cross_entropy(&loss, stream));
        ok(mxp_elementwise(&scale, stream));
        assert_eq!(second_row(), [-8.0, -8.0, -8.0, -8.0, -8.0, -8.0, -8.0, 56.0]);
        ok(mxp_sample(&sample, stream));
        assert_eq!(integers(&out), [0, 7]);
        ok(mxp_scaled_softmax(&softmax, stream));
    }
    assert_eq!(second_row(), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
}

fn zero_work_and_bad_arguments(backend: &Backend) {
    let (stream, buffer, dtype) = (backend.stream, Buffer::poisoned(backend, 256, 0), MXP_DTYPE_F16);
    let empty = mxp_cross_entropy_args { dtype, vocab: 8, ..initialized(mxp_cross_entropy_args_init) };
    ok(unsafe { mxp_cross_entropy(&empty, stream) });
    let spoilers: &[Spoiler<mxp_cross_entropy_args>] = &[
        (|a| a.dtype = MXP_DTYPE_E4M3, MXP_UNSUPPORTED, "logits may be f32, f16, bf16"),
        (|a| a.label_dtype = MXP_DTYPE_U8, MXP_UNSUPPORTED, "labels may be i32, i64"),
        (|a| a.label_smoothing = 1.5, MXP_INVALID_ARGUMENT, "label_smoothing is 1.5"),
        (|a| a.soft_cap = f32::NAN, MXP_INVALID_ARGUMENT, "soft_cap is NaN"),
        (|a| a.mean = 1, MXP_INVALID_ARGUMENT, "loss is NULL"),
        (|a| a.grad_logits = a.losses.cast(), MXP_INVALID_ARGUMENT, "grad_logits_stride is 0"),
    ];
    let valid =
        mxp_cross_entropy_args { rows: 2, logits: buffer.ptr(), labels: buffer.ptr(), losses: buffer.ptr(), ..empty };
    check_spoilers("mxp_cross_entropy", valid, spoilers, |args| unsafe { mxp_cross_entropy(args, stream) });

    let empty = mxp_scaled_softmax_args {
        dtype,
        batch: 1,
        heads: 2,
        kv_length: 4,
        ..initialized(mxp_scaled_softmax_args_init)
    };
    ok(unsafe { mxp_scaled_softmax(&empty, stream) });
    let spoilers: &[Spoiler<mxp_scaled_softmax_args>] = &[
        (|a| a.dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, "x may be f32, f16, bf16"),
        (|a| (a.batch, a.heads) = (1 << 40, 1 << 40), MXP_INVALID_ARGUMENT, "at most 2^56"),
        (|a| a.scale = f32::INFINITY, MXP_INVALID_ARGUMENT, "scale is inf"),
        (|a| a.mask_strides[2] = -1, MXP_INVALID_ARGUMENT, "mask_strides[2] is -1"),
        (|a| a.y = null_mut(), MXP_INVALID_ARGUMENT, "y is NULL"),
    ];
    let valid = mxp_scaled_softmax_args { q_length: 1, x: buffer.ptr(), y: buffer.ptr(), y_stride: 4, ..empty };
    check_spoilers("mxp_scaled_softmax", valid, spoilers, |args| unsafe { mxp_scaled_softmax(args, stream) });
    assert!(buffer.is_untouched());
}
