"""The Python package, as pip installs it into a fresh environment outside the checkout."""

import os
import platform
import sys
import zipfile

import pytest

from built import ROOT, oldest_glibc, version
from support import CHECKPOINT, NVCC, blocks, git_url, make, run


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    make("wheel", f"DIST={folder}", f"DIST_ARCHS={os.environ.get('MIXPREC_CUDA_ARCHS', '')}", *["CUDA=0"] * (not NVCC))
    (made,) = folder.iterdir()
    return made


def check_installed(requirement, folder, **settings):
    def python(*arguments, **more):
        return run(folder / "venv/bin/python", *arguments, cwd=folder, PYTHONPATH="", MIXPREC_LIBRARY="", **more)

    run(sys.executable, "-m", "venv", folder / "venv", PYTHONPATH="")
    python("-m", "pip", "install", requirement, **settings)
    # It needs no other package.
    assert version() in python("-m", "mixprec") and " nf4 " in python("-m", "mixprec", CHECKPOINT)
    python("-m", "pip", "install", "numpy")
    assert python("-c", blocks(ROOT / "README.md", "python")[0][1]) == "[-6.]\n"


def test_the_wheel_runs_the_readmes_example(wheel, tmp_path):
    check_installed(wheel, tmp_path)


def test_the_wheel_is_typed_and_needs_only_glibc_2_28(wheel, tmp_path):
    assert wheel.name == f"mixprec-{version()}-py3-none-manylinux_2_28_{platform.machine()}.whl"
    with zipfile.ZipFile(wheel) as packed:
        assert {"py.typed", "LICENSE-MIT", "THIRD-PARTY-LICENSES"} <= {
            name.split("/")[-1] for name in packed.namelist()
        }
        assert int(oldest_glibc(packed.extract("mixprec/libmixprec.so.1", tmp_path)).split(".")[1]) <= 28


def test_a_git_url_runs_the_readmes_example(tmp_path):
    """For the CPU alone and unoptimized, since it builds everything anew."""
    cheap = {"CUDA": 0, "CARGO_PROFILE_RELEASE_OPT_LEVEL": 0, "MAKEFLAGS": ""}
    check_installed(f"git+{git_url()}", tmp_path, **cheap)
