"""Whether a subject's affine really lays its brain on the template's.

This is judged before the deformation, which can bend even an upside-down brain into a correlation of 0.85.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from .. import separable
from ..errors import require
from ..metrics import correlation
from ..volume import Volume
from .subject import Subject
from .template import brain_of, place

_LEAST_COVERAGE = 0.7
_JUDGING_MM = 3.0
_DETAIL_MM = 6.0  # Slower changes are bias, and the outline, which any two ovals share.
_DOUBTFUL, _BY_CHANCE, _CLEARLY_BETTER = 0.4, 0.1, 0.12
_LEAST_FOR_T1W, _LEAST = 0.2, 0.04  # T1w brains agree by 0.45 or more; FLAIR with a large tumour by as little as 0.07.
_MOST_STRETCH = 1.5  # Of the affine's longest axis over its shortest. Real brains stay under 1.2.


def _agreement(template: Volume, subject: Subject) -> float:
    """The correlation of both brains' inner detail."""
    inner = separable.smooth(brain_of(template).astype(np.float32), 5 / template.spacing) > 0.95
    inner &= subject.known(template)
    images = np.stack([template.data, subject.image.onto(template, subject.affine).data])
    *sums, counts = separable.smooth(np.stack([*(images * inner), inner]), _DETAIL_MM / template.spacing)
    first, second = images - np.stack(sums) / (counts + 1e-6)
    return float(np.nan_to_num(correlation(first, second, inner)))


def _turned(template: Volume, subject: Subject) -> Iterator[Subject]:
    """The subject, placed again after each turn that exchanges or reverses axes."""
    for rotation in Rotation.create_group("C4" if template.is_slice else "O"):
        turn = np.eye(4)
        turn[:3, :3] = rotation.as_matrix()
        yield place(template, subject.image, turn, subject.weight)


def check_placement(template: Volume, subject: Subject, contrast: str | None = None) -> None:
    """Refuse a subject that shows too little of the brain, lies the wrong way round, or is unlike the template."""
    coarse = template.coarsened(_JUDGING_MM)
    coverage = float(subject.known(coarse)[brain_of(coarse)].mean())
    require(
        coverage >= _LEAST_COVERAGE,
        f"it shows only {coverage:.0%} of the brain, lesions aside; registration needs {_LEAST_COVERAGE:.0%}",
    )
    subject = Subject(subject.image.padded().coarsened(_JUDGING_MM), subject.affine, subject.weight)
    agreement = _agreement(coarse, subject)
    if -_BY_CHANCE < agreement < _DOUBTFUL:
        best = max(_agreement(coarse, turned) for turned in _turned(coarse, subject))
        require(
            best < max(agreement, _BY_CHANCE) + _CLEARLY_BETTER,
            "the registration failed: the brain fits the template only when turned; check its header's orientation",
        )
    lengths = np.linalg.svd(subject.affine[:3, : 2 if template.is_slice else 3], compute_uv=False)
    require(
        agreement > (_LEAST_FOR_T1W if contrast == "T1w" else _LEAST) and lengths[0] < _MOST_STRETCH * lengths[-1],
        f"the registration failed: the brain is unlike the template (their detail correlates by {agreement:.2f}); "
        "check its contrast, its mask and its voxel sizes",
    )
