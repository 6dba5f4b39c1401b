"""The bundled anatomy model, and the file in which one step hands its outline to the next."""

from functools import cache, cached_property
from pathlib import Path

import numpy as np

from ..pipeline.anatomy.detail import find_tissues, in_mask
from ..pipeline.anatomy.outline import Outline, outline
from ..pipeline.anatomy.tissues import segment
from ..pipeline.anatomy.views import Networks
from ..pipeline.transcscn.network import Network
from ..pipeline.volume import Volume
from .bundled import FOLDER
from .files import load_arrays
from .stored import MODEL_FILE, Model

ANATOMY_NAME = "anatomy"

_STEPS = 2**16 - 1


class AnatomyModel(Model, kind="anatomy"):
    """The networks that find a brain, its tissues and its structures in any contrast."""

    @property
    def name(self) -> str:
        return ANATOMY_NAME

    @cached_property
    def networks(self) -> Networks:
        settings = self.about["settings"]
        return {stage: Network(self.part(stage), tuple(values["strides"])) for stage, values in settings.items()}


@cache
def anatomy_model() -> AnatomyModel:
    """The model that comes with the package.

    Returns
    -------
    AnatomyModel
        Its ``networks`` serve `outline` and `find_tissues`.
    """
    return AnatomyModel.load(FOLDER / ANATOMY_NAME / MODEL_FILE)


def tissues_of(brain: Volume, mask: np.ndarray, contrast: str, found: Outline | None = None) -> np.ndarray:
    """GM, WM and CSF of a corrected brain. The model cannot read a single slice, so the built-in segmenter does."""
    if brain.is_slice:
        return segment(brain, mask, contrast)
    networks = anatomy_model().networks
    return find_tissues(networks, brain, mask, found or outline(networks, brain))


def outlined_tissues(image: Volume, brain: np.ndarray, found: Outline | None = None) -> np.ndarray:
    """GM, WM and CSF of a volume by its outline alone, which is coarser and quicker than `tissues_of`."""
    found = found or outline(anatomy_model().networks, image)
    return in_mask(found.tissues(), image.holding(brain))


def sketch_of(image: Volume, brain: np.ndarray, contrast: str, found: Outline | None = None) -> Volume:
    """A corrected scan's tissues as one image, alike from any scanner: 1 in white matter, ½ in grey and 0 in fluid."""
    grey, white, _ = tissues_of(image, brain, contrast) if image.is_slice else outlined_tissues(image, brain, found)
    return image.holding(white + grey / 2)


def write_outline(path: Path, found: Outline) -> Path:
    """Probabilities are kept as whole numbers. None is zero, so that every voxel has a likeliest structure."""
    shares = np.ceil(found.structures.data * _STEPS).clip(1, _STEPS).astype(np.uint16)
    facts = {"right": found.right, "pose": found.pose, "size": found.size, "likeness": found.likeness}
    np.savez(path, shares=shares, affine=found.structures.affine, **facts)  # type: ignore[arg-type]
    return path


def read_outline(path: Path | str) -> Outline:
    arrays = load_arrays(path)
    structures = Volume(arrays["shares"] / np.float32(_STEPS), arrays["affine"])
    return Outline(structures, arrays["right"], arrays["pose"], float(arrays["size"]), arrays["likeness"])
