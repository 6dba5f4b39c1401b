"""One implementation for NumPy and CuPy: a function takes its array module from its input."""

import ctypes
import functools
import importlib
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import scipy.fft
from threadpoolctl import ThreadpoolController

from .formulas import CudaFormula

type Array = Any
"""A NumPy or CuPy array."""

type Scalar = Any
"""A number in the precision of the arrays beside it."""

FAST_MATH = {"contract", "nsz", "nnan"}
"""No reordering or approximate reciprocals: a voxel must round alike whichever thread or vector lane it falls to."""

kernel = numba.njit(cache=True, parallel=True, fastmath=FAST_MATH, error_model="numpy")
"""Compile a CPU kernel. Kernels split sums into fixed parts, so the thread count never alters a result."""

inlined = numba.njit(inline="always", fastmath=FAST_MATH, error_model="numpy")


def device_module(device: str) -> Any:
    """The array module of ``"cpu"`` or ``"cuda"``."""
    return importlib.import_module({"cpu": "numpy", "cuda": "cupy"}[device])


def array_module(array: Array) -> Any:
    """The module that computes on ``array``."""
    return device_module("cpu" if isinstance(array, np.ndarray | np.generic) else "cuda")


def fft_module(array: Array) -> Any:
    """A Fourier transform for ``array`` that keeps single precision."""
    return scipy.fft if array_module(array) is np else array_module(array).fft


def to_numpy(array: Array) -> np.ndarray:
    """Bring ``array`` to the host."""
    return array if array_module(array) is np else array.get()


def like(values: Any, model: Array) -> Array:
    """``values`` on the device and in the precision of ``model``."""
    return array_module(model).asarray(values, dtype=model.dtype)


def uploaded(arrays: Sequence[Any], xp: Any) -> list[Array]:
    """Host arrays and NumPy numbers of one type, on the device of ``xp``, in one transfer."""
    if xp is np:
        return list(arrays)
    packed, ends = xp.asarray(np.concatenate([array.ravel() for array in arrays])), np.cumsum([a.size for a in arrays])
    return [packed[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends.tolist(), strict=True)]


def inner(first: Array, second: Array) -> float:
    """The Euclidean inner product of two real arrays of one shape."""
    return float(first.ravel() @ second.ravel())


def resident(number: Array) -> Scalar:
    """A float on the host. On the GPU the number stays there, since to read it the host must wait."""
    return float(number) if array_module(number) is np else number


def read_numbers(*numbers: Scalar) -> list[float]:
    """`resident` numbers as floats, for the price of one wait."""
    if all(isinstance(number, float | np.generic) for number in numbers):
        return list(map(float, numbers))
    return to_numpy(device_module("cuda").stack(numbers)).tolist()


type Decorator[**P, R] = Callable[[Callable[P, R]], Callable[P, R]]


def with_cpu_form[**P, R](fused: Callable[..., R]) -> Decorator[P, R]:
    """Give a primitive a fused twin, which runs when its first argument is float32 on the CPU.

    The decorated body is the definition. It runs wherever no twin does, as in float64 for gradient checks.
    """

    def decorate(portable: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(portable)
        def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
            if isinstance(args[0], np.ndarray) and args[0].dtype == np.float32:
                return fused(*[np.ascontiguousarray(a) if isinstance(a, np.ndarray) else a for a in args], **kwargs)
            return portable(*args, **kwargs)

        return dispatch

    return decorate


def with_cuda_form[**P, R](fused: Callable[..., R]) -> Decorator[P, R]:
    """The same, for a first argument that is float32 on the GPU."""

    def decorate(portable: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(portable)
        def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
            if not isinstance(args[0], np.ndarray | np.generic) and getattr(args[0], "dtype", None) == np.float32:
                return fused(*args, **kwargs)
            return portable(*args, **kwargs)

        return dispatch

    return decorate


def one_launch[R](formula: Callable[..., R]) -> Callable[..., R]:
    """Make an element-wise formula one kernel on the GPU. The CPU evaluates it as it stands."""
    return with_cuda_form(CudaFormula(formula))(formula)


def _one_loop(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Numba fuses a formula only on flat arrays of one size, and keeps float32 only beside float32 numbers."""
    loop = kernel(formula)

    def evaluate(*arguments: Any) -> Any:
        shape = arguments[0].shape
        if any(argument.shape != shape for argument in arguments if isinstance(argument, np.ndarray)):
            raise ValueError(f"the arrays of {formula.__name__} differ in shape")
        results = loop(*[a.ravel() if isinstance(a, np.ndarray) else np.float32(a) for a in arguments])
        return tuple(row.reshape(shape) for row in results) if isinstance(results, tuple) else results.reshape(shape)

    return evaluate


def elementwise[R](formula: Callable[..., R]) -> Callable[..., R]:
    """Make a formula on numbers and on arrays of one shape one loop on the CPU, and one kernel on the GPU.

    Its constants must come as arguments, or Numba would compute in float64.
    """
    return with_cpu_form(_one_loop(formula))(one_launch(formula))


def elementwise_stack(formula: Callable[..., tuple[Array, ...]]) -> Callable[..., Array]:
    """`elementwise`, with the formula's results as the rows of one array."""
    separate = with_cpu_form(_one_loop(formula))(formula)

    @with_cuda_form(CudaFormula(formula).stacked)
    @functools.wraps(formula)
    def stacked(*arguments: Any) -> Array:
        return array_module(arguments[0]).stack(separate(*arguments))

    return stacked


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Found once, since searching the loaded libraries takes longer than a small step."""
    return ThreadpoolController()


@functools.cache
def _keep_freed_memory() -> None:
    """By default glibc hands a step's arrays back to the system, and the next step faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # The numbers of mallopt's parameters.
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Compute on ``count`` cores.

    BLAS gets one: it only sees small products here, and its idle threads would spin against Numba's.
    """
    _keep_freed_memory()
    before = numba.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    try:
        with _thread_pools().limit(limits=1, user_api="blas"), scipy.fft.set_workers(count):
            yield
    finally:
        numba.set_num_threads(before)
