"""A template at one level of detail: its grids, its kernel, and the maps that momenta make on them."""

from functools import cached_property

import numpy as np

from .. import separable
from ..backend import Array, array_module, like
from ..primitives.products import along_axes, transposed
from ..volume import Volume, transform_points
from .distortion import Distortion
from .folds import unfolded
from .settings import RegistrationSettings
from .shooting import Kernel, Shooter
from .similarity import LocalCorrelation, Similarity, SquaredDifference

_EDGE_CONTRAST = 0.02  # The gradient, in brain means for each mm, below which the normal fades out.


def _splines(coarse: Volume, fine: Volume) -> list[Array | None]:
    matrices = [separable.spline(*sizes) for sizes in zip(coarse.shape, fine.shape, strict=True)]
    return separable.placed(matrices, fine.data)


class Space:
    """Where subjects are compared with a template, and where their geodesics run.

    Parameters
    ----------
    template : Volume
        A brain of mean 1 with zeros around it. Its data gives the device and the precision.
    settings : RegistrationSettings
        Lengths left at 0 follow the template's voxel.
    shrink : int
        How many times coarser than the finest this level is.

    Attributes
    ----------
    image : Volume
        The template as this level sees it, with the detail of voxels ``resolution_mm`` wide.
    grid : Volume
        The coarser grid of the velocities. A vector momentum is (3, x, y, z) on it. A scalar momentum
        is (1, x, y, z) on ``image``'s grid, and multiplies the template's unit normal.
    """

    def __init__(self, template: Volume, settings: RegistrationSettings, shrink: int = 1) -> None:
        settings = settings.at_voxel(float(template.spacing[0]))
        self.template, self.settings, self.shrink = template, settings, shrink
        self.xp = array_module(template.data)
        spacing = np.maximum(template.spacing, settings.matching_mm) * shrink
        blurred = settings.blur * (spacing[0] if shrink > 1 else settings.matching_mm)
        self.resolution_mm = float(max(spacing[0], blurred))
        # Resizing blurs by itself, as far as the spacing needs.
        extra = separable.antialiasing(self.resolution_mm / spacing[0]) * spacing / template.spacing
        self.image = template.holding(separable.smooth(template.data, extra)).resized(spacing)
        self.grid = template.resized(np.maximum(2 * template.spacing, settings.velocity_mm) * shrink)
        self.kernel = Kernel(self.grid, settings.kernel_mm, settings.kernel_order, settings.wide_share)
        self.shooter = Shooter(self.grid, self.kernel, settings.time_steps)
        self.distortion = Distortion(self.grid, settings.evenness)
        self._splines = _splines(self.grid, self.image)
        self.scalar = settings.momentum == "scalar"
        self.momentum_grid = self.image if self.scalar else self.grid

    @cached_property
    def _coarser(self) -> Space:
        return Space(self.template, self.settings, 2 * self.shrink)

    def level(self, halvings: int) -> Space:
        """The space whose resolution is this one's, halved so many times."""
        return self._coarser.level(halvings - 1) if halvings else self

    @cached_property
    def normal(self) -> Array:
        """The direction of the template's gradient, fading to zero where it is flat."""
        edges = self.xp.stack(separable.gradient(self.image.data))
        edges /= like(self.image.spacing, edges).reshape(3, 1, 1, 1)
        return edges / self.xp.sqrt((edges * edges).sum(0) + _EDGE_CONTRAST**2)

    def weighted_similarity(self, weight: Array | None) -> Similarity:
        """The measure of mismatch, with each voxel of ``image`` counting by its ``weight``."""
        if self.settings.similarity == "correlation":
            return LocalCorrelation(self.image, self.settings.window_mm, self.settings.noise, weight)
        return SquaredDifference(self.image, weight)

    @cached_property
    def similarity(self) -> Similarity:
        return self.weighted_similarity(None)

    def zero(self) -> Array:
        """The momentum that moves nothing."""
        return self.xp.zeros((1 if self.scalar else 3, *self.momentum_grid.shape), self.template.data.dtype)

    def resized(self, momentum: Array) -> Array:
        """Another level's momentum on this one's grid."""
        return separable.resize(momentum, self.momentum_grid.shape)

    def refined(self, field: Array) -> Array:
        """From ``grid`` to ``image``'s grid."""
        return along_axes(field, self._splines)

    def gathered(self, field: Array) -> Array:
        """The adjoint of `refined`."""
        return along_axes(field, transposed(self._splines))

    def coarsened(self, field: Array) -> Array:
        """`gathered`, scaled to give local means."""
        return self.gathered(field) * (self.grid.data.size / self.image.data.size)

    def as_vector(self, momentum: Array) -> Array:
        return self.coarsened(momentum * self.normal) if self.scalar else momentum

    def whitened(self, field: Array, sign: int = 1) -> Array:
        """K^½ m for a vector momentum, whose plain norm is the geodesic's length; ``sign`` −1 undoes it."""
        return field if self.scalar else self.kernel(field, sign / 2)

    def nodes(self, momentum: Array) -> Array:
        """Where the geodesic takes each node of ``grid``, in its voxels."""
        return self.shooter.shoot(self.as_vector(momentum))[0]

    def displacement(self, momentum: Array) -> Volume:
        """φ(x) − x in RAS mm on the template's grid, where φ leads towards the subject. It never folds."""
        moves = transform_points(self.grid.affine * [1, 1, 1, 0], self.nodes(momentum) - self.shooter.identity)
        return unfolded(self.template.holding(along_axes(moves, _splines(self.grid, self.template))))
