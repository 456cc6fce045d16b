"""The crate, as a Rust program outside the checkout depends on it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from built import ROOT, version
from support import CARGO_TARGET, NVCC, cargo, need, packaged_crate, run

# What candle-core 0.11.1 asks of cudarc 0.19.10, without its default features.
CANDLE_FEATURES = [
    *("std", "driver", "cublas", "cublaslt", "curand", "nvrtc", "f16", "f8"),
    *("cuda-version-from-build-system", "dynamic-linking"),
]


@pytest.fixture
def app(tmp_path):
    """Writes a project with the given dependencies. It starts from the versions in our lock file."""
    folder = tmp_path / "app"

    def write(*dependencies):
        (folder / "src").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("app.rs"), folder / "src/main.rs")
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
    need("git")
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    # One commit of the working tree, always at one URL and date: Cargo keeps a clone of each URL and commit.
    repository = CARGO_TARGET.with_name("source.git")
    shutil.rmtree(repository, ignore_errors=True)
    run("git", "init", "--bare", repository)
    identity = {"NAME": "test", "EMAIL": "test@example.com", "DATE": "2000-01-01T00:00:00Z"}
    settings = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    run(*git, "update-index", "--add", "--remove", "--", *listed)
    commit = run(*git, "commit-tree", "-m", "Snapshot", run(*git, "write-tree").strip(), **settings).strip()
    run(*git, "update-ref", "HEAD", commit)
    check_app(app, f'git = "{repository.as_uri()}"')


@pytest.mark.skipif(not NVCC, reason="the library is built for the CPU alone")
def test_beside_candles_choice_of_cudarc_features(app, tmp_path):
    """Only checked: to link, those features need the driver, cuBLAS, cuRAND and NVRTC."""
    folder = app(
        f'mixprec = {{ path = "{packaged_crate(tmp_path)}", default-features = false, features = ["cuda"] }}',
        f'cudarc = {{ version = "0.19.10", default-features = false, features = {json.dumps(CANDLE_FEATURES)} }}',
    )
    cargo("check", cwd=folder, PATH=f"{Path(NVCC).parent}:{os.environ['PATH']}")
    assert (folder / "Cargo.lock").read_text().count('name = "cudarc"') == 1
