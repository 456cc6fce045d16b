"""Weights, checkpoints and the command line."""

import gc
import sys

import numpy as np
import pytest

import mixprec
from built import ROOT, version
from mixprec import Checkpoint, Weight, dequantize
from support import CHECKPOINT, run

VALUES = np.random.default_rng(0).standard_normal((16, 256), np.float32)
GGUF = ROOT / "tests/data/writers/gguf-llama-q4_k_m.gguf"


@pytest.mark.parametrize(
    "name", ["nf4", "fp4", "int8", "fp8_block", "mxfp4", "nvfp4", "q8_0", "q4_0", "ct_packed", "ct_int8"]
)
def test_each_encoder_has_defaults(name):
    weight = mixprec.quantize(VALUES, name, zero_points=name.startswith("ct_"))
    assert (weight.format, weight.shape, weight.device) == (name, VALUES.shape, "cpu")
    assert np.linalg.norm(dequantize(weight) - VALUES) < 0.13 * np.linalg.norm(VALUES)


def test_views_copies_shards_and_stacks_decode_alike():
    weight = mixprec.quantize(VALUES, "nf4", nested_blocksize=256)
    decoded, view = dequantize(weight), weight[4:, 64:-64]
    for other in (view, view.to("cpu"), view.to(VALUES), view.shard(), view.repack()):
        assert (dequantize(other) == decoded[4:, 64:-64]).all()
    stack = Weight.stack([mixprec.quantize(-VALUES, "nf4", nested_blocksize=256), weight])
    assert stack.shape == (2, 16, 256) and stack[1:].shape == (1, 16, 256)
    assert (dequantize(stack[-1, :3]) == decoded[:3]).all()
    for index in (3, slice(None, None, 2), (slice(None),) * 3):
        with pytest.raises(IndexError):
            weight[index]


def test_a_weight_over_arrays():
    assert (dequantize(Weight.dense(VALUES.reshape(2, 8, 256))).ravel() == VALUES.ravel()).all()
    data, scales = np.full(64, 0xF0, np.uint8), np.array([2, 3], np.float32)
    weight = Weight.from_buffers("nf4", (2, 64), blocksize=64, data=data, scales=scales)
    assert dequantize(weight)[:, :2].tolist() == [[2, -2], [3, -3]]
    for buffers, message in [
        ({"data": data[:63], "scales": scales}, "data has 63 bytes; it must have 64"),
        ({"data": data}, "they must be data, scales"),
        ({"data": data, "scales": scales.astype(np.float16)}, "f16"),
        ({"data": data, "scales": scales[::-1]}, "contiguous"),
    ]:
        with pytest.raises(mixprec.Error, match=message):
            Weight.from_buffers("nf4", (2, 64), blocksize=64, **buffers)


def test_a_checkpoint_lasts_as_long_as_its_weights():
    checkpoint = Checkpoint(CHECKPOINT)
    name = next(name for name in checkpoint if checkpoint[name].format == "nf4")
    weight, stored = checkpoint[name], checkpoint.raw_tensor(name)
    expected = dequantize(weight), bytes(stored.data)
    assert weight.shape == checkpoint.shape(name) and name in checkpoint.raw_keys() and stored.dtype == "u8"
    del checkpoint
    gc.collect()
    assert (dequantize(weight) == expected[0]).all() and bytes(stored.data) == expected[1]
    with pytest.raises(ValueError, match="weight is read-only"):
        mixprec.quantize_into(expected[0], weight)


def test_metadata():
    metadata = Checkpoint(GGUF).metadata
    assert metadata["general.architecture"] == "llama" and metadata["llama.block_count"] > 0


def test_failures_have_their_usual_types():
    with pytest.raises(OSError, match=r"absent\.gguf"):
        Checkpoint("absent.gguf")
    with pytest.raises(KeyError, match="absent"):
        Checkpoint(CHECKPOINT)["absent"]
    with pytest.raises(ValueError, match="NUL"):
        Checkpoint(f"{CHECKPOINT}\0")
    with pytest.raises(ValueError, match="must be cpu, cuda or cuda:N"):
        Weight.dense(VALUES).to("mps")


def test_the_command_line():
    command = sys.executable, "-m", "mixprec"
    assert mixprec.__version__ == version() and version() in mixprec.self_test()
    assert mixprec.self_test().startswith("no GPU: ") == (mixprec.device_count() == 0)
    assert run(*command, PYTHONPATH="python") == mixprec.self_test()
    listing = [line.split()[:2] for line in run(*command, GGUF, PYTHONPATH="python").splitlines()]
    assert ["blk.0.attn_q.weight", "q4_k"] in listing and len(listing) == len(Checkpoint(GGUF))
    complaint = run(*command, "absent", succeeds=False, PYTHONPATH="python")
    assert "absent" in complaint and "Traceback" not in complaint
