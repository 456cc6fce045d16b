"""Devices, the package's own streams and memory, and diagnosis. A device is a GPU's number, or `CPU`."""

import ctypes
import re
import weakref
from functools import cache
from itertools import count, takewhile

from . import raw
from ._library import Error, InvalidArgument, NoDevice

CPU = -1


def parse_device(device: object) -> int:
    found = re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", str(device))
    if found is None:
        raise InvalidArgument(f"device is {device!r}; it must be cpu, cuda or cuda:N")
    return CPU if found[0] == "cpu" else int(found[1] or 0)


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


@cache
def own_stream(device: int) -> int:
    """Whoever enqueues work on it waits for that before returning."""
    if device == CPU:
        return raw.HOST
    stream = ctypes.c_size_t()
    raw.call("stream_create", device, ctypes.byref(stream))
    return stream.value


class Memory:
    """Bytes on a device, which are freed with this object."""

    def __init__(self, size: int, device: int) -> None:
        address, stream = ctypes.c_size_t(), own_stream(device)
        raw.call("malloc", ctypes.byref(address), size, stream)
        self.size, self._address = size, address.value
        weakref.finalize(self, raw.call, "free", address.value, stream).atexit = False

    def data_ptr(self) -> int:
        return self._address


def device_count() -> int:
    """How many GPUs the library can use."""
    gpus = ctypes.c_int32()
    try:
        raw.call("device_count", ctypes.byref(gpus))
    except NoDevice:
        return 0
    return gpus.value


def self_test(device: object = None) -> str:
    """Runs a small GEMM, and returns a report on the library, the driver and the device. A failure raises, with it.

    `device` is "cpu" or "cuda:N". By default it is the first GPU, or else the CPU.
    """
    try:
        stream = own_stream(0 if device is None else parse_device(device))
    except NoDevice as reason:
        if device is not None:
            raise
        return f"no GPU: {reason}\n{self_test('cpu')}"
    report = ctypes.create_string_buffer(4096)
    try:
        raw.call("self_test", report, len(report), stream)
    except Error as error:
        raise type(error)(f"{report.value.decode()}{error}") from None
    return report.value.decode()


def solvers(operation: str) -> list[str]:
    """The names that an operation's `solver` option takes."""
    names = (raw.call("solver_name", operation.encode(), index) for index in count())
    return [name.decode() for name in takewhile(bool, names)]


def get_num_threads() -> int:
    """How many threads a call on the CPU uses."""
    return int(raw.call("get_num_threads"))


def set_num_threads(threads: int) -> None:
    """0 restores the default, which is a thread for each core."""
    raw.call("set_num_threads", max(-1, min(threads, 1 << 30)))
