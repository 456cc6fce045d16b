"""Each test that takes `device` runs on the CPU and on the GPU. MIXPREC_REQUIRE_GPU makes a missing GPU a failure."""

import os

import pytest
import torch

import mixprec


@pytest.fixture
def gpu():
    if not (torch.cuda.is_available() and mixprec.device_count()):
        (pytest.fail if os.environ.get("MIXPREC_REQUIRE_GPU") else pytest.skip)("it needs a GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
