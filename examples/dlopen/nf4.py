"""A ctypes binding of three NF4 calls. It takes addresses, so it serves any array library."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

STREAM_HOST = -1


class Nf4:
    """The calls for one type of value: "f32", "f16" or "bf16". One that fails raises RuntimeError."""

    def __init__(self, path: str, dtype: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.mxp_last_error.restype = c_char_p
        # code, input, packed, absmax; blocksize, n
        self.quantize = self.declare(f"mxp_quantize_blockwise_{dtype}_nf4", [c_void_p] * 4 + [c_int64] * 2)
        # code, packed, absmax, out; blocksize, n
        self.dequantize = self.declare(f"mxp_dequantize_blockwise_{dtype}_nf4", [c_void_p] * 4 + [c_int64] * 2)
        # x, packed, absmax, y; m, n, k, blocksize; workspace, workspace_bytes
        self.matmul = self.declare(f"mxp_matmul_{dtype}_nf4", [c_void_p] * 4 + [c_int64] * 4 + [c_void_p, c_size_t])

    def declare(self, name: str, types: list[Any]) -> Any:
        """The stream comes last. Without `argtypes`, ctypes would cut each address and size to 32 bits."""
        function = self.library[name]
        function.argtypes, function.restype, function.errcheck = [*types, c_void_p], c_int32, self.check
        return function

    def check(self, status: Any, *_: Any) -> Any:
        if status != 0:
            raise RuntimeError(self.library.mxp_last_error().decode())
        return status
