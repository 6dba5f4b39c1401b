"""What all of a subject's sessions share: their template, and its map to each output space."""

from collections.abc import Sequence

from ..interfaces.longitudinal import BuildSubjectTemplate
from ..interfaces.models import TemplateModel
from ..interfaces.registration import Register
from ..interfaces.study import Context, PreparedScan
from .wiring import Needs, Workflow


def init_subject_wf(
    name: str, scans: Sequence[PreparedScan], spaces: Sequence[tuple[TemplateModel, str]], context: Context
) -> Workflow:
    """Build the template of ``scans``, and register it to each of ``spaces`` by the method given with it."""
    workflow, needs = Workflow(name), Needs(context.threads, 2)
    contrasts = [scan.raw.contrast for scan in scans]
    label = f"the template of {name}"
    template = workflow.step(
        BuildSubjectTemplate,
        "template",
        needs,
        in_files=[scan.image for scan in scans],
        mask_files=[scan.mask for scan in scans],
        poses=[scan.pose for scan in scans],
        lesion_files=[scan.raw.lesion and str(scan.raw.lesion) for scan in scans],
        contrasts=contrasts,
        settings=context.registration,
        label=label,
    )
    contrast = contrasts[0] if len(set(contrasts)) == 1 else "T1w"
    for model, method in spaces:
        with workflow.adding(model.space.part):
            workflow.step(
                Register,
                f"register_{model.space.name}",
                needs,
                in_file=template.template_file,
                mask_file=template.mask_file,
                by_tissues_of=None if contrast == model.contrast else contrast,
                model_file=str(model.path),
                fingerprint=model.hash,
                method=method,
                deformation_only=True,
                device=context.device,
                label=label,
            )
    return workflow
