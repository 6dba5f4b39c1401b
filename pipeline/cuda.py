"""Hand-written CUDA kernels, which CuPy compiles when they first run.

Threads never wait for each other and share no memory. So a kernel's source also runs on the host, one thread after
another, which is how the tests check its values.
"""

import functools
import importlib
from typing import Any, NamedTuple, Self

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


class _Parameter(NamedTuple):
    declaration: str
    kind: type
    is_pointer: bool

    @classmethod
    def parse(cls, declaration: str) -> Self:
        return cls(declaration.strip(), _TYPES[declaration.replace("*", " ").split()[-2]], "*" in declaration)

    def passed(self, argument: Any) -> Any:
        """CuPy hands over raw bytes and addresses, so each argument must be just what the kernel takes it for."""
        if not self.is_pointer:
            return self.kind(argument)
        if argument.dtype == self.kind and argument.flags.c_contiguous:
            return argument
        if not self.declaration.startswith("const"):
            raise TypeError(f"a kernel cannot write {self.declaration} into a strided array or one of another type")
        return importlib.import_module("cupy").ascontiguousarray(argument, self.kind)


class CudaKernel:
    """``body`` runs once for each ``thread``.

    ``parameters`` are of type ``float`` or ``Index``, or are pointers to them. An input is ``const``.
    """

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        self.name, self._parameters = name, list(map(_Parameter.parse, parameters.split(",")))
        self.source = _FRAME.format(name=name, parameters=parameters, body=body, helpers=helpers)

    def __call__(self, threads: int, *arguments: Any) -> None:
        passed = [parameter.passed(argument) for parameter, argument in zip(self._parameters, arguments, strict=True)]
        if threads:
            launch = _compiled(importlib.import_module("cupy"), self.source, self.name)
            launch(((threads + _BLOCK - 1) // _BLOCK,), (_BLOCK,), (np.int64(threads), *passed))
