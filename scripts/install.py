"""Installs the built library, with its headers, licences, pkg-config file and CMake package."""

import argparse
import os
import re
import sys
from pathlib import Path

import built

DOCUMENTS = "share/doc/mixprec"


def put(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replaces a file rather than writing into it, which would crash the programs that have it mapped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.new")
    staged.write_bytes(content)
    staged.chmod(mode)
    staged.replace(path)


def install(root: Path, libdir: Path, prefix: str, library: Path = built.LIBRARY) -> None:
    """Fills `root`. `libdir` is relative to it, and `prefix` is what pkg-config will call it."""
    os.umask(0o022)
    soname, version = built.soname(), built.version()
    shared = f"{soname}.{version}"
    put(root / libdir / shared, library.read_bytes(), 0o755)
    for name, target in ((soname, shared), ("libmixprec.so", soname)):
        link = root / libdir / name
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    put(root / libdir / "libmixprec.a", built.LIBRARY.with_suffix(".a").read_bytes())
    for header in built.HEADER.parent.rglob("*.h*"):
        put(root / header.relative_to(built.ROOT), header.read_bytes())
    for licence in built.ROOT.glob("LICENSE*"):
        put(root / DOCUMENTS / licence.name, licence.read_bytes())

    values = {
        "PREFIX": prefix.replace(" ", r"\ "),
        "LIBDIR": str(libdir).replace(" ", r"\ "),
        "LIBDIR_TO_PREFIX": os.path.relpath(root, root / libdir),
        "SHARED_LIBRARY": shared,
        "SONAME": soname,
        "VERSION": version,
    }
    for pattern, folder in (("*.pc.in", "pkgconfig"), ("*.cmake.in", "cmake/mixprec")):
        for template in (built.ROOT / "packaging").glob(pattern):
            text = re.sub(r"@(\w+)@", lambda name: values[name[1]], template.read_text())
            put(root / libdir / folder / template.stem, text.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", required=True)
    parser.add_argument("--libdir", default="lib", help="relative to the prefix, or a folder inside it")
    parser.add_argument("--destdir", default="", help="a staging folder that goes before the prefix")
    options = parser.parse_args()
    prefix = Path(os.path.abspath(os.path.expanduser(options.prefix or "/")))
    libdir = Path(os.path.normpath(prefix / os.path.expanduser(options.libdir)))
    if not libdir.is_relative_to(prefix):
        sys.exit(f"LIBDIR is {libdir}; it must lie inside PREFIX, {prefix}")
    if not built.LIBRARY.exists():
        sys.exit("the library is not built; run `make` first")
    root = Path(os.path.expanduser(options.destdir) + str(prefix))
    try:
        install(root, libdir.relative_to(prefix), str(prefix))
    except OSError as error:
        sys.exit(f"cannot install into {root}: {error}")
    print(f"installed mixprec {built.version()} into {root}")


if __name__ == "__main__":
    main()
