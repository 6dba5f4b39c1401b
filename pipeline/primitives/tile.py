"""A block of a matrix product, held in vector registers: the inner loop of every CPU convolution.

Numba's loop vectoriser does not keep a block of sums in registers, so the block is spelt out as
LLVM vector operations. LLVM maps them to AVX-512, AVX2 or NEON.
"""

from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..backend import inlined

_FEATURES = binding.get_host_cpu_features()
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
ROWS = 4 if LANES == 8 else 8  # AVX has 16 registers, the others 32.
_TALL_ROWS = 6 if LANES == 8 else ROWS  # With AVX, these sums fill the registers and hide slow loads.
COLUMNS = 2 * LANES
_NARROW_ROWS = 8  # Fewer sums than eight would wait for each other's multiplications.
_CONFIG: Any = numba.config
_IS_AVX = LANES == 8 and _CONFIG.ENABLE_AVX and _CONFIG.CPU_NAME is None and _CONFIG.CPU_FEATURES is None

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT, _LANE = ir.IntType(64), ir.IntType(32)


def _spread(builder: Any, scalar: Any) -> Any:
    """A vector with ``scalar`` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _LANE(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_LANE, LANES)([0] * LANES))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


class _Memory:
    """Loads and stores of a row's ``vector``. If the row's ``columns`` are given, lanes past them are left alone."""

    def __init__(self, builder: Any, vector: int, columns: Any) -> None:
        self.builder, self.vector, self.mask = builder, vector, None
        if columns is not None:
            lanes = ir.VectorType(_LANE, LANES)(list(range(vector * LANES, (vector + 1) * LANES)))
            self.beyond = builder.sub(lanes, _spread(builder, builder.trunc(columns, _LANE)))
            self.mask = builder.icmp_signed("<", self.beyond, lanes.type(None))

    def address(self, base: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(base, [_INT(self.vector * LANES)]), _VECTOR.as_pointer())

    def load(self, base: Any) -> Any:
        address = self.address(base)
        if self.mask is None:
            return self.builder.load(address, align=4)
        if _IS_AVX:  # AVX takes the signs as they are. A portable mask would be converted at every load.
            address = self.builder.bitcast(address, cgutils.voidptr_t)
            return _call(self.builder, "llvm.x86.avx.maskload.ps.256", _VECTOR, address, self.beyond)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call(self.builder, name, _VECTOR, address, _LANE(4), self.mask, _VECTOR(None))

    def store(self, value: Any, base: Any) -> None:
        address = self.address(base)
        if self.mask is None:
            self.builder.store(value, address, align=4)
        else:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            _call(self.builder, name, ir.VoidType(), value, address, _LANE(4), self.mask)


def _block(height: int, vectors: int, masked: bool) -> Any:
    """The intrinsic for a block of ``height`` rows and ``vectors`` vectors, the last of which may be ``masked``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, left, right = (context.make_array(signature.args[i])(context, builder, args[i]).data for i in range(3))
        starts, left_steps, right_steps, sizes = (cgutils.unpack_tuple(builder, arg) for arg in args[3:7])
        out, left, right = (builder.gep(base, [at]) for base, at in zip((out, left, right), starts, strict=True))
        rows, columns, runs, depth, out_step = sizes
        memory = [_Memory(builder, v, columns if masked and v == vectors - 1 else None) for v in range(vectors)]

        # Rows past the edge repeat row 0, which costs less than a branch.
        kept = [builder.select(builder.icmp_signed("<", _INT(r), rows), _INT(r), _INT(0)) for r in range(height)]
        out_rows = [builder.gep(out, [builder.mul(row, out_step)]) for row in kept]
        left_rows = [builder.gep(left, [builder.mul(row, left_steps[2])]) for row in kept]
        places = product(range(height), range(vectors))
        sums = {place: cgutils.alloca_once_value(builder, _VECTOR(None)) for place in places}
        with builder.if_then(args[7]):
            for (r, v), total in sums.items():
                builder.store(memory[v].load(out_rows[r]), total)

        with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, depth) as term:
            left_at, right_at = (
                builder.add(builder.mul(run.index, steps[0]), builder.mul(term.index, steps[1]))
                for steps in (left_steps, right_steps)
            )
            factors = [memory[v].load(builder.gep(right, [right_at])) for v in range(vectors)]
            for (r, v), total in sums.items():
                weight = _spread(builder, builder.load(builder.gep(left_rows[r], [left_at])))
                name = f"llvm.fmuladd.v{LANES}f32"
                builder.store(_call(builder, name, _VECTOR, weight, factors[v], builder.load(total)), total)

        for (r, v), total in sums.items():
            memory[v].store(builder.load(total), out_rows[r])

    @intrinsic
    def block(
        _: Any, out: Any, left: Any, right: Any, starts: Any, left_steps: Any, right_steps: Any, sizes: Any, add: Any
    ) -> Any:
        steps = (numba.types.UniTuple(numba.int64, count) for count in (3, 3, 2, 5))
        return numba.void(out, left, right, *steps, numba.boolean), generate

    return block


