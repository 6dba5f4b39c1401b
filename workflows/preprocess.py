"""Preparing a session's scans. `train` and `participant` share these nodes, and so their cache."""

from collections.abc import Iterable
from typing import NamedTuple

from ..interfaces.looks import MeasureLooks
from ..interfaces.preprocess import Conform, Coregister, CorrectBias, ExtractBrain, LocateBrain
from ..interfaces.study import Part, Scan, Session
from .wiring import Needs, Outputs, Port, Workflow

SHARED_STEPS = ("prepare_", "align_")
"""How the names of these steps begin."""


def init_scan_wf(scan: Scan, threads: int = 1) -> Workflow:
    """Conform one raw scan, find its brain, and correct its bias.

    Outputs: ``conformed``, ``image``, ``brain``, ``region``, ``outline``, ``pose`` and ``stripped``.
    """
    workflow = Workflow(f"prepare_{scan.contrast}")
    label = scan.path.name
    workflow.__desc__ = (
        "Each session's brain was outlined by sparsebrain's anatomy model, a network trained on scans simulated from "
        "label maps [Billot 2023], unless it was skull-stripped or came with a mask. Each scan's bias field was "
        "fitted to its grey and white matter, or in a single slice by N4 [Tustison 2010]. "
    )
    known = {"in_file": str(scan.path), "fingerprint": scan.fingerprint, "label": label}
    raw = workflow.step(Conform, "conform", **known).out_file
    masks = {"mask_file": scan.mask, "mask_reference": scan.mask_reference}
    given = {name: str(path) for name, path in masks.items() if path}
    found = workflow.step(
        LocateBrain, "locate", Needs(threads), in_file=raw, contrast=scan.contrast, label=label, **given
    )
    corrected = workflow.step(
        CorrectBias, "correct", in_file=raw, region_file=found.region_file, outline_file=found.outline_file, label=label
    )
    workflow.outputnode(
        conformed=raw,
        image=corrected.out_file,
        brain=found.brain_file,
        region=found.region_file,
        outline=found.outline_file,
        pose=found.pose,
        stripped=found.stripped,
    )
    return workflow


class ScanPorts(NamedTuple):
    """A prepared scan. Its ``mask`` and ``region`` hold the session's brain."""

    conformed: Port
    image: Port
    outline: Port
    pose: Port
    stripped: Port
    mask: Port
    region: Port


class Prepared:
    """Adds to ``workflow`` the steps that prepare some contrasts, and align each (moving, fixed) couple.

    The session's reference scan is always among them, and the others are aligned to it for its mask.
    ``looks`` holds those of the ``measured`` contrasts.
    """

    def __init__(
        self,
        workflow: Workflow,
        session: Session,
        contrasts: Iterable[str],
        couples: Iterable[tuple[str, str]],
        threads: int = 1,
        measured: Iterable[str] = (),
    ) -> None:
        self._workflow, self._session, reference = workflow, session, session.reference
        self._alone: dict[str, Outputs] = {}
        for contrast in sorted({reference, *contrasts}):
            with workflow.adding(Part("input", contrast)):
                self._alone[contrast] = workflow.nest(init_scan_wf(session.scans[contrast], threads))
        couples = {*couples, *((contrast, reference) for contrast in self._alone if contrast != reference)}
        self.aligned = {couple: self._align(*couple) for couple in sorted(couples)}
        self.scans = {contrast: self._masked(contrast) for contrast in self._alone}
        self.looks = {contrast: self._looks(contrast) for contrast in sorted(measured)}

    def _looks(self, contrast: str) -> Port:
        own, label = self._alone[contrast], self._session.scans[contrast].path.name
        inputs = {"in_file": own.image, "mask_file": own.brain, "outline_file": own.outline, "contrast": contrast}
        with self._workflow.adding(Part("input", contrast)):
            return self._workflow.step(MeasureLooks, f"prepare_{contrast}_looks", label=label, **inputs).out_file

    def _align(self, moving: str, fixed: str) -> Outputs:
        with self._workflow.adding(Part("alignment", f"{moving}:{fixed}")):
            return self._workflow.step(
                Coregister,
                f"align_{moving}_to_{fixed}",
                moving_file=self._alone[moving].image,
                moving_mask=self._alone[moving].brain,
                fixed_file=self._alone[fixed].image,
                fixed_mask=self._alone[fixed].brain,
                label=self._session.scans[moving].path.name,
            )

    def _masked(self, contrast: str) -> ScanPorts:
        own, scan, reference = self._alone[contrast], self._session.scans[contrast], self._session.reference
        inputs = {"in_file": own.image, "region_file": own.region, "stripped": own.stripped}
        if contrast != reference and not scan.mask:
            inputs |= {"session_mask": self._alone[reference].brain, "matrix": self.aligned[contrast, reference].matrix}
        with self._workflow.adding(Part("input", contrast)):
            brain = self._workflow.step(ExtractBrain, f"prepare_{contrast}_mask", label=scan.path.name, **inputs)
        return ScanPorts(
            own.conformed, own.image, own.outline, own.pose, own.stripped, brain.mask_file, brain.region_file
        )


def init_preparation_wf(
    session: Session, groups: Iterable[tuple[str, ...]], threads: int = 1, with_looks: bool = False
) -> Workflow:
    """Prepare each group of contrasts for training, aligned to the group's first."""
    workflow, groups = Workflow(session.workflow_name), list(groups)
    couples = {(moving, group[0]) for group in groups for moving in group[1:]}
    contrasts = {contrast for group in groups for contrast in group}
    Prepared(workflow, session, contrasts, couples, threads, contrasts if with_looks else ())
    return workflow
