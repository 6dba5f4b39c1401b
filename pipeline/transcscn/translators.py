"""Translations between contrasts that need no aligned pair: by the intensities of the three tissues."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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

    One that goes ``by_tissues`` knows nothing of the scalp, or of what a scan shows besides its tissues.
    """

    apply: Callable[[Volume], np.ndarray]
    by_tissues: bool = False


def _tissue_levels(examples: Sequence[Example], channel: int, contrast: str) -> dict[str, float]:
    """Each tissue's typical intensity: the quantile at the middle of its share, in the contrast's order."""
    order = DARK_TO_BRIGHT[contrast]
    shares = np.array([SHARES[tissue] for tissue in order])
    middles = np.cumsum(shares) - shares / 2
    middles[order.index("CSF")] = _PURE_FLUID if order[0] == "CSF" else 1 - _PURE_FLUID
    stacks = (example.volume().data for example in examples[:_MOST_SESSIONS])
    levels = np.median([np.quantile(stack[channel, stack[-1] == BRAIN], middles) for stack in stacks], axis=0)
    return dict(zip(order, levels.tolist(), strict=True))


def _tissue_map(given: dict[str, float], wanted: list[dict[str, float]]) -> Translator:
    """Send each tissue's intensity in the first image to its intensity in each wanted contrast."""
    knots = list(given.values())
    values = [[levels[tissue] for tissue in given] for levels in wanted]
    if list(given) == list(DARK_TO_BRIGHT["FLAIR"]):  # What is far brighter than cortex there is oedema.
        knots.append(_OEDEMA_IN_FLAIR * given["GM"])
        for row, levels in zip(values, wanted, strict=True):
            row.append(levels["GM"] + _FLUID_IN_OEDEMA * (levels["CSF"] - levels["GM"]))
    return Translator(lambda side: np.stack([np.interp(side.data[0], knots, row) for row in values]), by_tissues=True)


def tissue_translators(
    sources: Sequence[Example], targets: Sequence[Example], contrasts: Sequence[str]
) -> tuple[Translator, Translator]:
    """Forward and backward. The last of ``contrasts`` is the target."""
    given = [_tissue_levels(sources, *channel) for channel in enumerate(contrasts[:-1])]
    wanted = _tissue_levels(targets, 0, contrasts[-1])
    return _tissue_map(given[0], [wanted]), _tissue_map(wanted, given)
