//! Which solvers ran. A forced solver may refuse a call, but the suite fails if one that this machine can run never did.

use super::{Side, last_error, made, ok, text};
use mixprec::*;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;

/// The family whose cases must get each of an operation's solvers to run.
pub fn family_of(operation: &CStr) -> &'static str {
    match operation.to_str().unwrap() {
        "attention" => "attention",
        "attention_backward" => "attention_backward",
        "causal_dot_product" | "causal_dot_product_backward" => "causal",
        "dequantize" | "quantize" => "blockwise",
        "gated_delta_rule" => "delta",
        "causal_conv1d" => "conv",
        "gemm" => "gemm",
        "grouped_gemm" => "grouped",
        "matmul" => "matmul",
        // It only forces a solver that has no rival, so an operation that gains one fails until it is listed above.
        _ => "solvers",
    }
}

/// Whether this machine and build can run a solver. It does not ask the library, whose answer is what is being tested.
fn has_hardware_for(solver: &str) -> bool {
    match solver {
        "chunked" | "decode" | "mma" | "mma_fused" | "mma_wide" | "stream" => compute_capability() >= (8, 0),
        _ if solver.contains("tma") || solver.contains("wgmma") => compute_capability() == (9, 0) && loads_sm_90a(),
        _ => true,
    }
}

#[cfg(target_arch = "x86_64")]
fn has_instructions_for(solver: &str) -> bool {
    macro_rules! has {
        ($($feature:tt)+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    match solver {
        "cpu_avx2" => has!("avx2" "fma" "f16c"),
        "cpu_avx512" => has_instructions_for("cpu_avx2") && has!("avx512f" "avx512bw" "avx512dq" "avx512vl"),
        "cpu_avx512_vnni" => has_instructions_for("cpu_avx512") && has!("avx512vnni"),
        "cpu_avx512_bf16" => has_instructions_for("cpu_avx512_vnni") && has!("avx512bf16"),
        _ => !solver.starts_with("cpu_neon"),
    }
}

#[cfg(target_arch = "aarch64")]
fn has_instructions_for(solver: &str) -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    match solver {
        "cpu_neon_dot" => has!("dotprod"),
        "cpu_neon_bf16" => has!("dotprod") && has!("bf16"),
        _ => !solver.starts_with("cpu_avx"),
    }
}

fn compute_capability() -> (i32, i32) {
    let info: mxp_device_info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
    (info.compute_capability_major, info.compute_capability_minor)
}

/// The Hopper images are built only for a list that has 90, and have no PTX for a forced JIT to compile.
fn loads_sm_90a() -> bool {
    let list = option_env!("MIXPREC_CUDA_ARCHS").filter(|list| !list.is_empty());
    let built = list.is_none_or(|list| list.split([' ', ',', ';']).any(|word| word == "90" || word == "native"));
    built && mxp_get_portable() == 0 && !std::env::var("CUDA_FORCE_PTX_JIT").is_ok_and(|value| value == "1")
}

/// The library's solvers of an operation for one side, but for those whose instruction set this CPU lacks.
pub fn listed(operation: &CStr, side: Side) -> impl Iterator<Item = *const c_char> {
    let names = (0..).map(|index| unsafe { mxp_solver_name(operation.as_ptr(), index) });
    let suits = move |name: &str| name.starts_with("cpu_") == (side == Side::Cpu) && has_instructions_for(name);
    names.take_while(|name| !name.is_null()).filter(move |&name| suits(&text(name)))
}

enum Outcome {
    Ran,
    /// Every time so far, and last with this message.
    Refused(String),
}

/// By operation and solver, for those that were forced in this process.
static OUTCOMES: Mutex<BTreeMap<[String; 2], Outcome>> = Mutex::new(BTreeMap::new());

/// Whether a call ran, which is recorded. Only a forced solver may refuse.
#[track_caller]
pub fn ran(operation: &CStr, status: mxp_status, solver: *const c_char) -> bool {
    let refused = status == MXP_UNSUPPORTED && !solver.is_null() && last_error().contains("does not apply");
    if !refused {
        ok(status);
    }
    if !solver.is_null() {
        let key = [operation.as_ptr(), solver].map(text);
        let mut outcomes = OUTCOMES.lock().unwrap();
        if !matches!(outcomes.get(&key), Some(Outcome::Ran)) {
            outcomes.insert(key, if refused { Outcome::Refused(last_error()) } else { Outcome::Ran });
        }
    }
    !refused
}

/// For each solver of an operation that this machine can run on a side: nothing if it has run, and otherwise why not.
pub fn verdicts(operation: &CStr, side: Side) -> Vec<Result<(), String>> {
    let outcomes = OUTCOMES.lock().unwrap();
    let verdict = |solver: String| {
        let key = [text(operation.as_ptr()), solver];
        let never_ran = format!("{}'s solver {} never ran, though this machine can run it", key[0], key[1]);
        match outcomes.get(&key) {
            Some(Outcome::Ran) => Ok(()),
            Some(Outcome::Refused(message)) => Err(format!("{never_ran}; its last refusal: {message}")),
            None => Err(format!("{never_ran}; no case in {}.rs forces it", family_of(operation))),
        }
    };
    listed(operation, side).map(text).filter(|solver| has_hardware_for(solver)).map(verdict).collect()
}
