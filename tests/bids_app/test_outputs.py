"""What a whole run leaves behind."""

import json
import re
from pathlib import Path

import nibabel as nib
import nitransforms as nt
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from bids import BIDSLayout
from support import validation_errors

from sparsebrain.bids_app.cli import run
from sparsebrain.bids_app.records import Derivative, Record
from sparsebrain.bids_app.table import COLUMNS, headline_means, metrics_table, outliers
from sparsebrain.interfaces.images import read, read_field, read_mask
from sparsebrain.interfaces.models import Model
from sparsebrain.interfaces.study import Part
from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.lddmm import Space
from sparsebrain.pipeline.metrics import correlation, image_scores
from sparsebrain.pipeline.volume import transform_points


@pytest.fixture
def anat(derivatives):
    return lambda ending, subject="05": derivatives / f"sub-{subject}/anat/sub-{subject}_{ending}"


def test_the_validator_finds_no_error(derivatives, tmp_path):
    assert validation_errors(derivatives, tmp_path) == []


def test_native_outputs_have_their_scans_grid(study, anat):
    scan = nib.load(study / "sub-05/anat/sub-05_T1w.nii.gz")
    for ending, kind in {
        "desc-preproc_T1w": "f4",
        "desc-T1w_mask": "u1",
        "space-T1w_desc-preproc_T2w": "f4",
        "desc-synthFromT1w_T2w": "f4",
        "desc-T1w_dseg": "u1",
        "desc-T2wSynthFromT1w_dseg": "u1",
        "label-GM_desc-T2wSynthFromT1w_probseg": "u1",
    }.items():
        image = nib.load(anat(f"{ending}.nii.gz"))
        assert (image.shape, image.get_data_dtype()) == (scan.shape, kind)
        np.testing.assert_array_equal(image.affine, scan.affine)


def test_sidecars_say_what_is_synthetic_and_from_which_model(study, derivatives, anat):
    sidecar = json.loads(anat("desc-synthFromT1w_T2w.json").read_text())
    assert sidecar["Synthetic"]
    assert not sidecar["SkullStripped"]
    assert sidecar["ModelHash"] == Model.load(derivatives / "models/T2wSynthFromT1w/model.json").hash
    assert (study / sidecar["Sources"][0].removeprefix("bids:raw:")).exists()
    for subject, synthetic in (("05", False), ("06", True)):
        sidecar = json.loads(anat("from-T1w_to-study_mode-image_xfm.json", subject).read_text())
        assert (sidecar["Synthetic"], sidecar["Method"]) == (synthetic, "refine")


def test_the_table_scores_the_written_files(derivatives, anat):
    table = pd.read_csv(derivatives / "group_metrics.tsv", sep="\t")
    assert list(table) == list(json.loads((derivatives / "group_metrics.json").read_text()))
    rows = table.query("participant_id == 'sub-05' and task == 'T1w:T2w'").set_index("method")
    real, made = (read(anat(f"{name}_T2w.nii.gz")).data for name in ("space-T1w_desc-preproc", "desc-synthFromT1w"))
    scores = image_scores(real, made, read_mask(anat("desc-T1w_mask.nii.gz")))
    assert dict(rows.loc["synthetic", ["psnr", "ssim"]]) == pytest.approx(scores, abs=1e-3)
    assert rows.psnr_acquired.synthetic == pytest.approx(scores["psnr"], abs=0.5)
    assert rows.psnr.synthetic > rows.psnr.lookup > rows.psnr["copy"]
    assert 0.5 < made[real > 0].mean() / real[real > 0].mean() < 2  # Simulated gains differ by up to 2.
    assert set(table.split[table.participant_id == "sub-01"]) == {"training", "cross-validation"}
    assert set(table.status[table.participant_id == "sub-02"]) == {"missing"}
    assert set(table.status[table.participant_id == "sub-05"]) == {"ok"}


def test_other_tools_apply_the_fields(derivatives, anat, tmp_path):
    template, scan = derivatives / "tpl-study/anat/tpl-study_T1w.nii.gz", anat("desc-preproc_T1w.nii.gz")
    forward, inverse = (anat(f"{way}_mode-image_xfm.nii.gz") for way in ("from-T1w_to-study", "from-study_to-T1w"))
    ours, inside = read(anat("space-study_desc-preproc_T1w.nii.gz")).data, read(template).data > 0.2
    theirs = nt.resampling.apply(nt.DenseFieldTransform.from_filename(forward, fmt="itk"), scan, template, order=1)
    assert correlation(theirs.get_fdata(), ours, inside) > 0.999
    back = sitk.DisplacementFieldTransform(sitk.ReadImage(inverse, sitk.sitkVectorFloat64))
    sitk.WriteImage(sitk.Resample(sitk.ReadImage(template), sitk.ReadImage(scan), back), tmp_path / "back.nii")
    assert (
        correlation(read(tmp_path / "back.nii").data, read(scan).data, read_mask(anat("desc-T1w_mask.nii.gz"))) > 0.85
    )


