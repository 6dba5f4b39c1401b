"""Training the bundled synthesis models: ``python -m sparsebrain.bids_app.train_synthesis HEADS WORK BIDS...``."""

from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from ..interfaces import bundled, icbm
from ..interfaces.aligned import SlicedSession
from ..interfaces.base import Step, report_progress
from ..interfaces.checkpoints import FolderStore
from ..interfaces.files import file_digest, read_json, write_json
from ..interfaces.images import read
from ..interfaces.learning import calibrated, described
from ..interfaces.looks import MeasureLooks
from ..interfaces.models import SynthesisModel
from ..interfaces.preprocess import Conform, Coregister, CorrectBias, ExtractBrain, LocateBrain
from ..interfaces.study import ANY, Session, Task
from ..interfaces.synthesis import SliceSession
from ..pipeline.backend import cpu_threads
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.phantoms.people import LabelledHead
from ..pipeline.phantoms.sessions import simulated_session
from ..pipeline.phantoms.variants import variant
from ..pipeline.store import ArrayFile
from ..pipeline.transcscn.foundation import SETTINGS, Taught, learn_all_targets, learn_one_target, own_settings
from ..pipeline.transcscn.settings import SynthesisSettings
from ..pipeline.transcscn.slicing import Example, slice_stack, to_stack
from ..pipeline.transcscn.training import Run, Trained
from .layout import labels_in, sessions_of
from .machine import granted_cores

PEOPLE_PER_HEAD, _VARIANTS = 2, 5
VALIDATION = ("04", "3T26")
"""The patients of the Ljubljana data who only calibrate the uncertainty: one from each field strength."""


def _simulate(work: Path, people: int, index: int, path: Path) -> list[Taught]:
    files = [
        (work / f"simulated-{index:03}-{n}.npy", work / f"simulated-{index:03}-{n}-affine.npy") for n in range(people)
    ]
    if not all(affine.exists() for _, affine in files):
        with cpu_threads(1):
            head = LabelledHead.from_labels(read(path), icbm.brain_image())
            for person, (stack, affine) in enumerate(files):
                sliced = slice_stack(*simulated_session(head, np.random.default_rng([index, person])), 1.0)
                np.save(stack, to_stack(sliced.data))
                np.save(affine, sliced.affine)
        report_progress(f"{path.name}: simulated {people} people")
    return [(Example(ArrayFile(stack), np.load(affine)), CONTRASTS) for stack, affine in files]


def _slice(session: Session, folder: Path) -> dict[str, Any]:
    """The steps of `train`, one after another."""

    def run(kind: type[Step], contrast: str, /, **inputs: Any) -> Any:
        (own := folder / f"{kind.__name__}-{contrast}").mkdir(parents=True, exist_ok=True)
        return kind(**inputs).run(cwd=own).outputs

    first, *others = contrasts = [contrast for contrast in CONTRASTS if session.has(contrast)]
    found, images, looks = {}, {}, []
    for c in contrasts:
        raw = run(Conform, c, in_file=session.scans[c].path).out_file
        own = found[c] = run(LocateBrain, c, in_file=raw, contrast=c)
        images[c] = run(
            CorrectBias, c, in_file=raw, region_file=own.region_file, outline_file=own.outline_file
        ).out_file
        measured = {"in_file": images[c], "mask_file": own.brain_file, "outline_file": own.outline_file}
        looks.append(run(MeasureLooks, c, contrast=c, **measured).out_file)
    fixed = {"fixed_file": images[first], "fixed_mask": found[first].brain_file}
    aligned = [run(Coregister, c, moving_file=images[c], moving_mask=found[c].brain_file, **fixed) for c in others]
    return run(
        SliceSession,
        first,
        in_files=[images[first], *(one.out_file for one in aligned)],
        coverage_files=[one.coverage_file for one in aligned],
        region_file=run(ExtractBrain, first, in_file=images[first], region_file=found[first].region_file).region_file,
        contrasts=contrasts,
        looks_files=looks,
        pixel_mm=1.0,
        whole_head=not any(one.stripped for one in found.values()),
        split="validation" if session.subject in VALIDATION else "training",
        session=session.name,
    ).stack


