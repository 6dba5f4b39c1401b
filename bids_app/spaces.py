"""The output spaces of a run: which they are, their templates, and their files in the output folder."""

from argparse import Namespace
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..interfaces import bundled
from ..interfaces.derivatives import pack
from ..interfaces.files import digest, file_digest, json_text, sidecar_of
from ..interfaces.images import write
from ..interfaces.models import TemplateModel
from ..interfaces.naming import template_mask_path, template_path
from ..interfaces.standard import StandardTemplate, find_template, standard_model
from ..interfaces.stored import MODEL_FILE
from ..interfaces.study import MNI_SPACE, STUDY_SPACE
from ..pipeline.errors import require
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.volume import Volume
from .ownership import delete_own, deliver
from .workspace import locked, work_folder


def asked_templates(options: Namespace) -> list[StandardTemplate]:
    """Those that --output-spaces names. One that is missing is refused."""
    spaces = dict.fromkeys(space for space in options.output_spaces or () if space[0] not in ("anat", STUDY_SPACE))
    require(len(dict(spaces.keys())) == len(spaces), "--output-spaces: give each space at one resolution")
    return [find_template(*space) for space in spaces]


def default_templates(options: Namespace, registers_to_study: bool) -> list[StandardTemplate]:
    return [find_template(MNI_SPACE, None)] if registers_to_study or options.models == bundled.FOLDER else []


def stored_model(template: StandardTemplate, settings: RegistrationSettings, options: Namespace) -> TemplateModel:
    """The template as a model in the work folder, where it is prepared once for all jobs."""
    files = [file_digest(path) for path in (template.image, template.mask) if path]
    folder = work_folder(options) / "templates" / digest(asdict(template.space), files, asdict(settings))
    with locked(options, [f"tpl-{template.space.name}"]):
        if not (folder / MODEL_FILE).exists():
            standard_model(template, settings).save(folder)
    return TemplateModel.load(folder / MODEL_FILE)


def packed_image(volume: Volume, name: Path) -> bytes:
    packed = BytesIO()
    with TemporaryDirectory() as scratch, write(Path(scratch) / "image.nii", volume).open("rb") as file:
        pack(file, packed, name)
    return packed.getvalue()


def _sidecar(model: TemplateModel) -> dict[str, Any]:
    origin = f"The mean of {model.scans} subjects, each" if model.space.name == STUDY_SPACE else "The template's brain,"
    return {
        "Description": f"{origin} scaled to a mean of 1 in the brain.",
        "SkullStripped": True,
        "SpatialReference": "orig",
        "TemplateHash": model.hash,
    }


def publish_template(model: TemplateModel, out: Path) -> bool:
    """Write a template and its mask, in place of those of any other contrast or resolution."""
    image, mask = template_path(model.space), template_mask_path(model.space)
    about_mask = {"Type": "Brain", "SpatialReference": "orig", "TemplateHash": model.hash}
    files = {
        image: packed_image(model.whole(model.template), image),
        mask: packed_image(model.mask, mask),
        sidecar_of(image): json_text(_sidecar(model) | model.resolution).encode(),
        sidecar_of(mask): json_text(about_mask | model.resolution).encode(),
    }
    for other in (path.relative_to(out) for path in (out / image.parent).glob("tpl-*")):
        if other not in files and "_atlas-" not in other.name:
            delete_own(out, other.as_posix())
    return all(deliver(out, name.as_posix(), content) for name, content in files.items())
