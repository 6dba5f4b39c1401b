"""MNI space, volumes and change over time, through the command line with no training."""

import re
import shutil
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, HERE, RESULTS, run_parts, show, sparsebrain, timed
from registration_peers import GREEDY, greedy, overlap_of_fields
from studies import carried_by_itk, in_session, labels_path, output, overlap, sessions

from sparsebrain.interfaces.files import read_json
from sparsebrain.interfaces.images import read, read_mask, write
from sparsebrain.interfaces.registration import read_subject
from sparsebrain.interfaces.study import MNI_SPACE
from sparsebrain.pipeline.lddmm import Subject, pull
from sparsebrain.pipeline.volume import Volume, bounding_box, translation

OUT = output("oasis", "mni")
RESCANNED = ["sub-1003", "sub-1004", "sub-1005"]
TOTALS = ["tiv_ml", "gm_ml", "wm_ml", "csf_ml"]
BUNDLED = ("--models", "bundled")


def volumes(out: Path) -> pd.DataFrame:
    return pd.read_csv(out / "group_volumes.tsv", sep="\t", index_col=[0, 1])


def new_study(name: str, scans: dict[str, Volume]) -> Path:
    shutil.rmtree(root := RESULTS / name, ignore_errors=True)
    for session, image in scans.items():
        (path := in_session(root, session, "T1w.nii.gz")).parent.mkdir(parents=True)
        write(path, image)
    shutil.copy(DATA / "oasis" / "dataset_description.json", root)
    return root


def one_session() -> None:
    """A stripped brain, and a whole head at 1 mm."""
    head = read(DATA / "ixi" / "sub-IXI137" / "anat" / "sub-IXI137_T1w.nii.gz").resized(1.0)
    brain, rows = read(in_session(DATA / "oasis", "sub-1003_ses-1", "T1w.nii.gz")), {}
    for name, image in (("brain", brain), ("head", head)):
        root = new_study(f"one-{name}", {"sub-1": image})
        cost = sparsebrain(root, out := root / "derivatives" / "out", "participant", *BUNDLED)
        size = sum(path.stat().st_size for path in out.glob("sub-1/*/*"))
        rows[name] = {"voxels": image.data.size, "s": cost.seconds, "GB": cost.gigabytes, "MB": size / 1e6}
    show("One session", pd.DataFrame(rows).T)


def mni() -> None:
    sparsebrain(DATA / "oasis", OUT, "participant", *BUNDLED)
    sparsebrain(DATA / "oasis", OUT, "group")
    names, table = sessions("oasis", "test"), volumes(OUT)
    fields = (in_session(OUT, name, f"from-T1w_to-{MNI_SPACE}_mode-image_xfm.nii.gz") for name in names)
    maps = [carried_by_itk("oasis", name, field) for name, field in zip(names, fields, strict=True)]
    losses = []
    for name in names:
        for tissue in ("GM", "WM", "CSF"):
            modulated = read(in_session(OUT, name, f"space-{MNI_SPACE}_label-{tissue}_desc-modulated_probseg.nii.gz"))
            native = table[f"{tissue.lower()}_ml"][tuple(name.split("_"))]
            losses.append(abs(modulated.data.sum(dtype=float) / 1000 / native - 1))
    show(
        "MNI", pd.Series({"overlap": overlap("oasis", maps), "worst modulated %": 100 * max(losses)}).to_frame("value")
    )
    first, second = (table.filter(like="_ml").xs(f"ses-{n}", level=1).loc[RESCANNED] for n in (1, 2))
    percent = (200 * abs(first - second) / (first + second)).dropna(axis=1)
    percent["structures"] = percent.drop(columns=TOTALS).mean(axis=1)
    show("Rescans, difference in percent", percent[[*TOTALS, "structures"]])


def peer() -> None:
    """After `mni`: Greedy on the same template, with the same affines."""
    template = read(OUT / f"tpl-{MNI_SPACE}" / "anat" / f"tpl-{MNI_SPACE}_T1w.nii.gz")
    template, placed = template.cropped(bounding_box(template.data > 0, 8)), []
    for name in sessions("oasis", "test"):
        files = (str(in_session(OUT, name, f"desc-{ending}.nii.gz")) for ending in ("preproc_T1w", "T1w_mask"))
        affine = read_json(in_session(OUT, name, f"space-{MNI_SPACE}_momenta.json"))["Affine"]
        placed.append(Subject(read_subject(*files, None).image, np.array(affine)))
    moving = [one.image.onto(template, one.affine).data for one in placed]
    fields, seconds = zip(*(timed(greedy, template, image, GREEDY["Greedy"]) for image in moving), strict=True)
    row = {"overlap": overlap_of_fields("oasis", placed, list(fields)), "s": np.mean(seconds)}
    show("Greedy to MNI", pd.Series(row).to_frame("value"))


def hollowed(image: Volume, session: str) -> Volume:
    """Grey and white matter, by the hand labels, give up 2% of their volume to the fluid within the brain's outline."""
    table = pd.read_csv(DATA / "truth" / "oasis" / "labels.tsv", sep="\t", index_col=0)
    solid = np.isin(read(labels_path("oasis", session)).data, table.index[table.tissue.isin(["GM", "WM"])])
    fluid = (image.data > 0) & ~solid
    divergence = solid - fluid * (solid.sum() / fluid.sum())
    waves = np.stack(np.meshgrid(*(2 * np.pi * np.fft.fftfreq(size) for size in image.shape), indexing="ij"))
    power = (waves**2).sum(0)
    flow = np.fft.ifftn(
        -1j * waves * np.fft.fftn(divergence) * np.exp(-2 * power) / (power + 1e-9), axes=(1, 2, 3)
    ).real
    both = image.holding(np.stack([image.data, solid, image.data > 0], dtype=np.float32))
    scale = 0.02
    for _ in range(3):
        data, left, inside = pull(both, image.holding(np.float32(scale * flow))).data
        scale *= 0.02 / (1 - left.sum(dtype=float) / solid.sum())
    return image.holding(data * (inside > 0.5))


