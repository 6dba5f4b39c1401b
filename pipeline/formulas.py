"""From an element-wise formula in Python to one CUDA kernel, by calling the formula on symbols."""

import functools
import importlib
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self

import numpy as np

from .cuda import CudaKernel

type Shape = tuple[int, ...]

_OPERATIONS: dict[np.ufunc, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.negative: "-{}",
    np.reciprocal: "1.0f / {}",
    np.absolute: "fabsf({})",
    np.sqrt: "sqrtf({})",
    np.exp: "expf({})",
    np.log: "logf({})",
    np.maximum: "fmaxf({}, {})",
    np.minimum: "fminf({}, {})",
    np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
}

# How an argument is declared, and how a thread reads it. A repeated one has only some of the result's axes.
_NUMBER = "float {0}", "{0}"
_WHOLE = "const float* {0}", "{0}[thread]"
_REPEATED = "const float* {0}, Index {0}_step, Index {0}_size", "{0}[thread / {0}_step % {0}_size]"


class _Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A value in a kernel. Making one adds its line to ``lines``."""

    def __init__(self, lines: list[str], expression: str) -> None:
        self.lines, self.name = lines, f"value{len(lines)}"
        lines.append(f"const float {self.name} = {expression};")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Self:
        if ufunc not in _OPERATIONS or method != "__call__" or options:
            return NotImplemented
        names = (operand.name if isinstance(operand, _Symbol) else f"({float(operand)!r}f)" for operand in operands)
        return type(self)(self.lines, _OPERATIONS[ufunc].format(*names))


def _repetition(part: Shape, whole: Shape) -> tuple[int, int]:
    """For how many threads each entry of an array of shape ``part`` serves in a row, and how many it has."""
    part = (1,) * (len(whole) - len(part)) + part
    axes = [axis for axis, size in enumerate(part) if size > 1] or [0]
    if prod(part) not in (1, prod(whole[axes[0] : axes[-1] + 1])):
        raise ValueError(f"a formula cannot broadcast {part} to {whole}: its axes must be neighbours")
    return prod(whole[axes[-1] + 1 :]), prod(part)


class CudaFormula:
    """Evaluates ``formula`` in one launch, on device arrays that broadcast and on host numbers.

    The formula may use arithmetic, comparisons, and NumPy's functions in ``_OPERATIONS``.
    """

    def __init__(self, formula: Callable[..., Any]) -> None:
        self.formula = formula
        self._plan = functools.lru_cache(maxsize=64)(self._new_plan)

    def _new_plan(self, *shapes: Shape | None) -> tuple[CudaKernel, Shape, Sequence[Shape], int]:
        """The kernel, the results' shape, the numbers that follow each argument, and the length of the tuple."""
        whole = np.broadcast_shapes(*(shape for shape in shapes if shape is not None))
        kinds = [_NUMBER if shape is None else _WHOLE if prod(shape) == prod(whole) else _REPEATED for shape in shapes]
        extras = [
            _repetition(s or (), whole) if kind is _REPEATED else () for s, kind in zip(shapes, kinds, strict=True)
        ]
        lines: list[str] = []
        results = self.formula(*(_Symbol(lines, read.format(f"in{n}")) for n, (_, read) in enumerate(kinds)))
        for row, result in enumerate(results if isinstance(results, tuple) else [results]):
            lines.append(f"out[{row} * threads + thread] = {result.name};")
        parameters = ", ".join(["float* out", *(declare.format(f"in{n}") for n, (declare, _) in enumerate(kinds))])
        kernel = CudaKernel(f"formula_{self.formula.__name__.strip('_')}", parameters, "\n".join(lines))
        return kernel, whole, extras, len(results) if isinstance(results, tuple) else 0

    def _run(self, arguments: tuple[Any, ...]) -> tuple[Any, bool]:
        shapes = (None if isinstance(argument, int | float | np.generic) else argument.shape for argument in arguments)
        kernel, shape, extras, rows = self._plan(*shapes)
        out = importlib.import_module("cupy").empty((rows, *shape) if rows else shape, np.float32)
        passed = (item for argument, extra in zip(arguments, extras, strict=True) for item in (argument, *extra))
        kernel(prod(shape), out, *passed)
        return out, rows > 0

    def __call__(self, *arguments: Any) -> Any:
        out, is_tuple = self._run(arguments)
        return tuple(out) if is_tuple else out

    def stacked(self, *arguments: Any) -> Any:
        """The results as the rows of one array."""
        return self._run(arguments)[0]
