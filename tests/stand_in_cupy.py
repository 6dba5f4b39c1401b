"""A stand-in for CuPy that computes with NumPy but, like CuPy, never mixes its arrays with the host's.

It runs the GPU's code paths where there is no GPU, with the CUDA kernels' sources built for the host. ``COUNTS``
estimates what CuPy would do: each result in new memory is a launch. It shows nothing about CUDA's own behaviour.
"""

from collections import Counter

import numpy as np
from host_cuda import HostKernel

COUNTS = Counter()


def _unwrap(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.held
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, host_allowed) for item in value)
    if isinstance(value, np.ndarray) and value.ndim:
        if not host_allowed:
            raise TypeError("a host array reached the device without a transfer")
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
        return _wrap(self.original(*args, **kwargs), getattr(self.original, "__self__", None), *args)

    def __getattr__(self, name):
        found = getattr(self.original, name)
        return found if isinstance(found, type) else _Wrapped(found, name)


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, held):
        self.held = held

    def get(self):
        COUNTS["waits"] += 1
        return self.held.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array reached the host without a transfer")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _wrap(getattr(ufunc, method)(*_unwrap(inputs), **{key: _unwrap(v) for key, v in kwargs.items()}))

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.held, name)
        return _Wrapped(found) if callable(found) else _wrap(found, self.held)

    def __getitem__(self, key):
        return _wrap(self.held[_unwrap(key, host_allowed=True)], self.held)

    def __setitem__(self, key, value):
        COUNTS["launches"] += 1
        self.held[_unwrap(key, host_allowed=True)] = _unwrap(value)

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
        super().__call__(grid, block, _unwrap(arguments))


cupy = _Wrapped(np)
cupy.empty, cupy.RawKernel = _empty, _RawKernel