_tall, _wide = _block(_TALL_ROWS, 2, False), _block(ROWS, 2, False)
_ragged, _narrow = _block(ROWS, 2, True), _block(_NARROW_ROWS, 1, True)


@inlined
def _height(rows: int, columns: int, is_dense: bool) -> int:
    """Of the next block, where so many rows and columns are left. Two short blocks beat a tall one and a stub."""
    if columns <= LANES:
        return _NARROW_ROWS
    return _TALL_ROWS if is_dense and columns >= COLUMNS and (rows > 2 * ROWS or rows == _TALL_ROWS) else ROWS


@numba.njit(cache=True)
def multiply(
    out: Any, left: Any, right: Any, starts: Any, left_steps: Any, right_steps: Any, sizes: Any, add: bool, spans: Any
) -> None:
    """out[i, j] = Σ left[run, term, i] · right[run, term, j], on top of ``out`` if ``add``.

    The three arrays are addressed flat, from ``starts``. ``left_steps`` gives the strides of run, term
    and i; ``right_steps`` those of run and term; j is contiguous. ``sizes`` counts i, j, run and term,
    and then gives i's stride in ``out``. ``spans`` may hold the range of terms that are not zero, for
    each ``ROWS`` of i and for each ``COLUMNS`` of j.
    """
    rows, columns, runs, depth, out_step = sizes
    first, last, is_dense = 0, depth, True
    if spans is not None:  # Along a band, a tall block would meet more zeros.
        is_dense = spans[0][0, 1] - spans[0][0, 0] == depth
    for column in range(0, columns, COLUMNS):
        row, width = 0, columns - column
        while row < rows:
            height = _height(rows - row, width, is_dense)
            if spans is not None:
                upper, lower, across = row // ROWS, (min(row + height, rows) - 1) // ROWS, column // COLUMNS
                first = max(min(spans[0][upper, 0], spans[0][lower, 0]), spans[1][across, 0])
                last = min(max(spans[0][upper, 1], spans[0][lower, 1]), spans[1][across, 1])
            left_at = starts[1] + row * left_steps[2] + first * left_steps[1]
            at = (starts[0] + row * out_step + column, left_at, starts[2] + first * right_steps[1] + column)
            block = (rows - row, width, runs, last - first, out_step)
            if width >= COLUMNS and height > ROWS:
                _tall(out, left, right, at, left_steps, right_steps, block, add)
            elif width >= COLUMNS:
                _wide(out, left, right, at, left_steps, right_steps, block, add)
            elif width > LANES:
                _ragged(out, left, right, at, left_steps, right_steps, block, add)
            else:
                _narrow(out, left, right, at, left_steps, right_steps, block, add)
            row += height


@numba.njit(cache=True)
def aligned_empty(size: int) -> np.ndarray:
    """Float32 entries that start on a cache line. NumPy's need not, and a vector across two lines loads slowly."""
    spare = np.empty(size + 16, np.float32)
    start = (64 - np.int64(spare.ctypes.data) % 64) // 4
    return spare[start : start + size]


@inlined
def parts(total: int, size: int) -> int:
    """How many parts of ``size`` cover ``total``."""
    return (total + size - 1) // size
