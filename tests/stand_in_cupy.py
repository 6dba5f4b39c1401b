"""A stand-in for CuPy that computes with NumPy but, like CuPy, never mixes its arrays with the host's.

It runs the GPU's code paths where there is no GPU. It shows nothing about CUDA itself.
"""

import numpy as np


def _unwrap(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.held
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, host_allowed) for item in value)
    if isinstance(value, np.ndarray) and value.ndim and not host_allowed:
        raise TypeError("a host array reached the device without a transfer")
    return value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


class _Wrapped:
    def __init__(self, original, name=""):
        self.original, self.name = original, name

    def __call__(self, *args, **kwargs):
        return _wrap(self.original(*_unwrap(args, self.name in ("asarray", "array")), **kwargs))

    def __getattr__(self, name):
        found = getattr(self.original, name)
        return found if isinstance(found, type) else _Wrapped(found, name)


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, held):
        self.held = held

    def get(self):
        return self.held.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array reached the host without a transfer")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _wrap(getattr(ufunc, method)(*_unwrap(inputs), **{key: _unwrap(v) for key, v in kwargs.items()}))

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.held, name)
        return _Wrapped(found) if callable(found) else _wrap(found)

    def __getitem__(self, key):
        return _wrap(self.held[_unwrap(key, host_allowed=True)])

    def __setitem__(self, key, value):
        self.held[_unwrap(key, host_allowed=True)] = _unwrap(value)

    def __len__(self):
        return len(self.held)

    def __iter__(self):
        return map(_wrap, self.held)

    def __float__(self):
        return float(self.held)

    def __bool__(self):
        return bool(self.held)


cupy = _Wrapped(np)
