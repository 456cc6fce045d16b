"""The promises in `frozen/`, and `make freeze`, which guards them."""

import re
import shutil
import sys

import pytest

import freeze
import interface
from built import HEADER, symbols
from freeze import FROZEN
from support import run


def breaks_of_an_edit(folder, old, new):
    text = (FROZEN / "mixprec.h").read_text()
    assert old in text
    (folder / "mixprec.h").write_text(text.replace(old, new, 1))
    return interface.breaks(interface.read(FROZEN / "mixprec.h"), interface.read(folder / "mixprec.h"))


@pytest.mark.parametrize("release", freeze.releases(FROZEN), ids=lambda folder: folder.name)
def test_every_frozen_symbol_constant_type_field_signature_and_solver_holds(release):
    assert (release / "symbols.txt").read_text().split() == sorted(interface.read(release / "mixprec.h").functions)
    assert freeze.breaks(release) == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("#define MXP_DTYPE_F16 2", "#define MXP_DTYPE_F16 99", "MXP_DTYPE_F16 was 2, and is 99"),
        ("#define MXP_NOT_FOUND 8", "", "MXP_NOT_FOUND is gone"),
        ("((mxp_stream)-1)", "((mxp_stream)-2)", "MXP_STREAM_HOST was ((mxp_stream)-1)"),
        ("typedef int32_t mxp_status;", "typedef int64_t mxp_status;", "mxp_status was int32_t, and is int64_t"),
        ("uint64_t memory_bytes;", "double memory_bytes;", "memory_bytes was uint64_t at byte 8, and is double"),
        ("uint64_t memory_bytes;", "uint64_t id; uint64_t memory_bytes;", "and is uint64_t at byte 16"),
        ("char name[256];", "char name[128];", "mxp_device_info.name was char [256]"),
        ("int64_t rows;\n  int64_t cols;", "int64_t cols; int64_t rows;", ".rows was int64_t at byte"),
        ("int32_t reserved;", "", ".reserved is gone"),
        ("int32_t mxp_version(void);", "", "mxp_version is gone"),
        ("int32_t mxp_version(void);", "int64_t mxp_version(void);", "mxp_version was int32_t(), and is int64_t()"),
        ("mxp_set_num_threads(int32_t", "mxp_set_num_threads(int64_t", "and is mxp_status(int64_t)"),
        ("(const struct mxp_weight *weight, size_t *", "(struct mxp_weight *weight, size_t *", "mxp_weight_size was"),
        ("int64_t rows, int64_t cols,", "int64_t cols, int64_t rows,", "'s rows was argument"),
    ],
)
def test_a_break_is_found(tmp_path, old, new, complaint):
    assert complaint in "\n".join(breaks_of_an_edit(tmp_path, old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#define MXP_OK 0", "#define MXP_OK 0\n#define MXP_NEW 99"),
        ("#define MXP_VERSION_MINOR ", "#define MXP_VERSION_MINOR 9"),
        ("char name[256];", "char name[256]; int64_t added;"),
        ("int32_t reserved;", "int32_t used;"),
        ("mxp_set_num_threads(int32_t count)", "mxp_set_num_threads(int32_t threads)"),
        ("int32_t mxp_version(void);", "int32_t mxp_version(void); void mxp_new(void (*call)(int a, int b), int c);"),
    ],
)
def test_an_addition_is_allowed(tmp_path, old, new):
    assert breaks_of_an_edit(tmp_path, old, new) == []


@pytest.mark.parametrize(
    ("name", "promise", "complaint"),
    [
        ("mixprec.h", "#define MXP_OLD 1\n", "MXP_OLD is gone"),
        ("symbols.txt", "mxp_old\n", "mxp_old is no longer"),
        ("solvers.txt", "gemm old\n", "gemm old is no longer"),
    ],
)
def test_freezing_refuses_a_break_unless_forced(tmp_path, name, promise, complaint):
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)
    promised = (FROZEN / name).read_text() + promise
    (tmp_path / name).write_text(promised)
    command = [sys.executable, freeze.__file__, tmp_path]
    assert complaint in run(*command, succeeds=False)
    assert (tmp_path / name).read_text() == promised
    run(*command, "--force")
    assert (tmp_path / "mixprec.h").read_text() == HEADER.read_text()
    assert (tmp_path / "symbols.txt").read_text().split() == symbols()
    run(*command)


def test_freezing_keeps_the_version_before(tmp_path):
    before = re.sub(r"(#define MXP_VERSION_\w+) \d+", r"\1 0", HEADER.read_text())
    (tmp_path / "mixprec.h").write_text(before)
    for name in freeze.LISTS:
        shutil.copy(FROZEN / name, tmp_path)
    run(sys.executable, freeze.__file__, tmp_path)
    assert [(folder / "mixprec.h").read_text() for folder in freeze.releases(tmp_path)] == [HEADER.read_text(), before]
    assert (tmp_path / "0.0.0/symbols.txt").read_text() == (FROZEN / "symbols.txt").read_text()
