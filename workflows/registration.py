"""Mapping a session to a template: the study's, a standard one, or its subject's."""

from pathlib import Path
from typing import Any

from ..interfaces.figures import DrawRegistration
from ..interfaces.jobs import Jobs
from ..interfaces.longitudinal import JoinMaps
from ..interfaces.models import TemplateModel
from ..interfaces.naming import image_path, subject_template_path, template_path, transform_path
from ..interfaces.registration import Register
from ..interfaces.scoring import ScoreRegistration
from ..interfaces.study import MNI_SPACE, STUDY_SPACE, SUBJECT_SPACE, Context, Scan
from ..interfaces.warping import WarpTissues
from ..pipeline.contrasts import TISSUES
from .outputs import describe_origin, publish_figures
from .wiring import Needs, Outputs, Workflow

_METHODS = {
    "optimize": "optimised",
    "predict": "predicted by a cascade of semi-coupled dictionaries (SCDL [Cao 2015])",
    "refine": "predicted by a cascade of semi-coupled dictionaries (SCDL [Cao 2015]) and then refined",
}


def _describe(jobs: Jobs, model: TemplateModel) -> str:
    space = model.space.name
    if space == SUBJECT_SPACE:
        return (
            "The sessions of each subject were registered to their own unbiased template by LDDMM [Miller 2006], "
            "and reached other spaces through it."
        )
    if space == STUDY_SPACE:
        return (
            f"An unbiased {model.contrast} template of {model.scans} subjects was built by LDDMM geodesic shooting "
            f"[Miller 2006]. After affine alignment, each subject's initial momentum was {_METHODS[jobs.method]}. "
            f"{describe_origin(jobs, model)}"
        )
    return (
        f"Brains were registered to the {space} template{' [Fonov 2011]' if space == MNI_SPACE else ''} affinely and "
        "then by LDDMM geodesic shooting [Miller 2006]; scans of another contrast by way of their tissue maps."
    )


def _sidecar(jobs: Jobs, model: TemplateModel) -> dict[str, Any]:
    scan, stand_in = jobs.scan_for(model), jobs.stand_in_for(model)
    sources = [jobs.session.scans[contrast] for contrast in stand_in.sources] if stand_in else [scan]
    sidecar: dict[str, Any] = {
        "Method": jobs.method_for(model),
        "TemplateHash": model.hash,
        "Sources": [source.uri for source in (jobs.timeline.scans if jobs.timeline else sources)],
        "Synthetic": stand_in is not None,
    }
    if stand_in:
        sidecar["Description"] = f"Registered through a synthetic {model.contrast}, since the session has no real one."
        sidecar["ModelHash"] = jobs.syntheses[stand_in].hash
    return sidecar | ({"LesionMask": scan.lesion.name} if scan.lesion else {})


def _in_space(jobs: Jobs, model: TemplateModel) -> dict[str, Any]:
    is_own = model.space.name == SUBJECT_SPACE
    reference = subject_template_path(jobs.session, model.contrast) if is_own else template_path(model.space)
    return _sidecar(jobs, model) | model.resolution | {"SpatialReference": f"bids::{reference.as_posix()}"}


def _find_map(workflow: Workflow, given: Outputs, jobs: Jobs, model: TemplateModel, context: Context) -> Outputs:
    scan, needs = jobs.scan_for(model), Needs(context.threads, 2)
    inputs: dict[str, Any] = {
        "in_file": given.image,
        "mask_file": given.mask,
        "lesion_file": scan.lesion and str(scan.lesion),
        "by_tissues_of": scan.contrast if jobs.is_by_tissues(model) else None,
        "model_file": str(model.path),
        "fingerprint": model.hash,
        "label": scan.path.name,
    }
    if jobs.timeline and (onward := jobs.timeline.onward.get(model.space.name)):
        inputs |= {"own_deformation": given.deformation, "own_affine": given.affine}
        inputs |= {"onward_deformation": onward["deformation_file"], "onward_affine": onward["affine"]}
        return workflow.step(JoinMaps, "join", needs, **inputs)
    inputs |= {"pose": given.pose, "method": jobs.method_for(model), "device": context.device}
    found = workflow.step(Register, "register", needs, **inputs)
    momenta = context.output_dir / image_path(scan, "momenta", **model.space.entities)
    workflow.publish(found.momentum_file, momenta, _in_space(jobs, model), measured=found.shooting)
    return found


