"""Synthesis beyond a study's own pairs: the bundled models, adaptation, any source, and the checks."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from slice_study import SliceStudy

from sparsebrain.bids_app.config import load_settings
from sparsebrain.bids_app.parser import parse_options
from sparsebrain.bids_app.starts import start_for
from sparsebrain.interfaces.aligned import AlignedScans, SlicedSession
from sparsebrain.interfaces.anatomy import sketch_of
from sparsebrain.interfaces.images import read, read_mask, write
from sparsebrain.interfaces.learning import Course, bundled_model
from sparsebrain.interfaces.looks import looks_of
from sparsebrain.interfaces.models import Model
from sparsebrain.interfaces.scoring import ScoreImage
from sparsebrain.interfaces.study import ANY, Task
from sparsebrain.interfaces.synthesis import Synthesize
from sparsebrain.pipeline.contrasts import CONTRASTS
from sparsebrain.pipeline.looks import FOREIGN
from sparsebrain.pipeline.metrics import correlation
from sparsebrain.pipeline.transcscn import BRAIN, Run, SynthesisSettings
from sparsebrain.pipeline.transcscn.synthesizer import SKETCH


def table_of(out):
    return pd.read_csv(out / "group_metrics.tsv", sep="\t")


def test_every_synthetic_image_has_a_calibrated_uncertainty_and_a_check(derivatives):
    anat = derivatives / "sub-05" / "anat"
    made, width, real = (
        read(anat / f"sub-05_{name}.nii.gz").data
        for name in ("desc-synthFromT1w_T2w", "desc-T2wSynthFromT1w_uncertainty", "space-T1w_desc-preproc_T2w")
    )
    brain = read_mask(anat / "sub-05_desc-brain_mask.nii.gz")
    covered = 100 * np.mean((abs(real * made[brain].mean() / real[brain].mean() - made) <= width)[brain])
    table = table_of(derivatives)
    [scored] = table.query("participant_id == 'sub-05' and task == 'T1w:T2w'").interval_coverage.dropna()
    assert 75 < covered < 98
    assert scored == pytest.approx(covered, abs=1)
    [check] = table.query("participant_id == 'sub-06' and job == 'check'").itertuples()
    assert 0 < check.uncertainty < 100
    assert check.foreignness > 0


def test_a_small_study_is_scored_by_cross_validation_site_by_site(slices):
    (slices.root / "participants.tsv").write_text("participant_id\tsite\nsub-1\t<north>\nsub-2\tsouth\n")
    slices.run("group")
    rows = table_of(slices.out).query("split == 'cross-validation' and method == 'synthetic'")
    assert sorted(zip(rows.site, rows.task, strict=True)) == [
        (site, task) for site in ("<north>", "south") for task in ("T1w:T2w", "T2w:T1w")
    ]
    assert rows.psnr.min() > 12
    assert "<td>&lt;north&gt;</td>" in (slices.out / "group.html").read_text()


def test_one_model_fills_each_gap_once_from_the_most_sources(tmp_path):
    study = SliceStudy(tmp_path)
    for seed, has in enumerate((("T1w", "T2w", "PDw"), ("T2w", "PDw"), ("PDw",))):
        for contrast in has:
            study.put(f"sub-{seed}_{contrast}", seed)

    def filled():
        return sorted(path.name for path in study.out.glob("sub-[12]/anat/*desc-synth*.nii.gz"))

    study.run("train", "--synthesize", "any:T1w")
    study.run("participant")
    assert [path.name for path in study.out.glob("models/*")] == ["T1wSynthFromAny"]
    assert filled() == ["sub-1_desc-synthFromT2wPDw_T1w.nii.gz", "sub-2_desc-synthFromPDw_T1w.nii.gz"]
    study.run("participant", "--synthesize", "T2w:T1w")
    assert "sub-1_desc-synthFromT2w_T1w.nii.gz" in filled()
    assert len(filled()) == 3


def test_a_model_is_adapted_and_remembers_whom_its_start_saw(slices, tmp_path):
    start = shutil.copytree(slices.out / "models", tmp_path / "start")
    out, asked = tmp_path / "adapted", ("--synthesize", "T1w:T2w", "--init-from", start)
    slices.run("train", *asked, "--participant-label", "3", out=out)
    about = json.loads((out / "models/T2wSynthFromT1w/model.json").read_text())
    assert about["started_from"]["hash"] == Model.load(start / "T2wSynthFromT1w/model.json").hash
    slices.run("participant", "--participant-label", "1", out=out)
    assert json.loads(next(out.glob("sub-1/anat/*synthFrom*.json")).read_text())["SubjectSplit"] == "training"
    assert "no synthesis model to adapt to T1w:T2w" in slices.run("train", *asked[:3], tmp_path, code=2, out=out)


def test_the_bundled_model_is_the_start_unless_it_has_seen_the_study_or_has_other_layers():
    task, bundled, settings = Task(("T1w",), "T2w"), bundled_model("T2w"), load_settings().synthesis
    usual, without = (parse_options(["bids", "out", "train", *words]) for words in ([], ["--init-from", "none"]))
    assert start_for(task, ["new"], settings, usual).hash == bundled.hash
    assert start_for(task, ["new"], settings, without) is None
    assert start_for(task, list(bundled.training_scans.values())[:1], settings, usual) is None
    assert start_for(task, ["new"], SynthesisSettings((8,), (1,)), usual) is None


@pytest.fixture(scope="module")
def scans(average_head):
    """One stripped brain in every contrast."""
    made = {contrast: average_head.scan(contrast, 3.0, np.random.default_rng(0)) for contrast in CONTRASTS}
    labels = made["T1w"][1]
    brain, middle = labels.data > 0, np.s_[0:, 0:, 28:36]
    images = {contrast: image.holding(image.data * brain) for contrast, (image, _) in made.items()}
    looks = {contrast: looks_of(image, brain, contrast) for contrast, image in images.items()}
    region = labels.holding(BRAIN * brain).cropped(middle)
    sketches = {contrast: sketch_of(images[contrast], brain, contrast).cropped(middle) for contrast in CONTRASTS}
    return AlignedScans({c: image.cropped(middle) for c, image in images.items()}, looks, region, sketches)


def sliced(scans, folder, *contrasts, role="pairs"):
    path, sketched = folder / f"{'-'.join(contrasts)}.npy", contrasts[:-1] or contrasts
    saved = scans.only(*contrasts).save_slices(path, 3.0, sketched=sketched)
    return SlicedSession(**saved, contrasts=list(contrasts), pixel_mm=3.0, role=role)


def test_a_sketch_shows_the_tissues_alike_in_any_contrast(scans):
    for contrast in ("T2w", "FLAIR"):
        assert correlation(scans.sketch(contrast).data, scans.sketch("T1w").data, scans.brain) > 0.7
    assert correlation(scans.sketch("T2w").data, scans.images["T1w"].data, scans.brain) > 0.7


def test_a_network_is_shown_the_sketch_of_its_own_first_source_and_never_a_hidden_ones(scans, tmp_path):
    session = sliced(scans, tmp_path, "T2w", "FLAIR", "T1w")
    for sources, first in ((["FLAIR"], "FLAIR"), (["T2w", "FLAIR"], "T2w"), (["PDw", "FLAIR"], "FLAIR")):
        shown = session.showing([*sources, SKETCH, "T1w"]).volume()
        np.testing.assert_allclose(shown.data[-3], scans.sketch(first).onto(shown).data, atol=1e-4)


@pytest.mark.parametrize(("source", "target"), [("T2w", "T1w"), ("T1w", "T2w"), ("T1w", "FLAIR"), ("T2w", "PDw")])
def test_the_bundled_models_need_no_training_and_know_a_foreign_scan(scans, source, target, tmp_path):
    (tmp_path / "looks.json").write_text(json.dumps(scans.looks[source]))
    step = Synthesize(
        in_files=[write(tmp_path / "source.nii", scans.images[source])],
        region_file=write(tmp_path / "region.nii", scans.region),
        contrasts=[source],
        looks_files=[tmp_path / "looks.json"],
        model_file=bundled_model(target).path,
    )
    outputs = step.run(tmp_path).outputs
    assert correlation(read(outputs.out_file).data, scans.images[target].data, scans.brain) > 0.5
    assert "look unlike" in outputs.warnings[0]


@pytest.mark.parametrize(("sources", "lone"), [(("T2w",), ["T2w"]), (ANY, ["T2w", "FLAIR"])])
def test_the_bundled_model_is_adapted_without_pairs(scans, sources, lone, tmp_path):
    sessions = [sliced(scans, tmp_path, contrast, role="sources") for contrast in lone]
    sessions.append(sliced(scans, tmp_path, "T1w", role="targets"))
    settings = SynthesisSettings(unpaired_steps=100, batch_size=4, crop=16)
    model = Course(Task(sources, "T1w"), sessions, settings, Run(), bundled_model("T1w")).model(False)
    made, real = model.make(scans.only("T2w")).image.data, scans.images["T1w"].data
    assert correlation(made, real, scans.brain) > 0.8
    assert made[scans.brain].mean() == pytest.approx(real[scans.brain].mean(), rel=0.1)
    assert model.general.sources == bundled_model("T1w").sources
    assert (SKETCH in model.synthesizer.sources) == (sources != ANY)
    assert "inherited_foreignness" not in model.about

    elsewhere = replace(model, about=model.about | {"looks": bundled_model("T1w").about["looks"]})
    again = Course(Task(sources, "T1w"), sessions, replace(settings, steps=2), Run(), elsewhere).model(False)
    assert again.about["inherited_foreignness"] > FOREIGN


def test_each_choice_of_sources_that_many_pairs_show_gets_a_specialist(scans, tmp_path):
    pair = sliced(scans, tmp_path, "T2w", "T1w")
    sessions = [*[pair] * 7, sliced(scans, tmp_path, "T2w", "FLAIR", "T1w"), replace(pair, split="validation")]
    settings = SynthesisSettings(steps=60, batch_size=4, crop=16)
    trained = Course(Task(ANY, "T1w"), sessions, settings, Run(), bundled_model("T1w")).model(False)
    model = Model.load(trained.save(tmp_path / "model"))
    assert model.synthesizer_for(["T2w"]).sources == ("T2w", SKETCH)
    assert model.synthesizer_for(["FLAIR"]).sources == ("T2w", "FLAIR")
    assert model.about["calibration_sessions"] == 1 + 8
    for given in (["T2w"], ["FLAIR", "T2w"]):
        assert correlation(model.make(scans.only(*given)).image.data, scans.images["T1w"].data, scans.brain) > 0.8


def test_losing_to_a_baseline_is_flagged(scans, tmp_path):
    real = scans.images["T1w"]
    files = {"real_file": real, "in_file": scans.images["FLAIR"], "lookup_file": real.holding(real.data**1.1)}
    files |= {"source_file": scans.images["T2w"], "mask_file": real.holding(scans.brain)}
    step = ScoreImage(**{name: write(tmp_path / f"{name}.nii", image) for name, image in files.items()})
    [warning] = step.run(tmp_path).outputs.warnings
    assert "look-up table" in warning
