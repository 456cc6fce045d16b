"""Hashes each kernel's machine code, to show that an edit left it alone: `machine_code.py TOOLS [EARLIER_OUTPUT]`.

Reads Cargo's JSON messages on standard input. Given an earlier output, it lists only the kernels whose code is not in
there, under any name, and fails if there are some.
"""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def images() -> Iterator[tuple[str, Path]]:
    """The module name and the fatbin of each kernel file in the build."""
    for message in map(json.loads, sys.stdin):
        listing = Path(message.get("out_dir", ""), "images.rs")
        if message["reason"] == "build-script-executed" and listing.exists():
            for module, path in re.findall(
                r'pub static (\w+): .*?include_bytes!\("(.+?)"\)', listing.read_text(), re.S
            ):
                yield module.lower(), Path(path)


def text_sections(cubin: Path) -> Iterator[tuple[str, bytes]]:
    table = subprocess.run(["readelf", "--sections", "--wide", cubin], capture_output=True, text=True, check=True)
    contents = cubin.read_bytes()
    for kernel, offset, size in re.findall(r"\] \.text\.(\w+) +PROGBITS +\w+ (\w+) (\w+)", table.stdout):
        yield kernel, contents[int(offset, 16) :][: int(size, 16)]


def hashes(cuobjdump: Path) -> Iterator[str]:
    for module, fatbin in images():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([cuobjdump, "--extract-elf", "all", fatbin], cwd=folder, capture_output=True, check=True)
            for cubin in Path(folder).iterdir():
                architecture = cubin.suffixes[-2].removeprefix(".")
                for kernel, code in text_sections(cubin):
                    yield f"{module} {kernel} {architecture} {hashlib.sha256(code).hexdigest()[:16]}"


def main(tools: str, earlier: str | None = None) -> None:
    lines = sorted(hashes(Path(tools, "nvidia/cu13/bin/cuobjdump").resolve()))
    if not lines:
        sys.exit("the build has no kernels")
    if earlier is None:
        print(*lines, sep="\n")
        return
    known = {line.split()[-1] for line in Path(earlier).read_text().splitlines()}
    changed = [line for line in lines if line.split()[-1] not in known]
    print(*changed, f"{len(changed)} of {len(lines)} kernels have new machine code", sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main(*sys.argv[1:])
