"""Packs the installed files as an archive that works wherever it is unpacked, and says what it needs."""

import argparse
import json
import platform
import re
import shlex
import tarfile
import tempfile
from pathlib import Path

import built
from install import DOCUMENTS, install, put

# The first Linux driver of each major version of CUDA.
FIRST_DRIVERS = {12: 525, 13: 580}


def requirements(library: Path, nvcc: str) -> str:
    host = f"Needs {platform.machine()} Linux with glibc {built.oldest_glibc(library)} or later, and libgcc_s.\n"
    if not nvcc:
        return host + "It runs on the CPU alone.\n"
    major = int(re.findall(r"release (\d+)", built.output(nvcc, "--version"))[0])
    driver = f": {FIRST_DRIVERS[major]} or later" if major in FIRST_DRIVERS else ""
    return host + f"GPU calls need an NVIDIA driver for CUDA {major}{driver}.\n"


def notices(cargo: list[str], has_cuda: bool) -> str:
    """The licences of the crates that are linked into the library."""
    features = ["--locked", *([] if has_cuda else ["--no-default-features"])]
    tree = built.output(*cargo, "tree", *features, "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()[1:]}
    host = re.findall(r"host: (\S+)", built.output(*cargo, "-vV"))[0]
    metadata = built.output(*cargo, "metadata", *features, "--format-version=1", f"--filter-platform={host}")
    sections = []
    for crate in json.loads(metadata)["packages"]:
        if (crate["name"], f"v{crate['version']}") in linked:
            sections.append(f"==== {crate['name']} {crate['version']} ({crate['license']})\n")
            for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
                if path.is_file() and path.name.upper().startswith(("LICENSE", "COPYING", "NOTICE")):
                    sections.append(path.read_text(encoding="utf-8"))
    return "\n".join(sections)


def manual_page(page: Path) -> bytes:
    """Its links to the headers lead to the archive's, and those to the rest of the source become plain text."""

    def relink(link: re.Match[str]) -> str:
        target = (page.parent / link[2]).resolve().relative_to(built.ROOT)
        if target.parts[0] == "include":
            return f"[{link[1]}](../../../{link[2]}{link[3]})"
        return link[0] if target.parts[0] in ("docs", "README.md") or target.name.startswith("LICENSE") else link[1]

    if page.suffix != ".md":
        return page.read_bytes()
    return re.sub(
        r"\[([^\[\]]+)\]\(([\w./-]+[./][\w-]+)((?:#[\w-]+)?)\)", relink, page.read_text(encoding="utf-8")
    ).encode()


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the archive goes")
    parser.add_argument("library", type=Path, help="the shared library to pack")
    parser.add_argument("--cargo", type=shlex.split, default="cargo")
    parser.add_argument("--nvcc", default="", help="the one that built the library, unless that is for the CPU alone")
    options = parser.parse_args()
    name = f"mixprec-{built.version()}-linux-{platform.machine()}{'' if options.nvcc else '-cpu'}"
    archive, needs = options.folder / f"{name}.tar.gz", requirements(options.library, options.nvcc)
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, name)
        install(root, Path("lib"), "${pcfiledir}/../..", options.library)
        for page in (built.ROOT / "README.md", *(built.ROOT / "docs").iterdir()):
            put(root / DOCUMENTS / page.relative_to(built.ROOT), manual_page(page))
        put(root / DOCUMENTS / "REQUIREMENTS", needs.encode())
        put(root / DOCUMENTS / "THIRD-PARTY-LICENSES", notices(options.cargo, bool(options.nvcc)).encode())
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(root, name, filter=owned_by_root)
    print(f"{archive} takes {archive.stat().st_size / 1e6:.1f} MB.\n{needs}", end="")


if __name__ == "__main__":
    main()
