"""Which files are used, and what is planned for them. Nothing here reads a voxel."""

import json
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparsebrain.bids_app.config import load_settings
from sparsebrain.bids_app.layout import find_study
from sparsebrain.bids_app.parser import build_parser
from sparsebrain.bids_app.plan import automatic_tasks, plan_training
from sparsebrain.bids_app.runner import read_plugin
from sparsebrain.bids_app.sites import read_sites
from sparsebrain.interfaces.study import Scan, Session
from sparsebrain.pipeline.errors import InputError

AS_SAVED = [
    lambda text: text.encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: f"\n\n{text}  \n".encode(),
]


def options(root, *arguments):
    return build_parser().parse_args([str(root), "out", "train", *map(str, arguments)])


def dataset(root, *names):
    (root / "dataset_description.json").write_bytes(b'\xef\xbb\xbf{"Name": "x"}\r\n')
    for name in names:
        folder = root.joinpath(*(part for part in name.lstrip("._").split("_") if part[:4] in ("sub-", "ses-")), "anat")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return root


def used(study):
    return sorted(scan.path.name for session in study.sessions for scan in session.scans.values())


def session(subject, *contrasts, label=None):
    return Session(str(subject), label, {c: Scan(Path(f"sub-{subject}_{c}.nii"), c) for c in contrasts})


def plan(sessions, *arguments):
    return plan_training(sessions, options(".", *arguments), load_settings())


def test_one_scan_of_each_contrast_is_chosen_and_the_rest_explained(tmp_path):
    kept = ["sub-1_run-10_T1w.nii.gz", "sub-1_echo-1_part-mag_T2w.nii", "sub-1_PD.nii.gz"]
    reasons = {
        "sub-1_run-2_T1w.nii.gz": "last run",
        "sub-1_acq-a_rec-b_T1w.nii.gz": "fewest entities",
        "sub-1_ce-gad_FLAIR.nii.gz": "post-contrast",
        "sub-1_echo-1_part-phase_T2w.nii": "magnitude",
        "sub-1_echo-2_part-mag_T2w.nii": "first by name",
        "sub-1_PDT2.nii.gz": "split it",
        "sub-1_T1w copy.nii.gz": "not a BIDS file name",
    }
    dataset(tmp_path, *kept, *reasons, "._sub-1_FLAIR.nii.gz", "sub-1_T1w.json")
    (tmp_path / "participants.tsv").write_bytes(b"\xff\xfenot a table")
    study = find_study(options(tmp_path))
    assert used(study) == sorted(kept)
    assert set(study.sessions[0].scans) == {"T1w", "T2w", "PDw"}
    assert {path.name: reasons[path.name] in why for path, why in study.skipped.items()} == dict.fromkeys(reasons, True)


def test_a_lesion_mask_is_found_by_its_scan_or_its_session(tmp_path):
    names = ["sub-1_acq-a_T1w.nii", "sub-1_acq-b_T2w.nii", "sub-1_acq-b_label-lesion_roi.nii.gz", "sub-2_T1w.nii"]
    dataset(tmp_path, *names, "sub-2_space-MNI152Lin_label-lesion_roi.nii.gz", "sub-1_acq-a_label-lesion_mask.nii")
    (masks := tmp_path / "derivatives").mkdir()
    dataset(masks, "sub-3_label-lesion_mask.nii.gz")
    dataset(tmp_path, "sub-3_run-1_T1w.nii")
    scans = [scan for s in find_study(options(tmp_path, "-d", masks)).sessions for scan in s.scans.values()]
    assert {scan.path.name: scan.lesion and scan.lesion.name for scan in scans} == {
        "sub-1_acq-a_T1w.nii": "sub-1_acq-a_label-lesion_mask.nii",
        "sub-1_acq-b_T2w.nii": "sub-1_acq-b_label-lesion_roi.nii.gz",
        "sub-2_T1w.nii": None,
        "sub-3_run-1_T1w.nii": "sub-3_label-lesion_mask.nii.gz",
    }


