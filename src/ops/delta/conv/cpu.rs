//! The causal convolution on the CPU. A task takes a strip of the channels through a sequence.

use crate::base::extent::ceil_div;
use crate::base::{Float, Real};
use crate::ops::delta::batch::Place;
use crate::ops::delta::params::{ConvParams, MAX_CONV_WIDTH};
use crate::ops::delta::pool::Start;
use crate::runtime::cpu::{Isa, Shared, for_each_task};

const CHANNELS: usize = 128;

/// Transposes `[channels, rows.len()]` values into rows.
///
/// # Safety
/// `from` has that many.
#[inline(always)]
unsafe fn read_transposed<T: Float>(from: *const T, channels: usize, rows: &mut [[f32; CHANNELS]]) {
    let count = rows.len();
    for (tap, row) in rows.iter_mut().enumerate() {
        (0..channels).for_each(|channel| row[channel] = from.add(channel * count + tap).read().widen());
    }
}

/// # Safety
/// As for [`run`], and no other task has this strip of this sequence.
#[inline(always)]
unsafe fn run_strip<T: Float>(p: &ConvParams, sequence: i64, first: usize) {
    let channels = CHANNELS.min(p.channels as usize - first);
    let (width, kept) = (p.width as usize, p.width as usize - 1);
    let [x, y] = [p.x, p.y].map(|tensor| tensor.skip(first as i64));
    let tokens = p.batch.tokens_of(sequence);
    let places = tokens.clone().map(|token| Place { sequence, head: 0, token });
    // A row for each tap, oldest first.
    let [mut weights, mut window] = [[[0.0; CHANNELS]; MAX_CONV_WIDTH as usize]; 2];
    let mut bias = [[0.0; CHANNELS]];
    match p.pool.start::<T>(sequence) {
        Start::Padding => return places.for_each(|place| y.write(place, &[0.0; CHANNELS][..channels])),
        Start::Zeros => {}
        Start::State(slot) => read_transposed(slot.add(first * kept), channels, &mut window[..kept]),
    }
    read_transposed(p.weight.cast::<T>().add(first * width), channels, &mut weights[..width]);
    if !p.bias.is_null() {
        read_transposed(p.bias.cast::<T>().add(first), channels, &mut bias);
    }
    for place in places {
        x.read(place, &mut window[kept][..channels]);
        let mut sums = bias[0];
        for (weights, inputs) in weights[..width].iter().zip(&window) {
            sums.iter_mut().zip(weights).zip(inputs).for_each(|((sum, weight), input)| *sum += weight * input);
        }
        if p.silu {
            sums[..channels].iter_mut().for_each(|sum| *sum = sum.times_sigmoid(*sum));
        }
        y.write(place, &sums[..channels]);
        window.copy_within(1..width, 0);
        if let Some(slot) = p.pool.after::<T>(&p.batch, sequence, place.token, place.token + 1 == tokens.end) {
            for (tap, row) in window[..kept].iter().enumerate() {
                (0..channels).for_each(|i| slot.add((first + i) * kept + tap).write(T::narrow(row[i])));
            }
        }
    }
}

/// # Safety
/// `params` is checked, of `T` and in host memory, and this CPU supports `isa`.
pub unsafe fn run<T: Float>(params: &ConvParams, isa: Isa) {
    let strips = ceil_div(params.channels, CHANNELS as i64);
    let shared = Shared::new(params);
    for_each_task(params.batch.sequences * strips, |task| {
        with_isa!(isa, run_strip::<T>(shared.get(), task / strips, (task % strips) as usize * CHANNELS))
    });
}
