"""Finding the initial momentum whose geodesic carries the template onto a subject."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import separable
from ..backend import Array, array_module, inner, like
from ..lbfgs import Objective, lbfgs
from ..primitives.interpolation import sample, slope
from ..primitives.products import along_axes, transposed
from ..volume import Volume, transform_points
from .settings import RegistrationSettings
from .shooting import Kernel, Pullback, Shooter
from .similarity import LocalCorrelation, SquaredDifference

type Warp = Callable[[Array], tuple[Array, Pullback]]

_EDGE_CONTRAST = 0.02  # The gradient, in brain means for each mm, below which the normal fades out.
_FIRST_STEP_MM = 1.0
_BARRIER = 20.0


@dataclass(frozen=True)
class Subject:
    """A brain of mean 1 with zeros around it, and the affine from the template's millimetres to its own."""

    image: Volume
    affine: np.ndarray


class Space:
    """A template at one resolution, with the coarser grid on which its geodesics run.

    A vector momentum is (3, ...) on that coarse grid. A scalar momentum is (1, ...) on the template's
    own, and multiplies the template's unit normal. The template's data gives the device and precision.
    """

    def __init__(self, template: Volume, settings: RegistrationSettings, shrink: int = 1) -> None:
        self.settings, self.xp = settings, array_module(template.data)
        self.template = template.resized(template.spacing * shrink)
        self.grid = template.resized(np.maximum(2 * template.spacing, settings.velocity_mm) * shrink)
        self.kernel = Kernel(self.grid, settings.kernel_mm, settings.kernel_order)
        self.shooter = Shooter(self.grid, self.kernel, settings.time_steps)
        splines = [separable.spline(*sizes) for sizes in zip(self.grid.shape, self.template.shape, strict=True)]
        self._splines = separable.placed(splines, template.data)
        self.scalar = settings.momentum == "scalar"
        self.momentum_grid = self.template if self.scalar else self.grid
        self.similarity = (
            LocalCorrelation(self.template, settings.window_mm)
            if settings.similarity == "correlation"
            else SquaredDifference(self.template)
        )
        edges = self.xp.stack(separable.gradient(self.template.data))
        edges /= like(self.template.spacing, edges).reshape(3, 1, 1, 1)
        self.normal = edges / self.xp.sqrt((edges * edges).sum(0) + _EDGE_CONTRAST**2)

    def zero(self) -> Array:
        return self.xp.zeros((1 if self.scalar else 3, *self.momentum_grid.shape), self.template.data.dtype)

    def refined(self, field: Array) -> Array:
        """From the coarse grid to the template's."""
        return along_axes(field, self._splines)

    def coarsened(self, field: Array) -> Array:
        """The adjoint of `refined`, scaled to give local means."""
        return along_axes(field, transposed(self._splines)) * (self.grid.data.size / self.template.data.size)

    def as_vector(self, momentum: Array) -> Array:
        return self.coarsened(momentum * self.normal) if self.scalar else momentum

    def displacement(self, momentum: Array) -> Volume:
        """φ(x) − x in RAS mm on the template's grid, where φ leads towards the subject."""
        nodes, _ = self.shooter.shoot(self.as_vector(momentum))
        linear = self.grid.affine * [1, 1, 1, 0]
        return self.template.holding(self.refined(transform_points(linear, nodes - self.shooter.identity)))

    def warper(self, subject: Subject) -> Warp:
        """A function from the ends of the geodesic to the subject in template space."""
        image = subject.image.holding(like(subject.image.data, self.template.data))
        image = image.padded().smoothed_for(float(self.template.spacing[0])).padded()
        to_voxels = np.linalg.solve(image.affine, subject.affine @ self.grid.affine)
        back = (to_voxels * [1, 1, 1, 0]).T

        def warp(nodes: Array) -> tuple[Array, Pullback]:
            points = self.refined(transform_points(to_voxels, nodes))

            def pullback(gradient: Array) -> Array:
                forces = along_axes(slope(image.data[None], points, gradient[None]), transposed(self._splines))
                return transform_points(back, forces)

            return sample(image.data[None], points)[0], pullback

        return warp

    def objective(self, subject: Subject) -> Objective:
        """Mismatch + regularisation · mean(m · K m) + the barrier against folds, as a function of m."""
        warp = self.warper(subject)
        weight = self.settings.regularisation / self.grid.data.size

        def evaluate(momentum: Array) -> tuple[float, Callable[[], Array]]:
            vector = self.as_vector(momentum)
            velocity = self.kernel(vector)
            nodes, from_nodes = self.shooter.shoot(vector)
            warped, from_warped = warp(nodes)
            mismatch, by_warped = self.similarity(warped)
            crowding, by_nodes = self.shooter.crowding(nodes)

            def gradient() -> Array:
                total = from_nodes(from_warped(by_warped()) + _BARRIER * by_nodes()) + 2 * weight * velocity
                if self.scalar:
                    share = self.grid.data.size / self.template.data.size
                    return (self.refined(total) * self.normal).sum(0, keepdims=True) * share
                return total

            return mismatch + weight * inner(vector, velocity) + _BARRIER * crowding, gradient

        return evaluate

    def whitened(self, field: Array, sign: int = 1) -> Array:
        """K^½ m for a vector momentum, whose plain norm is the geodesic's length; ``sign`` −1 undoes it."""
        return field if self.scalar else self.kernel(field, sign / 2)

    def optimise(self, subject: Subject, momentum: Array, iterations: int) -> Array:
        """Improve ``momentum`` by L-BFGS, in the whitened variable, where it converges far sooner."""
        objective = self.objective(subject)

        def whitened_objective(point: Array) -> tuple[float, Callable[[], Array]]:
            value, gradient = objective(self.whitened(point, -1))
            return value, lambda: self.whitened(gradient(), -1)

        return self.whitened(lbfgs(whitened_objective, self.whitened(momentum), iterations, _FIRST_STEP_MM)[0], -1)


class Registration:
    """Registers subjects to one template, coarse to fine. ``space`` is the finest level."""

    def __init__(self, template: Volume, settings: RegistrationSettings) -> None:
        self.settings = settings
        self.levels = [Space(template, settings, 2**level) for level in reversed(range(len(settings.iterations)))]
        self.space = self.levels[-1]

    def __call__(self, subject: Subject) -> Array:
        """The subject's initial momentum."""
        momentum = self.levels[0].zero()
        for space, iterations in zip(self.levels, self.settings.iterations, strict=True):
            momentum = space.optimise(subject, separable.resize(momentum, space.momentum_grid.shape), iterations)
        return momentum
