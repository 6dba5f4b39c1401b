"""Geodesic shooting: from an initial momentum to a diffeomorphism, and gradients back again.

A particle starts on each node of a coarse grid in template space, with momentum m₀. Along a geodesic it
carries Dφ⁻ᵀ m₀, and all move with the velocity K m, where m is their momentum spread onto the grid.
That is EPDiff in Lagrangian form. It yields φ, template to subject, with no map to invert or compose.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.fft import dct

from .. import separable
from ..backend import Array, array_module, elementwise, inner, like
from ..primitives.interpolation import sample, slope, splat
from ..primitives.products import along_axes, transposed
from ..volume import Volume, voxel_indices

type Pullback = Callable[[Array], Array]

_CROWDED = 0.4
_FLATTEST = 0.02  # A smaller determinant is a fold, and must not overflow before it can be reported.


class Kernel:
    """K = (1 − length² ∇²)^−order, applied by cosine transforms."""

    def __init__(self, grid: Volume, length_mm: float, order: int) -> None:
        bases = [dct(np.eye(size), axis=0, norm="ortho") if size > 1 else None for size in grid.shape]
        self.bases = separable.placed(bases, grid.data)
        waves = [
            (2 - 2 * np.cos(np.pi * np.arange(size) / size)) / step**2
            for size, step in zip(grid.shape, grid.spacing, strict=True)
        ]
        self.spectrum = like((1 + length_mm**2 * reduce(np.add.outer, waves)) ** -order, grid.data)

    def __call__(self, field: Array, power: float = 1) -> Array:
        coefficients = along_axes(field, self.bases)
        gain = self.spectrum if power == 1 else self.spectrum**power
        return along_axes(coefficients * gain, transposed(self.bases))


@elementwise
def _solve(
    a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array, h: Array, i: Array,
    x: Array, y: Array, z: Array, floor: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Cramer's rule for the matrix with rows (a b c), (d e f), (g h i), at every voxel."""
    p, q, r = e * i - f * h, f * g - d * i, d * h - e * g
    size = a * p + b * q + c * r
    size = size * (size >= floor) + floor * (size < floor)
    return (
        (p * x + (c * h - b * i) * y + (b * f - c * e) * z) / size,
        (q * x + (a * i - c * g) * y + (c * d - a * f) * z) / size,
        (r * x + (b * g - a * h) * y + (a * e - b * d) * z) / size,
    )


def _solve_rows(rows: list[Array] | list[list[Array]], right: Array) -> Array:
    entries = [entry.ravel() for row in rows for entry in row]
    solution = _solve(*entries, *right.reshape(3, -1), right.dtype.type(_FLATTEST))
    return array_module(right).stack(solution).reshape(right.shape)


def _cross(first: Array, second: Array) -> Array:
    return array_module(first).stack([first[i - 2] * second[i - 1] - first[i - 1] * second[i - 2] for i in range(3)])


class Shooter:
    """Shoots on ``grid``, whose data gives the device and precision.

    Momenta are (3, x, y, z) along the grid's axes, such that K m is a velocity in mm.
    """

    def __init__(self, grid: Volume, kernel: Kernel, steps: int) -> None:
        self.grid, self.kernel, self.steps = grid, kernel, steps
        self.identity = voxel_indices(grid.shape, grid.data)
        self.spacing = like(grid.spacing, grid.data).reshape(3, 1, 1, 1)
        self.derivatives, self.edges = (
            [separable.placed([rule(size), *[None] * (2 - axis)], grid.data) for axis, size in enumerate(grid.shape)]
            for rule in (separable.derivative, separable.forward_difference)
        )

    def _flow(self, field: Array) -> Array:
        """K, between momenta and velocities that are both counted in voxels."""
        return self.kernel(field) / self.spacing**2

    def _columns(self, nodes: Array, differences: list[list[Array]]) -> list[Array]:
        """Dφ by finite differences. Across a single slice, φ is the identity."""
        columns = [along_axes(nodes, difference) for difference in differences]
        for axis, size in enumerate(self.grid.shape):
            if size == 1:
                columns[axis][axis] = 1
        return columns

    def _carried(self, nodes: Array, momentum: Array) -> tuple[list[Array], Array]:
        """The columns of Dφ, and the particles' momenta Dφ⁻ᵀ m₀."""
        columns = self._columns(nodes, self.derivatives)
        return columns, _solve_rows(columns, momentum)

    def _velocity(self, nodes: Array, momentum: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """The particles' velocities, and the adjoint with respect to both arguments."""
        columns, carried = self._carried(nodes, momentum)
        field = self._flow(splat(carried, nodes, self.grid.shape))

        def pullback(gradient: Array) -> tuple[Array, Array]:
            dual = self._flow(splat(gradient, nodes, self.grid.shape))
            by_momentum = _solve_rows([[column[i] for column in columns] for i in range(3)], sample(dual, nodes))
            by_nodes = slope(field, nodes, gradient) + slope(dual, nodes, carried)
            for share, derivative in zip(by_momentum, self.derivatives, strict=True):
                by_nodes -= along_axes(carried * share, transposed(derivative))
            return by_nodes, by_momentum

        return sample(field, nodes), pullback

    def shoot(self, momentum: Array, time: float = 1.0) -> tuple[Array, Pullback]:
        """Where the nodes end, in voxels of the grid, by the midpoint rule; and the exact adjoint of that."""
        nodes = self.identity
        momentum = momentum * self.spacing
        dt = time / self.steps
        stages = []
        for _ in range(self.steps):
            first, from_first = self._velocity(nodes, momentum)
            second, from_second = self._velocity(nodes + dt / 2 * first, momentum)
            nodes = nodes + dt * second
            stages.append((from_first, from_second))

        def pullback(gradient: Array) -> Array:
            total = 0
            for from_first, from_second in reversed(stages):
                by_middle, late = from_second(dt * gradient)
                by_start, early = from_first(dt / 2 * by_middle)
                gradient = gradient + by_middle + by_start
                total = total + early + late
            return total * self.spacing

        return nodes, pullback

    def crowding(self, nodes: Array) -> tuple[float, Callable[[], Array]]:
        """A barrier against folds that the grid is too coarse to rule out: mean((limit − det Dφ)₊²)."""
        edges = self._columns(nodes, self.edges)
        cofactors = [_cross(edges[axis - 2], edges[axis - 1]) for axis in range(3)]
        shortfall = (_CROWDED - (edges[0] * cofactors[0]).sum(0)).clip(0, None)

        def gradient() -> Array:
            share = shortfall * (-2 / shortfall.size)
            return sum(along_axes(share * c, transposed(e)) for c, e in zip(cofactors, self.edges, strict=True))

        return inner(shortfall, shortfall) / shortfall.size, gradient

    def energy(self, momentum: Array, time: float) -> float:
        """⟨m, K m⟩ at ``time`` along the geodesic. In exact arithmetic it is constant."""
        nodes, _ = self.shoot(momentum, time)
        spread = splat(self._carried(nodes, momentum * self.spacing)[1], nodes, self.grid.shape)
        return inner(spread, self._flow(spread))
