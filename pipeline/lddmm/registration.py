"""Finding the initial momentum whose geodesic carries the template onto a subject."""

from collections.abc import Callable

import numpy as np

from ..backend import Array, Scalar, like
from ..lbfgs import Objective, lbfgs
from ..primitives.interpolation import sample, slope
from ..primitives.products import matmul
from ..primitives.vectors import add, add_scaled, dot
from ..volume import Volume, transform_points
from .settings import RegistrationSettings
from .shooting import Pullback
from .similarity import Similarity
from .space import Space
from .subject import Subject

_FIRST_STEP_MM = 1.0


class Match:
    """One subject, seen from one level of a template's space."""

    def __init__(self, space: Space, subject: Subject) -> None:
        self.space = space
        self.affine = subject.affine
        self.image = self._seen(subject.image.padded()).padded()
        self.weight = subject.weight and self._seen(subject.weight)
        to_voxels = self._to_voxels(self.image)
        self._linear, self._offset = (like(part, self.image.data) for part in (to_voxels[:3, :3], to_voxels[:3, 3:]))

    def _seen(self, volume: Volume) -> Volume:
        """On the space's device, and blurred to its resolution."""
        return volume.holding(like(volume.data, self.space.image.data)).smoothed_for(self.space.resolution_mm)

    def _to_voxels(self, volume: Volume) -> np.ndarray:
        return np.linalg.solve(volume.affine, self.affine @ self.space.grid.affine)

    def warp(self, nodes: Array) -> tuple[Array, Pullback]:
        """The subject in template space, given where the geodesic's nodes end; and the adjoint of that."""
        image, moved = self.image.data[None], matmul(self._linear, nodes.reshape(3, -1))
        moved += self._offset
        points = self.space.refined(moved.reshape(nodes.shape))

        def pullback(gradient: Array) -> Array:
            forces = self.space.gathered(slope(image, points, gradient[None]))
            return matmul(self._linear.T, forces.reshape(3, -1)).reshape(nodes.shape)

        return sample(image, points)[0], pullback

    def weight_at(self, nodes: Array) -> Array | None:
        """The subject's weight in template space."""
        if self.weight is None:
            return None
        points = self.space.refined(transform_points(self._to_voxels(self.weight), nodes))
        return self.weight.at(points, extend=True)

    def similarity(self, nodes: Array) -> Similarity:
        """The measure of mismatch, blind to where these ``nodes`` find no data in the subject."""
        weight = self.weight_at(nodes)
        return self.space.similarity if weight is None else self.space.weighted_similarity(weight)

    def objective(self, start: Array) -> Objective:
        """Mismatch + regularisation · mean(m · K m) + distortion, as a function of m.

        The weight stays where ``start`` puts it. If it moved too, a map would gain by hiding its misfits in a gap.
        """
        space = self.space
        similarity = space.similarity if self.weight is None else self.similarity(space.nodes(start))
        stiffness = space.settings.regularisation / space.grid.data.size

        def evaluate(momentum: Array) -> tuple[Scalar, Callable[[], Array]]:
            vector = space.as_vector(momentum)
            velocity = space.kernel(vector)
            nodes, from_nodes = space.shooter.shoot(vector)
            warped, from_warped = self.warp(nodes)
            mismatch, by_warped = similarity(warped)
            distortion, by_nodes = space.distortion(nodes)

            def gradient() -> Array:
                total = add_scaled(from_nodes(add(from_warped(by_warped()), by_nodes())), velocity, 2 * stiffness)
                if space.scalar:
                    share = space.grid.data.size / space.image.data.size
                    return (space.refined(total) * space.normal).sum(0, keepdims=True) * share
                return total

            return mismatch + stiffness * dot(vector, velocity) + distortion, gradient

        return evaluate

    def optimise(self, momentum: Array, iterations: int) -> Array:
        """Improve ``momentum`` by L-BFGS, in the whitened variable, where it converges far sooner."""
        if not iterations:
            return momentum
        objective, whitened = self.objective(momentum), self.space.whitened

        def whitened_objective(point: Array) -> tuple[Scalar, Callable[[], Array]]:
            value, gradient = objective(whitened(point, -1))
            return value, lambda: whitened(gradient(), -1)

        return whitened(lbfgs(whitened_objective, whitened(momentum), iterations, _FIRST_STEP_MM)[0], -1)


class Registration:
    """Registers subjects to one template, coarse to fine. Call it with a `Subject` for the initial momentum.

    Parameters
    ----------
    template : Volume
        A brain of mean 1 with zeros around it. Its data gives the device.
    settings : RegistrationSettings
        The model and the schedule.

    Examples
    --------
    >>> from sparsebrain.pipeline.volume import translation
    >>> ball = Volume(np.float32(np.linalg.norm(np.indices((24, 24, 24)) - 12, axis=0) < 8), np.diag([3.0, 3, 3, 1]))
    >>> register = Registration(ball, RegistrationSettings())
    >>> momentum = register(Subject(ball, translation([2, 0, 0])))
    >>> round(float(register.space.displacement(momentum).data[0, 4, 12, 12]))  # It undoes the shift.
    -2
    """

    def __init__(self, template: Volume, settings: RegistrationSettings) -> None:
        self.space = Space(template, settings)
        self.settings = self.space.settings

    def __call__(self, subject: Subject) -> Array:
        """The subject's initial momentum."""
        schedule = self.settings.iterations
        momentum = self.space.level(len(schedule) - 1).zero()
        for halvings, iterations in zip(reversed(range(len(schedule))), schedule, strict=True):
            space = self.space.level(halvings)
            momentum = space.resized(momentum)
            if iterations:
                momentum = Match(space, subject).optimise(momentum, iterations)
        return momentum
