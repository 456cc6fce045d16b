//! Which solvers ran. A forced solver may refuse a call, but a case fails if one refuses all of its calls, and a full
//! run fails if one never ran. The two tables here are the only excuses.

use super::{Side, last_error, made, ok, text, under_sanitizer};
use mixprec::*;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char};
use std::sync::Mutex;

/// Solvers that apply to none of a case's problems, by the case's name.
const NEVER_APPLY: &[(&str, &[&str])] = &[];

/// Whether this machine and build can run a solver. One that is not named here must run everywhere.
pub fn has_hardware_for(solver: &str) -> bool {
    match solver {
        "cpu_avx2" => has_avx2(),
        "chunked" | "decode" | "mma" | "stream" => compute_capability() >= (8, 0),
        "stream_tma" | "wgmma" => compute_capability() == (9, 0) && loads_sm_90a(),
        _ => true,
    }
}

fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn compute_capability() -> (i32, i32) {
    let info: mxp_device_info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
    (info.compute_capability_major, info.compute_capability_minor)
}

/// The Hopper images are built only for a list that has 90, and have no PTX for a forced JIT to compile.
fn loads_sm_90a() -> bool {
    let list = option_env!("MIXPREC_CUDA_ARCHS").filter(|list| !list.is_empty());
    let built = list.is_none_or(|list| list.split([' ', ',', ';']).any(|number| number == "90"));
    built && !std::env::var("CUDA_FORCE_PTX_JIT").is_ok_and(|value| value == "1")
}

/// The library's solvers of an operation for one side.
pub fn listed(operation: &CStr, side: Side) -> impl Iterator<Item = *const c_char> {
    let names = (0..).map(|index| unsafe { mxp_solver_name(operation.as_ptr(), index) });
    names.take_while(|name| !name.is_null()).filter(move |&name| text(name).starts_with("cpu_") == (side == Side::Cpu))
}

/// An operation and one of its solvers.
type Pair = (String, String);

thread_local! {
    /// What this thread's case has forced, with the last refusal of each that has yet to run.
    static FORCED: RefCell<BTreeMap<Pair, Option<String>>> = const { RefCell::new(BTreeMap::new()) };
}

/// What has run in the cases that are over.
static RAN: Mutex<BTreeSet<Pair>> = Mutex::new(BTreeSet::new());

/// Whether a call ran, which is recorded. Only a forced solver may refuse.
#[track_caller]
pub fn ran(operation: &CStr, status: mxp_status, solver: *const c_char) -> bool {
    let refused = status == MXP_UNSUPPORTED && !solver.is_null() && last_error().contains("does not apply");
    if !refused {
        ok(status);
    }
    if !solver.is_null() {
        let pair = (text(operation.as_ptr()), text(solver));
        FORCED.with_borrow_mut(|forced| {
            let has_run = !refused || forced.get(&pair) == Some(&None);
            forced.insert(pair, (!has_run).then(last_error));
        });
    }
    !refused
}

/// Runs a case's body, and returns the refusals that nothing excuses.
pub fn unexcused(case: &str, body: impl FnOnce()) -> Vec<String> {
    FORCED.take();
    body();
    let excused = |solver| NEVER_APPLY.iter().any(|(name, solvers)| *name == case && solvers.contains(&solver));
    let forced = FORCED.take();
    let mut refusals = Vec::new();
    for (pair @ (_, solver), refusal) in &forced {
        match refusal {
            None => _ = RAN.lock().unwrap().insert(pair.clone()),
            Some(refusal) if has_hardware_for(solver) && !excused(solver) => refusals.push(refusal.clone()),
            Some(_) => {}
        }
    }
    refusals
}

/// Runs a case's body, and fails if there are such refusals. Under a memory checker a case has too few shapes to tell.
pub fn watch(case: &str, body: impl FnOnce()) {
    let refusals = unexcused(case, body);
    assert!(
        refusals.is_empty() || under_sanitizer(),
        "a solver refused every call of {case}; if it should, add it to NEVER_APPLY in {}:\n{}",
        file!(),
        refusals.join("\n")
    );
}

/// The solvers of these operations that this machine can run on a side, and that no case has run.
pub fn never_ran<'a>(operations: impl Iterator<Item = &'a CStr>, side: Side) -> Vec<Pair> {
    let pairs_of = |operation: &'a CStr| listed(operation, side).map(|name| (text(operation.as_ptr()), text(name)));
    let ran = RAN.lock().unwrap().clone();
    operations.flat_map(pairs_of).filter(|pair| has_hardware_for(&pair.1) && !ran.contains(pair)).collect()
}

/// Prints what ran in this child process, for its parent to [`import`].
pub fn export() {
    RAN.lock().unwrap().iter().for_each(|(operation, solver)| println!("ran: {operation} {solver}"));
}

pub fn import(printed: &str) {
    let pairs = printed.lines().filter_map(|line| line.strip_prefix("ran: ")?.split_once(' '));
    RAN.lock().unwrap().extend(pairs.map(|(operation, solver)| (operation.into(), solver.into())));
}