def test_synthetic_and_resampled_images_are_never_taken_for_scans(tmp_path):
    dataset(
        tmp_path, "sub-1_rec-synth_T2w.nii.gz", "sub-1_space-MNI152Lin_T1w.nii.gz", "sub-1_run-1_desc-preproc_T1w.nii"
    )
    (tmp_path / "sub-1/anat/sub-1_rec-synth_T2w.json").write_bytes(b'\xef\xbb\xbf{"Synthetic": true}\r\n')
    assert used(find_study(options(tmp_path))) == ["sub-1_run-1_desc-preproc_T1w.nii"]


def test_fmripreps_masks_are_found_and_a_folder_with_none_is_refused(tmp_path, caplog):
    dataset(tmp_path, "sub-1_run-1_T1w.nii", "sub-2_ses-a_T1w.nii", "sub-3_T1w.nii")
    (masks := tmp_path / "derivatives").mkdir()
    dataset(masks, "sub-3_space-MNI152Lin_desc-brain_mask.nii.gz")
    with pytest.raises(InputError, match="holds no mask in a scan's own space"):
        find_study(options(tmp_path, "-d", masks))
    wanted = ["sub-1_space-T1w_desc-brain_mask.nii.gz", "sub-2_desc-brain_mask.nii.gz"]
    dataset(masks, *wanted, "sub-1_run-2_desc-brain_mask.nii.gz", "sub-2_desc-preproc_T1w.nii.gz")
    scans = [session.scans["T1w"] for session in find_study(options(tmp_path, "-d", masks)).sessions]
    assert [scan.mask and scan.mask.name for scan in scans] == [*wanted, None]
    assert [bool(scan.mask_reference) for scan in scans] == [False, True, False]
    assert "no mask for sub-3" in caplog.text


def test_entities_come_from_a_links_own_name(tmp_path):
    dataset(tmp_path, "sub-1_T2w.nii.gz")
    (tmp_path / "sub-1/anat/sub-1_T1w.nii.gz").symlink_to("../../.git/annex/objects/MD5E-s1.nii.gz")
    (tmp_path / "sub-1/anat/sub-1_T1w.json").symlink_to("absent")
    assert used(find_study(options(tmp_path))) == ["sub-1_T1w.nii.gz", "sub-1_T2w.nii.gz"]


def test_labels_match_whole_and_only_their_folders_are_read(tmp_path, monkeypatch):
    dataset(tmp_path, *(f"sub-{label}_T1w.nii" for label in ("01", "1", "10", "bus", "s")))
    looked, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda self, pattern: looked.append(self) or glob(self, pattern))
    for label, name in (("01", "01"), ("sub-01", "01"), ("1", "1"), ("sub-bus", "bus"), ("bus\r", "bus")):
        assert used(find_study(options(tmp_path, "--participant-label", label))) == [f"sub-{name}_T1w.nii"]
    assert not any("sub-10" in folder.parts for folder in looked)
    with pytest.raises(InputError, match="unknown subject 001; the data set has 01, 1, 10, bus, s"):
        find_study(options(tmp_path, "--participant-label", "001"))


def test_sessions_are_selected(tmp_path):
    dataset(tmp_path, "sub-1_ses-a_T1w.nii", "sub-1_ses-b_T2w.nii", "sub-2_ses-a_T1w.nii")
    assert used(find_study(options(tmp_path, "--session-label", "ses-b"))) == ["sub-1_ses-b_T2w.nii"]
    with pytest.raises(InputError, match="unknown session c"):
        find_study(options(tmp_path, "--session-label", "c"))


