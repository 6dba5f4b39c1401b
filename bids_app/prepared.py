"""A prepared scan's files, from what its session's workflow did."""

from ..interfaces.looks import MeasureLooks
from ..interfaces.preprocess import CorrectBias, ExtractBrain, LocateBrain
from ..interfaces.study import Part, PreparedScan, Scan
from .runner import Outcome


def prepared_scan(raw: Scan, outcome: Outcome) -> PreparedScan:
    part = Part("input", raw.contrast)
    found, corrected, brain = (outcome.outputs(step, part) for step in (LocateBrain, CorrectBias, ExtractBrain))
    files = corrected["out_file"], brain["mask_file"], brain["region_file"]
    looks = (step.outputs["out_file"] for step in outcome.steps if (step.interface, step.part) == (MeasureLooks, part))
    outline = found.get("outline_file") or None
    return PreparedScan(raw, *files, found["pose"], found["stripped"], next(looks, None), outline)
