"""A stand-in for CuPy that computes with NumPy but, like CuPy, never mixes its arrays with the host's.

It runs the GPU's code paths where there is no GPU, with the CUDA kernels' sources built for the host. ``COUNTS``
estimates what CuPy would do: each result in new memory is a launch. It shows nothing about CUDA's own behaviour.
"""

from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from host_cuda import HostKernel

COUNTS = Counter()

_RECORDING = []
"""While a graph is recorded, it is the only item."""


def _refuse_in_a_graph(what):
    if _RECORDING:
        raise RuntimeError(f"{what} cannot be recorded")


def _run(function, args, kwargs):
    """A graph gets to do the same again: on the same memory and host numbers, into the same results."""
    if getattr(function, "__self__", function) is np.matmul or function in (np.stack, np.concatenate, np.pad):
        _refuse_in_a_graph("cuBLAS, or a list of addresses,")
    result = function(*args, **kwargs)

    def again():
        new = function(*args, **kwargs)
        if isinstance(result, np.ndarray) and not np.may_share_memory(result, new):
            result[...] = new

    if isinstance(result, np.generic):
        result = np.array(result)
    for graph in _RECORDING:
        graph.operations.append(again)
    return result


def _unwrap(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.held
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, host_allowed) for item in value)
    if isinstance(value, np.ndarray) and value.ndim:
        if not host_allowed:
            raise TypeError("a host array reached the device without a transfer")
        _refuse_in_a_graph("an upload")
        COUNTS["uploads"] += 1
    return value


def _wrap(value, *sources):
    if isinstance(value, tuple):
        return tuple(_wrap(item, *sources) for item in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    COUNTS["launches"] += not any(isinstance(old, np.ndarray) and np.may_share_memory(value, old) for old in sources)
    return DeviceArray(np.asarray(value))


class _Wrapped:
    def __init__(self, original, name=""):
        self.original, self.name = original, name

    def __call__(self, *args, **kwargs):
        args = _unwrap(args, self.name in ("asarray", "array"))
        if self.name in ("stack", "concatenate"):
            COUNTS["launches"] += len(args[0]) - 1
        return _wrap(_run(self.original, args, kwargs), getattr(self.original, "__self__", None), *args)

    def __getattr__(self, name):
        found = getattr(self.original, name)
        return found if isinstance(found, type) else _Wrapped(found, name)


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, held):
        self.held = held

    def get(self):
        _refuse_in_a_graph("a wait")
        COUNTS["waits"] += 1
        return self.held.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array reached the host without a transfer")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _wrap(_run(getattr(ufunc, method), _unwrap(inputs), {key: _unwrap(v) for key, v in kwargs.items()}))

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.held, name)
        return _Wrapped(found) if callable(found) else _wrap(found, self.held)

    def __getitem__(self, key):
        return _wrap(_run(self.held.__getitem__, [_unwrap(key, host_allowed=True)], {}), self.held)

    def __setitem__(self, key, value):
        COUNTS["launches"] += 1
        _run(self.held.__setitem__, [_unwrap(key, host_allowed=True), _unwrap(value)], {})

    def __len__(self):
        return len(self.held)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())


def _empty(shape, dtype=float):
    """No launch. It holds NaN, so that an entry which a kernel forgets shows."""
    return DeviceArray(np.full(shape, np.nan if np.issubdtype(dtype, np.inexact) else 0, dtype))


class _RawKernel(HostKernel):
    def __call__(self, grid, block, arguments):
        COUNTS["launches"] += 1
        _run(super().__call__, [grid, block, _unwrap(arguments)], {})


class _Graph:
    """Its operations ran while they were recorded, which stands for the first launch."""

    def __init__(self):
        self.operations, self.launches = [], 0

    def launch(self):
        COUNTS["launches"] += 1
        for operation in self.operations if self.launches else ():
            operation()
        self.launches += 1


class _Stream(nullcontext):
    def __init__(self, non_blocking):
        super().__init__()

    def begin_capture(self):
        _RECORDING.append(_Graph())

    def end_capture(self):
        return _RECORDING.pop()


cupy = _Wrapped(np)
cupy.empty, cupy.RawKernel = _empty, _RawKernel
cupy.cuda = SimpleNamespace(
    Stream=_Stream, MemoryPool=lambda: SimpleNamespace(malloc=None), using_allocator=nullcontext
)
