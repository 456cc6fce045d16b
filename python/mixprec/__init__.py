"""Quantized and mixed-precision kernels for LLMs, on any DLPack array. `mixprec.torch` has them as torch operators.

>>> weight = mixprec.quantize(values, "nf4")
>>> y = mixprec.matmul(x, weight)
"""

from . import _operations, raw
from ._abi import Activation, DType, Format
from ._arrays import Array
from ._checkpoints import Checkpoint, RawTensor
from ._library import (
    CheckpointError,
    CudaError,
    Error,
    InvalidArgument,
    NoDevice,
    NotFound,
    OutOfMemory,
    Unsupported,
)
from ._machine import device_count, get_num_threads, self_test, set_num_threads, solvers
from ._operations import *  # noqa: F403
from ._quantize import quantize
from ._weights import Weight

__version__: str = raw.call("version_string").decode()
__all__ = [
    "Activation",
    "Array",
    "Checkpoint",
    "CheckpointError",
    "CudaError",
    "DType",
    "Error",
    "Format",
    "InvalidArgument",
    "NoDevice",
    "NotFound",
    "OutOfMemory",
    "RawTensor",
    "Unsupported",
    "Weight",
    "device_count",
    "get_num_threads",
    "quantize",
    "raw",
    "self_test",
    "set_num_threads",
    "solvers",
]
__all__ += _operations.__all__
