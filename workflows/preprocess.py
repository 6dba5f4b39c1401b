"""Preparing a session's scans. `train` and `participant` share these nodes, and so their cache."""

from collections.abc import Iterable

from ..interfaces.preprocess import Conform, Coregister, CorrectBias, ExtractBrain, LocateBrain
from .study import Scan, Session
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
    raw = workflow.step(Conform, "conform", in_file=str(scan.path), fingerprint=scan.fingerprint, label=label).out_file
    mask = str(scan.mask) if scan.mask else None
    found = workflow.step(LocateBrain, "locate", in_file=raw, contrast=scan.contrast, mask_file=mask, label=label)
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
        self.scans = {contrast: workflow.nest(init_scan_wf(session.scans[contrast])) for contrast in sorted(contrasts)}
        self.aligned: dict[tuple[str, str], Outputs] = {
            (moving, fixed): workflow.step(
                Coregister,
                f"align_{moving}_to_{fixed}",
                moving_file=self.scans[moving].image,
                moving_mask=self.scans[moving].mask,
                fixed_file=self.scans[fixed].image,
                fixed_mask=self.scans[fixed].mask,
                label=session.scans[moving].path.name,
            )
            for moving, fixed in sorted(couples)
        }


def init_preparation_wf(session: Session, groups: Iterable[tuple[str, ...]]) -> Workflow:
    """Prepare each group of contrasts for training, aligned to the group's first."""
    workflow, groups = Workflow(session.workflow_name), list(groups)
    couples = {(moving, group[0]) for group in groups for moving in group[1:]}
    Prepared(workflow, session, {contrast for group in groups for contrast in group}, couples)
    return workflow
