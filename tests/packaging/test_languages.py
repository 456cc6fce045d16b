"""The examples that load the library at run time. Each checks its own result."""

import ctypes
import importlib.util
import os
import shutil
import sys

import pytest

from built import LIBRARY, ROOT, version
from support import STRICT_C, need, run

EXAMPLES = ROOT / "examples/dlopen"


def test_c(tmp_path):
    program = tmp_path / "load"
    run("cc", *STRICT_C, "-Iinclude", EXAMPLES / "load.c", "-o", program, "-ldl")
    assert run(program, LIBRARY) == run(program, LD_LIBRARY_PATH=LIBRARY.parent) == f"mixprec {version()}: y = -6\n"
    assert "absent.so" in run(program, tmp_path / "absent.so", succeeds=False)
    assert "undefined symbol: mxp_" in run(program, "libm.so.6", succeeds=False)


def test_numpy():
    assert "from the product" in run(sys.executable, EXAMPLES / "with_numpy.py", LIBRARY)


def test_python_raises_the_librarys_message():
    program = f"import nf4; nf4.Nf4('{LIBRARY}', 'f32').quantize(0, 0, 0, 0, 64, -1 << 40, nf4.STREAM_HOST)"
    last_line = run(sys.executable, "-c", program, cwd=EXAMPLES, succeeds=False).splitlines()[-1]
    assert last_line.startswith("RuntimeError: mxp_quantize_blockwise_f32_nf4") and str(-1 << 40) in last_line


def test_torch():
    has_gpu = ctypes.CDLL(LIBRARY).mxp_device_count(ctypes.byref(ctypes.c_int32())) == 0
    if not (has_gpu and importlib.util.find_spec("torch")):
        (pytest.fail if os.environ.get("MIXPREC_REQUIRE_GPU") else pytest.skip)("it needs a GPU and torch")
    assert "from the product" in run(sys.executable, EXAMPLES / "with_torch.py", LIBRARY)


def test_node(tmp_path):
    need("node", "npm")
    project = shutil.copytree(EXAMPLES / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules"))
    run("npm", "ci", "--omit=dev", cwd=project)
    assert run("node", "matmul.mjs", LIBRARY, cwd=project) == "y = -64 -128 -192 -256\n"
