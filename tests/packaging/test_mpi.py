"""examples/mpi, on the CPU."""

import re

import pytest

from built import LIBRARY
from support import CHECKPOINT, STRICT_C, need, run

REPORT = re.compile(r"of 2, CPU: column-parallel, (\d+) outputs: error (\S+); row-parallel, (\d+) inputs: error (\S+)")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need("mpicc", "mpiexec")
    path = tmp_path_factory.mktemp("mpi") / "tensor_parallel"
    link = [f"-L{LIBRARY.parent}", "-lmixprec", "-lm", f"-Wl,-rpath,{LIBRARY.parent}"]
    run("mpicc", *STRICT_C, "-Iinclude", "examples/mpi/tensor_parallel.c", "-o", path, *link)
    return path


@pytest.mark.parametrize(("name", "rows"), [("q_proj", 576), ("k_proj", 192)], ids=["nested_nf4", "fp4"])
def test_two_ranks_give_the_single_ranks_result(program, name, rows):
    # Open MPI otherwise refuses two ranks on one core.
    crowded = {"OMPI_MCA_rmaps_base_oversubscribe": 1, "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    weight = f"model.layers.0.self_attn.{name}.weight"
    printed = run("mpiexec", "-n", "2", program, CHECKPOINT, weight, CUDA_VISIBLE_DEVICES="", **crowded)
    reports = [[float(number) for number in report] for report in REPORT.findall(printed)]
    outputs, gathered_errors, inputs, summed_errors = zip(*reports, strict=True)
    assert outputs == (rows / 2, rows / 2) and sorted(inputs) == [4 * 64, 5 * 64]
    assert gathered_errors == (0, 0) and all(error <= 4e-6 for error in summed_errors)
