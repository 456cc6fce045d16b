"""`make install` and `make dist`, as C and C++ builds outside the checkout meet them."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from built import HEADER, LIBRARY, ROOT, version
from support import NVCC, STRICT_C, make, need, run, unpack

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The archive's files, moved away from where they were unpacked, and what `make dist` printed."""
    folder = tmp_path_factory.mktemp("dist")
    printed = make("dist", f"DIST={folder}", f"DIST_ARCHS={os.environ.get('MIXPREC_CUDA_ARCHS', '')}")
    (packed,) = folder.glob("*.tar.gz")
    return unpack(packed, folder).rename(folder / "moved"), printed


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for name in ("app.c", "CMakeLists.txt"):
        shutil.copy(HERE / name, folder)
    return folder


def check_program(program, shared_from):
    """`shared_from` is the folder that it must load the library from, or None if it must have it inside."""
    assert run(program, LD_LIBRARY_PATH="") == f"{version()} -6\n"
    loaded = re.findall(r"libmixprec\.so\.1 => (.+) \(", run("ldd", program, LD_LIBRARY_PATH=""))
    assert [Path(path).parent.resolve() for path in loaded] == ([shared_from.resolve()] if shared_from else [])


def configure(project, prefix, request, succeeds=True):
    need("cmake")
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DREQUEST={request}"]
    return run("cmake", "-S", project, "-B", project / "build", *settings, succeeds=succeeds)


def check_cmake(project, prefix, libdir):
    configure(project, prefix, version())
    run("cmake", "--build", project / "build")
    check_program(project / "build/shared", libdir)
    check_program(project / "build/static", None)


def pkg_config(libdir, *options):
    need("pkg-config")
    return shlex.split(run("pkg-config", *options, "mixprec", PKG_CONFIG_PATH=libdir / "pkgconfig"))


def check_pkg_config(project, libdir):
    assert pkg_config(libdir, "--modversion") == [version()]
    compile_app = ["cc", *STRICT_C, "app.c", *pkg_config(libdir, "--cflags")]
    run(*compile_app, "-o", "shared", *pkg_config(libdir, "--libs"), f"-Wl,-rpath,{libdir}", cwd=project)
    check_program(project / "shared", libdir)
    static = ["-l:libmixprec.a", "-Wl,--as-needed", *pkg_config(libdir, "--static", "--libs")]
    run(*compile_app, "-o", "static", *static, cwd=project)
    check_program(project / "static", None)


def test_destdir_stages_every_file_and_is_named_in_none(tmp_path):
    stage, prefix = tmp_path / "stage", tmp_path / "prefix"
    umask = os.umask(0o077)
    try:
        make("install", f"PREFIX={prefix}", f"DESTDIR={stage}")
    finally:
        os.umask(umask)
    assert not prefix.exists()
    root, shared = Path(f"{stage}{prefix}"), f"libmixprec.so.1.{version()}"
    texts = ["lib/pkgconfig/mixprec.pc", *(f"lib/cmake/mixprec/mixprecConfig{end}.cmake" for end in ("", "Version"))]
    licences = [f"share/doc/mixprec/LICENSE{end}" for end in ("", "-APACHE", "-MIT")]
    links = {"lib/libmixprec.so": "libmixprec.so.1", "lib/libmixprec.so.1": shared}
    files = {str(path.relative_to(root)) for path in stage.rglob("*") if not path.is_dir()}
    headers = [str(path.relative_to(ROOT)) for path in HEADER.parent.rglob("*.hpp")]
    assert files == {"include/mixprec.h", *headers, f"lib/{shared}", "lib/libmixprec.a", *links, *texts, *licences}
    assert {name: os.readlink(root / name) for name in links} == links
    assert all(path.stat().st_mode & 0o044 == 0o044 for path in stage.rglob("*"))
    assert (root / "include/mixprec.h").read_text() == HEADER.read_text()
    assert not any(str(stage) in (root / name).read_text() for name in texts)
    assert (root / texts[0]).read_text().startswith(f"prefix={prefix}\n")


def test_installing_again_leaves_an_open_library_alone(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    library = tmp_path / "lib/libmixprec.so"
    with library.open("rb") as old:
        make("install", f"PREFIX={tmp_path}")
        assert os.fstat(old.fileno()).st_ino != library.stat().st_ino


def test_a_libdir_outside_the_prefix_is_refused(tmp_path):
    assert "must lie inside PREFIX" in make("install", f"PREFIX={tmp_path}/a", "LIBDIR=../b", succeeds=False)
    assert not any(tmp_path.iterdir())


def test_a_prefix_with_a_space_and_a_deeper_libdir(tmp_path, project):
    prefix = tmp_path / "my prefix"
    libdir = prefix / "lib/deeper"
    make("install", f"PREFIX={prefix}", f"LIBDIR={libdir}")
    check_pkg_config(project, libdir)
    check_cmake(project, libdir / "cmake", libdir)


def test_cmake_on_the_moved_archive(archive, project):
    check_cmake(project, archive[0], archive[0] / "lib")


def test_pkg_config_on_the_moved_archive(archive, project):
    check_pkg_config(project, archive[0] / "lib")


def test_cmake_takes_the_versions_that_the_library_serves(archive, project):
    for request in ("", "0.0.1", f"{version()};EXACT", f"0.0.1...{version()}"):
        configure(project, archive[0], request)
    for request in (f"{version()}.1", "0.0.1;EXACT", f"0.0.1...<{version()}", "0.0.1...0.0.2"):
        assert f"version: {version()}" in configure(project, archive[0], request, succeeds=False)


def test_the_archive_states_what_it_needs(archive):
    root, printed = archive
    stated = (root / "share/doc/mixprec/REQUIREMENTS").read_text()
    assert printed.endswith(stated)
    library = root / "lib/libmixprec.so"
    minors = re.findall(r"\*UND\*.*GLIBC_2\.(\d+)", run("objdump", "--dynamic-syms", library))
    assert f"glibc 2.{max(map(int, minors))} or later" in stated and max(map(int, minors)) <= 28
    needed = set(re.findall(r"NEEDED +(lib\w+)", run("objdump", "--private-headers", library)))
    assert needed <= {"libgcc_s", "libc", "libm", "libdl", "libpthread", "librt", "libutil"}
    assert ("NVIDIA driver for CUDA" if NVCC else "CPU alone") in stated


def test_the_archive_carries_the_licences_of_what_it_links(archive):
    notices = (archive[0] / "share/doc/mixprec/THIRD-PARTY-LICENSES").read_text()
    crates = set(re.findall(r"^==== (\S+)", notices, flags=re.MULTILINE))
    assert {"half", "libc"} <= crates and ("cudarc" in crates) == bool(NVCC) and "cbindgen" not in crates
    assert "Permission is hereby granted" in notices


def test_the_archives_library_is_the_built_one_but_for_its_glibc(archive):
    def facts(library):
        exports = [line.split()[-1] for line in run("nm", "--dynamic", "--defined-only", library).splitlines()]
        return exports, re.findall(r"soname: .*|NODELETE", run("readelf", "--dynamic", library, LC_ALL="C"))

    ours, built = facts(archive[0] / "lib/libmixprec.so"), facts(LIBRARY)
    assert ours[0] == built[0] and sorted(ours[1]) == sorted(built[1])


def test_the_archive_carries_the_manual_with_no_dead_link(archive):
    pages = list((archive[0] / "share/doc/mixprec").rglob("*.md"))
    assert {page.name for page in pages} == {"README.md", *(page.name for page in ROOT.glob("docs/*.md"))}
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
