"""Recording a step's GPU launches as a CUDA graph, which the card then repeats with no Python in between."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .backend import Array, device_module
from .primitives.packed import Packing, pack

type Step = Callable[..., Sequence[Array]]


class Replay:
    """Runs ``step`` on device arrays whose shapes never change: as it is at first, and from then on as a graph.

    The step may replace the float32 arrays of its ``state``; between calls, they may only be changed in place. It must
    neither read a device array nor upload one, and whatever else it uses must stay as it is.
    """

    def __init__(self, step: Step, state: dict[str, Array] | None = None) -> None:
        self._step, self._state = step, {} if state is None else state
        self._calls = 0
        self._graph: Any = None

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        self._calls += 1
        if self._calls == 2:  # The first call has compiled the kernels, and uploaded what they keep.
            self._record(arrays)
        if self._graph is None:
            return self._step(*arrays)
        for slot, array in zip(self._inputs, arrays, strict=True):
            slot[...] = array
        self._graph.launch()
        return [output.copy() for output in self._outputs]

    def _record(self, arrays: Sequence[Array]) -> None:
        cupy = device_module("cuda")
        try:
            stream = cupy.cuda.Stream(non_blocking=True)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            warnings.warn(f"the driver records no CUDA graph ({error}), so the GPU will be slower", stacklevel=2)
            return
        self._inputs = [array.copy() for array in arrays]
        self._pool = cupy.cuda.MemoryPool()  # The graph keeps using its temporaries, so no other array may get them.
        step = self._in_place() if self._state else self._step
        with stream, cupy.cuda.using_allocator(self._pool.malloc):
            stream.begin_capture()
            try:
                self._outputs = step(*self._inputs)
            finally:
                self._graph = stream.end_capture()

    def _in_place(self) -> Step:
        """Move the state into one array, and give a step that writes the new state back there."""
        state, names = self._state, list(self._state)
        packed = pack(*state.values())
        views = Packing([array.shape for array in state.values()], device_module("cuda")).arrays(packed)
        state.update(zip(names, views, strict=True))

        def step(*arrays: Array) -> Sequence[Array]:
            outputs = self._step(*arrays)
            packed[...] = pack(*state.values())
            state.update(zip(names, views, strict=True))
            return outputs

        return step
