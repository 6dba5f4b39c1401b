import importlib.util
import sys

import numpy as np
import pytest
import stand_in_cupy
from device_cases import CASES, disagreement, prediction, registration, training

from sparsebrain.pipeline.backend import cpu_threads


@pytest.fixture(params=["stand-in", "gpu"])
def cuda(request, monkeypatch):
    if request.param == "stand-in":
        monkeypatch.setitem(sys.modules, "cupy", stand_in_cupy.cupy)
    elif not importlib.util.find_spec("cupy") or not importlib.import_module("cupy").cuda.is_available():
        pytest.skip("needs CuPy and a GPU")


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_path_agrees_with_the_cpu(case, cuda):
    assert disagreement(case("cpu", 1), case("cuda", 1)) < 0.05


@pytest.mark.parametrize("case", [training, registration, prediction])
def test_no_result_depends_on_the_thread_count(case):
    with cpu_threads(2):
        shared = case("cpu", 1)
    np.testing.assert_array_equal(shared, case("cpu", 1))
