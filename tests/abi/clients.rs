//! The header and the shared library, as C and C++ programs meet them. The driver here is `mock_driver.c`.

mod diagnosis;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const HEADER: &str = "../../include/mixprec.h";

/// Cargo builds it beside this test.
fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libmixprec.so")
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [printed, complained] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && complained.is_empty(), "{command:?}: {}\n{printed}{complained}", output.status);
    printed
}

fn compile(source: &str, output: &Path, flags: &[&str]) {
    run(Command::new("cc")
        .args(["-Wall", "-Wextra", "-Werror", "-I../../include", source, "-o"])
        .arg(output)
        .args(flags));
}

/// Runs a scenario of `client.c` against a mock driver with these settings.
fn scenario(name: &str, mock_flags: Option<&[&str]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (client, driver) = (folder.path().join("client"), folder.path().join("libcuda.so.1"));
    compile("client.c", &client, &["-ldl", "-pthread"]);
    let link = folder.path().join("libcuda.so");
    match mock_flags {
        Some(flags) => {
            compile("mock_driver.c", &driver, &[&["-shared", "-fPIC"], flags].concat());
            // The toolkit's stub, which must not be taken for the driver.
            compile("mock_driver.c", &link, &["-shared", "-fPIC", "-DINIT_RESULT=34"]);
        }
        // The loader stops at a file that it cannot load, which hides any real driver.
        None => [driver, link].iter().for_each(|path| fs::write(path, "").unwrap()),
    }
    run(Command::new(client).arg(library()).arg(name).env("LD_LIBRARY_PATH", folder.path()))
}

#[track_caller]
fn assert_refused(mock_flags: Option<&[&str]>, words: &[&str]) {
    let printed = scenario("refused", mock_flags);
    words.iter().for_each(|word| assert!(printed.contains(word), "'{word}' is not in: {printed}"));
}

#[test]
fn header_is_current() {
    assert!(fs::read_to_string(HEADER).unwrap() == mixprec::HEADER, "include/mixprec.h is stale; run `make header`");
}

#[test]
fn the_header_is_clean_c99_and_cpp11_with_no_padding() {
    for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")] {
        let warnings = ["-Wall", "-Wextra", "-pedantic", "-Wpadded", "-Werror", "-fsyntax-only", "-I../../include"];
        run(Command::new(compiler).args(warnings).args([standard, "-x", language, "check_macro.c"]));
    }
}

#[test]
fn the_static_library_links_and_mxp_check_reports_and_exits() {
    let folder = tempfile::tempdir().unwrap();
    let (program, archive) = (folder.path().join("check"), library().with_extension("a"));
    compile("check_macro.c", &program, &[archive.to_str().unwrap(), "-ldl", "-lm", "-pthread"]);
    let output = Command::new(program).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let expected =
        "check_macro.c:6: MXP_INVALID_ARGUMENT: mxp_set_num_threads: count is -1; it must be from 0 to 1024\n";
    assert_eq!(String::from_utf8(output.stderr).unwrap(), expected);
}

#[test]
fn the_exports_are_exactly_the_headers_functions() {
    let listing = run(Command::new("nm").args(["-D", "--defined-only"]).arg(library()));
    let exported: BTreeSet<&str> = listing.lines().filter_map(|line| line.split(' ').next_back()).collect();
    let declarations = mixprec::HEADER.lines().filter(|line| !line.starts_with([' ', '#', '/']));
    let declared: BTreeSet<&str> =
        declarations.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next()).collect();
    assert_eq!(exported, declared);
    assert_eq!(exported.iter().filter(|name| !name.starts_with("mxp_")).count(), 9);
}

#[test]
fn the_library_has_its_soname_and_needs_no_cuda_library() {
    let dynamic = run(Command::new("readelf").arg("-d").arg(library()));
    assert!(
        dynamic.contains("[libmixprec.so.1]") && dynamic.contains("NODELETE") && !dynamic.contains("libcu"),
        "{dynamic}"
    );
    assert!(fs::metadata(library()).unwrap().len() <= 25_000_000);
}

#[test]
fn loading_is_quiet_and_fork_and_dlclose_are_safe() {
    assert_eq!(scenario("process", Some(&[])), "done\n");
}

#[test]
fn special_streams_follow_the_data_and_restore_the_context() {
    assert_eq!(scenario("contexts", Some(&[])), "done\n");
}

#[test]
fn with_no_driver() {
    assert_refused(None, &["MXP_NO_DEVICE", "no NVIDIA driver"]);
}

#[test]
fn with_the_toolkits_stub() {
    assert_refused(Some(&["-DINIT_RESULT=34"]), &["MXP_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY (34)", "stub"]);
}

#[test]
fn with_a_driver_too_old() {
    assert_refused(Some(&["-DVERSION=11040", "-DNO_LIBRARY_API"]), &["MXP_NO_DEVICE", "too old", "CUDA 11.4"]);
    assert_refused(Some(&["-DNO_LIBRARY_API"]), &["MXP_NO_DEVICE", "too old", "lacks cuLibraryLoadData"]);
}

#[test]
fn with_no_gpu() {
    assert_refused(Some(&["-DINIT_RESULT=100"]), &["MXP_NO_DEVICE", "CUDA_ERROR_NO_DEVICE (100)"]);
}

#[test]
fn with_a_gpu_that_the_library_has_no_code_for() {
    assert_refused(
        Some(&["-DLAUNCH_RESULT=209"]),
        &["MXP_UNSUPPORTED", "CUDA_ERROR_NO_BINARY_FOR_GPU (209)", "MIXPREC_CUDA_ARCHS"],
    );
}

#[test]
fn ptx_newer_than_the_driver_is_explained_with_both_versions() {
    assert_refused(
        Some(&["-DLAUNCH_RESULT=222", "-DVERSION=99010"]),
        &["MXP_UNSUPPORTED", "PTX, which is from CUDA 1", "the driver's CUDA 99.1"],
    );
}

#[test]
fn a_code_from_a_newer_driver_is_kept() {
    assert_refused(Some(&["-DLAUNCH_RESULT=12345"]), &["MXP_CUDA_ERROR", "cuLaunchKernelEx", "(12345)"]);
}
