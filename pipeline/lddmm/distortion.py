"""What a geodesic pays for distorting the cells of its grid, beyond its energy.

The energy sees only the velocity's smoothness. It lets a cell be squeezed flat or drawn out wherever two brains'
folds disagree, and the least change in a scan moves those spots. These terms keep the determinant steady.
"""

from collections.abc import Callable

from .. import separable
from ..backend import Array, array_module, inner
from ..primitives.products import along_axes
from ..volume import Volume
from .matrices import cross
from .shooting import Differences

_CROWDED, _BARRIER = 0.4, 20.0
_SMALLEST_VOLUME = 0.2  # Below it, the barrier acts alone and the logarithm is left out.


class Distortion:
    """The mean over cells of two terms, with J = det Dφ.

    - A barrier against folds, (0.4 − J)₊².
    - ``evenness`` times the squared steps of log J to the next cells. A structure that is larger or smaller as a
      whole pays only at its rim.
    """

    def __init__(self, grid: Volume, evenness: float) -> None:
        self.edges = Differences(grid, separable.forward_difference)
        self.evenness = evenness

    def __call__(self, nodes: Array) -> tuple[float, Callable[[], Array]]:
        edges = self.edges.columns(nodes)
        cofactors = [cross(edges[axis - 2], edges[axis - 1]) for axis in range(3)]
        volume = (edges[0] * cofactors[0]).sum(0)
        shortfall = (_CROWDED - volume).clip(0, None)
        kept = volume.clip(_SMALLEST_VOLUME, None)
        logs = array_module(kept).log(kept)
        roughness = self.edges.adjoint(along_axes(logs, axis) for axis in self.edges.axes)

        def gradient() -> Array:
            by_volume = self.evenness * roughness / kept * (volume > _SMALLEST_VOLUME) - _BARRIER * shortfall
            return self.edges.adjoint(by_volume * cofactor for cofactor in cofactors) * (2 / volume.size)

        return (_BARRIER * inner(shortfall, shortfall) + self.evenness * inner(logs, roughness)) / volume.size, gradient
