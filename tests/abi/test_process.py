"""The scenarios of `process.c`."""

import os
import subprocess

import pytest

from built import HEADER, LIBRARY, ROOT


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("process") / "process"
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", f"-I{HEADER.parent}"]
    subprocess.run(["cc", *flags, ROOT / "tests/abi/process.c", "-o", path, "-ldl", "-pthread"], check=True)
    return path


@pytest.mark.parametrize(
    "scenario",
    ["little_memory", "fork_in_first_call", "while_exiting", "beside_a_long_call", "small_stacks", "sandboxed", "idle"],
)
def test_the_host_survives(program, scenario):
    settings = {"RUST_MIN_STACK": "65536"} if scenario == "small_stacks" else {}
    subprocess.run([program, LIBRARY, scenario], env=os.environ | settings, check=True)
