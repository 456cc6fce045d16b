"""Where the benchmarks' programs are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def built(name: str, *folders: str) -> Path:
    """A build product: at the top of the bundle, or in the checkout's target folder."""
    return next((path for folder in folders if (path := ROOT / folder / name).exists()), ROOT / name)
