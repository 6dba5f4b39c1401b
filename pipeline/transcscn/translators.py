"""Translations between contrasts that need no aligned pair: by the intensities of the three tissues."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..anatomy.regions import BRAIN
from ..contrasts import DARK_TO_BRIGHT, SHARES
from ..volume import Volume
from .slicing import Example

_MOST_SESSIONS = 40
_PURE_FLUID = 0.03  # Most of the fluid's share is mixed with tissue; pure fluid lies at this quantile.
_OEDEMA_IN_FLAIR, _FLUID_IN_OEDEMA = 1.6, 0.3


@dataclass(frozen=True)
class Translator:
    """``apply`` goes from one side's images and region map to the other side's images.

    Training sees its results with ``noise``, which keeps a network from decoding their faintest traces of the
    original. ``blotches`` stand for the ways in which a real scan varies that the other contrast does not show.
    """

    apply: Callable[[Volume], np.ndarray]
    noise: float = 0.04
    blotches: bool = False
    knows_scalp: bool = True


def _tissue_levels(examples: Sequence[Example], channel: int, contrast: str) -> dict[str, float]:
    """Each tissue's typical intensity: the quantile at the middle of its share, in the contrast's order."""
    order = DARK_TO_BRIGHT[contrast]
    shares = np.array([SHARES[tissue] for tissue in order])
    middles = np.cumsum(shares) - shares / 2
    middles[order.index("CSF")] = _PURE_FLUID if order[0] == "CSF" else 1 - _PURE_FLUID
    stacks = (stack for example in examples if (stack := example.volume().data)[channel].any())
    found = [np.quantile(stack[channel, stack[-1] == BRAIN], middles) for stack in islice(stacks, _MOST_SESSIONS)]
    return dict(zip(order, np.median(found, axis=0).tolist(), strict=True))


def _mapped(image: np.ndarray, given: dict[str, float], wanted: list[dict[str, float]]) -> np.ndarray:
    """Send each tissue's intensity in an image to its intensity in each wanted contrast."""
    knots = list(given.values())
    values = [[levels[tissue] for tissue in given] for levels in wanted]
    if list(given) == list(DARK_TO_BRIGHT["FLAIR"]):  # What is far brighter than cortex there is oedema.
        knots.append(_OEDEMA_IN_FLAIR * given["GM"])
        for row, levels in zip(values, wanted, strict=True):
            row.append(levels["GM"] + _FLUID_IN_OEDEMA * (levels["CSF"] - levels["GM"]))
    return np.stack([np.interp(image, knots, row) for row in values])


def _tissue_map(given: list[dict[str, float]], wanted: list[dict[str, float]]) -> Translator:
    """It translates the first of a side's images that the session has."""

    def apply(side: Volume) -> np.ndarray:
        image, levels = next(pair for pair in zip(side.data, given, strict=False) if pair[0].any())
        return _mapped(image, levels, wanted)

    return Translator(apply, blotches=True, knows_scalp=False)


def tissue_translators(
    sources: Sequence[Example], targets: Sequence[Example], contrasts: Sequence[str]
) -> tuple[Translator, Translator]:
    """Forward and backward. The last of ``contrasts`` is the target."""
    given = [_tissue_levels(sources, *channel) for channel in enumerate(contrasts[:-1])]
    wanted = _tissue_levels(targets, 0, contrasts[-1])
    return _tissue_map(given, [wanted]), _tissue_map([wanted], given)
