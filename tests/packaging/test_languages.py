"""The C++ layer, and the examples that load the library at run time. Each checks its own result."""

import ctypes
import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

from built import LIBRARY, ROOT, version
from support import CHECKPOINT, STRICT_C, STRICT_CPP, need, run

EXAMPLES = ROOT / "examples/dlopen"
PACKAGES = os.pathsep.join([str(ROOT / "python"), os.environ.get("PYTHONPATH", "")])


def test_c(tmp_path):
    program = tmp_path / "load"
    run("cc", *STRICT_C, "-Iinclude", EXAMPLES / "load.c", "-o", program, "-ldl")
    assert run(program, LIBRARY) == run(program, LD_LIBRARY_PATH=LIBRARY.parent) == f"mixprec {version()}: y = -6\n"
    assert "absent.so" in run(program, tmp_path / "absent.so", succeeds=False)
    assert "undefined symbol: mxp_" in run(program, "libm.so.6", succeeds=False)


@pytest.mark.parametrize(
    "flags", ["-fsanitize=address,undefined -fno-sanitize-recover=all", "-fno-exceptions -fno-rtti"]
)
def test_cpp(flags, tmp_path):
    source, program = Path(__file__).with_name("layer.cpp"), tmp_path / "layer"
    run("c++", *STRICT_CPP, "-Wconversion", "-Wshadow", *flags.split(), "-Iinclude", source, LIBRARY, "-o", program)
    run(program, CHECKPOINT, LD_LIBRARY_PATH=LIBRARY.parent, ASAN_OPTIONS="detect_leaks=0")


def test_numpy():
    assert "from the product" in run(sys.executable, EXAMPLES / "with_numpy.py", PYTHONPATH=PACKAGES)


def test_torch():
    has_gpu = ctypes.CDLL(LIBRARY).mxp_device_count(ctypes.byref(ctypes.c_int32())) == 0
    if not (has_gpu and importlib.util.find_spec("torch")):
        (pytest.fail if os.environ.get("MIXPREC_REQUIRE_GPU") else pytest.skip)("it needs a GPU and torch")
    assert "from the product" in run(sys.executable, EXAMPLES / "with_torch.py", PYTHONPATH=PACKAGES)


def test_node(tmp_path):
    need("node", "npm")
    project = shutil.copytree(EXAMPLES / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules"))
    run("npm", "ci", "--omit=dev", cwd=project)
    assert run("node", "matmul.mjs", LIBRARY, cwd=project) == "y = -64 -128 -192 -256\n"
