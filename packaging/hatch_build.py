"""Puts the library into the Python package's wheel, and builds it first unless MIXPREC_WHEEL_LIBRARY names one."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, f"{self.root}/scripts")
        import built
        import dist

        given = os.environ.get("MIXPREC_WHEEL_LIBRARY")
        if not given:
            # pip's isolation would otherwise hide pip from the step that fetches nvcc.
            environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
            subprocess.run(["make", "library", f"PYTHON={sys.executable}"], cwd=self.root, env=environment, check=True)
        if version == "editable":
            return
        library, notices = Path(given or built.LIBRARY), built.ROOT / "target/THIRD-PARTY-LICENSES"
        notices.write_text(dist.notices(shlex.split(os.environ.get("CARGO", "cargo")), os.environ.get("CUDA") != "0"))
        glibc = max(built.PORTABLE_GLIBC, built.oldest_glibc(library), key=built.version_key)
        build_data["tag"] = f"py3-none-manylinux_{glibc.replace('.', '_')}_{platform.machine()}"
        build_data["pure_python"] = False
        build_data["force_include"][str(library)] = "mixprec/libmixprec.so.1"
        build_data["extra_metadata"][str(notices)] = notices.name
