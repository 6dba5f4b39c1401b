"""Geodesic shooting: from an initial momentum to a diffeomorphism, and gradients back again.

A particle starts on each node of a coarse grid in template space, with momentum m₀. Along a geodesic it
carries Dφ⁻ᵀ m₀, and all move with the velocity K m, where m is their momentum spread onto the grid.
That is EPDiff in Lagrangian form. It yields φ, template to subject, with no map to invert or compose.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np
from scipy.fft import dct

from .. import separable
from ..backend import Array, inner, like
from ..primitives.interpolation import sample, slope, splat
from ..primitives.products import along_axes, transposed
from ..primitives.vectors import add, add_scaled, times
from ..volume import Volume, voxel_indices
from .matrices import solve

type Pullback = Callable[[Array], Array]

_WIDER = 3  # How many times as long the kernel's wide part is.

# Dφ⁻ᵀ grows without bound as a cell flattens, and the momentum then flattens it further. So growth stops here.
_FLATTEST = 0.25


class Kernel:
    """K = (1 − length² ∇²)^−order, plus ``wide_share`` of a wider one like it; applied by cosine transforms."""

    def __init__(self, grid: Volume, length_mm: float, order: int, wide_share: float) -> None:
        bases = [dct(np.eye(size), axis=0, norm="ortho") if size > 1 else None for size in grid.shape]
        self.bases = separable.placed(bases, grid.data)
        waves = [
            (2 - 2 * np.cos(np.pi * np.arange(size) / size)) / step**2
            for size, step in zip(grid.shape, grid.spacing, strict=True)
        ]
        laplacian = reduce(np.add.outer, waves)
        narrow, wide = ((1 + length**2 * laplacian) ** -order for length in (length_mm, _WIDER * length_mm))
        self.spectrum = like(narrow + wide_share * wide, grid.data)
        self._powers = {1.0: self.spectrum}

    def filtered(self, field: Array, gain: Array) -> Array:
        """With each cosine wave multiplied by its ``gain``."""
        return along_axes(times(along_axes(field, self.bases), gain), transposed(self.bases))

    def __call__(self, field: Array, power: float = 1) -> Array:
        if power not in self._powers:
            self._powers[power] = self.spectrum**power
        return self.filtered(field, self._powers[power])


class Differences:
    """Dφ by finite differences of the nodes, under a ``rule`` of `separable`. Across one slice, φ is the identity."""

    def __init__(self, grid: Volume, rule: Callable[[int], np.ndarray]) -> None:
        self.shape = grid.shape
        self.axes = [
            separable.placed([rule(size), *[None] * (2 - axis)], grid.data) for axis, size in enumerate(self.shape)
        ]

    def columns(self, nodes: Array) -> list[Array]:
        columns = [along_axes(nodes, difference) for difference in self.axes]
        for axis, size in enumerate(self.shape):
            if size == 1:
                columns[axis][axis] = 1
        return columns

    def adjoint(self, columns: Iterable[Array]) -> Array:
        return add(*(along_axes(column, transposed(axis)) for column, axis in zip(columns, self.axes, strict=True)))


class Shooter:
    """Shoots on ``grid``, whose data gives the device and precision.

    Momenta are (3, x, y, z) along the grid's axes, such that K m is a velocity in mm.
    """

    def __init__(self, grid: Volume, kernel: Kernel, steps: int) -> None:
        self.grid, self.kernel, self.steps = grid, kernel, steps
        self.identity = voxel_indices(grid.shape, grid.data)
        self.spacing = like(grid.spacing, grid.data).reshape(3, 1, 1, 1)
        self.derivatives = Differences(grid, separable.derivative)
        self._gain = kernel.spectrum / self.spacing**2

    def _flow(self, field: Array) -> Array:
        """K, between momenta and velocities that are both counted in voxels."""
        return self.kernel.filtered(field, self._gain)

    def _carried(self, nodes: Array, momentum: Array) -> tuple[list[Array], Array]:
        """The columns of Dφ, and the particles' momenta Dφ⁻ᵀ m₀."""
        columns = self.derivatives.columns(nodes)
        return columns, solve(columns, momentum, _FLATTEST)

    def _velocity(self, nodes: Array, momentum: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """The particles' velocities, and the adjoint with respect to both arguments."""
        columns, carried = self._carried(nodes, momentum)
        field = self._flow(splat(carried, nodes, self.grid.shape))

        def pullback(gradient: Array) -> tuple[Array, Array]:
            dual = self._flow(splat(gradient, nodes, self.grid.shape))
            rows = [[column[i] for column in columns] for i in range(3)]
            by_momentum = solve(rows, sample(dual, nodes), _FLATTEST)
            moved = add(slope(field, nodes, gradient), slope(dual, nodes, carried))
            turned = self.derivatives.adjoint(times(carried, share) for share in by_momentum)
            return add_scaled(moved, turned, -1), by_momentum

        return sample(field, nodes), pullback

    def _first_velocity(self, momentum: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """`_velocity` while the particles still lie on the nodes, where nothing needs carrying or spreading."""
        return self._flow(momentum), lambda gradient: (None, self._flow(gradient))

    def shoot(self, momentum: Array, time: float = 1.0) -> tuple[Array, Pullback]:
        """Where the nodes end, in voxels of the grid, by the midpoint rule; and the exact adjoint of that."""
        nodes = self.identity
        momentum = momentum * self.spacing
        dt = time / self.steps
        stages = []
        for step in range(self.steps):
            first, from_first = self._velocity(nodes, momentum) if step else self._first_velocity(momentum)
            second, from_second = self._velocity(add_scaled(nodes, first, dt / 2), momentum)
            nodes = add_scaled(nodes, second, dt)
            stages.append((from_first, from_second))

        def pullback(gradient: Array) -> Array:
            shares = []
            for from_first, from_second in reversed(stages):
                by_middle, late = from_second(dt * gradient)
                by_start, early = from_first(dt / 2 * by_middle)
                shares += [early, late]
                if by_start is not None:
                    gradient = add(gradient, by_middle, by_start)
            return add(*shares) * self.spacing

        return nodes, pullback

    def energy(self, momentum: Array, time: float) -> float:
        """⟨m, K m⟩ at ``time`` along the geodesic. In exact arithmetic it is constant."""
        nodes, _ = self.shoot(momentum, time)
        spread = splat(self._carried(nodes, momentum * self.spacing)[1], nodes, self.grid.shape)
        return inner(spread, self._flow(spread))