def _prepare(work: Path, session: Session) -> SlicedSession:
    path = work / session.name / "stack.json"
    if not path.exists():
        write_json(path, _slice(session, path.parent))
        report_progress(f"{session.name}: prepared")
    return SlicedSession(**read_json(path))


def _variants(work: Path, session: SlicedSession) -> list[Taught]:
    made: list[Taught] = []
    for index in range(_VARIANTS):
        stack = variant(
            session.example.volume(), session.contrasts, np.random.default_rng([index, *session.session.encode()])
        )
        np.save(path := work / f"{session.session}-variant-{index}.npy", to_stack(stack.data))
        made.append((Example(ArrayFile(path), stack.affine), session.contrasts))
    return made


def _on_one_core(learn: Callable[[str], Trained], target: str) -> Trained:
    with cpu_threads(1):
        return learn(target)


def _model(trained: Trained, target: str, real: list[SlicedSession], settings: SynthesisSettings) -> SynthesisModel:
    sources = [contrast for contrast in CONTRASTS if contrast != target]
    model = described(trained, Task(ANY, target), sources, real, own_settings(settings))
    return calibrated(model, [one for one in real if one.split == "validation"], "cpu")


def train_synthesis(
    heads: list[Path],
    sessions: list[Session],
    work: Path,
    out: Path,
    people: int = PEOPLE_PER_HEAD,
    settings: SynthesisSettings = SETTINGS,
) -> list[Path]:
    """One network learns all the targets, and a copy of it then each one. What ``work`` holds is not redone."""
    work.mkdir(parents=True, exist_ok=True)
    run = Run(store=FolderStore(work), progress=report_progress)
    learned = [session for session in sessions if session.subject not in VALIDATION]
    about = {
        "whole_head": True,
        "subjects": {"training": sorted({session.subject for session in learned})},
        "training_scans": {
            f"{s.folder}/{s.path.name}": file_digest(s.path) for one in learned for s in one.scans.values()
        },
        "label_maps": {path.name: file_digest(path) for path in heads},
        "simulated_sessions": people * len(heads),
    }
    with ProcessPoolExecutor(granted_cores(), get_context("spawn")) as pool:
        simulated = [
            one for some in pool.map(partial(_simulate, work, people), range(len(heads)), heads) for one in some
        ]
        real = list(pool.map(partial(_prepare, work), sessions))
        taught = [(one.example, one.contrasts) for one in real if one.split == "training"]
        varied = [one for session in real if session.split == "training" for one in _variants(work, session)]
        with cpu_threads(granted_cores()):
            shared = learn_all_targets([taught, simulated], settings, run)
        learn = partial(learn_one_target, shared, [taught, varied, simulated], settings, run)
        networks = list(pool.map(partial(_on_one_core, learn), CONTRASTS))
    with cpu_threads(granted_cores()):
        models = [_model(trained, target, real, settings) for trained, target in zip(networks, CONTRASTS, strict=True)]
    return [replace(model, about=model.about | about).save(out / model.name) for model in models]


def main() -> None:
    parser = ArgumentParser(description="Train a synthesis model for each contrast, on simulated and real sessions.")
    parser.add_argument("heads", metavar="HEADS", type=Path, help="a folder of SynthSeg's 1 mm training label maps")
    parser.add_argument("work", metavar="WORK", type=Path, help="a new folder, for 6 GB; a rerun resumes from it")
    parser.add_argument("studies", metavar="BIDS", type=Path, nargs="+", help="open data sets with several contrasts")
    parser.add_argument("--out", type=Path, default=bundled.FOLDER, help="default: the package's own")
    options = parser.parse_args()
    heads = sorted(options.heads.glob("*.nii*"))
    subjects = [(root.resolve(), label) for root in options.studies for label in labels_in(root, "sub-")]
    sessions = [one for root, label in subjects for one in sessions_of(root, label, [], {}) if len(one.scans) > 1]
    if not (heads and sessions):
        parser.error("HEADS must hold NIfTI files, and the data sets ses-* folders with two contrasts or more")
    print(*train_synthesis(heads, sessions, options.work.resolve(), options.out), sep="\n")


if __name__ == "__main__":
    main()
