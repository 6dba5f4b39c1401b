"""Standard templates as models to register to: nilearn's ICBM152, and those in a TemplateFlow folder."""

import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ..pipeline.anatomy.masking import locate_brain
from ..pipeline.anatomy.regions import BRAIN
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import InputError, require
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.volume import Volume, bounding_box
from . import icbm
from .anatomy import anatomy_model, tissues_of
from .images import Header, read
from .models import TemplateModel
from .study import MNI_SPACE, TemplateSpace

_MARGIN_MM = 8.0


@dataclass(frozen=True)
class StandardTemplate:
    """A space's files. With no ``mask``, the anatomy model finds the brain."""

    space: TemplateSpace
    image: Path
    mask: Path | None = None


def _at_resolution(paths: list[Path], resolution: int | None) -> Path | None:
    """The file of that ``res-`` label; by default the lowest label, or one with none."""
    labels = {int(found[1]) if (found := re.search(r"_res-(\d+)_", path.name)) else 0: path for path in paths}
    return labels.get(resolution or min(labels, default=0))


def find_template(name: str, resolution: int | None) -> StandardTemplate:
    """Nothing is ever downloaded."""
    if name == MNI_SPACE:
        return StandardTemplate(TemplateSpace(name, "T1w", resolution), icbm.map_path("t1"))
    home = os.environ.get("TEMPLATEFLOW_HOME") or "~/.cache/templateflow"
    folder = Path(os.path.expanduser(home), f"tpl-{name}")  # noqa: PTH111  # pathlib's raises where there is no home.
    require(folder.is_dir(), f"--output-spaces {name}: {folder} is not there; set TEMPLATEFLOW_HOME to its folder")

    def files(ending: str) -> list[Path]:
        pattern = re.compile(rf"tpl-{re.escape(name)}(_res-\d+)?{ending}\.nii(\.gz)?")
        paths = (path for path in sorted([*folder.glob("*"), *folder.glob("anat/*")]) if pattern.fullmatch(path.name))
        return [path for path in paths if path.exists() and path.stat().st_size]  # TemplateFlow's stubs are empty.

    for contrast in CONTRASTS:
        images = files(f"_{contrast}") or files(f"_desc-brain_{contrast}")
        if image := _at_resolution(images, resolution):
            require(1 not in Header(image).shape, f"{image}: a template must be a volume")
            masks = files("_desc-brain_mask")
            mask = _at_resolution(masks, resolution) or _at_resolution(masks, None)
            return StandardTemplate(TemplateSpace(name, contrast, resolution), image, mask)
    wanted = f"tpl-{name}_res-{resolution or 1:02}_T1w.nii.gz"
    raise InputError(f"--output-spaces {name}: {folder} holds no image such as {wanted}; fetch it with TemplateFlow")


def _icbm(voxel_mm: int) -> tuple[Volume, np.ndarray, np.ndarray]:
    brain, grey, white = icbm.tissue_maps()
    maps = brain.holding(np.stack([icbm.t1w().data, brain.data, grey.data, white.data])).smoothed_for(voxel_mm)
    image, inside, *solid = maps.data[:, ::voxel_mm, ::voxel_mm, ::voxel_mm]
    tissues = np.stack([*solid, (1 - solid[0] - solid[1]).clip(0)]) * (inside > 0.5)
    return Volume(image, brain.affine @ np.diag([voxel_mm] * 3 + [1])), inside > 0.5, tissues


def _from_files(template: StandardTemplate) -> tuple[Volume, np.ndarray, np.ndarray]:
    image = read(template.image)
    image = image.holding(np.nan_to_num(image.data).clip(0))
    try:
        if template.mask:
            mask = read(template.mask).onto(image).data > 0.5
            require(image.data[mask].any(), f"its mask {template.mask.name} holds no brain")
        else:
            mask = locate_brain(anatomy_model().networks, image).region == BRAIN
        return image, mask, tissues_of(image.holding(image.data * mask), mask, template.space.contrast)
    except InputError as error:
        raise InputError(f"{template.image}: {error}") from error


def standard_model(template: StandardTemplate, settings: RegistrationSettings) -> TemplateModel:
    """The stripped template, cut to its brain for speed. Its ``margins`` lead back to its own grid."""
    space = template.space
    image, mask, tissues = _icbm(space.resolution or 1) if space.name == MNI_SPACE else _from_files(template)
    box = bounding_box(mask, np.ceil(_MARGIN_MM / image.spacing))
    brain = image.holding(image.data * mask / image.data[mask].mean()).cropped(box)
    arrays = {
        "template": brain.data.astype(np.float32),
        "affine": brain.affine,
        "tissues": tissues[:, *box].astype(np.float32),
        "mask": mask[box],
        "margins": np.array([(edge.start, size - edge.stop) for edge, size in zip(box, mask.shape, strict=True)]),
    }
    about = {"kind": "template", "space": space.name, "resolution": space.resolution, "contrast": space.contrast}
    about |= {"stages": 0, "subjects": {}, "settings": {"registration": asdict(settings)}}  # type: ignore[dict-item]
    return TemplateModel(about, arrays)
