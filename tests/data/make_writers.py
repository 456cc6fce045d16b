"""Cuts tests/data/writers out of the writers' own files: make_writers.py FOLDER...

Each folder has a manifest.json, whose rows name a checkpoint, a weight in it, and a file of its expected values. Rows
with no verdict are to be matched bit for bit, so each gets a digest of all its values.
"""

import json
import math
import shutil
import struct
import sys
import zlib
from pathlib import Path

OUT = Path(__file__).parent / "writers"
FLOAT_MODELS = {"ct-fp8", "ct-fp8-block", "ct-mixed", "ct-mxfp4", "ct-nvfp4"}
# A prime, so that the samples fall on every place in a block.
STEP = 17
# A rotation's values are never read, and would be most of the data.
ROTATION_ROWS = 2


def load(path):
    """The metadata, and each key's dtype, shape and bytes."""
    stored = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", stored)[0]
    header = json.loads(stored[8:start])
    metadata = header.pop("__metadata__", {})
    data = stored[start:]
    return metadata, {key: (t["dtype"], t["shape"], data[slice(*t["data_offsets"])]) for key, t in header.items()}


def save(path, metadata, tensors):
    header = {"__metadata__": metadata}
    data = b""
    for key, (dtype, shape, stored) in tensors.items():
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def cut(source, target, weights):
    """Keeps the layers of these weights."""
    layers = tuple(weight.removesuffix("weight") for weight in weights)
    if source.suffix == ".safetensors":
        metadata, tensors = load(source)
        tensors = {key: tensor for key, tensor in tensors.items() if key.startswith(layers)}
        for key, (dtype, shape, stored) in tensors.items():
            if ".R4_input." in key:
                tensors[key] = (dtype, [ROTATION_ROWS, shape[1]], stored[: len(stored) // shape[0] * ROTATION_ROWS])
        save(target, metadata, tensors)
    elif source.is_dir():
        target.mkdir(parents=True)
        for file in source.iterdir():
            cut(file, target / file.name, weights)
    elif source.name.endswith(".index.json"):
        shards = json.loads(source.read_text())["weight_map"]
        kept = {key: shard for key, shard in shards.items() if key.startswith(layers)}
        target.write_text(json.dumps({"weight_map": kept}, indent=2) + "\n")
    else:
        shutil.copyfile(source, target)


def top_of(row: dict[str, str]) -> str:
    """The row's file or folder. A split GGUF is named by one file of its folder."""
    return Path(row["path"]).parts[0]


def main(folders):
    shutil.rmtree(OUT, ignore_errors=True)
    shapes = {}
    samples = {}
    digests = []
    for folder in map(Path, folders):
        rows = json.loads((folder / "manifest.json").read_text())
        for top in sorted({top_of(row) for row in rows}):
            cut(folder / top, OUT / top, [row["weight"] for row in rows if top_of(row) == top])
        for row in (row for row in rows if row.get("verdict", "read") == "read"):
            dtype, shape, values = load(folder / row["expected_file"])[1][row["expected_key"]]
            if "verdict" not in row:
                digests.append([row["path"], row["weight"], shape, dtype, zlib.crc32(values)])
                if row["path"] not in FLOAT_MODELS:
                    continue
            kept = b"".join(values[2 * index : 2 * index + 2] for index in range(0, math.prod(shape), STEP))
            key = f"{row['path']}/{row['weight']}"
            shapes[key] = json.dumps(shape)
            samples[key] = (dtype, [len(kept) // 2], kept)
    save(OUT / "expected.safetensors", shapes, samples)
    (OUT / "digests.json").write_text("[\n" + ",\n".join(map(json.dumps, digests)) + "\n]\n")


if __name__ == "__main__":
    main(sys.argv[1:])
