"""CUDA without a GPU: NVRTC compiles a kernel's source, and g++ builds the same source to run on the host."""

import ctypes
import functools
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

_MATHS = ("fabsf", "sqrtf", "expf", "logf", "fmaxf", "fminf", "floorf", "llrintf")
_SHIM = """
#define __global__
#define __device__ static
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static void atomicAdd(unsigned long long* sum, unsigned long long term) { *sum += term; }

// Each argument lies in a slot of eight bytes. Braces make the slots be read from left to right.
struct Call { template <class... Types> Call(void (*kernel)(Types...), Types... values) { kernel(values...); } };
template <class... Types> static void call(void (*kernel)(Types...), char* slots) {
    Call{kernel, *(Types*) ((slots += 8) - 8)...};
}
"""
_LAUNCH = """
extern "C" void launch(unsigned blocks, unsigned width, bool backwards, char* slots) {
    blockDim.x = width;
    for (unsigned step = 0; step < blocks * width; step++) {
        const unsigned thread = backwards ? blocks * width - 1 - step : step;
        blockIdx.x = thread / width;
        threadIdx.x = thread % width;
        call(KERNEL, slots);
    }
}
"""


@functools.cache
def _nvrtc():
    folder = Path(distribution("nvidia-cuda-nvrtc-cu12").locate_file("nvidia/cuda_nvrtc/lib"))
    ctypes.CDLL(max(folder.glob("libnvrtc-builtins.so.*")))  # NVRTC looks for it by name.
    return ctypes.CDLL(folder / "libnvrtc.so.12")


def compile_for_gpu(source):
    """Raises NVRTC's messages if it refuses the source."""
    nvrtc, program, size = _nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=sm_80"))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if status:
        raise SyntaxError(log.value.decode())


class HostKernel:
    """Called as CuPy's ``RawKernel`` is, but on NumPy arrays. It is made only if NVRTC accepts the source."""

    backwards = False
    """Run the threads from last to first."""

    def __init__(self, source, name):
        compile_for_gpu(source)
        maths = "".join(f"#define {function} __builtin_{function}\n" for function in _MATHS)
        program = maths + _SHIM + source + _LAUNCH.replace("KERNEL", name)
        with TemporaryDirectory() as folder:
            library = Path(folder) / "kernel.so"
            options = ["-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-nostdlib", "-x", "c++", "-", "-lm"]
            subprocess.run(["g++", *options, "-o", library], input=program.encode(), check=True)
            self.launch = ctypes.CDLL(library).launch

    def __call__(self, grid, block, arguments):
        values = (np.int64(value.ctypes.data) if isinstance(value, np.ndarray) else value for value in arguments)
        self.launch(*grid, *block, self.backwards, b"".join(value.tobytes().ljust(8, b"\0") for value in values))
