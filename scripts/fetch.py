"""Installs Python packages into a folder of the project: `fetch.py FOLDER PIP_ARGUMENT...`."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path


def main(folder: Path, *requirements: str) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        python = sys.executable
        if importlib.util.find_spec("pip") is None:
            venv.create(f"{scratch}/venv", with_pip=True)
            python = f"{scratch}/venv/bin/python"
        # Moved into place only when whole, so that an interrupted download is tried again.
        staged = Path(scratch, "packages")
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--target", str(staged)]
        subprocess.run([*install, *requirements], check=True)
        shutil.rmtree(folder, ignore_errors=True)
        staged.rename(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
