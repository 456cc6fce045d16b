//! The gated delta rule on the CPU. A task takes a strip of one head's state through a sequence, a token at a time.

use crate::base::extent::ceil_div;
use crate::base::{Real, Result};
use crate::call::rows::sum;
use crate::ops::delta::batch::Place;
use crate::ops::delta::params::*;
use crate::ops::delta::pool::Start;
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared};

/// A strip of 128 rows fits in L1, and a row of it in AVX2's registers.
const COLS: usize = 64;
type Row = [f32; COLS];

fn softplus(x: f32) -> f32 {
    x.max(0.0) + libm::log1pf(libm::expf(-x.abs()))
}

#[inline(always)]
fn normalize(values: &mut [f32]) {
    let factor = (sum(values.len(), |i| values[i] * values[i]) + NORM_EPS).sqrt().recip();
    values.iter_mut().for_each(|value| *value *= factor);
}

/// The factor on each of the state's rows.
///
/// # Safety
/// As for [`run`], and `place` is one of its tokens and value heads.
#[inline(always)]
unsafe fn read_decays(p: &RuleParams, place: Place, decays: &mut [f32]) {
    let count = match p.decay {
        Decay::PerHead if !decays.is_empty() => 1,
        Decay::PerChannel if !decays.is_empty() => decays.len(),
        _ => return decays.fill(1.0),
    };
    p.g.read(place, &mut decays[..count]);
    let parameter = |array: *const f32, index| match p.decay_activation {
        DecayActivation::Softplus | DecayActivation::Sigmoid if !array.is_null() => *array.add(index),
        _ => 0.0,
    };
    let head = place.head as usize;
    let rate = libm::expf(parameter(p.a_log, head));
    for (channel, decay) in decays[..count].iter_mut().enumerate() {
        let x = *decay + parameter(p.dt_bias, head * count + channel);
        let log = match p.decay_activation {
            DecayActivation::Identity => x,
            DecayActivation::Softplus => -rate * softplus(x),
            DecayActivation::Sigmoid => p.decay_bound.times_sigmoid(rate * x),
        };
        *decay = libm::expf(log.clamp(MIN_LOG_DECAY, f32::INFINITY));
    }
    let first = decays[0];
    decays[count..].fill(first);
}

/// Takes a token into the state, and gives `state^T * q`. Without `beta` there is no delta term.
#[inline(always)]
fn step(state: &mut [Row], [q, k, decays]: [&[f32]; 3], mut delta: Row, beta: Option<f32>) -> Row {
    if let Some(beta) = beta {
        let mut held = [0.0; COLS];
        for ((row, k), decay) in state.iter().zip(k).zip(decays) {
            held.iter_mut().zip(row).for_each(|(held, value)| *held += k * decay * value);
        }
        delta.iter_mut().zip(held).for_each(|(delta, held)| *delta = beta * (*delta - held));
    }
    let mut out = [0.0; COLS];
    for (((row, q), k), decay) in state.iter_mut().zip(q).zip(k).zip(decays) {
        for ((value, out), delta) in row.iter_mut().zip(&mut out).zip(&delta) {
            *value = decay * *value + k * delta;
            *out += q * *value;
        }
    }
    out
}

/// The lengths of a task's state, q, k and decays.
fn buffer_lengths(key_dim: usize) -> [usize; 4] {
    [key_dim * COLS, key_dim, key_dim, key_dim]
}

/// # Safety
/// As for [`run`], and no other task has this strip of this head of this sequence.
#[inline(always)]
unsafe fn run_strip(p: &RuleParams, sequence: i64, head: i64, first_col: i64, mut arena: Arena) {
    let cols = COLS.min((p.value_dim - first_col) as usize);
    let [v, out] = [p.v, p.out].map(|tensor| tensor.skip(first_col));
    let tokens = p.batch.tokens_of(sequence);
    let places = tokens.clone().map(|token| Place { sequence, head, token });
    let row_offset = |row: usize| ((head * p.key_dim + row as i64) * p.value_dim + first_col) as usize;
    let [state, q, k, decays] = arena.take::<f32, 4>(buffer_lengths(p.key_dim as usize));
    state.fill(0.0);
    let state = state.as_chunks_mut::<COLS>().0;
    match p.pool.start::<f32>(sequence) {
        Start::Padding => return places.for_each(|place| out.write(place, &[0.0; COLS][..cols])),
        Start::Zeros => {}
        Start::State(slot) => {
            state.iter_mut().enumerate().for_each(|(i, row)| slot.add(row_offset(i)).copy_to(row.as_mut_ptr(), cols))
        }
    }
    for place in places {
        for (tensor, values) in [(&p.q, &mut *q), (&p.k, &mut *k)] {
            tensor.read(Place { head: head / (p.value_heads / p.key_heads), ..place }, values);
            if p.normalize_qk {
                normalize(values);
            }
        }
        read_decays(p, place, decays);
        let beta = p.has_delta.then(|| {
            let mut beta = [0.0];
            p.beta.read(place, &mut beta);
            if p.beta_sigmoid { 1f32.times_sigmoid(beta[0]) } else { beta[0] }
        });
        let mut value = [0.0; COLS];
        v.read(place, &mut value[..cols]);
        out.write(place, &step(state, [q, k, decays], value, beta).map(|sum| sum * p.scale)[..cols]);
        if let Some(slot) = p.pool.after::<f32>(&p.batch, sequence, place.token, place.token + 1 == tokens.end) {
            state.iter().enumerate().for_each(|(i, row)| slot.add(row_offset(i)).copy_from(row.as_ptr(), cols));
        }
    }
}

/// # Safety
/// `params` is checked and in host memory, and this CPU supports `isa`.
pub unsafe fn run(params: &RuleParams, isa: Isa) -> Result<()> {
    let mut scratch = Scratch::reserve(Arena::bytes_for::<f32>(&buffer_lengths(params.key_dim as usize)))?;
    let strips = ceil_div(params.value_dim, COLS as i64);
    let shared = Shared::new(params);
    scratch.for_each_task(params.batch.sequences * params.value_heads * strips, |task, arena| {
        let p = *shared.get();
        let head = task / strips;
        with_isa!(isa, run_strip(p, head / p.value_heads, head % p.value_heads, task % strips * COLS as i64, arena))
    });
    Ok(())
}
