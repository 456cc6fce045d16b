//! The checking mode, the log and the self-test, against the mock driver's two GPUs.

use super::{compile, library, run};
use std::os::unix::fs::symlink;
use std::process::Command;

/// Runs a scenario of `diagnosis.c` with these values of `MIXPREC_CHECK` and `MIXPREC_LOG`.
fn play(scenario: &str, [check, log]: [&str; 2], mock_flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let [program, driver] = ["diagnosis", "libcuda.so.1"].map(|name| folder.path().join(name));
    compile("diagnosis.c", &program, &[library().to_str().unwrap(), "-ldl"]);
    compile("mock_driver.c", &driver, &[&["-shared", "-fPIC"], mock_flags].concat());
    symlink(library(), folder.path().join("libmixprec.so.1")).unwrap();
    let settings = [("MIXPREC_CHECK", check), ("MIXPREC_LOG", log)];
    run(Command::new(program).arg(scenario).envs(settings).env("LD_LIBRARY_PATH", folder.path()))
}

const CHECKING: [&str; 2] = ["1", ""];

#[test]
fn when_off_the_checking_mode_asks_the_driver_nothing() {
    play("off", ["0", ""], &[]);
}

#[test]
fn memory_in_the_wrong_place_or_too_short_is_refused() {
    play("places", CHECKING, &[]);
}

#[test]
fn the_cpu_is_checked_without_the_driver() {
    play("cpu", CHECKING, &[]);
}

#[test]
fn a_fault_is_told_from_an_earlier_one() {
    play("faults", CHECKING, &[]);
}

#[test]
fn no_wait_breaks_a_capture() {
    play("captures", CHECKING, &[]);
}

#[test]
fn the_log_has_each_solver_and_failure() {
    let expected = [
        r#"mixprec: mxp_cast_f32_f32: solver "cpu_rows""#,
        r#"mixprec: mxp_gemm_f32: solver "simt""#,
        "mixprec: mxp_set_num_threads: failed: count is -1; it must be from 0 to 1024",
    ];
    assert_eq!(play("log", ["", "1"], &[]).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_self_test_reports_a_gpu_that_computes_nothing_or_cannot_start() {
    let reports: [(&[&str], &[&str]); 2] = [
        (
            &[],
            &["driver: CUDA 99.0", "device: GPU 1, Mock GPU, sm_80", "FAILED: solver \"mma\" gave 0", "MXP_INTERNAL"],
        ),
        (&["-DINIT_RESULT=100"], &["targets: sm_", "FAILED: cuInit returned CUDA_ERROR_NO_DEVICE", "MXP_NO_DEVICE"]),
    ];
    for (flags, words) in reports {
        let printed = play("self_test", [""; 2], flags);
        words.iter().for_each(|word| assert!(printed.contains(word), "'{word}' is not in: {printed}"));
    }
}
