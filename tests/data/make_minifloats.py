"""Writes minifloats.safetensors from ml_dtypes, an independent implementation. Needs numpy and safetensors too."""

from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

KINDS = {"e4m3": (ml_dtypes.float8_e4m3fn, 256), "e2m1": (ml_dtypes.float4_e2m1fn, 16)}

tensors = {"e8m0.values": np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float32)}
for name, (kind, codes) in KINDS.items():
    tensors[f"{name}.values"] = np.arange(codes, dtype=np.uint8).view(kind).astype(np.float32)
    for source, source_kind in (("bf16", ml_dtypes.bfloat16), ("f16", np.float16)):
        with np.errstate(invalid="ignore"):
            values = np.arange(1 << 16, dtype=np.uint16).view(source_kind).astype(np.float32)
            tensors[f"{name}.from_{source}"] = values.astype(kind).view(np.uint8)
save_file(tensors, Path(__file__).with_name("minifloats.safetensors"), {"ml_dtypes": ml_dtypes.__version__})
