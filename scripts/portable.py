"""Links the static library into a shared one for older systems: `portable.py ZIG OUTPUT`.

Rust's code runs on a far older glibc than that of the machine which links it. Zig's linker has every version's symbols.
"""

import platform
import subprocess
import sys
from pathlib import Path

import built


def main(zig: str, output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    symbols, exports = built.symbols(), output.with_suffix(".exports")
    exports.write_text(f"{{ global: {'; '.join(symbols)}; local: *; }};\n")
    unwinder = built.output("cc", "-print-file-name=libgcc_s.so.1").strip()
    # The SONAME and `nodelete` are build.rs's.
    options = f"-Wl,-soname,{built.soname()},--version-script,{exports},--gc-sections,-z,nodelete,-z,defs,--strip-debug"
    target = f"{platform.machine()}-linux-gnu.{built.PORTABLE_GLIBC}"
    inputs = ["-Wl,--whole-archive", str(built.LIBRARY.with_suffix(".a")), "-Wl,--no-whole-archive", unwinder]
    subprocess.run([zig, "cc", "-target", target, "-shared", options, *inputs, "-o", output], check=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
