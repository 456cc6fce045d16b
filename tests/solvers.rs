//! The solvers that no family forces, and the check that every solver runs.

use crate::random::{Call, ENTRIES, Manner, Slots};
use crate::reference::Float;
use crate::support::gemm::Gemm;
use crate::support::{Alone, Backend, Side, ok, ran, solvers};
use mixprec::*;
use std::ptr::null;

cases! {
    an_operations_only_solver_can_be_forced,
    a_solver_that_never_ran_is_noticed: cpu,
}

/// Its family tests it as the default. Once an operation has a second solver, its family must force both.
fn an_operations_only_solver_can_be_forced(backend: &Backend) {
    let mut slots = Slots::new(backend);
    for entry in ENTRIES {
        let [_, only] = backend.solvers(entry.name)[..] else { continue };
        let seed = Call::valid_seeds(entry, &mut slots, 1)[0];
        let mut call = entry.call(&mut slots, seed, Manner { solver: Some(only), ..Manner::default() });
        ok(call.add_workspace());
        assert!(ran(entry.name, call.run(), only), "{}", call.draw.notes);
        ok(unsafe { mxp_stream_synchronize(backend.stream) });
    }
}

/// Alone, so that no other case has run the solver.
fn a_solver_that_never_ran_is_noticed(backend: &Alone) {
    let (gemm, only) = (Gemm::new(Float::F32, [1; 3]), c"cpu_gemm".as_ptr());
    let run = |solver| gemm.prepare(backend, &gemm.inputs(), solver).run(backend.stream);
    let verdict = || solvers::verdicts(c"gemm", Side::Cpu).remove(0);
    assert!(ran(c"gemm", run(null()), null()));
    assert!(verdict().unwrap_err().contains("no case in gemm.rs forces it"));
    // It refuses nothing on the CPU, so it borrows a GPU solver's refusal.
    let refuse = || assert!(!ran(c"gemm", run(c"simt".as_ptr()), only));
    refuse();
    assert!(verdict().unwrap_err().contains("its last refusal"));
    assert!(ran(c"gemm", run(only), only));
    refuse();
    assert_eq!(verdict(), Ok(()));
}
