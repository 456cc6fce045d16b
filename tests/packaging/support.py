"""What the tests of the library's users share: running tools, and a copy of the crate."""

import os
import re
import shutil
import subprocess
import tarfile

import pytest

from built import ROOT, version

CHECKPOINT = ROOT / "tests/data/checkpoint.safetensors"
STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
STRICT_CPP = ["-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror"]
# The compiler that built the library. It is empty if that is for the CPU alone.
NVCC = os.environ["MIXPREC_TEST_NVCC"]
# Kept between runs, so that the dependencies are compiled once.
CARGO_TARGET = ROOT / "target/packaging/cargo"


def need(*tools):
    missing = ", ".join(tool for tool in tools if not shutil.which(tool))
    if missing:
        (pytest.fail if os.environ.get("MIXPREC_REQUIRE_TOOLS") else pytest.skip)(f"not installed: {missing}")


def run(*command, cwd=ROOT, succeeds=True, **settings):
    """Runs a command with `settings` in its environment. Gives its output, or if it should fail its complaint."""
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=3600)
    assert (done.returncode == 0) == succeeds, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout if succeeds else done.stderr


def make(*arguments, **options):
    """Makes a target from the library as it is built."""
    return run("make", "--silent", "--no-print-directory", "--old-file=library", *arguments, **options)


def cargo(*arguments, cwd, **settings):
    cheap = {"CARGO_TARGET_DIR": CARGO_TARGET, "CARGO_PROFILE_DEV_DEBUG": "false", "CARGO_INCREMENTAL": 0}
    return run("cargo", *arguments, cwd=cwd, NVCC=NVCC, **cheap, **settings)


def unpack(archive, folder):
    """Gives the one folder that the archive holds."""
    with tarfile.open(archive) as packed:
        (top,) = {name.split("/")[0] for name in packed.getnames()}
    run("tar", "-xf", archive, "-C", folder)
    return folder / top


def packaged_crate(folder):
    """Unpacks what `cargo publish` would send."""
    cargo("package", "--locked", "--allow-dirty", "--no-verify", "--package=mixprec", cwd=ROOT)
    return unpack(CARGO_TARGET / f"package/mixprec-{version()}.crate", folder)


def git_url():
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
    return repository.as_uri()


def blocks(page, language):
    """The first line's number and the text of each of a page's code blocks in a language."""
    text = page.read_text()
    found = re.finditer(rf"^ *```{re.escape(language)}\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, block.start(1)) + 1, block[1]) for block in found]
