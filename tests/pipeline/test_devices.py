"""The stand-in compiles each CUDA kernel with NVRTC, and runs its source on the host. With a GPU, that runs it too."""

import gc
import importlib.util
import inspect
import os
import sys

import numpy as np
import pytest
import stand_in_cupy
from device_cases import CASES, disagreement, prediction, registration, training
from host_cuda import HostKernel, compile_for_gpu
from kernel_cases import PRIMITIVES, results_of
from launch_cases import lddmm_iteration, training_step, without_graphs

from sparsebrain.pipeline.backend import cpu_threads, device_module, one_launch, to_numpy
from sparsebrain.pipeline.cuda import CudaKernel
from sparsebrain.pipeline.formulas import CudaFormula
from sparsebrain.pipeline.primitives.interpolation import splat

os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As the command sets it. On a busy machine, spinning takes minutes.


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", stand_in_cupy.cupy)
    return stand_in_cupy.cupy


@pytest.fixture(params=["stand-in", "gpu"])
def cuda(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    elif not importlib.util.find_spec("cupy") or not importlib.import_module("cupy").cuda.is_available():
        pytest.skip("needs CuPy and a GPU")
    return device_module("cuda")


def every(kind):
    gc.unfreeze()  # A run in this process may have hidden the modules from the collector.
    return [found for found in gc.get_objects() if type(found) is kind]


def assert_all_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        found = result if isinstance(result, float) else to_numpy(result)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("name", PRIMITIVES)
def test_both_forms_of_a_primitive_give_its_definitions_values(name, cuda):
    defined = results_of(name, np, np.float64)
    assert_all_close(results_of(name, cuda, np.float32), defined)
    assert_all_close(results_of(name, np, np.float32), defined)


def test_those_cases_reach_every_kernel(stand_in, monkeypatch):
    reached = set()
    monkeypatch.setattr(CudaKernel, "__call__", lambda kernel, *_: reached.add(kernel.name))
    for name in PRIMITIVES:
        results_of(name, stand_in, np.float32)
    assert "splat" in reached
    assert {kernel.name for kernel in every(CudaKernel) if not kernel.name.startswith("formula_")} <= reached


def test_every_formula_gives_its_own_values_as_a_kernel(cuda):
    formulas = every(CudaFormula)
    assert len(formulas) > 10
    for traced in formulas:
        rng = np.random.default_rng(0)  # Anew for each, since the collector's order varies.
        names = np.array(list(inspect.signature(traced.formula).parameters))
        arguments = rng.uniform(0.1, 1, (len(names), 300)).astype(np.float32)
        arguments[names == "power"] += 2  # A mean of squares exceeds the means' squares; SSIM has a pole elsewhere.
        expected = np.atleast_2d(traced.formula(*arguments.astype(float)))
        assert_all_close(traced.stacked(*cuda.asarray(arguments)).reshape(expected.shape), expected)


def test_a_formula_broadcasts_arrays_and_numbers(cuda, rng):
    def formula(whole, row, column, single, number):
        return whole * row - column / single + number

    arguments = [rng.uniform(1, 2, shape).astype(np.float32) for shape in ((2, 4, 3), (3,), (4, 1), ())]
    whole, *others = map(cuda.asarray, arguments)
    assert_all_close([one_launch(formula)(whole[::-1], *others, 2)[::-1]], [formula(*arguments, 2)])
    with pytest.raises(ValueError, match="cannot broadcast"):
        one_launch(formula)(whole, whole[:, :1], *others[1:], 2)


def test_a_kernel_is_refused_what_it_would_misread(stand_in):
    with pytest.raises(SyntaxError, match="undefined"):
        compile_for_gpu(CudaKernel("formula_broken", "float* out", "out[thread] = missing;").source)
    with pytest.raises(TypeError, match="strided"):
        CudaKernel("formula_ones", "float* out", "out[thread] = 1;")(2, stand_in.zeros(4, np.float32)[::2])


def test_no_kernel_depends_on_the_order_of_its_threads(stand_in, monkeypatch):
    orders = []
    for backwards in (False, True):
        monkeypatch.setattr(HostKernel, "backwards", backwards)
        orders.append([to_numpy(result) for name in PRIMITIVES for result in results_of(name, stand_in, np.float32)])
    np.testing.assert_equal(*orders)


@pytest.mark.parametrize("value", [0, 1e-30, -1e30, np.nan])
def test_integer_sums_keep_values_of_any_size(cuda, value):
    values, points = cuda.full((1, 5000), value, np.float32), cuda.zeros((3, 5000), np.float32)
    np.testing.assert_allclose(to_numpy(splat(values, points, (2, 2, 2)))[0, 0, 0, 0], 5000 * value, rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_path_agrees_with_the_cpu(case, cuda):
    assert disagreement(case("cpu", 1), case("cuda", 1)) < 0.05


@pytest.mark.parametrize("cuda", ["gpu"], indirect=True)
@pytest.mark.parametrize("case", [training, registration, prediction])
def test_a_gpu_run_repeats(case, cuda):
    np.testing.assert_array_equal(case("cuda", 1), case("cuda", 1))


@pytest.mark.parametrize("case", [training, registration])
def test_a_graph_gives_what_its_launches_give_one_by_one(case, cuda):
    with without_graphs():
        expected = case("cuda", 1)
    np.testing.assert_allclose(case("cuda", 1), expected, atol=1e-4)


def test_an_lddmm_iteration_keeps_to_its_launches(stand_in):
    assert lddmm_iteration(stand_in_cupy.COUNTS)["launches"] < 100
    with without_graphs():
        counts = lddmm_iteration(stand_in_cupy.COUNTS)
    assert 100 < counts["launches"] <= 400
    assert counts["waits"] <= 3
    assert counts["uploads"] == 0


def test_a_training_step_keeps_to_its_launches(stand_in):
    assert training_step(stand_in_cupy.COUNTS, batch_size=2, crop=16)["launches"] < 10
    with without_graphs():
        counts = training_step(stand_in_cupy.COUNTS, batch_size=2, crop=16)
    assert 100 < counts["launches"] <= 300
    assert counts["waits"] == 0
    assert counts["uploads"] == 1


@pytest.mark.parametrize("case", [training, registration, prediction])
def test_no_result_depends_on_the_thread_count(case):
    with cpu_threads(2):
        shared = case("cpu", 1)
    np.testing.assert_array_equal(shared, case("cpu", 1))
