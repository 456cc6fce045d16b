"""What the engine's test cases share."""

import os
import tempfile
import unittest
from pathlib import Path

import runner


class Case(unittest.TestCase):
    def scratch(self) -> Path:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def require_gpu(self) -> None:
        probe = runner.attempt(runner.TINY_MODELS["tiny"], [[1]], "--steps", 1, device="gpu")
        if "there is no GPU" in probe.stderr and os.environ.get("MIXPREC_REQUIRE_GPU") != "1":
            self.skipTest(probe.stderr.strip())
