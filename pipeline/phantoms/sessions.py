"""One simulated person in every contrast, aligned and corrected: what a synthesis network learns from."""

import numpy as np

from .. import separable
from ..anatomy.regions import BRAIN, HEAD, region_map
from ..anatomy.structures import MEMBERS
from ..contrasts import CONTRASTS
from ..looks import measure_looks, standardised
from ..volume import Volume
from .acquisition import recorded, stripping_mask
from .materials import MATERIAL, NO_STRUCTURE
from .people import LabelledHead, Person
from .signals import paint

_TUMOUR_CHANCE, _STRIPPED_CHANCE = 0.6, 0.5
_SLICE_MM = (1.0, 2.0, 3.0, 3.0, 3.0, 4.0, 5.0)
_BELOW_THE_BRAIN_MM = 15
_MOST_NOISE = 0.05
_FAT = {"T1w": 1.9, "T2w": 1.5, "PDw": 1.3, "FLAIR": 1.3}


def _with_usual_fat(data: np.ndarray, region: np.ndarray, contrast: str) -> np.ndarray:
    """No source tells how bright the target's fat is. Left to chance, its errors would drown those in the brain."""
    head = region == HEAD
    if head.any():
        data[head] *= (_FAT[contrast] / np.quantile(data[head], 0.9)) ** 0.8
    return data


def simulated_session(head: LabelledHead, rng: np.random.Generator) -> tuple[list[Volume], Volume]:
    """An image of each of `CONTRASTS` at its standard levels, in axial slices; and their region map."""
    person, body = Person.from_head(head, rng), rng.integers(2**32)
    grid, sizes = person.structures, np.array([1, 1, rng.choice(_SLICE_MM)])
    lowest = max(person.brain_box[2].start - _BELOW_THE_BRAIN_MM, 0)
    view = (slice(0, None), slice(0, None), slice(lowest, None))

    def sliced(data: np.ndarray) -> Volume:
        return grid.holding(data.astype(np.float32)).cropped(view).resized(sizes)

    if rng.random() < _STRIPPED_CHANCE:
        masks = [stripping_mask(person, rng)] * 2
    else:
        solid = person.placed((person.materials != MATERIAL["air"]).astype(np.float32)).data
        masks = [separable.smooth(solid, [3.0] * 3) > 0.1, grid.data != NO_STRUCTURE]
    head_mask, brain = (sliced(mask) for mask in masks)
    region = brain.holding(region_map(head_mask.data > 0.5, brain.data > 0.5))
    shares = sliced(np.pad(MEMBERS, [(0, 0), (0, 1)])[:, grid.data]).data
    tissues = separable.smooth(shares, 1 / sizes) * (region.data == BRAIN)

    images = []
    for contrast in CONTRASTS:
        flawless = paint(person.materials, contrast, rng, np.random.default_rng(body), _TUMOUR_CHANCE)
        image = region.holding(recorded(sliced(person.placed(flawless).data).data, sizes, _MOST_NOISE, rng))
        data = standardised(image.data, measure_looks(image, tissues, contrast), contrast)
        images.append(image.holding(_with_usual_fat(data, region.data, contrast)))
    return images, region
