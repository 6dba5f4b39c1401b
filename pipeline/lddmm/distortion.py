"""What a geodesic pays for distorting the cells of its grid, beyond its energy.

The energy sees only the velocity's smoothness. It lets a cell be squeezed flat or drawn out wherever two brains'
folds disagree, and the least change in a scan moves those spots. These terms keep the determinant steady.
"""

from collections.abc import Callable

import numpy as np

from .. import separable
from ..backend import Array, Scalar, elementwise
from ..primitives.products import along_axes
from ..primitives.vectors import dot
from ..volume import Volume
from .matrices import determinant, determinant_adjoint
from .shooting import Differences

_CROWDED, _BARRIER = 0.4, 20.0
_SMALLEST_VOLUME = 0.2  # Below it, the barrier acts alone and the logarithm is left out.


@elementwise
def _terms(volume: Array, crowded: Scalar, smallest: Scalar) -> tuple[Array, Array]:
    """How far each cell falls short of ``crowded``, and its volume where the logarithm is taken."""
    return np.maximum(volume, crowded) - volume, np.maximum(volume, smallest)


@elementwise
def _by_volume(
    roughness: Array, kept: Array, shortfall: Array, evenness: Scalar, barrier: Scalar, smallest: Scalar
) -> Array:
    return evenness * roughness / kept * (kept > smallest) - barrier * shortfall


class Distortion:
    """The mean over cells of two terms, with J = det Dφ.

    - A barrier against folds, (0.4 − J)₊².
    - ``evenness`` times the squared steps of log J to the next cells. A structure that is larger or smaller as a
      whole pays only at its rim.
    """

    def __init__(self, grid: Volume, evenness: float) -> None:
        self.edges = Differences(grid, separable.forward_difference)
        self.evenness = evenness

    def __call__(self, nodes: Array) -> tuple[Scalar, Callable[[], Array]]:
        edges = self.edges.columns(nodes)
        shortfall, kept = _terms(determinant(edges), _CROWDED, _SMALLEST_VOLUME)
        logs = np.log(kept)
        roughness = self.edges.adjoint(along_axes(logs, axis) for axis in self.edges.axes)
        evenness, barrier = self.evenness / logs.size, _BARRIER / logs.size

        def gradient() -> Array:
            by_volume = _by_volume(roughness, kept, shortfall, 2 * evenness, 2 * barrier, _SMALLEST_VOLUME)
            return self.edges.adjoint(determinant_adjoint(edges, by_volume))

        return barrier * dot(shortfall, shortfall) + evenness * dot(logs, roughness), gradient
