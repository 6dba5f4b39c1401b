"""A session's scans on one grid, as synthesis takes them: whole, or sliced for training and kept on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..pipeline.anatomy.outline import Outline
from ..pipeline.anatomy.regions import BRAIN
from ..pipeline.looks import Known, Looks, settled, standardised, with_looks
from ..pipeline.store import ArrayFile
from ..pipeline.transcscn.sharing import arranged
from ..pipeline.transcscn.slicing import Example, slice_stack, to_stack
from ..pipeline.transcscn.synthesizer import SKETCH
from ..pipeline.volume import Volume
from .anatomy import sketch_of


@dataclass(frozen=True)
class AlignedScans:
    """Corrected ``images`` in their own units, and their ``looks``, by contrast. ``region`` is their region map.

    ``sketches`` holds those that are known already, and ``outlines`` spare the anatomy model a run for others.
    """

    images: dict[str, Volume]
    looks: dict[str, Looks]
    region: Volume
    sketches: dict[str, Volume] = field(default_factory=dict)
    outlines: dict[str, Outline] = field(default_factory=dict)

    @property
    def brain(self) -> np.ndarray:
        return self.region.data == BRAIN

    def mean(self, contrast: str) -> float:
        return float(self.images[contrast].data[self.brain].mean(dtype=float))

    def sketch(self, contrast: str) -> Volume:
        known = self.sketches.get(contrast)
        return known or sketch_of(self.images[contrast], self.brain, contrast, self.outlines.get(contrast))

    def only(self, *contrasts: str) -> Self:
        return replace(self, images={c: self.images[c] for c in contrasts}, looks={c: self.looks[c] for c in contrasts})

    def among(self, known: Known) -> Self:
        """With the `settled` levels in place of its looks, given those of other scans."""
        return replace(self, looks={c: settled(own, known.get(c, ()), c) for c, own in self.looks.items()})

    def normalised(self, by_looks: bool = True) -> list[Volume]:
        """At the standard levels; or, where there are no looks, with a mean of 1 in the brain."""
        return [
            image.holding(
                standardised(image.data, self.looks[contrast], contrast)
                if by_looks and self.looks[contrast]
                else image.data / self.mean(contrast)
            )
            for contrast, image in self.images.items()
        ]

    def save_slices(
        self, path: Path, pixel_mm: float, known: Known | None = None, sketched: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Write the stack, with the sketches of some scans after the images. Give what a `SlicedSession` needs."""
        levelled = self.among(known or {})
        sliced = slice_stack([*levelled.normalised(), *map(self.sketch, sketched)], self.region, pixel_mm)
        np.save(path, to_stack(sliced.data))
        return {
            "file": str(path),
            "affine": sliced.affine.tolist(),
            "means": [self.mean(contrast) for contrast in self.images],
            "looks": list(self.looks.values()),
            "levels": list(levelled.looks.values()),
            "sketched": list(sketched),
        }


@dataclass(frozen=True)
class SlicedSession:
    """What `SliceSession` gives. Each of ``contrasts`` has a mean, its looks, and the levels that standardised it."""

    file: str
    affine: list[list[float]]
    means: list[float]
    looks: list[Looks]
    levels: list[Looks]
    contrasts: list[str]
    sketched: Sequence[str] = ()
    pixel_mm: float = 1.0
    whole_head: bool = False
    role: str = "pairs"
    split: str = "training"
    session: str = ""

    @property
    def subject(self) -> str:
        return self.session.partition("_")[0]

    @cached_property
    def _whole(self) -> Example:
        return Example(ArrayFile(self.file), np.array(self.affine))

    @property
    def example(self) -> Example:
        """Of its scans alone."""
        return self.showing(self.contrasts)

    def showing(self, wanted: Sequence[str]) -> Example:
        """With a channel for each of these contrasts. A `SKETCH` among them is of the first that the session has."""
        first = next((contrast for contrast in wanted if contrast in self.contrasts), None)
        sketches = [SKETCH if contrast == first else "" for contrast in self.sketched]
        return arranged(self._whole, [*self.contrasts, *sketches], wanted)

    def scans(self) -> AlignedScans:
        """In their own units again, on the stack's grid."""
        stack, images = self._whole.volume(), {}
        for data, contrast, levels, mean in zip(stack.data, self.contrasts, self.levels, self.means, strict=False):
            images[contrast] = stack.holding(with_looks(data, levels, contrast) if levels else data * mean)
        *sketches, region = map(stack.holding, stack.data[len(images) :], strict=True)
        looks = dict(zip(self.contrasts, self.looks, strict=True))
        return AlignedScans(images, looks, region, dict(zip(self.sketched, sketches, strict=True)))
