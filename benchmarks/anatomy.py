"""The anatomy model on real scans. Each is processed alone, by the steps that a session's reference scan takes."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import CORES, DATA, RESULTS, run_parts, scan_path, show, subjects, timed
from studies import in_session, labels_path, sessions

from sparsebrain.interfaces.anatomy import read_outline
from sparsebrain.interfaces.images import read, read_mask, write
from sparsebrain.interfaces.preprocess import Conform, CorrectBias, LocateBrain
from sparsebrain.interfaces.segmentation import Segment
from sparsebrain.pipeline.alignment import coregister
from sparsebrain.pipeline.anatomy.structures import INDEX, NUMBERS
from sparsebrain.pipeline.contrasts import CONTRASTS, TISSUES
from sparsebrain.pipeline.metrics import dice
from sparsebrain.pipeline.transforms import Transform

SCORED = ("thalamus", "caudate", "putamen", "pallidum", "hippocampus", "amygdala", "lateral_ventricle", "brain_stem")


def contrast_of(scan: Path) -> str:
    return scan.name.partition(".")[0].rpartition("_")[2]


def process(scan: Path, folder: Path, tissues: bool = True, threads: int = 1) -> Path:
    """Leave brain.nii and outline.npz in ``folder``; and with ``tissues``, corrected.nii and the segmentation."""
    folder.mkdir(parents=True, exist_ok=True)
    common = {"in_file": Conform(in_file=scan).run(folder).outputs.out_file, "num_threads": threads}
    found = LocateBrain(contrast=contrast_of(scan), **common).run(folder).outputs
    if tissues:
        common["outline_file"] = found.outline_file
        common["in_file"] = CorrectBias(region_file=found.region_file, **common).run(folder).outputs.out_file
        choices = {"segmenter": "anatomy", "structures": True, "probabilities": False}
        Segment(mask_file=found.brain_file, contrast=contrast_of(scan), **choices, **common).run(folder)
    return folder


def _kept(tissues: bool, scan: Path) -> Path:
    folder = RESULTS / "anatomy" / scan.name.partition(".")[0]
    return (
        folder
        if (folder / ("labels_file.nii" if tissues else "outline.npz")).exists()
        else process(scan, folder, tissues)
    )


def processed(scans: list[Path], tissues: bool = True) -> list[Path]:
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        return list(pool.map(partial(_kept, tissues), scans))


def _against_t1w(folders: dict[str, Path], lesion: Path) -> dict[str, float]:
    """Each map is brought onto the T1w scan by the session's rigid alignment."""
    first, row = folders["T1w"], {}
    truth = read(first / "labels_file.nii")
    for contrast in ("T2w", "FLAIR"):
        own = folders[contrast]
        images = [(read(one / "corrected.nii"), read_mask(one / "brain.nii")) for one in (first, own)]
        labels = read(own / "labels_file.nii")
        classes = labels.holding(np.stack([labels.data == label for label in range(4)], dtype=np.float32))
        moved = classes.onto(truth, coregister(*images[0], *images[1])).data.argmax(0)
        both = (moved > 0) & (truth.data > 0) & ~read_mask(lesion)
        row |= {f"{contrast} {t}": dice(moved[both] == n, truth.data[both] == n) for n, t in enumerate(TISSUES[:2], 1)}
    return row


def contrasts() -> None:
    sites = sorted(path.name for path in (DATA / "brats-sites").glob("sub-*"))
    for study, names in (("brats", subjects("brats", "test")), ("brats-sites", sites)):
        rows, wanted = {}, ("T1w", "T2w", "FLAIR")
        folders = iter(processed([scan_path(study, name, contrast) for name in names for contrast in wanted]))
        for name in names:
            own = {contrast: next(folders) for contrast in wanted}
            rows[name] = _against_t1w(own, DATA / "truth" / study / f"{name}_lesion.nii.gz")
        show(f"Tissues against T1w on {study}", pd.DataFrame(rows).T.agg(["mean", "min"]))


def hand_labels() -> None:
    table = pd.read_csv(DATA / "truth" / "oasis" / "labels.tsv", sep="\t", index_col=0).reindex(range(256))
    tissue_of = table.tissue.map({name: label for label, name in enumerate(TISSUES, 1)}).fillna(0).to_numpy()
    names, rows = sessions("oasis", "test"), {}
    folders = processed([in_session(DATA / "oasis", name, "T1w.nii.gz") for name in names])
    for name, folder in zip(names, folders, strict=True):
        truth = read(labels_path("oasis", name)).data.astype(int)
        tissues, numbers = tissue_of[truth], table.freesurfer.to_numpy()[truth]
        labels, structures = (read(folder / f"{kind}_file.nii").data for kind in ("labels", "structures"))
        row = {t: dice((labels == n) & (tissues > 0), tissues == n) for n, t in enumerate(TISSUES[:2], 1)}
        scores = {s: np.mean([dice(structures == n, numbers == n) for n in NUMBERS[INDEX[s]]]) for s in SCORED}
        rows[name] = row | scores | {"structures": np.mean(list(scores.values()))}
    show("Tissues and structures on oasis", pd.DataFrame(rows).T.agg(["mean", "min"]).T)


