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
mod threads;
mod weights;

use libtest_mimic::{Arguments, Trial};
use std::sync::RwLock;
use support::{Backend, Case, Runs};

/// Held by each GPU case: in common, or by one that has the whole GPU.
static GPU: RwLock<()> = RwLock::new(());

fn trials(case: Case, has_gpu: bool) -> Vec<Trial> {
    let sides = [("cpu", false, case.runs != Runs::Gpu), ("gpu", true, case.runs != Runs::Cpu)];
    let trial = |(side, gpu, _)| {
        let name = format!("{}::{side}", case.name.trim_start_matches("suite::"));
        let skipped = (gpu && !has_gpu) || (case.heavy && support::under_sanitizer());
        let trial = Trial::test(name.clone(), move || {
            let _turn = gpu.then(|| if case.whole_gpu { Ok(GPU.write()) } else { Err(GPU.read()) });
            if !case.alone || support::is_fresh_process(&name) {
                (case.body)(&if gpu { Backend::gpu() } else { Backend::CPU });
            }
            Ok(())
        });
        trial.with_ignored_flag(skipped)
    };
    sides.into_iter().filter(|(.., wanted)| *wanted).map(trial).collect()
}

fn main() -> std::process::ExitCode {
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
        threads::cases,
        weights::cases,
    ];
    let trials = families.iter().flat_map(|cases| cases()).flat_map(|case| trials(case, has_gpu)).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
