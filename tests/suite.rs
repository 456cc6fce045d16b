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
mod attention_fp8;
mod blockwise;
mod causal;
mod checking;
mod checkpoint;
mod checkpoint_fuzz;
mod elementwise;
mod formats;
mod fuzz;
mod gemm;
mod grouped;
mod limits;
mod matmul;
mod norms;
mod process;
mod refusals;
mod rotary;
mod routing;
mod solvers;
mod threads;
mod weights;

use libtest_mimic::{Arguments, Trial};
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

fn main() -> ExitCode {
    let has_gpu = unsafe { mixprec::mxp_device_count(&mut 0) } == mixprec::MXP_OK;
    assert!(has_gpu || std::env::var_os("MIXPREC_REQUIRE_GPU").is_none(), "{}", support::last_error());
    let families = [
        adam::cases,
        attention::cases,
        attention_fp8::cases,
        blockwise::cases,
        causal::cases,
        checking::cases,
        checkpoint::cases,
        checkpoint_fuzz::cases,
        elementwise::cases,
        formats::cases,
        fuzz::cases,
        gemm::cases,
        grouped::cases,
        limits::cases,
        matmul::cases,
        norms::cases,
        process::cases,
        refusals::cases,
        rotary::cases,
        routing::cases,
        solvers::cases,
        threads::cases,
        weights::cases,
    ];
    let arguments = Arguments::from_args();
    let is_left_out = |trial: &Trial| arguments.is_filtered_out(trial) || arguments.is_ignored(trial);
    let mut whole_sides = if arguments.list { vec![] } else { vec![Side::Cpu, Side::Gpu] };
    let mut trials = Vec::new();
    for case in families.iter().flat_map(|cases| cases()) {
        for &side in case.sides {
            let trial = trial(case, side, has_gpu);
            if is_left_out(&trial) {
                whole_sides.retain(|&whole| whole != side);
            }
            trials.push(trial);
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    if support::is_child() {
        support::solvers::export();
    }
    if conclusion.has_failed() {
        return conclusion.exit_code();
    }
    let on_side = |side| support::solvers::never_ran(random::ENTRIES.iter().map(|entry| entry.name), side);
    let missing: Vec<_> = whole_sides.into_iter().flat_map(on_side).collect();
    for (operation, solver) in &missing {
        println!("FAILED: this machine can run {operation}'s solver {solver}, and no case did");
    }
    if missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
