"""One small simulated study, trained and processed once for all the tests that need real outputs."""

import os

os.environ["NUMBA_NUM_THREADS"] = "2"

import numpy as np
import pytest
from hypothesis import settings
from support import QUICKLY, SUBJECTS, TINY, sparsebrain

from sparsebrain.pipeline.backend import cpu_threads

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a finished run go to one process, so that it is made once."""
    for item in items:
        shared = [name for name in ("derivatives", "finished_slices") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    with cpu_threads(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def average_head():
    from sparsebrain.interfaces import icbm
    from sparsebrain.pipeline.simulation import Head

    return Head.from_maps(*icbm.tissue_maps())


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    from sparsebrain.bids_app.simulated import simulate_study

    root = tmp_path_factory.mktemp("études à <b>l'hôpital") / "raw data"
    simulate_study(root, SUBJECTS, voxel_mm=4.0)
    (root.parent / "tiny.toml").write_text(TINY)
    return root


@pytest.fixture(scope="session")
def training(study):
    """The options of the shared training run. sub-05 and sub-06 are unseen."""
    tasks = ["--synthesize", "T1w:T2w", "T2w:T1w", "--register", "T1w"]
    return [*tasks, "--participant-label", "01", "02", "03", "04", "--config", study.parent / "tiny.toml"]


@pytest.fixture(scope="session")
def derivatives(study, training):
    out = study.parent / "out"
    sparsebrain(study, out, "train", *training)
    sparsebrain(study, out, "participant", "--participant_label", "sub-01", "05", "06", *QUICKLY)
    sparsebrain(study, out, "group")
    return out


@pytest.fixture(scope="session")
def finished_slices(tmp_path_factory):
    """Trained on sub-1 and sub-2. sub-3 has two sessions, the second with no T1w."""
    from slice_study import SliceStudy

    study = SliceStudy(tmp_path_factory.mktemp("slices"))
    for seed, session in enumerate(("sub-1", "sub-2", "sub-3_ses-a+b", "sub-3_ses-c")):
        for contrast in ("T1w", "T2w")[seed == 3 :]:
            study.put(f"{session}_{contrast}", seed)
    study.train("--participant-label", "1", "2")
    study.run("participant")
    study.run("group")
    return study


@pytest.fixture
def slices(finished_slices, tmp_path):
    return finished_slices.copy(tmp_path / "study")
