"""Hand-written CUDA kernels, which CuPy compiles when they first run.

Threads never wait for each other and share no memory. So a kernel's source also runs on the host, one thread after
another, which is how the tests check its values.
"""

import functools
import importlib
from typing import Any

import numpy as np

_BLOCK = 256
_TYPES = {"float": np.float32, "Index": np.int64}
_FRAME = """typedef long long Index;
{helpers}
extern "C" __global__ void {name}(Index threads, {parameters}) {{
    const Index thread = blockIdx.x * (Index) blockDim.x + threadIdx.x;
    if (thread >= threads) return;
{body}
}}
"""


@functools.cache
def _compiled(cupy: Any, source: str, name: str) -> Any:
    return cupy.RawKernel(source, name)


def _as_declared(cupy: Any, argument: Any, declaration: str) -> Any:
    """CuPy hands over raw bytes and addresses, so each argument must be just what the kernel takes it for."""
    words = declaration.replace("*", " ").split()
    kind = _TYPES[words[-2]]
    if "*" not in declaration:
        return kind(argument)
    if argument.dtype == kind and argument.flags.c_contiguous:
        return argument
    if words[0] != "const":
        raise TypeError(f"a kernel cannot write {declaration} into a strided array or one of another type")
    return cupy.ascontiguousarray(argument, kind)


class CudaKernel:
    """``body`` runs once for each ``thread``.

    ``parameters`` are of type ``float`` or ``Index``, or are pointers to them. An input is ``const``.
    """

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        self.name, self.declarations = name, parameters.split(",")
        self.source = _FRAME.format(name=name, parameters=parameters, body=body, helpers=helpers)

    def __call__(self, threads: int, *arguments: Any) -> None:
        cupy = importlib.import_module("cupy")
        passed = [_as_declared(cupy, *pair) for pair in zip(arguments, self.declarations, strict=True)]
        if threads:
            blocks = (threads + _BLOCK - 1) // _BLOCK
            _compiled(cupy, self.source, self.name)((blocks,), (_BLOCK,), (np.int64(threads), *passed))
