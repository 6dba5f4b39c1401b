"""A block of a matrix product, held in vector registers: the inner loop of every CPU convolution.

Numba's loop vectoriser does not keep a block of sums in registers, so the block is spelt out as
LLVM vector operations. LLVM maps them to AVX-512, AVX2 or NEON.
"""

from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..backend import inlined

_FEATURES = binding.get_host_cpu_features()
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
ROWS = 4 if LANES == 8 else 8  # AVX has 16 registers, the others 32.
COLUMNS = 2 * LANES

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
    """Vector loads and stores, of the lanes in ``mask`` if there is one."""

    def __init__(self, builder: Any, mask: Any) -> None:
        self.builder, self.mask = builder, mask

    def address(self, base: Any, vector: int) -> Any:
        return self.builder.bitcast(self.builder.gep(base, [_INT(vector * LANES)]), _VECTOR.as_pointer())

    def load(self, base: Any, vector: int) -> Any:
        address = self.address(base, vector)
        if self.mask is None:
            return self.builder.load(address, align=4)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call(self.builder, name, _VECTOR, address, _LANE(4), self.mask, _VECTOR(None))

    def store(self, value: Any, base: Any, vector: int) -> None:
        address = self.address(base, vector)
        if self.mask is None:
            self.builder.store(value, address, align=4)
        else:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            _call(self.builder, name, ir.VoidType(), value, address, _LANE(4), self.mask)


def _block(vectors: int, masked: bool) -> Any:
    """The intrinsic for a block of ``ROWS`` rows and ``vectors`` vectors."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, left, right = (context.make_array(signature.args[i])(context, builder, args[i]).data for i in range(3))
        starts, left_steps, right_steps, sizes = (cgutils.unpack_tuple(builder, arg) for arg in args[3:7])
        out, left, right = (builder.gep(base, [at]) for base, at in zip((out, left, right), starts, strict=True))
        rows, columns, runs, depth, out_step = sizes
        lanes = ir.VectorType(_INT, LANES)(list(range(LANES)))
        memory = _Memory(builder, builder.icmp_signed("<", lanes, _spread(builder, columns)) if masked else None)

        # Rows past the edge repeat row 0, which costs less than a branch.
        kept = [builder.select(builder.icmp_signed("<", _INT(r), rows), _INT(r), _INT(0)) for r in range(ROWS)]
        out_rows = [builder.gep(out, [builder.mul(row, out_step)]) for row in kept]
        left_rows = [builder.gep(left, [builder.mul(row, left_steps[2])]) for row in kept]
        sums = {(r, v): cgutils.alloca_once_value(builder, _VECTOR(None)) for r in range(ROWS) for v in range(vectors)}
        with builder.if_then(args[7]):
            for (r, v), total in sums.items():
                builder.store(memory.load(out_rows[r], v), total)

        with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, depth) as term:
            left_at, right_at = (
                builder.add(builder.mul(run.index, steps[0]), builder.mul(term.index, steps[1]))
                for steps in (left_steps, right_steps)
            )
            factors = [memory.load(builder.gep(right, [right_at]), v) for v in range(vectors)]
            for (r, v), total in sums.items():
                weight = _spread(builder, builder.load(builder.gep(left_rows[r], [left_at])))
                name = f"llvm.fmuladd.v{LANES}f32"
                builder.store(_call(builder, name, _VECTOR, weight, factors[v], builder.load(total)), total)

        for (r, v), total in sums.items():
            memory.store(builder.load(total), out_rows[r], v)

    @intrinsic
    def block(
        _: Any, out: Any, left: Any, right: Any, starts: Any, left_steps: Any, right_steps: Any, sizes: Any, add: Any
    ) -> Any:
        steps = (numba.types.UniTuple(numba.int64, count) for count in (3, 3, 2, 5))
        return numba.void(out, left, right, *steps, numba.boolean), generate

    return block


_wide, _narrow, _ragged = _block(2, False), _block(1, False), _block(1, True)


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
    column, first, last = 0, 0, depth
    while column < columns:
        width = columns - column
        for row in range(0, rows, ROWS):
            if spans is not None:
                first = max(spans[0][row // ROWS, 0], spans[1][column // COLUMNS, 0])
                last = min(spans[0][row // ROWS, 1], spans[1][column // COLUMNS, 1])
            left_at = starts[1] + row * left_steps[2] + first * left_steps[1]
            at = (starts[0] + row * out_step + column, left_at, starts[2] + first * right_steps[1] + column)
            block = (rows - row, width, runs, last - first, out_step)
            if width >= COLUMNS:
                _wide(out, left, right, at, left_steps, right_steps, block, add)
            elif width >= LANES:
                _narrow(out, left, right, at, left_steps, right_steps, block, add)
            else:
                _ragged(out, left, right, at, left_steps, right_steps, block, add)
        column += COLUMNS if width >= COLUMNS else LANES


@inlined
def parts(total: int, size: int) -> int:
    """How many parts of ``size`` cover ``total``."""
    return (total + size - 1) // size
