"""After `registration.py`: how far Jacobians move with a cut field of view, a lesion, or a place in the template."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from common import CORES, DATA, RESULTS, run_parts, show
from registration import DEFAULT, FIELDS
from studies import FEW, apply, in_session, output, sessions, template_model

from sparsebrain.interfaces.images import read, read_field, write
from sparsebrain.interfaces.registration import read_subject
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.lddmm import Registration, jacobian, pull
from sparsebrain.pipeline.lddmm.template import brain_of, place
from sparsebrain.pipeline.scdl import Cascade
from sparsebrain.pipeline.scdl.methods import find_momentum
from sparsebrain.pipeline.volume import Volume, bounding_box

SIDES = (("left", "right"), ("back", "front"), ("bottom", "top"))
CUT_MM, NEAR_MM = 20, 15
LESION_RADIUS_MM, LESION_OFFSET_MM = 19.3, (28, 0, 18)  # 30 ml, in the right hemisphere.


def damaged(scan: Volume, brain: np.ndarray) -> Iterator[tuple[str, Volume, Volume]]:
    """Copies with 20 mm of the brain cut from each side, or a lesion; and each voxel's distance from the damage."""
    for axis, edge in enumerate(bounding_box(brain)):
        depth = round(CUT_MM / scan.spacing[axis])
        first, last = edge.start + depth, edge.stop - depth
        heights = np.indices(scan.shape, np.float32)[axis]
        ends = ((slice(first, None), heights - first), (slice(0, last), last - heights))
        for side, (kept, distance) in zip(SIDES[axis], ends, strict=True):
            box = tuple(kept if other == axis else slice(0, None) for other in range(3))
            yield side, scan.cropped(box), scan.holding(distance * np.float32(scan.spacing[axis]))
    centre = scan.holding(brain).centroid() + LESION_OFFSET_MM
    distance = (np.linalg.norm(scan.positions() - centre.reshape(3, 1, 1, 1), axis=0) - LESION_RADIUS_MM).astype("f")
    yield (
        "lesion",
        scan.holding(np.where(distance < 0, 0.3 * scan.data[brain].mean(), scan.data)),
        scan.holding(distance),
    )


def _gaps(study: str, count: int) -> None:
    """The raw files are damaged, so masks, bias fields and affines are all found again."""
    bids, whole, out, distances = RESULTS / f"{study}-damaged", output(study), output(study, "gaps"), {}
    for session in sessions(study, "test")[:count]:
        brain = read(in_session(whole, session, "desc-T1w_mask.nii.gz")).data > 0
        field = read_field(in_session(whole, session, FIELDS[0]))
        for damage, scan, distance in damaged(read(in_session(DATA / study, session, "T1w.nii.gz")), brain):
            name = session.partition("_")[0] + damage
            (path := in_session(bids, name, "T1w.nii")).parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                write(path, scan)
                if damage == "lesion":
                    write(in_session(bids, name, "label-lesion_roi.nii.gz"), distance.holding(distance.data < 0))
            distances[session, damage, name] = pull(distance, field, extend=True).data > NEAR_MM
    shutil.copy(DATA / study / "dataset_description.json", bids)
    apply(bids, out, model := template_model(study))
    rows: dict[str, dict[str, float]] = {}
    for (session, damage, name), far in distances.items():
        before, after = (
            read(in_session(*where, "space-study_jacobian.nii.gz")).data for where in ((whole, session), (out, name))
        )
        changed = abs(after / before - 1)[far & brain_of(model.template)] > 0.2
        rows.setdefault(session, {})[damage] = 100 * changed.mean()
    show(f"Percent of {study} brains changed by a gap", pd.DataFrame(rows).T)


def gaps_in_brains() -> None:
    _gaps("oasis", 2)


def gaps_in_heads() -> None:
    _gaps("ixi", 2)


def membership() -> None:
    """Seven subjects are in the template of twelve and not in that of five; the test subjects are in neither.

    What the first group's mean log-Jacobian gains between the templates, less the second's, is the bias.
    """
    members = [session for session in sessions("oasis", "train") if session[4:8] not in FEW]
    few = template_model("oasis", "few")
    registration = Registration(few.template, few.settings("registration"))
    cascade = Cascade(registration.space, few.settings("prediction"), few.stages())
    large, gains = brain_of(template_model("oasis").template), {}
    for group, names in (("members", members), ("others", sessions("oasis", "test"))):
        for session in names:
            paths = (
                in_session(output("oasis"), session, f"desc-{name}.nii.gz") for name in ("preproc_T1w", "T1w_mask")
            )
            rough = read_subject(*map(str, paths), None)
            with cpu_threads(CORES):
                subject = replace(rough, affine=place(few.template, rough.image, rough.affine, rough.weight).affine)
                field = registration.space.displacement(find_momentum(registration, cascade, subject, DEFAULT))
            outside = np.log(jacobian(field).data[brain_of(few.template)])
            inside = np.log(read(in_session(output("oasis"), session, "space-study_jacobian.nii.gz")).data[large])
            gains[group, session] = {"mean": inside.mean() - outside.mean(), "spread": inside.std() - outside.std()}
    table = pd.DataFrame(gains).T.groupby(level=0).agg(["mean", "sem"])
    show("Change of the log-Jacobian between the templates", table)


if __name__ == "__main__":
    run_parts(gaps_in_brains, gaps_in_heads, membership)