def init_registration_wf(jobs: Jobs, model: TemplateModel, context: Context) -> Workflow:
    """Register a real or synthetic image, and write the transforms and the template-space images.

    Inputs: ``image``, ``mask``, ``pose`` and ``stripped``; and on the way through a subject's template, the
    ``deformation`` and ``affine`` to that. Outputs: those two, ``to_template``, ``to_subject``, ``total`` and
    ``measures``.
    """
    space, scan, out = model.space, jobs.scan_for(model), context.output_dir
    workflow = Workflow(f"register_{space.name}")
    workflow.__desc__ = _describe(jobs, model)
    given = workflow.inputnode("image", "mask", "pose", "stripped", "deformation", "affine")
    found = _find_map(workflow, given, jobs, model, context)

    def named(suffix: str, **entities: str) -> Path:
        return out / image_path(scan, suffix, **space.entities, **entities)

    contrast = model.contrast if jobs.stand_in_for(model) else scan.contrast
    sidecar, in_space = _sidecar(jobs, model), _in_space(jobs, model)
    workflow.publish(found.to_template, out / transform_path(scan, "field", contrast, space.name), sidecar)
    workflow.publish(found.to_subject, out / transform_path(scan, "field", space.name, contrast), sidecar)
    workflow.publish(found.warped_file, named(contrast, desc="preproc"), in_space, stripped=given.stripped)
    workflow.publish(found.valid_file, named("mask", desc="valid"), in_space | {"Type": "ROI"})
    if space.name == SUBJECT_SPACE:  # Within a subject, a change of size is change too.
        workflow.publish(found.total_jacobian_file, named("jacobian"), in_space)
    else:
        workflow.publish(found.jacobian_file, named("jacobian"), in_space)
        workflow.publish(found.total_jacobian_file, named("jacobian", desc="total"), in_space)

    shown = {"warped_file": found.warped_file, "jacobian_file": found.jacobian_file, "to_template": found.to_template}
    figure = workflow.step(DrawRegistration, "draw", model_file=str(model.path), fingerprint=model.hash, **shown)
    name = "registration" if space.name == STUDY_SPACE else f"registrationTo{space.name}"
    publish_figures(workflow, figure, jobs.session, name, context)
    workflow.outputnode(
        deformation=found.deformation_file,
        affine=found.affine,
        to_template=found.to_template,
        to_subject=found.to_subject,
        total=found.total_jacobian_file,
        measures=found.measures,
    )
    return workflow


def _score_row(jobs: Jobs, model: TemplateModel, context: Context) -> dict[str, str]:
    stand_in = jobs.stand_in_for(model)
    models = [model, *([jobs.syntheses[stand_in]] if stand_in else [])]
    splits = [jobs.splits.get(one.name, "test") for one in models]
    return {
        "job": "registration",
        "task": model.contrast if model.space.name == STUDY_SPACE else model.space.name,
        "method": jobs.method_for(model),
        "model": "own" if model.space.name == SUBJECT_SPACE else "+".join(one.hash for one in models),
        "input": "synthetic" if stand_in else "real",
        "segmenter": context.segmenter,
        "split": next((split for split in splits if split != "test"), "test"),
    }


def _publish_tissues(
    workflow: Workflow, warped: Outputs, scan: Scan, folder: Path, sidecar: Any, **entities: str
) -> None:
    for tissue in TISSUES:
        plain = folder / image_path(scan, "probseg", label=tissue, **entities)
        modulated = folder / image_path(scan, "probseg", label=tissue, desc="modulated", **entities)
        workflow.publish(getattr(warped, tissue), plain, sidecar)
        workflow.publish(getattr(warped, f"{tissue}_modulated"), modulated, sidecar)


def init_warping_wf(jobs: Jobs, model: TemplateModel, context: Context) -> Workflow:
    """Score a registration by its tissues, and write those in the template's space.

    Inputs: ``to_template``, ``total`` and ``measures`` of `init_registration_wf`, ``labels`` and ``tissues``.
    """
    workflow = Workflow(f"warp_{model.space.name}")
    given = workflow.inputnode("to_template", "total", "measures", "labels", "tissues")
    scored = {"to_template": given.to_template, "measures": given.measures, "labels": given.labels}
    row = _score_row(jobs, model, context)
    workflow.step(ScoreRegistration, "score", model_file=str(model.path), context=row, **scored)
    if model.space.name != SUBJECT_SPACE:
        maps = {"tissue_files": given.tissues, "to_template": given.to_template, "total_jacobian_file": given.total}
        warped = workflow.step(WarpTissues, "tissues", Needs(mem_gb=1.5), **maps)
        sidecar = _in_space(jobs, model) | {"Segmenter": context.segmenter}
        _publish_tissues(workflow, warped, jobs.scan_for(model), context.output_dir, sidecar, **model.space.entities)
    return workflow