@pytest.mark.parametrize("save", [*AS_SAVED, lambda text: text.encode("utf-16")])
def test_filter_and_plugin_files_as_editors_save_them(tmp_path, save):
    dataset(tmp_path, "sub-1_T1w.nii", "sub-1_ce-gad_run-01_T1w.nii", "sub-1_acq-a_T2w.nii", "sub-1_run-2_T2w.nii")
    wanted = {
        "t1w": {"ceagent": "*", "run": 1, "datatype": "anat"},
        "T2w": {"acquisition": None},
        "bold": {"task": "x"},
    }
    (tmp_path / "filter.json").write_bytes(save(json.dumps(wanted, indent=1)))
    study = find_study(options(tmp_path, "--bids-filter-file", tmp_path / "filter.json"))
    assert used(study) == ["sub-1_ce-gad_run-01_T1w.nii", "sub-1_run-2_T2w.nii"]
    (tmp_path / "plugin.yml").write_bytes(save("plugin: SLURM  # à Paris\nplugin_args:\n  sbatch_args: -t 5\n"))
    assert read_plugin(tmp_path / "plugin.yml") == ("SLURM", {"sbatch_args": "-t 5"})


def test_a_filter_that_matches_no_scan_is_pointed_out(tmp_path, caplog):
    dataset(tmp_path, "sub-1_run-1_T1w.nii", "sub-1_run-2_T1w.nii", "sub-1_acq-tse_T2w.nii")
    (tmp_path / "filter.json").write_text('{"t1w": {"run": 1.0}, "t2w": {"acquisition": "TSE"}}')
    study = find_study(options(tmp_path, "--bids-filter-file", tmp_path / "filter.json"))
    assert used(study) == ["sub-1_run-1_T1w.nii"]
    assert caplog.messages == [f"Warning: {tmp_path / 'filter.json'} excludes every T2w scan"]


def test_a_quoted_number_in_a_plugin_file_is_refused(tmp_path):
    (tmp_path / "plugin.yml").write_text("plugin: SLURM\nplugin_args:\n  sbatch_args:\n  max_jobs: '20'")
    with pytest.raises(InputError, match="max_jobs must be a number"):
        read_plugin(tmp_path / "plugin.yml")


@pytest.mark.parametrize("save", AS_SAVED)
def test_a_config_file_overrides_its_preset(tmp_path, save):
    (tmp_path / "c.toml").write_bytes(
        save("# µm\n[synthesis]\nsteps = 7\n[registration]\nkernel_mm = 3\niterations = [1, 2]\n")
    )
    settings = load_settings("paper", tmp_path / "c.toml")
    assert (settings.synthesis.steps, settings.synthesis.epochs, settings.synthesis.learning_rate) == (7, 0, 0.0002)
    assert (settings.registration.kernel_mm, settings.registration.iterations) == (3.0, (1, 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[synthesis]\nstep = 1", "no setting 'step'"),
        ("steps = 1", "not one of the tables"),
        ("[synthesis]\nsteps = '1'", "whole number"),
        ("[synthesis]\nsteps = 0", "above 0"),
        ("[synthesis]\nlearning_rate = nan", "a number"),
        ("[synthesis]\nstrides = [1]", "one entry for each layer"),
        ("[registration]\nmomentum = 'tensor'", "one of vector, scalar"),
        ("[synthesis", "line|document"),
    ],
)
def test_a_bad_config_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.toml: .*({cause})"):
        load_settings("default", tmp_path / "c.toml")


def test_gaps_with_pairs_become_tasks():
    sessions = [session(1, "T1w", "T2w", "FLAIR"), session(2, "T2w", "FLAIR"), session(3, "T1w"), session(4, "PDw")]
    assert sorted(map(str, automatic_tasks(sessions))) == ["any:FLAIR", "any:T1w", "any:T2w"]
    assert list(map(str, automatic_tasks([session(1, "T1w", "T2w"), *sessions[2:]]))) == ["T1w:T2w"]


def test_any_source_is_learned_from_every_session_that_has_the_target():
    has = [("T1w", "T2w", "FLAIR"), ("T1w", "FLAIR"), ("T1w", "PDw"), ("T2w",)]
    [task] = plan([session(n, *contrasts) for n, contrasts in enumerate(has)], "--synthesize", "any:T1w")
    assert [use.contrasts for use in task.uses] == [("T2w", "FLAIR", "T1w"), ("FLAIR", "T1w"), ("PDw", "T1w")]
    assert task.name == "T1wSynthFromAny"


