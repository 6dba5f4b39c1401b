"""How a scanner draws a contrast: its tissues' levels, and its texture. And undoing the levels."""

from collections.abc import Mapping, Sequence
from itertools import compress
from math import ceil

import numpy as np

from . import separable
from .contrasts import TISSUES
from .volume import Volume, bounding_box

type Looks = Mapping[str, float]
"""The level of each of `TISSUES` in the scan's units, and its texture. A single slice has none."""

type Known = Mapping[str, Sequence[Looks]]
"""The looks of a study's scans, by contrast."""

STANDARD = {
    "T1w": {"CSF": 0.3, "GM": 1.0, "WM": 1.26},
    "T2w": {"WM": 0.77, "GM": 1.0, "CSF": 2.1},
    "PDw": {"WM": 0.87, "GM": 1.07},  # Its fluid is darker than cortex on one scanner, and brighter on the next.
    "FLAIR": {"CSF": 0.25, "WM": 0.97, "GM": 1.12},
}
"""The levels at which networks see and make each contrast, from dark to bright. Stored models rely on them."""

FOREIGN = 4.0
"""The `foreignness` above which a session is flagged."""

# Deviations among the patients of one scanner, of the logarithms of: GM over WM, fluid over both, and `_TEXTURE`.
_SPREADS = {
    "T1w": (0.02, 0.06, 0.14, 0.1, 0.05, 0.03, 0.04),
    "T2w": (0.06, 0.15, 0.14, 0.1, 0.04, 0.03, 0.04),
    "PDw": (0.06, 0.15, 0.14, 0.1, 0.04, 0.03, 0.04),  # Not measured: those of T2w.
    "FLAIR": (0.05, 0.2, 0.22, 0.11, 0.08, 0.04, 0.065),
}
_TEXTURE = ("grain", "crispness", "sharpness", "slant", "thinness")
_PURE = 0.7
_MOST_STRETCH = 2.5  # A faint or reversed step between two tissues is not blown up further.
_FAR = 100.0
_MOST_KNOWN = 200


def measure_looks(image: Volume, tissues: np.ndarray, contrast: str) -> dict[str, float]:
    """Of a corrected scan, given the fractions of GM, WM and CSF on its grid."""
    box = bounding_box(tissues.sum(0) > 0.5)
    image, tissues = image.cropped(box), tissues[:, *box]
    pure = {}
    for name, share in zip(TISSUES, tissues * (image.data > 0), strict=True):
        pure[name] = share >= _PURE * share.max()
    looks = {name: float(np.median(image.data[pure[name]])) for name in ("GM", "WM")}
    looks["CSF"] = float(np.quantile(image.data[pure["CSF"]], 0.8 if contrast == "T2w" else 0.35))  # The purer part.
    return looks | _texture(image.holding(standardised(image.data, looks, contrast)), tissues)


def _texture(image: Volume, tissues: np.ndarray) -> dict[str, float]:
    """Sizes of detail, away from the brain's rim. They tell of voxels, filters and noise rather than of the person."""
    inside = separable.smooth(tissues.sum(0), 2 / image.spacing) > 0.95
    fine, middle, broad = (separable.smooth(image.data, [*(mm / image.spacing[:2]), 0]) for mm in (0.6, 1.5, 3))

    def size(detail: np.ndarray, where: np.ndarray = inside) -> float:
        return float(np.median(abs(detail[where]))) + 1e-6 if where.any() else 1.0

    across, along, upwards = (size(np.gradient(fine, mm, axis=axis)) for axis, mm in enumerate(image.spacing))
    return {
        "grain": size(fine - middle, tissues[1] >= _PURE * tissues[1].max()),
        "crispness": size(image.data - fine) / size(fine - middle),
        "sharpness": size(fine - middle) / size(middle - broad),
        "slant": across / along,
        "thinness": upwards / (across + along),
    }


def _marks(looks: Looks) -> np.ndarray:
    levels = looks["GM"] / looks["WM"], looks["CSF"] / (looks["GM"] + looks["WM"])
    return np.log([*levels, *(looks[name] for name in _TEXTURE)])


def _distances(looks: Looks, marks: np.ndarray, contrast: str) -> np.ndarray:
    return np.linalg.norm((marks - _marks(looks)) / _SPREADS[contrast], axis=1)


def sample_of[T](scans: Sequence[T]) -> list[T]:
    """As many scans as a model keeps the looks of, spread evenly."""
    return list(scans[:: ceil(len(scans) / _MOST_KNOWN) or 1])


def foreignness(looks: Looks, known: Sequence[Looks], contrast: str) -> float:
    """How many deviations a scan's looks are from the nearest of some ``known`` ones, or from their median."""
    marks = np.array([_marks(other) for other in known])
    nearest = _distances(looks, np.vstack([marks, np.median(marks, axis=0)]), contrast).min()
    return float(nearest / (1 + 1 / len(known)) ** 0.5)  # Few scans mark their scanner less well.


def settled(looks: Looks, known: Sequence[Looks], contrast: str) -> Looks:
    """The levels by which to standardise a scan: its own, or for FLAIR those of its scanner.

    FLAIR's grey and white matter lie so close that one scan's estimate of their step adds more error than it removes.
    Its scanner's scans are those of the ``known`` that are not foreign to it.
    """
    if contrast != "FLAIR" or not (looks and known):
        return looks
    distances = _distances(looks, np.array([_marks(other) for other in known]), contrast)
    levels = typical([looks, *compress(known, distances <= 2**0.5 * FOREIGN)])
    unit = (looks["GM"] + looks["WM"]) / (levels["GM"] + levels["WM"])
    return {name: level * unit for name, level in levels.items()}


def _knots(looks: Looks, contrast: str) -> tuple[list[float], list[float]]:
    """Rising intensities of a scan with these looks, and the standard ones that they stand for."""
    names, standard = list(STANDARD[contrast]), np.array(list(STANDARD[contrast].values()))
    scale = (looks["GM"] + looks["WM"]) / (STANDARD[contrast]["GM"] + STANDARD[contrast]["WM"])
    usual = np.diff(standard)
    steps = np.diff([looks[name] / scale for name in names]).clip(usual / _MOST_STRETCH, usual * _MOST_STRETCH)
    own = np.cumsum([0, *steps])
    solid = [names.index("GM"), names.index("WM")]
    own += standard[solid].mean() - own[solid].mean()
    own[0] = max(own[0], standard[0] / _MOST_STRETCH)
    return [0, *(scale * own), _FAR * scale * own[-1]], [0, *standard, _FAR * standard[-1]]


def standardised(data: np.ndarray, looks: Looks, contrast: str) -> np.ndarray:
    """Intensities on the curve that takes each tissue to its `STANDARD` level."""
    return np.interp(data, *_knots(looks, contrast)).astype(np.float32)


def with_looks(data: np.ndarray, looks: Looks, contrast: str) -> np.ndarray:
    """Undo `standardised`."""
    return np.interp(data, *_knots(looks, contrast)[::-1]).astype(np.float32)


def typical(scans: Sequence[Looks]) -> dict[str, float]:
    """The median levels of some scans of one contrast, in their median unit."""
    units = np.array([looks["GM"] + looks["WM"] for looks in scans])
    levels = np.median([[looks[name] for name in TISSUES] for looks in scans] / units[:, None], axis=0)
    return dict(zip(TISSUES, (levels * np.median(units)).tolist(), strict=True))