def masks() -> None:
    names = subjects("ixi", "test")
    folders = processed([scan_path("ixi", name) for name in names], tissues=False)
    truths = (read_mask(labels_path("ixi", name)) for name in names)
    overlaps = pd.Series([dice(read_mask(f / "brain.nii"), truth) for f, truth in zip(folders, truths, strict=True)])
    show("Masks on ixi", overlaps.agg(["mean", "min"]).to_frame("Dice"))
    rows = {}
    for first in sorted(path for path in DATA.glob("ms-*/sub-*/ses-*/anat/*_T1w.nii.gz") if "3T" not in path.name):
        others = sorted(set(first.parent.glob("*.nii.gz")) - {first})
        reference, *folders = processed([first, *others], tissues=False)
        fixed, brain = read(reference / "conformed.nii"), read_mask(reference / "brain.nii")
        for scan, folder in zip(others, folders, strict=True):
            own = read(folder / "brain.nii")
            matrix = coregister(fixed, brain, read(folder / "conformed.nii"), own.data > 0)
            moved, in_view = Transform(contrast_of(scan), "T1w", (matrix,)).resample(own, fixed)
            rows[scan.name] = {"%": 100 * ((moved.data > 0.5).sum() / (brain & in_view).sum() - 1)}
    show("Mask volumes against T1w", pd.DataFrame(rows).T)


def names() -> None:
    """Each scan's likeness to its own contrast, and to the likeliest other."""
    scans = [path for path in sorted(DATA.glob("*/sub-*/**/anat/*.nii.gz")) if "ixi-slices" not in path.parts]
    rows = []
    for scan, folder in zip(scans, processed(scans, tissues=False), strict=True):
        likeness = dict(zip(CONTRASTS, read_outline(folder / "outline.npz").likeness, strict=True))
        own = likeness.pop(contrast_of(scan))
        rows.append((scan.relative_to(DATA).parts[0], contrast_of(scan), own, max(likeness.values())))
    groups = pd.DataFrame(rows, columns=["study", "contrast", "own", "other"]).groupby(["study", "contrast"])
    show("Likeness", groups.agg(scans=("own", "size"), least_own=("own", "min"), most_other=("other", "max")))


def _field(folder: Path) -> np.ndarray:
    before, after = (read(folder / f"{name}.nii").data for name in ("conformed", "corrected"))
    return np.divide(before, after, out=np.ones_like(before), where=after > 0)


def bias() -> None:
    """A field that is bright in the centre, planted in ixi heads; and the change to scans that were corrected."""
    rows, scans = {}, [scan_path("ixi", name) for name in subjects("ixi", "test")[:4]]
    for scan, plain in zip(scans, processed(scans), strict=True):
        image, brain = read(scan), read_mask(plain / "brain.nii")
        offsets = image.positions() - image.holding(brain).centroid().reshape(3, 1, 1, 1)
        radii = np.sqrt(5) * offsets[:, brain].std(1).reshape(3, 1, 1, 1)  # Of an ellipsoid with these spreads.
        planted = 0.5 + 0.5 * np.exp(-1.5 * ((offsets / radii) ** 2).sum(0))
        with TemporaryDirectory() as folder:
            biased = process(write(Path(folder) / scan.name, image.holding(image.data * planted)), Path(folder))
            left = planted / _field(biased) * _field(plain)
        folds = (np.divide(*np.percentile(field[brain], [99, 1])) for field in (planted, left))
        rows[scan.name] = dict(zip(("planted", "left"), folds, strict=True))
    show("A planted bias field", pd.DataFrame(rows).T)
    scans = [scan_path("brats", name, c) for name in subjects("brats", "test") for c in ("T1w", "T2w", "FLAIR")]
    changes = [np.log(_field(folder)[read_mask(folder / "brain.nii")]).std() for folder in processed(scans)]
    show("Change to corrected scans", pd.Series(changes).agg(["mean", "max", np.count_nonzero]).to_frame("deviation"))


def speed() -> None:
    """A whole head at 1 mm, with the kernels loaded."""
    with TemporaryDirectory() as folder:
        head = read(scan_path("ixi", subjects("ixi", "test")[0])).resized(1.0)
        scan = write(Path(folder) / "head_T1w.nii", head)
        seconds = [timed(process, scan, Path(folder), threads=CORES)[1] for _ in range(3)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    show("Anatomy of a head", pd.DataFrame({"voxels": [head.data.size], "s": [min(seconds[1:])], "GB": [peak]}))


if __name__ == "__main__":
    run_parts(speed, contrasts, hand_labels, masks, names, bias)
