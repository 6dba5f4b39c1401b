"""Building a template in rounds: match every subject, average, and move the average to their mean shape.

The workflow runs these same steps, with each subject's match as a node of its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from ..backend import to_numpy
from ..volume import Volume
from .mapping import map_subject
from .maps import pull
from .placement import check_placement
from .registration import Registration
from .settings import RegistrationSettings
from .space import Space
from .subject import Subject
from .template import first_template, mean_stretch, natural_spacing, place, recentre

type Contribution = dict[str, np.ndarray]
"""One subject's ``affine``, ``momentum``, and where it is ``valid``; the rest are its images in template space."""

_GAP_WEIGHT = 1e-3  # What fills a subject's gap counts only where no subject has data.


def brief(settings: RegistrationSettings) -> RegistrationSettings:
    """For the rounds, whose template is about to change anyway."""
    return replace(settings, iterations=tuple(ceil(count / 3) for count in settings.iterations))


def affine_contribution(space: Space, subject: Subject) -> Contribution:
    template = space.template.holding(to_numpy(space.template.data))
    warped = subject.image.smoothed_for(template.spacing[0]).onto(template, subject.affine).data
    momentum = to_numpy(space.zero())
    return {"affine": subject.affine, "momentum": momentum, "valid": subject.known(template), "warped": warped}


def contribution(registration: Registration, subject: Subject, **others: Volume) -> Contribution:
    """Register ``subject``, and carry along any ``others`` of its images."""
    momentum = to_numpy(registration(subject))
    mapped = map_subject(registration.space, subject, momentum)
    images = {name: pull(image, mapped.field, subject.affine).data for name, image in others.items()}
    return {
        "affine": subject.affine,
        "momentum": momentum,
        "valid": mapped.valid,
        "warped": mapped.warped.data,
    } | images


class Average:
    """The means of one round, taken one subject at a time. Each voxel averages the subjects that have data there."""

    def __init__(self, contributions: Iterable[Contribution]) -> None:
        self.affines: list[np.ndarray] = []
        self._totals: dict[str, Any] = {}
        self._weights: Any = 0
        self._momenta: Any = 0
        for one in map(dict, contributions):
            self.affines.append(one.pop("affine"))
            self._momenta += one.pop("momentum")
            weight = np.where(one.pop("valid"), np.float32(1), np.float32(_GAP_WEIGHT))
            self._weights += weight
            self._totals = {name: self._totals.get(name, 0) + weight * image for name, image in one.items()}

    @property
    def momentum(self) -> np.ndarray:
        return self._momenta / len(self.affines)

    def image(self, name: str) -> np.ndarray:
        return self._totals[name] / self._weights

    def next_template(self, space: Space) -> Volume:
        mean = space.template.holding(self.image("warped"))
        return recentre(space, mean, self.momentum, mean_stretch(self.affines))


def build_template(subjects: Sequence[Subject], settings: RegistrationSettings) -> Volume:
    """An unbiased template, on the CPU.

    Parameters
    ----------
    subjects : sequence of Subject
        Brains of one contrast. Each affine need only turn its brain upright and centre it.
    settings : RegistrationSettings
        Gives the voxel, the rounds, and the registration within them.

    Returns
    -------
    Volume
        The mean brain, at the subjects' mean shape and size.
    """
    spacing = settings.template_mm or natural_spacing(subject.image for subject in subjects)
    template = first_template(subjects, spacing, subjects[0].image.is_slice)
    for index in range(settings.template_rounds + 1):
        registration = Registration(template, brief(settings))
        placed = [place(template, subject.image, subject.affine, subject.weight) for subject in subjects]
        for subject in placed if index else ():
            check_placement(template, subject)
        made = (contribution(registration, s) if index else affine_contribution(registration.space, s) for s in placed)
        template = Average(made).next_template(registration.space)
    return template
