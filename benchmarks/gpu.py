"""A GPU against two CPU cores, and against its peers. No part needs Nipype.

`registration` reads what `registration_peers.py for_gpu` has written, so that may come from another machine.
"""

import sys
from dataclasses import replace
from functools import partial

import cupy
import numpy as np
import pandas as pd
import solvers
from common import HERE, RESULTS, image_scores, peer, run_parts, show, stripped_scan, subjects, timed
from scipy.ndimage import map_coordinates
from sporco.cupy.admm import cbpdn
from studies import overlap

from sparsebrain.interfaces.models import TemplateModel
from sparsebrain.pipeline.backend import cpu_threads, device_module, to_numpy
from sparsebrain.pipeline.lddmm import Registration, Subject
from sparsebrain.pipeline.scdl import Cascade
from sparsebrain.pipeline.scdl.methods import find_momentum
from sparsebrain.pipeline.transcscn import BRAIN, Run, SynthesisSettings, example_of, synthesize, train
from sparsebrain.pipeline.volume import Volume, transform_points

sys.path.insert(0, str(HERE.parent / "tests"))

from device_cases import CASES, disagreement

SIZE, CPU_CORES, TIMED_STEPS = 5, 2, 400
FIREANTS = (("100x100x20", 7), ("200x100x25", 5))  # Iterations and windows, from its authors' scripts for brains.


def algorithms() -> None:
    """Rounding grows over a long optimisation, so agreement is judged on a short one."""
    rows = {}
    for case in CASES:
        difference = disagreement(case("cpu", 1), case("cuda", 1))
        case("cuda", SIZE)
        cpu, gpu = (timed(case, device, SIZE)[1] for device in ("cpu", "cuda"))
        rows[case.__name__] = {"differs by": difference, "CPU s": cpu, "GPU s": gpu, "speed-up": cpu / gpu}
    show("Algorithms on the GPU", pd.DataFrame(rows).T)
    if apart := [name for name, row in rows.items() if row["differs by"] > 0.05]:
        raise SystemExit(f"the devices disagree in {', '.join(apart)}")


def training() -> None:
    """T1w:T2w on `brats`, afresh. The U-Net trains for as long, on the same card."""
    pairs, tests = (
        [[stripped_scan("brats", subject, c) for c in ("T1w", "T2w")] for subject in subjects("brats", split)]
        for split in ("train", "test")
    )
    examples = [example_of(pair, BRAIN * (pair[0].data > 0), 1.0) for pair in pairs]
    settings, rows = SynthesisSettings(), {}
    brief = replace(settings, steps=TIMED_STEPS)
    train(examples, [], 1, replace(settings, steps=2), Run(device="cuda"))
    weights, seconds = timed(lambda: train(examples, [], 1, settings, Run(device="cuda")).weights)

    def scores(images: list[Volume]) -> dict[str, float]:
        return pd.DataFrame(map(image_scores, [real for _, real in tests], images, strict=True)).mean().to_dict()

    for device in ("cpu", "cuda"):
        train(examples, [], 1, replace(brief, steps=2), Run(device=device))
        step = timed(train, examples, [], 1, brief, Run(device=device))[1] / TIMED_STEPS
        made = [timed(synthesize, weights, [s], BRAIN * (s.data > 0), 1.0, settings, device) for s, _ in tests]
        times = {"step ms": 1000 * step, "apply s": np.median([spent for _, spent in made])}
        rows[device] = scores([image for image, _ in made]) | times
    sources, targets = ([pair[side].data for pair in pairs] for side in (0, 1))
    np.savez(exchange := RESULTS / "unet.npz", *(s.data for s, _ in tests), sources=sources, targets=targets)
    peer("torch", "unet.py", exchange, seconds, CPU_CORES, exchange, "cuda")
    rows["U-Net"] = scores([tests[0][0].holding(image) for image in np.load(exchange).values()])
    show(f"Synthesis after {seconds:.0f} s on the GPU", pd.DataFrame(rows).T)


def registration() -> None:
    """The deformable step on the `oasis` test subjects, from the affine to the dense field."""
    model = TemplateModel.load(RESULTS / "for-gpu" / "model.json")
    stored = [np.load(path) for path in sorted(RESULTS.glob("for-gpu/sub-*.npz"))]
    placed = [Subject(Volume(one["image"].astype(np.float32), one["grid"]), one["affine"]) for one in stored]
    template, rows = model.template, {}

    def overlap_at(places: list[np.ndarray]) -> float:
        matrices = [np.linalg.solve(one["labels_grid"], one["affine"]) for one in stored]
        voxels = map(transform_points, matrices, places, strict=True)
        return overlap(
            "oasis", [map_coordinates(s["labels"], at, order=0) for s, at in zip(stored, voxels, strict=True)]
        )

    def field(register: Registration, cascade: Cascade, method: str, subject: Subject) -> np.ndarray:
        momentum = find_momentum(register, cascade, subject, method)
        return to_numpy(register.space.displacement(register.space.xp.asarray(momentum)).data)

    for device in ("cpu", "cuda"):
        xp = device_module(device)
        register = Registration(template.holding(xp.asarray(template.data)), model.settings("registration"))
        cascade = Cascade(register.space, model.settings("prediction"), model.stages(xp))
        for method in ("refine", "optimize"):
            find = partial(field, register, cascade, method)
            find(placed[0])
            fields, seconds = zip(*(timed(find, one) for one in placed[: 1 if xp is np else None]), strict=True)
            reached = np.nan if xp is np else overlap_at([template.positions() + one for one in fields])
            rows[f"{method}, {device}"] = {"overlap": reached, "s": np.mean(seconds)}
    moving = [subject.image.onto(template, subject.affine).data for subject in placed]
    np.savez(given := RESULTS / "fireants-in.npz", template=template.data, images=moving)
    for schedule in FIREANTS:
        peer("torch", "fireants_greedy.py", given, *schedule, out := RESULTS / "fireants-out.npz")
        found = dict(np.load(out))
        places = [transform_points(template.affine, voxels) for voxels in found["places"]]
        rows[f"FireANTs {schedule}"] = {"overlap": overlap_at(places), "s": float(found["seconds"])}
    show("Registration on the GPU", pd.DataFrame(rows).T)


def coding() -> None:
    show("Sparse coding on the GPU", solvers.coding_races(cupy, cbpdn))


if __name__ == "__main__":
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), f"against {CPU_CORES} CPU cores")
    RESULTS.mkdir(parents=True, exist_ok=True)
    with cpu_threads(CPU_CORES):
        run_parts(algorithms, training, registration, coding)
