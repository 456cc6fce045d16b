//! Random arguments end in a status, and never in a crash.
//!
//! `MIXPREC_FUZZ_ROUNDS` sets how many seeds each fuzzer tries, and `MIXPREC_FUZZ_SEED` the first.

use crate::random::{ENTRIES, Manner, Slots};
use crate::reference::Float;
use crate::support::fuzzing::{Witness, seeds};
use crate::support::{Alone, Backend, Buffer, last_error, made, ok, text};
use mixprec::*;
use std::collections::BTreeSet;

cases! {
    random_calls_end_in_a_status,
    unused_strides_and_empty_axes_cost_nothing,
    every_general_entry_point_has_random_calls: cpu,
}

/// Each seed's wildness and extremity, in turn.
const MANNERS: [(f64, f64); 8] =
    [(0.0, 0.0), (0.01, 0.0), (0.02, 0.0), (0.05, 0.0), (0.2, 0.0), (0.0, 0.2), (0.0, 0.5), (0.02, 0.3)];

#[track_caller]
fn expected(status: mxp_status) -> mxp_status {
    let known = [MXP_OK, MXP_INVALID_ARGUMENT, MXP_UNSUPPORTED].contains(&status);
    assert!(known, "{}: {}", text(mxp_status_string(status)), last_error());
    status
}

/// Every buffer that is not NULL covers its extent and no more, so the checking mode must change no status.
fn random_calls_end_in_a_status(backend: &Alone) {
    let (mut slots, mut rounds) = (Slots::new(backend), 0);
    let mut tallies = vec![[0; 2]; ENTRIES.len()];
    for seed in seeds(1500) {
        let (wildness, extremity) = MANNERS[seed as usize % MANNERS.len()];
        let manner = Manner { wildness, extremity, ..Manner::default() };
        for (entry, [worked, refused]) in ENTRIES.iter().zip(&mut tallies) {
            let mut call = entry.call(&mut slots, seed, manner);
            let mut witness = Witness::new(backend, &call.draw.notes);
            expected(call.ask_solver());
            expected(call.add_workspace());
            witness.update(&call.draw.notes);
            let statuses = [1, 0].map(|checking| {
                ok(mxp_set_checking(checking));
                let status = expected(call.run());
                let message = if status == MXP_OK { String::new() } else { last_error() };
                ok(unsafe { mxp_stream_synchronize(backend.stream) });
                (status, message)
            });
            assert_eq!(statuses[0], statuses[1], "with the checking mode and without");
            *worked += usize::from(statuses[0].0 == MXP_OK && call.draw.placed.iter().all(|placed| placed.bytes > 0));
            *refused += usize::from(statuses[0].0 != MXP_OK);
        }
        rounds += 1;
    }
    for (entry, [worked, refused]) in ENTRIES.iter().zip(tallies) {
        let tally = format!("{:?}: of {rounds} calls, {worked} did work and {refused} were refused", entry.name);
        println!("\nmeasured: {tally}");
        assert!(rounds < 50 || (worked > rounds / 8 && refused > rounds / 10), "{tally}");
    }
}

fn unused_strides_and_empty_axes_cost_nothing(backend: &Backend) {
    let (ones, grad_q) = (Buffer::floats(backend, &[1.0; 3]), Buffer::poisoned(backend, 12, 0));
    let blank = made(|args, size| unsafe { mxp_causal_dot_product_args_init(args, size) });
    let (q, k, v) = (ones.ptr(), ones.ptr(), ones.ptr());
    let empty = mxp_causal_dot_product_args {
        dtype: MXP_DTYPE_F32,
        batch: 1 << 20,
        heads: 1,
        length: 1 << 30,
        q,
        k,
        v,
        ..blank
    };
    ok(unsafe { mxp_causal_dot_product(&empty, backend.stream) });
    let backward = mxp_causal_dot_product_backward_args {
        forward: &mxp_causal_dot_product_args { batch: 1, length: 3, key_dim: 1, value_dim: 1, ..empty },
        grad_out_strides: [i64::MAX; 3],
        grad_q: grad_q.ptr(),
        grad_q_strides: [0, 0, 1],
        ..made(|args, size| unsafe { mxp_causal_dot_product_backward_args_init(args, size) })
    };
    ok(unsafe { mxp_causal_dot_product_backward(&backward, backend.stream) });
    assert_eq!(Float::F32.values(&grad_q.read()), [0.0; 3]);
}

fn every_general_entry_point_has_random_calls(_: &Backend) {
    let declared = HEADER.lines().filter_map(|line| line.strip_prefix("mxp_status mxp_")?.split_once("_solver("));
    let drawn: BTreeSet<_> = ENTRIES.iter().map(|entry| entry.name.to_str().unwrap()).collect();
    let (declared, missing): (Vec<_>, Vec<_>) = declared.map(|(name, _)| name).partition(|name| drawn.contains(name));
    assert!(!declared.is_empty() && missing.is_empty(), "tests/random lacks {missing:?}");
}
