"""A 3×3 matrix at every voxel, given as three vector fields (3, ...)."""

from collections.abc import Sequence

from ..backend import Array, array_module, elementwise, elementwise_stack


@elementwise
def _determinant(a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array, h: Array, i: Array) -> Array:
    return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)


@elementwise_stack
def _solve(
    a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array, h: Array, i: Array,
    x: Array, y: Array, z: Array, floor: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Cramer's rule for the matrix with rows (a b c), (d e f), (g h i)."""
    p, q, r = e * i - f * h, f * g - d * i, d * h - e * g
    size = a * p + b * q + c * r
    size = size * (size >= floor) + floor * (size < floor)
    return (
        (p * x + (c * h - b * i) * y + (b * f - c * e) * z) / size,
        (q * x + (a * i - c * g) * y + (c * d - a * f) * z) / size,
        (r * x + (b * g - a * h) * y + (a * e - b * d) * z) / size,
    )


@elementwise_stack
def _scaled_cofactors(
    a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array, h: Array, i: Array, scale: Array
) -> tuple[Array, ...]:
    return (
        scale * (e * i - f * h), scale * (f * g - d * i), scale * (d * h - e * g),
        scale * (c * h - b * i), scale * (a * i - c * g), scale * (b * g - a * h),
        scale * (b * f - c * e), scale * (c * d - a * f), scale * (a * e - b * d),
    )  # fmt: skip


def _entries(rows: Sequence[Array]) -> list[Array]:
    return [entry for row in rows for entry in row]


def determinant(rows: Sequence[Array]) -> Array:
    return _determinant(*_entries(rows))


def determinant_adjoint(rows: Sequence[Array], gradient: Array) -> Array:
    """The gradient of ⟨determinant(rows), gradient⟩ with respect to each row."""
    return _scaled_cofactors(*_entries(rows), gradient).reshape(3, 3, *gradient.shape)


def solve(rows: Sequence[Array], right: Array, flattest: float) -> Array:
    """The vectors that the matrices turn into ``right``. A determinant under ``flattest`` counts as that."""
    return _solve(*_entries(rows), *right, flattest)


def cross(first: Array, second: Array) -> Array:
    return array_module(first).stack([first[i - 2] * second[i - 1] - first[i - 1] * second[i - 2] for i in range(3)])