@pytest.mark.parametrize(("subjects", "expected"), [(1, False), (2, True), (4, True), (5, False)])
def test_too_few_pairs_to_hold_any_out_are_cross_validated(subjects, expected):
    [task] = plan([session(n, "T1w", "T2w") for n in range(subjects)], "--synthesize", "T1w:T2w")
    assert task.cross_validate == expected
    assert not expected or {use.split for use in task.uses} == {"training"}


@pytest.mark.parametrize("save", AS_SAVED)
def test_sites_are_read_as_saved(tmp_path, save):
    rows = "participant_id\tage\tSite \nsub-1\t3\tZürich\n2\t4\t01 \nsub-3\t5\tn/a\nsub-4\n"
    (tmp_path / "participants.tsv").write_bytes(save(rows))
    assert read_sites(tmp_path) == {"1": "Zürich", "2": "01"}


@given(st.lists(st.integers(2, 15), min_size=2, max_size=4), st.integers(0, 9))
def test_every_site_trains_and_is_held_out_in_proportion(sizes, seed):
    sites = {f"{site}x{n}": str(site) for site, size in enumerate(sizes) for n in range(size)}
    sessions = [session(subject, "T1w", "T2w") for subject in sites]
    with mock.patch("sparsebrain.bids_app.plan.read_sites", return_value=sites):
        [task] = plan(sessions, "--synthesize", "T1w:T2w", "--random-seed", seed)
    assert {sites[use.session.subject] for use in task.uses if use.split == "training"} == set(sites.values())
    for site, size in enumerate(sizes):
        assert abs(sum(sites[subject] == str(site) for subject in task.held_out) - size / 5) <= 1


def test_training_with_no_pairs_must_be_asked_for():
    sessions = [session(n, "T1w" if n % 2 else "T2w") for n in range(8)]
    assert [p.name for p in plan(sessions)] == ["template"]
    assert "unverified" in plan(sessions, "--synthesize", "T1w:T2w")[0].describe()[-1]
    with pytest.raises(InputError, match=r"no training subject is left to give FLAIR.*--models bundled"):
        plan(sessions, "--synthesize", "T1w:FLAIR")


def test_single_contrasts_join_only_a_few_pairs():
    singles = [session(f"s{n}", "T1w" if n % 2 else "T2w") for n in range(16)]
    for pairs, roles in ((2, {"pairs", "sources", "targets"}), (10, {"pairs"})):
        [task] = plan([*(session(n, "T1w", "T2w") for n in range(pairs)), *singles], "--synthesize", "T1w:T2w")
        assert {use.role for use in task.uses} == roles


visits = st.lists(st.sampled_from([("T1w", "T2w"), ("T1w",), ("T2w",)]), min_size=1, max_size=3)


@given(st.lists(visits, max_size=25), st.sampled_from(["auto", "unpaired"]), st.integers(0, 9))
def test_no_subject_falls_on_two_sides(subjects, pairing, seed):
    subjects = [[("T1w", "T2w")]] * 5 + subjects
    sessions = [session(n, *has, label=str(i)) for n, own in enumerate(subjects) for i, has in enumerate(own)]
    task, template = plan(
        sessions, "--synthesize", "T1w:T2w", "--register", "T1w", "--pairing", pairing, "--random-seed", seed
    )
    assert len(task.held_out) == sum(("T1w", "T2w") in own for own in subjects) // 5
    assert not {use.session.subject for use in task.uses + template.uses} & set(task.held_out)
    for aspect in ("split", "role")[: 2 if pairing == "unpaired" else 1]:
        assert len({(use.session.subject, getattr(use, aspect)) for use in task.uses}) == len(
            {u.session.subject for u in task.uses}
        )
    assert pairing == "auto" or all(use.role != "pairs" for use in task.uses)
