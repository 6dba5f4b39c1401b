"""A trained network that knows its sources by name, so that it can serve other tasks than its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..looks import FOREIGN
from ..volume import Volume
from .inference import apply_network, on_own_grid
from .network import Weights
from .settings import SynthesisSettings
from .sharing import with_sources

SKETCH = "sketch"
"""The source that is no scan: the tissues that the anatomy model finds in the first one."""

_FAMILIAR = 2.5  # Four in five of a scanner's patients are less foreign to the others than this.
_GENERAL_SHARE = 0.5
_WIDENING = 1.4


@dataclass(frozen=True)
class Synthesizer:
    weights: Weights
    sources: tuple[str, ...]
    settings: SynthesisSettings
    pixel_mm: float

    def taking(self, contrasts: Sequence[str]) -> Weights:
        """Its weights, for these sources in this order."""
        return with_sources(self.weights, self.sources, contrasts, self.settings)

    def apply(self, stack: Volume, contrasts: Sequence[str], device: str, with_errors: bool = False) -> np.ndarray:
        """As `apply_network`, to images of these contrasts and their region map, at any resolution."""
        *images, region = stack.data
        make = partial(
            apply_network, self.taking(contrasts), settings=self.settings, device=device, with_errors=with_errors
        )
        return on_own_grid([stack.holding(image) for image in images], region, self.pixel_mm, make).data


def _strength(foreignness: float) -> float:
    return min((foreignness - _FAMILIAR) / (FOREIGN - _FAMILIAR), 1) if foreignness > _FAMILIAR else 0


def hedged(
    own: Synthesizer,
    general: Synthesizer | None,
    stack: Volume,
    contrasts: Sequence[str],
    foreignness: float,
    device: str = "cpu",
    with_errors: bool = True,
    inherited: float = 0,
) -> np.ndarray:
    """What a study's ``own`` network makes of a stack, and its expected errors.

    As the scans get foreign the errors widen, and the ``general`` network is given a say, since it errs in other
    ways. Both begin before the flag, and are at their full size there. A network that was adapted without
    pairs has ``inherited`` its study's foreignness to its start, and gives at least the say that goes with that.
    """
    made = own.apply(stack, contrasts, device, with_errors)
    say = _GENERAL_SHARE * max(_strength(foreignness), _strength(inherited))
    if say and general and {*contrasts} <= {*general.sources, SKETCH}:
        made += say * (general.apply(stack, contrasts, device, with_errors) - made)
    made[1:] *= _WIDENING ** _strength(foreignness)
    return made
