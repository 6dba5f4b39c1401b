"""Mapping a session to the study template."""

from typing import Any

from ..interfaces.figures import DrawRegistration
from ..interfaces.jobs import Jobs
from ..interfaces.naming import figure_path, image_path, template_path, transform_path
from ..interfaces.registration import Register
from ..interfaces.study import Context
from .outputs import describe_origin
from .wiring import Needs, Workflow

_METHODS = {
    "optimize": "optimised",
    "predict": "predicted by a cascade of semi-coupled dictionaries (SCDL [Cao 2015])",
    "refine": "predicted by a cascade of semi-coupled dictionaries (SCDL [Cao 2015]) and then refined",
}


def init_registration_wf(jobs: Jobs, context: Context) -> Workflow:
    """Register a real or synthetic image, and write the transforms and the template-space images.

    Inputs: ``image``, ``mask``, ``pose`` and ``stripped``. Outputs: ``to_template``, ``to_subject`` and ``measures``.
    """
    assert jobs.template and jobs.anchor
    workflow = Workflow("register")
    model = jobs.template
    scan = jobs.session.scans[jobs.anchor]
    contrast, space, out = model.space.contrast, model.space.name, context.output_dir
    workflow.__desc__ = (
        f"An unbiased {contrast} template of {model.scans} subjects was built by LDDMM geodesic shooting "
        f"[Miller 2006]. After affine alignment, each subject's initial momentum was {_METHODS[jobs.method]}. "
        f"{describe_origin(jobs, model)}"
    )
    given = workflow.inputnode("image", "mask", "pose", "stripped")
    template = {"model_file": str(model.path), "fingerprint": model.hash}
    brain: dict[str, Any] = {
        "in_file": given.image,
        "mask_file": given.mask,
        "pose": given.pose,
        "label": scan.path.name,
    }
    brain["lesion_file"] = scan.lesion and str(scan.lesion)
    found = workflow.step(
        Register, "register", Needs(context.threads, 2), method=jobs.method, device=context.device, **brain, **template
    )

    sources = jobs.stand_in.sources if jobs.stand_in else (contrast,)
    sidecar: dict[str, Any] = {
        "Method": jobs.method,
        "TemplateHash": model.hash,
        "Sources": [jobs.session.scans[source].uri for source in sources],
        "Synthetic": jobs.stand_in is not None,
    }
    if jobs.stand_in:
        sidecar["Description"] = f"Registered through a synthetic {contrast}, since the session has no real one."
        sidecar["ModelHash"] = jobs.syntheses[jobs.stand_in].hash
    if scan.lesion:
        sidecar["LesionMask"] = scan.lesion.name
    in_space = sidecar | {"SpatialReference": f"bids::{template_path(model.space).as_posix()}"}
    workflow.publish(found.to_template, out / transform_path(scan, "field", contrast, space), sidecar)
    workflow.publish(found.to_subject, out / transform_path(scan, "field", space, contrast), sidecar)
    warped = out / image_path(scan, contrast, space=space, desc="preproc")
    workflow.publish(found.warped_file, warped, in_space, stripped=given.stripped)
    momenta = out / image_path(scan, "momenta", space=space)
    workflow.publish(found.momentum_file, momenta, in_space, measured=found.shooting)
    workflow.publish(found.jacobian_file, out / image_path(scan, "jacobian", space=space), in_space)
    valid = out / image_path(scan, "mask", space=space, desc="valid")
    workflow.publish(found.valid_file, valid, in_space | {"Type": "ROI"})

    shown = {"warped_file": found.warped_file, "jacobian_file": found.jacobian_file, "to_template": found.to_template}
    figure = workflow.step(DrawRegistration, "draw", **shown, **template)
    workflow.publish(figure.out_file, out / figure_path(jobs.session, "registration"))
    workflow.outputnode(to_template=found.to_template, to_subject=found.to_subject, measures=found.measures)
    return workflow
