"""Shooting a subject's momentum, and judging what comes of it."""

from dataclasses import dataclass

import numpy as np

from ..backend import like, to_numpy
from ..errors import require
from ..metrics import correlation
from ..volume import Volume
from .maps import jacobian, pull
from .space import Space
from .subject import Subject
from .template import brain_of

_LEAST_CORRELATION = 0.4


@dataclass(frozen=True)
class Mapped:
    """A subject in template space. ``field`` and ``jacobian`` leave out the affine part.

    ``valid`` is where the map rests on data: outside the subject's lesions, and short of any cut.
    """

    field: Volume
    warped: Volume
    jacobian: Volume
    valid: np.ndarray
    scores: dict[str, float]


def map_subject(space: Space, subject: Subject, momentum: np.ndarray) -> Mapped:
    """Shoot ``momentum``, and bring the result to the host."""
    template = space.template.holding(to_numpy(space.template.data))
    field = template.holding(to_numpy(space.displacement(like(momentum, space.template.data)).data))
    return judge_map(template, subject, field)


def judge_map(template: Volume, subject: Subject, field: Volume) -> Mapped:
    """A map that misses the template is refused."""
    image = subject.image.padded().smoothed_for(template.spacing[0])
    warped, brain = pull(image, field, subject.affine), brain_of(template)
    valid = np.ones(template.shape, bool)
    if subject.weight is not None:
        valid = pull(subject.weight, field, subject.affine, extend=True).data > 0.5
    aligned, known = image.onto(template, subject.affine), brain & valid
    before, after = (correlation(template.data, volume.data, known) for volume in (aligned, warped))
    require(after >= _LEAST_CORRELATION, f"the registration failed: its correlation with the template is {after:.2f}")
    determinant = jacobian(field)
    scores = {
        "correlation_before": before,
        "correlation_after": after,
        "jacobian_min": float(determinant.data[brain].min()),
        "coverage": float(valid[brain].mean()),
    }
    return Mapped(field, warped, determinant, valid, scores)
