"""What the built library and its header say of themselves."""

import ctypes
import itertools
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADER = ROOT / "include/mixprec.h"
LIBRARY = ROOT / "target/release/libmixprec.so"
# RHEL 8's, which the archive and the wheel are linked for.
PORTABLE_GLIBC = "2.28"


def output(*command: str | Path) -> str:
    """What a tool prints, untranslated."""
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | {"LC_ALL": "C"}, text=True)


def version(header: Path = HEADER) -> str:
    return ".".join(re.findall(r"#define MXP_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text()))


def soname() -> str:
    return str(re.findall(r"soname: \[(.+)\]", output("readelf", "--dynamic", LIBRARY))[0])


def symbols() -> list[str]:
    return sorted(line.split()[-1] for line in output("nm", "--dynamic", "--defined-only", LIBRARY).splitlines())


def solvers() -> list[str]:
    """Each operation's solvers, as in "gemm mma"."""
    name_of = ctypes.CDLL(str(LIBRARY)).mxp_solver_name
    name_of.restype = ctypes.c_char_p
    found = []
    for operation in re.findall(r"typedef struct mxp_(\w+)_args ", HEADER.read_text()):
        names = (name_of(operation.encode(), index) for index in itertools.count())
        found += [f"{operation} {name.decode()}" for name in itertools.takewhile(bool, names)]
    return sorted(found)


def version_key(name: str) -> list[int]:
    return [int(number) for number in name.split(".")]


def oldest_glibc(library: Path) -> str:
    """The newest symbol version that a library asks for."""
    needed: list[str] = re.findall(r"Name: GLIBC_([\d.]+)", output("readelf", "--version-info", library))
    return max(needed, key=version_key)
