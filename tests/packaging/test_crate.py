"""The crate, as a Rust program outside the checkout depends on it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from built import ROOT, version
from support import CARGO_TARGET, NVCC, cargo, git_url, packaged_crate, run

# What candle-core 0.11.1 asks of cudarc 0.19.10, without its default features.
CANDLE_FEATURES = [
    *("std", "driver", "cublas", "cublaslt", "curand", "nvrtc", "f16", "f8"),
    *("cuda-version-from-build-system", "dynamic-linking"),
]


@pytest.fixture
def app(tmp_path):
    """Writes a project with the given dependencies. It starts from the versions in our lock file."""
    folder = tmp_path / "app"

    def write(*dependencies, main="app.rs"):
        (folder / "src").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name(main), folder / "src/main.rs")
        shutil.copy(ROOT / "Cargo.lock", folder)
        manifest = ["[package]", 'name = "app"', 'edition = "2024"', "[dependencies]", *dependencies]
        (folder / "Cargo.toml").write_text("\n".join(manifest))
        return folder

    yield write
    # The next run's copy lies elsewhere, and could not use these.
    cargo("clean", "--package=mixprec", "--package=app", cwd=folder)


def check_app(app, source):
    folder = app(f"mixprec = {{ {source}, default-features = {json.dumps(bool(NVCC))} }}")
    result, gpus = cargo("run", cwd=folder).splitlines()
    assert result == f"{version()} -6"
    assert ("without the `cuda` feature" in gpus) == (not NVCC)
    assert "libmixprec" not in run("readelf", "--dynamic", CARGO_TARGET / "debug/app")


def test_the_packaged_crate(app, tmp_path):
    check_app(app, f'path = "{packaged_crate(tmp_path)}"')


def test_a_git_url(app):
    check_app(app, f'git = "{git_url()}"')


@pytest.mark.skipif(not NVCC, reason="the library is built for the CPU alone")
def test_beside_candles_choice_of_cudarc_features(app, tmp_path):
    """Only checked: to link, those features need the driver, cuBLAS, cuRAND and NVRTC."""
    folder = app(
        f'mixprec = {{ path = "{packaged_crate(tmp_path)}", default-features = false, features = ["cuda"] }}',
        f'cudarc = {{ version = "0.19.10", default-features = false, features = {json.dumps(CANDLE_FEATURES)} }}',
    )
    cargo("check", cwd=folder, PATH=f"{Path(NVCC).parent}:{os.environ['PATH']}")
    assert (folder / "Cargo.lock").read_text().count('name = "cudarc"') == 1


def test_beside_mistralrs(app, tmp_path):
    features = '["prefixed-only", "mistralrs-fp8"]'
    source = f'path = "{packaged_crate(tmp_path)}"'
    folder = app(f"mixprec = {{ {source}, default-features = false, features = {features} }}", main="mistralrs.rs")
    assert cargo("run", cwd=folder) == "linked\n"


def test_the_candle_example():
    assert "of candle's product" in cargo("run", "--locked", cwd=ROOT / "examples/candle")
