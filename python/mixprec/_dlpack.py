"""Reads an array's address, type, shape and strides through DLPack."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from math import prod
from typing import Any

from ._library import InvalidArgument
from ._machine import CPU, own_stream

_HOST_DEVICES, _CUDA_DEVICES = (1, 3), (2, 13)
_READ_ONLY = 1
# By DLPack's type code. The first four take their width after them.
_FAMILIES = {0: "i", 1: "u", 2: "f", 4: "bf"}
_BYTE_TYPES = {6: "bool", 10: "e4m3", 11: "e4m3_fnuz", 12: "e5m2", 14: "e8m0"}


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_size_t),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    ]


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _export(array: Any, device: int) -> object:
    """On a GPU, the producer makes our stream wait for the array's values."""
    ordering = {} if device == CPU else {"stream": own_stream(device)}
    try:
        return array.__dlpack__(**ordering, max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before DLPack 1
        return array.__dlpack__(**ordering)


def read(array: Any) -> tuple[int, tuple[str, tuple[int, ...], tuple[int, ...], int, bool], object]:
    """The address; the dtype, shape, strides, device and whether it may be written; and what keeps it valid."""
    kind, number = array.__dlpack_device__()
    if kind not in _HOST_DEVICES + _CUDA_DEVICES:
        raise InvalidArgument(f"an array is on DLPack's device type {int(kind)}; it must be on the CPU or a CUDA GPU")
    device = number if kind in _CUDA_DEVICES else CPU
    # The capsule is not consumed, so its own destructor releases the array.
    capsule = _export(array, device)
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(address)
        tensor, is_writable = managed.tensor, not managed.flags & _READ_ONLY
    else:
        tensor, is_writable = _Tensor.from_address(address), True
    shape = tuple(tensor.shape[: tensor.ndim])
    contiguous = (prod(shape[axis + 1 :]) for axis in range(tensor.ndim))
    strides = tuple(tensor.strides[: tensor.ndim] if tensor.strides else contiguous)
    family = _FAMILIES.get(tensor.code, f"DLPack's type {tensor.code} of width ")
    dtype = _BYTE_TYPES.get(tensor.code, f"{family}{tensor.bits}") + (f"x{tensor.lanes}" if tensor.lanes != 1 else "")
    return tensor.data + tensor.byte_offset, (dtype, shape, strides, device, is_writable), capsule
