"""Which nvcc a build takes, tried with stand-ins that only state a version."""

import os
import subprocess
from pathlib import Path

import pytest

from built import ROOT
from support import CARGO_TARGET

SYSTEM_NVCC = Path("/usr/local/cuda/bin/nvcc")


def stand_in(folder, release):
    program = folder / "nvcc"
    program.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.0'\n")
    program.chmod(0o755)
    return program


def environment(**settings):
    hidden = ("NVCC", "CUDA", "CUDA_HOME", "CUDA_PATH", "MAKEFLAGS")
    return {name: value for name, value in os.environ.items() if name not in hidden} | settings


@pytest.mark.skipif(SYSTEM_NVCC.exists(), reason="the system's own nvcc may be the one that make falls back to")
@pytest.mark.parametrize(("release", "fetches"), [("11.8", True), ("12.5", True), ("12.6", False), ("12.10", False)])
def test_make_fetches_one_only_if_the_systems_is_too_old(release, fetches, tmp_path):
    stand_in(tmp_path, release)
    settings = environment(PATH=f"{tmp_path}:/usr/bin:/bin")
    steps = subprocess.check_output(["make", "--dry-run", "--always-make"], cwd=ROOT, env=settings, text=True)
    assert ("cuda-toolkit[nvcc" in steps) == fetches


def test_an_old_one_that_is_asked_for_is_refused_with_both_versions(tmp_path):
    settings = environment(NVCC=str(stand_in(tmp_path, "12.5")), CARGO_TARGET_DIR=str(CARGO_TARGET))
    build = subprocess.run(["cargo", "check", "--locked"], cwd=ROOT, env=settings, capture_output=True, text=True)
    assert build.returncode != 0
    assert "is nvcc 12.5, and the kernels need 12.6 or later" in build.stderr
