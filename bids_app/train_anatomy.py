"""Training the bundled anatomy model again: ``python -m sparsebrain.bids_app.train_anatomy HEADS WORK``."""

import pickle
from argparse import ArgumentParser
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from ..interfaces import bundled, icbm
from ..interfaces.anatomy import ANATOMY_NAME, AnatomyModel
from ..interfaces.base import report_progress
from ..interfaces.files import atomic, file_digest, load_arrays, save_arrays
from ..interfaces.images import read
from ..interfaces.stored import under
from ..pipeline.anatomy.learning import learn
from ..pipeline.anatomy.lessons import lessons_from
from ..pipeline.anatomy.stages import NETWORKS
from ..pipeline.backend import cpu_threads
from ..pipeline.phantoms.people import LabelledHead
from ..pipeline.transcscn.settings import SynthesisSettings
from .machine import granted_cores

PEOPLE_PER_HEAD = 8


def _simulate(work: Path, people: int, index: int, path: Path) -> None:
    """Keep each network's lessons from one label map."""
    files = {stage: work / f"{stage}-{index:03}.pickle" for stage in NETWORKS}
    if all(file.exists() for file in files.values()):
        return
    with cpu_threads(1):
        head = LabelledHead.from_labels(read(path), icbm.brain_image())
        made = [lessons_from(head, np.random.default_rng([index, person])) for person in range(people)]
    for stage, file in files.items():
        with atomic(file) as partial_file:
            partial_file.write_bytes(pickle.dumps([lesson for lessons in made for lesson in lessons[stage]]))
    report_progress(f"{path.name}: simulated {people} people")


def _learn(work: Path, stage: str, settings: SynthesisSettings) -> dict[str, np.ndarray]:
    path = work / f"{stage}.npz"
    if not path.exists():
        lessons = [one for file in sorted(work.glob(f"{stage}-*.pickle")) for one in pickle.loads(file.read_bytes())]
        with cpu_threads(1):
            save_arrays(path, learn(stage, lessons, settings, progress=report_progress))
    return under(stage, load_arrays(path))


def train_anatomy(
    heads: list[Path], work: Path, people: int = PEOPLE_PER_HEAD, networks: Mapping[str, SynthesisSettings] = NETWORKS
) -> AnatomyModel:
    """Simulate and train, each head and each network on a core of its own. What ``work`` holds is not redone."""
    longest_first = sorted(networks, key=lambda stage: -networks[stage].steps)
    with ProcessPoolExecutor(granted_cores(), get_context("spawn")) as pool:
        list(pool.map(partial(_simulate, work, people), range(len(heads)), heads))
        parts = list(pool.map(partial(_learn, work), longest_first, [networks[stage] for stage in longest_first]))
    about = {
        "kind": "anatomy",
        "settings": {stage: asdict(settings) for stage, settings in networks.items()},
        "label_maps": {path.name: file_digest(path) for path in heads},
        "people_per_head": people,
    }
    return AnatomyModel(about, {name: array for part in parts for name, array in part.items()})


def main() -> None:
    parser = ArgumentParser(description="Train the anatomy model on scans simulated from whole-head label maps.")
    parser.add_argument("heads", metavar="HEADS", type=Path, help="a folder of SynthSeg's 1 mm training label maps")
    parser.add_argument("work", metavar="WORK", type=Path, help="a new folder, for 4 GB; a rerun resumes from it")
    parser.add_argument("--out", type=Path, default=bundled.FOLDER / ANATOMY_NAME, help="default: the package's own")
    options = parser.parse_args()
    heads = sorted(options.heads.glob("*.nii*"))
    if not heads:
        parser.error(f"{options.heads}: holds no NIfTI file")
    print(train_anatomy(heads, options.work).save(options.out))


if __name__ == "__main__":
    main()