def test_the_momentum_shoots_to_the_written_field(derivatives, anat):
    model = Model.load(derivatives / "models/template/model.json")
    field = Space(model.template, model.settings("registration")).displacement(
        read(anat("space-study_momenta.nii.gz"), channels=True).data
    )
    affine = np.array(json.loads(anat("space-study_momenta.json").read_text())["Affine"])
    written = field.positions() + read_field(anat("from-T1w_to-study_mode-image_xfm.nii.gz")).data
    np.testing.assert_allclose(transform_points(affine, field.positions() + field.data), written, atol=0.02)


def test_reports_need_only_files_that_are_there(derivatives):
    shown = set(re.findall(r'<img src="([^"]*)"', (derivatives / "sub-05.html").read_text()))
    assert shown == {f"sub-05/figures/{path.name}" for path in derivatives.glob("sub-05/figures/*")}
    for name in ("sub-05.html", "group.html"):
        page = (derivatives / name).read_text()
        assert set(re.findall(r'href="#([^"]*)"', page)) <= set(re.findall(r'id="([^"]*)"', page))
        assert "<script" not in page
        assert len(page) < 10e6
        for target in re.findall(r'(?:src|href)="(?!data:|#)([^"]*)"', page):
            assert (derivatives / target).is_file()


def test_shareable_files_name_no_folder_of_this_machine(derivatives):
    shared = [path for path in derivatives.rglob("*") if path.suffix in (".json", ".tsv", ".html")]
    shared = [path for path in shared if not {"logs", "work"} & set(path.relative_to(derivatives).parts)]
    assert len(shared) > 50
    assert [path for path in shared if "hôpital" in path.read_text()] == []


def test_pybids_finds_no_work_file(derivatives):
    layout = BIDSLayout(derivatives, validate=False, is_derivative=True)
    found = [Path(name).relative_to(derivatives) for name in layout.get(return_type="filename")]
    assert [path for path in found if path.parts[0] == "work"] == []
    assert len(layout.get(subject="05", space="study", desc=None, suffix="jacobian", extension=".nii.gz")) == 1


def test_a_damaged_or_newer_model_is_refused(derivatives, tmp_path):
    model = Model.load(derivatives / "models/T2wSynthFromT1w/model.json")
    path = model.save(tmp_path)
    assert Model.load(path).hash == model.hash
    for change, cause in (({"format_version": 99}, "upgrade sparsebrain"), ({"pixel_mm": 9}, "damaged")):
        path.write_text(json.dumps(model.about | change))
        with pytest.raises(InputError, match=rf"model\.json: .*{cause}"):
            Model.load(path)


def scored(subject, psnr, session=None, **changes):
    row = {"job": "synthesis", "task": "T1w:T2w", "method": "synthetic", "model": "a", "input": "real"}
    row |= {"segmenter": "builtin", "split": "test", "psnr": psnr} | changes
    return Record(subject, session, [Derivative(Part("synthesis", "T1w:T2w"), scores=[row])])


def test_headline_means_keep_apart_what_must_not_be_averaged():
    records = [scored("1", 20, "a"), scored("1", 22, "b"), scored("2", 25), scored("3", 40, split="validation")]
    records += [scored("4", 10, model="b"), scored("5", 11, segmenter="fsl"), scored("6", 12, input="synthetic")]
    means = headline_means(metrics_table(records), "synthesis")
    assert sorted(zip(means.psnr, means.subjects, strict=True)) == [(10, 1), (11, 1), (12, 1), (23, 2)]


def test_outliers_are_found():
    records = [scored(str(n), psnr) for n, psnr in enumerate([24, 25, 24.5, 23.8, 25.2, 15, 40])]
    assert list(outliers(metrics_table(records)).participant_id) == ["sub-5"]


def test_reports_survive_failures_and_keep_text_as_text(tmp_path):
    out, hostile = tmp_path / "out", '<script>alert("{{ 1 }}")</script>\tand\na new line'
    failed = Record("3", "x", [Derivative(Part("input", "T1w"), errors=[hostile])])
    for record in (scored("1", float("nan")), scored("2", 20), failed):
        record.save(out)
    (tmp_path / "raw").mkdir()
    assert run([str(tmp_path / "raw"), str(out), "group", "--nprocs", "2"]) == 0
    for page in (out / "group.html", out / "sub-3.html"):
        assert "&lt;script&gt;" in page.read_text()
        assert "<script" not in page.read_text()
    lines = [line.split("\t") for line in (out / "group_metrics.tsv").read_text().splitlines()]
    assert [len(line) for line in lines] == [len(COLUMNS)] * 4
    assert lines[1][list(COLUMNS).index("psnr")] == "n/a"