def longitudinal() -> None:
    """The rescans; one pair exchanged; and rescans that have lost 2%, evenly or inside a fixed outline."""
    scans = {
        f"{s}_ses-{n}": read(in_session(DATA / "oasis", f"{s}_ses-{n}", "T1w.nii.gz"))
        for s in RESCANNED
        for n in (1, 2)
    }
    first, second = scans["sub-1003_ses-1"], scans["sub-1003_ses-2"]
    centre = translation(second.centroid())
    growth = centre @ np.diag([0.98 ** (-1 / 3)] * 3 + [1]) @ np.linalg.inv(centre)
    shrunk = second.onto(second, growth)
    shrunk = shrunk.holding(shrunk.data * (second.holding(np.float32(second.data > 0)).onto(second, growth).data > 0.5))
    scans |= {"sub-exchanged_ses-1": second, "sub-exchanged_ses-2": first}
    scans |= {"sub-shrunk_ses-1": first, "sub-shrunk_ses-2": shrunk}
    scans |= {"sub-hollowed_ses-1": first, "sub-hollowed_ses-2": hollowed(second, "sub-1003_ses-2")}
    root = new_study("rescans", scans)
    cost = sparsebrain(
        root, out := root / "derivatives" / "out", "participant", *BUNDLED, "--longitudinal", "--output-spaces", "anat"
    )
    sparsebrain(root, out, "group")
    rows = volumes(out).xs("ses-2", level=1)[["brain_change_percent"]]
    for subject in rows.index:
        before, after = (
            read(in_session(out, f"{subject}_ses-{n}", "space-subject_jacobian.nii.gz")).data for n in (1, 2)
        )
        brain = read_mask(out / subject / "anat" / f"{subject}_space-subject_desc-template_T1w.nii.gz")
        rows.loc[subject, "% changed by over 20%"] = 100 * (abs(after / before - 1)[brain] > 0.2).mean()
    show("Change between sessions", rows.assign(s=cost.seconds / len(rows)))


def morphometry() -> None:
    """After `mni`: the manual's recipe, as written."""
    recipe = re.findall(r"```python\n(.*?)```", (HERE.parent / "docs" / "recipes.md").read_text(), re.DOTALL)[0]
    shutil.rmtree(folder := RESULTS / "morphometry", ignore_errors=True)
    folder.mkdir()
    for name, target in (("BIDS", DATA / "oasis"), ("OUT", OUT)):
        (folder / name).symlink_to(target)
    with chdir(folder):
        exec(recipe, {})
    places = {"left ventricle": (-14, -10, 24), "right ventricle": (14, -10, 24)}
    grey, fluid = (read(folder / f"age_{tissue}_z.nii.gz") for tissue in ("GM", "CSF"))
    rows = {
        f"CSF z in the {name}": float(fluid.at(np.float32(np.linalg.solve(fluid.affine, [*at, 1])[:3, None]))[0])
        for name, at in places.items()
    }
    rows |= {
        "GM ml under z = -3.1": (grey.data < -3.1).sum() / 1000,
        "GM ml over z = 3.1": (grey.data > 3.1).sum() / 1000,
    }
    show("Age", pd.Series(rows).to_frame("value"))


def filled() -> None:
    """`ms-raw`, and its sessions again without their T1w: brain volumes by both ways, and the export."""
    shutil.rmtree(root := RESULTS / "ms-filled", ignore_errors=True)
    shutil.copytree(DATA / "ms-raw", root, copy_function=shutil.copyfile)
    quick = ("--preset", "quick", "--output-spaces", "study")
    sparsebrain(
        root, out := root / "derivatives" / "out", "train", "--synthesize", "T2w:T1w", "--register", "T1w", *quick
    )
    paired = [path for path in sorted(root.glob("sub-*/ses-*/anat/*_T2w.nii.gz")) if any(path.parent.glob("*_T1w.*"))]
    twins = {path.name.removesuffix("_T2w.nii.gz"): path for path in paired}
    for name, scan in twins.items():
        (path := in_session(root, f"{name}twin", "T2w.nii.gz")).parent.mkdir(parents=True)
        shutil.copyfile(scan, path)
    sparsebrain(root, out, "participant", *quick)
    sparsebrain(root, out, "group", "--export", RESULTS / "ms-export")
    rows, template = {}, read(out / "tpl-study" / "anat" / "tpl-study_T1w.nii.gz").data > 0.5
    for name in twins:
        sizes = []
        valid = [read_mask(in_session(out, s, "space-study_desc-valid_mask.nii.gz")) for s in (name, f"{name}twin")]
        for session, tissues in ((name, "T1w"), (f"{name}twin", "T1wSynthFromT2w")):
            path = partial(in_session, out, session)
            mask = read(path("desc-brain_mask.nii.gz"))
            solid = sum(read(path(f"label-{t}_desc-{tissues}_probseg.nii.gz")).data for t in ("GM", "WM"))
            mapped = read(path("space-study_desc-total_jacobian.nii.gz")).data[template & valid[0] & valid[1]]
            sizes.append([mask.data.sum() * mask.spacing.prod(), solid.sum() * mask.spacing.prod(), mapped.sum()])
        rows[name] = dict(zip(("mask", "GM + WM", "mapped"), 100 * (np.divide(*sizes[::-1]) - 1), strict=True))
    show("Brain volume without the T1w, in percent more", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(one_session, mni, peer, longitudinal, morphometry, filled)
