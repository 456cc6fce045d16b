"""Freezes the current header, exports and solver names, unless that would break a promise of those frozen before.

Those of an earlier version move to a folder named for it, and stay under test.
"""

import argparse
import shutil
import sys
from pathlib import Path

import built
import interface

FROZEN = built.ROOT / "tests/abi/frozen"
# The files beside a frozen header, each with a line for everything that the library must go on having.
LISTS = {"symbols.txt": built.symbols, "solvers.txt": built.solvers}


def releases(frozen: Path) -> list[Path]:
    """The folders of the latest release and of the earlier ones."""
    return sorted(header.parent for header in frozen.rglob("mixprec.h"))


def archive(frozen: Path) -> None:
    earlier = frozen / built.version(frozen / "mixprec.h")
    if earlier.name != built.version():
        earlier.mkdir()
        for name in ("mixprec.h", *LISTS):
            (frozen / name).rename(earlier / name)


def breaks(frozen: Path) -> list[str]:
    lost = [set((frozen / name).read_text().splitlines()) - set(current()) for name, current in LISTS.items()]
    changed = interface.breaks(interface.read(frozen / "mixprec.h"), interface.read(built.HEADER))
    return [f"{line} is no longer in the library" for lines in lost for line in sorted(lines)] + changed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=FROZEN)
    parser.add_argument("--force", action="store_true")
    options = parser.parse_args()
    symbols = built.symbols()
    if set(symbols) != set(interface.read(built.HEADER).functions):
        sys.exit("the library and the header list different functions; run `make header library`")
    is_frozen = (options.folder / "mixprec.h").exists()
    broken = breaks(options.folder) if is_frozen else []
    for line in broken:
        print(line, file=sys.stderr)
    if broken and not options.force:
        sys.exit("programs built with the frozen header would break, so it stays; FORCE=1 replaces it all the same")
    if is_frozen and not broken:
        archive(options.folder)
    shutil.copyfile(built.HEADER, options.folder / "mixprec.h")
    for name, current in LISTS.items():
        (options.folder / name).write_text("".join(f"{line}\n" for line in current()))
    print(f"froze the header and {len(symbols)} symbols in {options.folder}")


if __name__ == "__main__":
    main()
