//! Diagnosis.
//!
//! Help when it goes wrong: the checking mode finds bad pointers, the log says what ran, and the self-test says whether
//! the library works on this machine.

use super::boundary::guard;
use super::device::{mxp_stream, parse_stream};
use super::status::mxp_status;
use crate::base::Result;
use crate::base::text::CText;
use crate::ops::self_test;
use crate::runtime::switches::{CHECKING, LOGGING, PDL, PORTABLE, Switch};
use crate::runtime::{Backend, Stream, cpu, gpu};
use std::ffi::c_char;

/// More than any report of the self-test needs.
const REPORT_BYTES: usize = 4096;

fn set(switch: &Switch, level: i32) -> Result<()> {
    ensure!(level >= 0, InvalidArgument, "level is {level}; it must be 0 or 1");
    ensure!(level <= 1, Unsupported, "level is {level}; this version of the library knows only 0 and 1");
    switch.set(level == 1);
    Ok(())
}

/// Turns the checking mode on (1) or off (0) for all threads. Until then it is on if the environment variable
/// `MIXPREC_CHECK` is 1.
///
/// In it a call gives `MXP_INVALID_ARGUMENT` for a buffer that is in the wrong memory for its stream, or whose
/// allocation ends too soon. Unless the stream is capturing, the call also waits before and after each kernel, and so
/// reports its own faults. docs/troubleshooting.md says what it cannot see.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_set_checking(level: i32) -> mxp_status {
    guard("mxp_set_checking", || set(&CHECKING, level))
}

/// 1 in the checking mode, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_get_checking() -> i32 {
    CHECKING.is_on().into()
}

/// Turns the log on (1) or off (0) for all threads. Until then it is on if the environment variable `MIXPREC_LOG` is 1.
///
/// With it each operation prints its name and its solver to stderr before it runs, and each failure its message.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_set_logging(level: i32) -> mxp_status {
    guard("mxp_set_logging", || set(&LOGGING, level))
}

/// 1 while the log is on, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_get_logging() -> i32 {
    LOGGING.is_on().into()
}

/// Turns programmatic dependent launch (PDL) on (1) or off (0) for all threads. Until then it is on unless the environment
/// variable `MIXPREC_PDL` is 0.
///
/// With it, from Hopper on, a kernel starts while the one before it finishes, and lets the one after it start early too.
/// Turn it off if another library's kernel on the same stream opts in to PDL, but reads its inputs before it waits. A
/// captured graph keeps the setting that it was captured with.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_set_pdl(level: i32) -> mxp_status {
    guard("mxp_set_pdl", || set(&PDL, level))
}

/// 1 while programmatic dependent launch is on, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_get_pdl() -> i32 {
    PDL.is_on().into()
}

/// Makes every GPU plan as a GeForce card would (1), or as itself (0), for all threads. Until then it follows the
/// environment variable `MIXPREC_PORTABLE`.
///
/// Such plans use none of Hopper's features, PDL included, and at most 99 KB of shared memory. It is for testing them on
/// a larger card. Workspace sizes may change with it, so do not set it while another thread is in a call.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_set_portable(level: i32) -> mxp_status {
    guard("mxp_set_portable", || set(&PORTABLE, level))
}

/// 1 while GPUs plan as GeForce cards would, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_get_portable() -> i32 {
    PORTABLE.is_on().into()
}

/// Adds to the report whatever is known before a step fails.
///
/// # Safety
/// A GPU stream is special or alive.
unsafe fn examine(stream: Stream, report: &mut CText) -> Result<()> {
    report.append(format_args!("library: mixprec {}\n", env!("CARGO_PKG_VERSION")));
    report.append(format_args!("targets: {}\n", gpu::targets()));
    let backend = stream.enter(&[])?;
    match &backend {
        Backend::Cpu => {
            let code = cpu::Isa::best().name();
            report.append(format_args!("device: CPU, {} threads, {code} code\n", cpu::threads()));
        }
        Backend::Gpu(queue) => {
            let ordinal = queue.ordinal();
            let code = if queue.device().hopper { "Hopper" } else { "portable" };
            let card = gpu::describe(ordinal)?;
            report.append(format_args!(
                "driver: CUDA {}.{}\n",
                card.driver_version / 1000,
                card.driver_version % 1000 / 10
            ));
            report.append(format_args!(
                "device: GPU {ordinal}, {}, sm_{}, {} multiprocessors, {} MiB, {code} code\n",
                card.name,
                card.architecture,
                card.multiprocessors,
                card.memory_bytes >> 20
            ));
        }
    }
    let solver = self_test::run(&backend, stream)?.to_string_lossy();
    report.append(format_args!("result: passed, a bf16 GEMM by solver {solver}\n"));
    Ok(())
}

/// Runs a small GEMM on the stream, waits for it, and checks every value. It allocates, so it refuses a stream that is
/// capturing. A wrong result gives `MXP_INTERNAL`.
///
/// Even after a failure, `report` gets lines of text on the library, the targets that it was built for, the driver, the
/// device and the result. They are for people, and their wording may change. The text is cut to `size` bytes with its
/// NUL; 1024 are enough. `report` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_self_test(report: *mut c_char, size: usize, stream: mxp_stream) -> mxp_status {
    guard("mxp_self_test", || {
        let mut buffer = [0; REPORT_BYTES];
        let mut text = CText::new(&mut buffer[..size.clamp(1, REPORT_BYTES)]);
        let outcome = examine(parse_stream(stream), &mut text);
        if let Err(error) = &outcome {
            text.append(format_args!("result: FAILED: {error}\n"));
        }
        let length = text.length();
        if !report.is_null() && size > 0 {
            report.copy_from_nonoverlapping(buffer.as_ptr(), length + 1);
        }
        outcome
    })
}
