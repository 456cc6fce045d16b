//! Runs every case through the C entry points: as `NAME::cpu`, and as `NAME::gpu`, which is ignored without a GPU.
//!
//! `MIXPREC_REQUIRE_GPU=1` makes a missing GPU a failure. `MIXPREC_SANITIZER=1` suits a run under a memory checker: it
//! ends each allocation where its buffer ends, and leaves out the largest cases.

// Nearly every line calls the C interface, on buffers that `support::Buffer` sized and guards.
#![allow(clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]

#[macro_use]
mod support;
mod random;
mod reference;

mod adam;
mod attention;
mod attention_batches;
mod attention_fp8;
mod attention_heads;
mod attention_invariance;
mod attention_masks;
mod blockwise;
mod causal;
mod checking;
mod checkpoint;
mod checkpoint_fuzz;
mod checkpoint_gguf;
mod checkpoint_golden;
mod checkpoint_integers;
mod checkpoint_memory;
mod checkpoint_writers;
mod contexts;
mod conv;
mod delta;
mod elementwise;
mod encoder_edges;
mod formats;
mod fuzz;
mod gemm;
mod grouped;
mod integer_encoders;
mod limits;
mod matmul;
mod memory_caps;
mod norms;
mod process;
mod refusals;
mod registry;
mod repacking;
mod rotary;
mod routing;
mod solvers;
mod strips;
mod threads;
mod w8a8;
mod weights;

use libtest_mimic::{Arguments, Trial};
use std::collections::HashSet;
use std::process::ExitCode;
use support::{Case, Side};

fn trial(case: Case, side: Side, has_gpu: bool) -> Trial {
    let skipped = (side == Side::Gpu && !has_gpu) || (case.heavy && support::under_sanitizer());
    let run = move || {
        case.run(side);
        Ok(())
    };
    Trial::test(case.test_name(side), run).with_ignored_flag(skipped)
}

fn has_gpu() -> bool {
    // A CPU case's child must not start the driver: that takes GPU memory, which another case may be measuring.
    if let Some(test) = support::child_test() {
        return test.ends_with("::gpu");
    }
    let found = unsafe { mixprec::mxp_device_count(&mut 0) } == mixprec::MXP_OK;
    assert!(found || std::env::var_os("MIXPREC_REQUIRE_GPU").is_none(), "{}", support::last_error());
    found
}

/// Fails if a solver never ran. It leaves out those whose family had a case filtered out or ignored on that side.
fn check_solvers(incomplete: &HashSet<(&str, Side)>) -> ExitCode {
    let mut verdicts = Vec::new();
    for entry in random::ENTRIES {
        for side in [Side::Cpu, Side::Gpu] {
            if !incomplete.contains(&(support::solvers::family_of(entry.name), side)) {
                verdicts.extend(support::solvers::verdicts(entry.name, side));
            }
        }
    }
    let failures: Vec<_> = verdicts.iter().filter_map(|verdict| verdict.as_ref().err()).collect();
    failures.iter().for_each(|failure| println!("FAILED: {failure}"));
    println!("solvers: {} ran of the {} that these cases must run", verdicts.len() - failures.len(), verdicts.len());
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn main() -> ExitCode {
    let has_gpu = has_gpu();
    let families = [
        adam::cases,
        attention::cases,
        attention_batches::cases,
        attention_fp8::cases,
        attention_heads::cases,
        attention_invariance::cases,
        attention_masks::cases,
        blockwise::cases,
        causal::cases,
        checking::cases,
        checkpoint::cases,
        checkpoint_fuzz::cases,
        checkpoint_gguf::cases,
        checkpoint_golden::cases,
        checkpoint_integers::cases,
        contexts::cases,
        conv::cases,
        delta::cases,
        checkpoint_memory::cases,
        checkpoint_writers::cases,
        elementwise::cases,
        encoder_edges::cases,
        formats::cases,
        fuzz::cases,
        gemm::cases,
        grouped::cases,
        integer_encoders::cases,
        limits::cases,
        matmul::cases,
        memory_caps::cases,
        norms::cases,
        process::cases,
        refusals::cases,
        registry::cases,
        repacking::cases,
        rotary::cases,
        routing::cases,
        solvers::cases,
        strips::cases,
        threads::cases,
        w8a8::cases,
        weights::cases,
    ];
    let arguments = Arguments::from_args();
    let (mut trials, mut incomplete) = (Vec::new(), HashSet::new());
    for case in families.iter().flat_map(|cases| cases()) {
        for &side in case.sides {
            let trial = trial(case, side, has_gpu);
            if arguments.is_filtered_out(&trial) || arguments.is_ignored(&trial) {
                incomplete.insert((case.family(), side));
            }
            trials.push(trial);
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    if conclusion.has_failed() || arguments.list || support::child_test().is_some() {
        return conclusion.exit_code();
    }
    check_solvers(&incomplete)
}
