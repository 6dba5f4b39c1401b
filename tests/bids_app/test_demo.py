"""The demo's entry point. Single slices take the place of its simulated heads, which other tests run on."""

import json
import sys

import pandas as pd
import pytest
from slice_study import SliceStudy

from sparsebrain.bids_app import demo, simulated


def test_the_demo_goes_from_an_empty_folder_to_a_report(tmp_path, monkeypatch, capsys):
    def simulate_slices(root):
        study = SliceStudy(root.parent)
        for seed, contrasts in enumerate([("T1w", "T2w", "PDw"), ("T1w", "T2w", "PDw"), ("T2w", "PDw")]):
            for contrast in contrasts:
                study.put(f"sub-{seed}_{contrast}", seed)
        (root / "dataset_description.json").write_text(json.dumps({"Name": simulated.NAME}))

    options = ["--config", tmp_path / "settings.toml", "--nprocs", 1, "--device", "cpu", "--segmenter", "builtin"]
    monkeypatch.setattr(demo, "SPACES", ["--longitudinal"])
    monkeypatch.setattr(simulated, "simulate_study", simulate_slices)
    monkeypatch.setattr(sys, "argv", ["sparsebrain-demo", *map(str, [tmp_path, *options])])
    demo.main()

    out = tmp_path / "derivatives"
    assert capsys.readouterr().out.splitlines()[-1] == str(out / "group.html")
    assert "sub-2" in (out / "group.html").read_text()
    assert set(pd.read_csv(out / "group_metrics.tsv", sep="\t").job) == {"input", "check", "synthesis", "registration"}
    assert (out / "sub-2" / "anat" / "sub-2_desc-synthFromT2wPDw_T1w.nii.gz").exists()


def test_the_demo_leaves_another_data_set_alone(tmp_path, monkeypatch, capsys):
    SliceStudy(tmp_path)
    monkeypatch.setattr(sys, "argv", ["sparsebrain-demo", str(tmp_path)])
    with pytest.raises(SystemExit, match="2"):
        demo.main()
    assert "holds another data set" in capsys.readouterr().err
    assert not (tmp_path / "derivatives").exists()
