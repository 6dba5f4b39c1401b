"""Mapping a session to the study template."""

from typing import Any

from ..interfaces.figures import DrawRegistration
from ..interfaces.registration import Register
from .jobs import Jobs
from .outputs import figure_path
from .study import Execution
from .wiring import Needs, Workflow

TEMPLATE_PATH = "tpl-study/anat/tpl-study_{contrast}.nii.gz"

_METHODS = {
    "optimize": "optimised",
    "predict": "predicted by a cascade of semi-coupled dictionaries (SCDL [Cao 2015])",
    "refine": "predicted by a cascade of semi-coupled dictionaries (SCDL [Cao 2015]) and then refined",
}


def init_registration_wf(jobs: Jobs, run: Execution) -> Workflow:
    """Register a real or synthetic image, and write the transforms and the template-space images.

    Inputs: ``image``, ``mask``, ``pose`` and ``stripped``. Outputs: ``to_template``, ``to_subject`` and ``measures``.
    """
    assert jobs.template and jobs.anchor
    workflow = Workflow("register")
    model = jobs.template
    scan = jobs.session.scans[jobs.anchor]
    contrast = model.about["contrast"]
    stem = run.anat_folder(scan) / scan.stem
    workflow.__desc__ = (
        f"An unbiased {contrast} template of {model.about['scans']} subjects was built by LDDMM geodesic shooting "
        f"[Miller 2006]. After affine alignment, each subject's initial momentum was {_METHODS[jobs.method]}. "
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
        Register, "register", Needs(run.threads, 2), method=jobs.method, device=run.device, **brain, **template
    )

    sources = jobs.stand_in.sources if jobs.stand_in else (contrast,)
    sidecar: dict[str, Any] = {
        "Method": jobs.method,
        "TemplateHash": model.hash,
        "Sources": [run.source_uri(jobs.session.scans[source]) for source in sources],
        "Synthetic": jobs.stand_in is not None,
    }
    if jobs.stand_in:
        sidecar["Description"] = f"Registered through a synthetic {contrast}, since the session has no real one."
        sidecar["ModelHash"] = jobs.syntheses[jobs.stand_in].hash
    if scan.lesion:
        sidecar["LesionMask"] = scan.lesion.name
    in_space = sidecar | {"SpatialReference": f"bids::{TEMPLATE_PATH.format(contrast=contrast)}"}
    for port, ending, metadata, extra in (
        (found.to_template, f"from-{contrast}_to-study_mode-image_xfm", sidecar, {}),
        (found.to_subject, f"from-study_to-{contrast}_mode-image_xfm", sidecar, {}),
        (found.warped_file, f"space-study_desc-preproc_{contrast}", in_space, {"stripped": given.stripped}),
        (found.momentum_file, "space-study_momenta", in_space, {"measured": found.shooting}),
        (found.jacobian_file, "space-study_jacobian", in_space, {}),
        (found.valid_file, "space-study_desc-valid_mask", in_space | {"Type": "ROI"}, {}),
    ):
        workflow.publish(port, stem.with_name(f"{stem.name}_{ending}.nii.gz"), metadata, **extra)

    shown = {"warped_file": found.warped_file, "jacobian_file": found.jacobian_file, "to_template": found.to_template}
    figure = workflow.step(DrawRegistration, "draw", **shown, **template)
    workflow.publish(figure.out_file, figure_path(jobs.session, "registration", run))
    workflow.outputnode(to_template=found.to_template, to_subject=found.to_subject, measures=found.measures)
    return workflow
