"""Runs that are refused, repeated, shared, killed or cut off from the world."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from nipype.pipeline.plugins.multiproc import MultiProcPlugin, run_node
from support import QUICKLY, command, content, sparsebrain

from sparsebrain.bids_app import machine
from sparsebrain.bids_app.boutiques import descriptor
from sparsebrain.bids_app.workers import WatchfulPlugin
from sparsebrain.interfaces.models import Model, load_models
from sparsebrain.pipeline.looks import STANDARD

NO_NETWORK = """
import os, sys

def watch(event, arguments):
    local = event == "socket.connect" and isinstance(arguments[1], (str, bytes))
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname") and not local:
        with open(os.environ["WATCH_LOG"], "a") as log:
            print("network", event, arguments, file=log)
        raise OSError("no network")

sys.addaudithook(watch)
with open(os.environ["WATCH_LOG"], "a") as log:
    print("watching", file=log)
"""


def results(out, subject="*"):
    files = [*out.glob(f"sub-{subject}/*/*"), *out.glob(f"sub-{subject}.html")]
    assert files
    return {path.relative_to(out): content(path) for path in files}


def applying(study, derivatives, out, *subjects):
    return (
        study,
        out,
        "participant",
        "--models",
        derivatives / "models",
        *QUICKLY,
        "--participant-label",
        *subjects,
    )


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None
        time.sleep(0.02)
    return found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--synthesize", "T1w:T3w"], "unknown contrast 'T3w'"),
        (["train", "--participant-label", "99"], "unknown subject 99; the data set has 01, 02"),
        (["participant", "--participant-label", "01"], "run the train level first"),
        (["group"], "run the participant level first"),
    ],
)
def test_a_wrong_request_gets_one_message_and_writes_nothing(study, tmp_path, arguments, message):
    assert message in sparsebrain(study, tmp_path / "out", *arguments, code=2)
    assert not (tmp_path / "out").exists()


def test_raw_data_is_never_written_to(study, derivatives):
    assert "lies in the raw data" in sparsebrain(study, study / "out", "train", code=2)
    described = (study / "dataset_description.json").stat().st_mtime_ns  # The simulation wrote this last.
    assert [path for path in study.rglob("*") if path.stat().st_mtime_ns > described] == []


def test_a_dry_run_prints_the_plan_and_writes_nothing(study, tmp_path):
    said = sparsebrain(study, tmp_path / "out", "train", "--dry-run")
    assert all(part in said for part in ("sub-06_T2w.nii.gz", "Synthesize T2w:T1w", "held out (1)", "Template of T1w"))
    assert not (tmp_path / "out").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, sparsebrain.bids_app.cli; print({'numpy', 'nipype'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_group_imports_no_workflow_engine():
    code = "import sys, sparsebrain.bids_app.group; print({'nipype', 'SimpleITK'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_model_is_kept_unless_overwriting_is_asked_for(study, derivatives, training):
    assert sparsebrain(study, derivatives, "train", *training).count("is up to date") == 3
    assert "add --overwrite" in sparsebrain(study, derivatives, "train", *training, "--random-seed", 1, code=2)


def test_a_killed_training_resumes_offline_and_homeless_to_the_same_results(study, derivatives, training, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    home = tmp_path / "sitecustomize.py" / "home"  # Under a file, so that not even root can write there.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NIPYPE", "XDG", "MPL"))}
    environment |= {"PYTHONPATH": str(tmp_path), "WATCH_LOG": str(tmp_path / "log"), "HOME": str(home)}
    out = tmp_path / "out"
    training = [word for word in training if word != "T1w:T2w"]  # sub-06 has no T1w to apply it to.
    with subprocess.Popen(command(study, out, "train", *training), env=environment) as process:
        wait_for(lambda: list(out.glob("work/*/checkpoints/*/*/network.npz")), process)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(workers, 10)[1])
    assert "resuming after step" in sparsebrain(study, out, "train", *training, env=environment)
    sparsebrain(
        study,
        out,
        "participant",
        "--participant-label",
        "06",
        *QUICKLY,
        "--write-graph",
        env=environment,
    )
    sparsebrain(study, out, "group", env=environment)

    assert [model.hash for model in load_models(out / "models")] == [
        model.hash for model in load_models(derivatives / "models") if model.name != "T2wSynthFromT1w"
    ]
    assert results(out) == results(derivatives, "06")
    assert (out / "logs" / "sub-06.dot").exists()
    assert set((tmp_path / "log").read_text().splitlines()) == {"watching"}


def test_a_first_run_killed_between_two_models_trains_the_other(study, training, tmp_path):
    root, out = tmp_path / "bids", tmp_path / "out"
    shutil.copytree(study, root, ignore=shutil.ignore_patterns("sub-0[345]"))
    arguments = (root, out, "participant", *training[-2:], *QUICKLY)
    with subprocess.Popen(command(*arguments, "--nprocs", 1)) as process:
        wait_for(lambda: list(out.glob("models/*/model.json")), process)
        process.kill()
    assert len(load_models(out / "models")) == 1
    sparsebrain(*arguments)
    assert len(load_models(out / "models")) == 2
    assert "training comes first" not in sparsebrain(*arguments)


def test_a_killed_worker_ends_the_run_and_a_rerun_mends_it(study, derivatives, tmp_path):
    arguments = (*applying(study, derivatives, tmp_path, "06"), "--nprocs", 2)
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: list(tmp_path.glob("work/*/sparsebrain/sub-06/prepare_T2w/locate")), process)
        next(worker for server in psutil.Process(process.pid).children() for worker in server.children()).kill()
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "a worker was killed" in said
    assert "sub-06." in said
    assert "Traceback" not in said
    sparsebrain(*arguments)
    assert results(tmp_path) == results(derivatives, "06")


def test_jobs_that_share_folders_agree_with_one_job(study, derivatives, tmp_path):
    jobs = [
        subprocess.Popen(command(*applying(study, derivatives, tmp_path, s), "--nprocs", 1)) for s in ("05", "06", "06")
    ]
    assert [job.wait(300) for job in jobs] == [0, 0, 0]
    assert results(tmp_path) == results(derivatives, "0[56]")


def test_a_job_that_the_scheduler_refuses_gets_one_message(study, derivatives, tmp_path):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho 'invalid partition specified' >&2; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "plugin.yml").write_text("plugin: SLURM\nplugin_args: {sbatch_args: -p none}")
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "LOGNAME": "me"}
    arguments = *applying(study, derivatives, tmp_path / "out", "06"), "--use-plugin", tmp_path / "plugin.yml"
    assert "plugin.yml: SLURM refused a job" in sparsebrain(*arguments, code=1, env=environment)


def test_finished_work_keeps_only_its_prepared_scans(derivatives):
    assert {step.name for step in derivatives.glob("work/*/sparsebrain/sub-06/*")} == {
        "prepare_T2w",
        "prepare_T2w_looks",
        "prepare_T2w_mask",
    }
    assert not list(derivatives.glob("work/*/sparsebrain/template*/*"))


def test_only_a_change_makes_a_rerun_work(study, derivatives, tmp_path):
    root, out = shutil.copytree(study, tmp_path / "copy"), tmp_path / "out"
    models = shutil.copytree(derivatives / "models/T1wSynthFromT2w", tmp_path / "models/only").parent
    (tmp_path / "plugin.yml").write_text("plugin: Linear")
    arguments = (root, out, "participant", "--models", models, "--participant-label", "06", "--segmenter", "builtin")
    arguments += (
        "--use-plugin",
        tmp_path / "plugin.yml",
        "-w",
        derivatives / "work",
    )  # Another data set's work folder.
    image = Path("sub-06/anat/sub-06_desc-synthFromT2w_T1w.nii.gz")
    sparsebrain(*arguments)
    seen = [content(out / image)]
    assert seen[0] == content(derivatives / image)
    assert "up to date" in sparsebrain(*arguments)

    shutil.copy(study / "sub-05/anat/sub-05_T2w.nii.gz", root / "sub-06/anat/sub-06_T2w.nii.gz")
    sparsebrain(*arguments)
    seen.append(content(out / image))
    [model] = load_models(models)
    changed = model.about | {"target_levels": STANDARD["T1w"]}
    Model({k: v for k, v in changed.items() if k != "hash"}, model.arrays).save(models / "only")
    sparsebrain(*arguments)
    assert len({*seen, content(out / image)}) == 3


def test_cores_are_the_fewest_granted(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    for quota, cores in (("max 100000", 64), ("550000 100000", 6)):
        (tmp_path / "cpu.max").write_text(quota)
        assert machine.granted_cores() == cores
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert machine.granted_cores() == 3


def test_memory_is_the_least_granted(monkeypatch, tmp_path):
    (own := tmp_path / "cgroup").write_text("11:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/user.slice\n")
    (tmp_path / "memory/slurm/job_7").mkdir(parents=True)
    (tmp_path / "memory/slurm/job_7/memory.limit_in_bytes").write_text(f"{2**31}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", own)
    for variable in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(variable, raising=False)
    assert machine.granted_gigabytes() == 2
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    assert machine.granted_gigabytes() == 1


def test_the_slurm_script_keeps_relative_paths_and_passes_on_its_resources(study, tmp_path):
    (tmp_path / "sbatch").write_text('#!/bin/sh\n{ echo "$@"; cat; } >> submitted; echo 1')
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "c.toml").touch()
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "IMAGE": "x.sif",
        "GPUS": "1",
        "MEMORY": "5G",
    }
    script = Path(__file__).parents[2] / "docker" / "slurm.sh"
    subprocess.run([script, study, "out", "--config", "c.toml"], cwd=tmp_path, env=environment, check=True)
    submitted = (tmp_path / "submitted").read_text()
    for words in (f"--chdir {tmp_path} ", f"--pwd {tmp_path} ", "--nv", "--gpus 1", "--mem 5G --config c.toml"):
        assert submitted.count(words) == 3

    (tmp_path / "submitted").unlink()
    subprocess.run([script, study, "out", "--models", "bundled"], cwd=tmp_path, env=environment, check=True)
    assert re.findall(r"sparsebrain-(\w+) ", (tmp_path / "submitted").read_text()) == ["participant", "group"]


def test_the_private_methods_that_we_override_are_still_nipypes():
    overridden = {name for name in vars(WatchfulPlugin) if re.match("_[a-z]", name)}
    assert len(overridden) == 7
    for name in overridden:
        ours, theirs = (inspect.signature(getattr(kind, name)).parameters for kind in (WatchfulPlugin, MultiProcPlugin))
        assert len(ours) == len(theirs), name
    assert list(inspect.signature(run_node).parameters) == ["node", "updatehash", "taskid"]


def test_the_boutiques_descriptor_is_the_parsers():
    assert json.loads((Path(__file__).parents[2] / "docker" / "boutiques.json").read_text()) == descriptor()


def test_a_session_is_finished_before_the_next_is_half_done(slices, tmp_path):
    out, work = tmp_path / "other", tmp_path / "work"
    slices.run("participant", "--models", slices.out / "models", "-w", work, "--participant-label", "1", "2", out=out)
    steps = sorted(path.stat().st_mtime_ns for path in work.rglob("sub-2/**/result_*.pklz"))
    assert (out / "logs/sessions/sub-1.json").stat().st_mtime_ns <= steps[len(steps) // 2]
