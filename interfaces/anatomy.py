"""The bundled anatomy model, and the file in which one step hands its outline to the next."""

from functools import cache
from pathlib import Path

import numpy as np

from ..pipeline.anatomy.detail import find_tissues
from ..pipeline.anatomy.outline import Outline, outline
from ..pipeline.anatomy.tissues import segment
from ..pipeline.volume import Volume
from .bundled import FOLDER
from .models import ANATOMY_NAME, MODEL_FILE, AnatomyModel, load_arrays

_STEPS = 2**16 - 1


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
