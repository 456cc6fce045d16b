//! The solvers that no family forces, and the check that every solver runs.

use crate::random::{Call, ENTRIES, Manner, Slots};
use crate::reference::Float;
use crate::support::gemm::Gemm;
use crate::support::{Backend, ok, ran, solvers};
use mixprec::*;
use std::ptr::null;

cases! {
    an_operations_only_solver_can_be_forced,
    a_solver_that_refuses_every_call_is_noticed: cpu,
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

/// `simt` needs no special hardware, and refuses the CPU's stream.
fn a_solver_that_refuses_every_call_is_noticed(backend: &Backend) {
    let gemm = Gemm::new(Float::F32, [1; 3]);
    let force = |solver| ran(c"gemm", gemm.prepare(backend, &gemm.inputs(), solver).run(backend.stream), solver);
    let refusals = solvers::unexcused("", || {
        assert_eq!([null(), c"cpu_gemm".as_ptr(), c"simt".as_ptr()].map(force), [true, true, false]);
    });
    assert!(matches!(&refusals[..], [only] if only.contains("\"simt\" does not apply")), "{refusals:?}");
}
