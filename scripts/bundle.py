"""Packs target/bundle and target/bundle.tar.gz. Reads Cargo's JSON messages, which name the test program."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

LIMIT_BYTES = 60_000_000


def main() -> None:
    messages = [json.loads(line) for line in sys.stdin]
    suites = [m["executable"] for m in messages if m.get("executable") and m["target"]["name"] == "suite"]
    if not suites:
        sys.exit("the test program did not build")
    bundle = Path("target/bundle")
    shutil.rmtree(bundle, ignore_errors=True)
    shutil.copytree("target/c", bundle)
    left_out = shutil.ignore_patterns("__pycache__", "libmixprec.so.1")
    for folder in ("benches", "include", "python", "tests/data", "tests/torch"):
        shutil.copytree(folder, bundle / folder, dirs_exist_ok=True, ignore=left_out)
    # So that the benchmarks find the package, and that the library, with nothing set.
    (bundle / "benches/mixprec").symlink_to("../python/mixprec")
    (bundle / "python/mixprec/libmixprec.so.1").symlink_to("../../libmixprec.so.1")
    for script in (*Path("examples").glob("*.py"), *Path("examples/dlopen").glob("*.py")):
        (bundle / script.parent).mkdir(exist_ok=True)
        shutil.copy(script, bundle / script)
    shutil.copy(suites[0], bundle / "suite")
    shutil.copy("target/release/libmixprec.so", bundle / "libmixprec.so.1")
    subprocess.run(["strip", "suite", "libmixprec.so.1", "examples/llama/llama"], cwd=bundle, check=True)
    shutil.copy("scripts/run_bundle.py", bundle / "run")
    size = sum(path.lstat().st_size for path in bundle.rglob("*") if path.is_file())
    if size >= LIMIT_BYTES:
        sys.exit(f"the bundle takes {size} bytes; it must stay under {LIMIT_BYTES}")
    archive = shutil.make_archive(str(bundle), "gztar", bundle.parent, bundle.name)
    print(f"{bundle} takes {size / 1e6:.1f} MB; {Path(archive).name} is beside it")


if __name__ == "__main__":
    main()
