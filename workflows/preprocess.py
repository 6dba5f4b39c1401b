"""Preparing a session's scans. `train` and `participant` share these nodes, and so their cache."""

from collections.abc import Iterable

from ..interfaces.preprocess import Conform, Coregister, CorrectBias, ExtractBrain, LocateBrain
from ..interfaces.study import Part, Scan, Session
from .wiring import Outputs, Workflow

SHARED_STEPS = ("prepare_", "align_")
"""How the names of these steps begin."""


def init_scan_wf(scan: Scan) -> Workflow:
    """Conform one raw scan, correct its bias, and find its brain.

    Outputs: ``conformed``, ``image``, ``mask``, ``region``, ``pose`` and ``stripped``.
    """
    workflow = Workflow(f"prepare_{scan.contrast}")
    label = scan.path.name
    workflow.__desc__ = (
        "Each scan was corrected for its bias field with N4 [Tustison 2010]. Unless it was skull-stripped or "
        "came with a mask, its brain was outlined by deforming the ICBM152 tissue maps [Fonov 2011] onto it. "
    )
    known = {"in_file": str(scan.path), "fingerprint": scan.fingerprint, "label": label}
    raw = workflow.step(Conform, "conform", **known).out_file
    masks = {"mask_file": scan.mask, "mask_reference": scan.mask_reference}
    given = {name: str(path) for name, path in masks.items() if path}
    found = workflow.step(LocateBrain, "locate", in_file=raw, contrast=scan.contrast, label=label, **given)
    rough = {"region_file": found.region_file, "label": label}
    image = workflow.step(CorrectBias, "correct", in_file=raw, **rough).out_file
    brain = workflow.step(ExtractBrain, "extract", in_file=image, pose=found.pose, is_final=found.is_final, **rough)
    workflow.outputnode(
        conformed=raw,
        image=image,
        mask=brain.mask_file,
        region=brain.region_file,
        pose=found.pose,
        stripped=found.stripped,
    )
    return workflow


class Prepared:
    """Adds to ``workflow`` the steps that prepare some contrasts, and align each (moving, fixed) couple."""

    def __init__(
        self, workflow: Workflow, session: Session, contrasts: Iterable[str], couples: Iterable[tuple[str, str]]
    ) -> None:
        self.scans: dict[str, Outputs] = {}
        self.aligned: dict[tuple[str, str], Outputs] = {}
        for contrast in sorted(contrasts):
            with workflow.adding(Part("input", contrast)):
                self.scans[contrast] = workflow.nest(init_scan_wf(session.scans[contrast]))
        for moving, fixed in sorted(couples):
            with workflow.adding(Part("alignment", f"{moving}:{fixed}")):
                self.aligned[moving, fixed] = workflow.step(
                    Coregister,
                    f"align_{moving}_to_{fixed}",
                    moving_file=self.scans[moving].image,
                    moving_mask=self.scans[moving].mask,
                    fixed_file=self.scans[fixed].image,
                    fixed_mask=self.scans[fixed].mask,
                    label=session.scans[moving].path.name,
                )


def init_preparation_wf(session: Session, groups: Iterable[tuple[str, ...]]) -> Workflow:
    """Prepare each group of contrasts for training, aligned to the group's first."""
    workflow, groups = Workflow(session.workflow_name), list(groups)
    couples = {(moving, group[0]) for group in groups for moving in group[1:]}
    Prepared(workflow, session, {contrast for group in groups for contrast in group}, couples)
    return workflow
