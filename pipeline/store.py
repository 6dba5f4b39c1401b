"""Where a long computation keeps what it has finished, and how it reports progress."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

type Loader = Callable[[], np.ndarray]
"""Fetches an array when it is needed, so that a study never has to fit in memory."""

type Progress = Callable[[str], None]


def silent(_: str) -> None:
    """Report no progress."""


class ArrayFile:
    """The `Loader` of a ``.npy`` file. It maps the file anew at each use, so that pages once read do not pile up."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)

    def __call__(self) -> np.memmap:
        return np.load(self.path, mmap_mode="r")

    @cached_property
    def _layout(self) -> tuple[int, tuple[int, ...], tuple[int, ...], np.dtype]:
        array = self()
        assert array.flags.c_contiguous
        return array.offset, array.shape, array.strides, array.dtype

    def rows(self, slices: Sequence[int], start: int, stop: int) -> np.ndarray:
        """``array[slices, start:stop]``, which takes far less time to read than the file takes to map."""
        offset, shape, strides, dtype = self._layout
        out = np.empty((len(slices), min(stop, shape[1]) - start, *shape[2:]), dtype)
        with self.path.open("rb") as file:
            for index, part in zip(slices, out, strict=True):
                file.seek(offset + index * strides[0] + start * strides[1])
                if file.readinto(part) != part.nbytes:
                    raise OSError(f"{self.path}: was cut short while it was in use")
        return out


class Store:
    """Keeps results in memory. A subclass that keeps them on disk makes training resumable."""

    def __init__(self) -> None:
        self._states: dict[str, dict[str, np.ndarray]] = {}

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """The arrays last saved as ``name``, if any."""
        return self._states.get(name)

    def save(self, name: str, state: dict[str, np.ndarray]) -> None:
        self._states[name] = {key: array.copy() for key, array in state.items()}

    def keep(self, name: str, make: Loader) -> Loader:
        """Call ``make`` unless ``name`` is kept already, and return a way to fetch its result."""
        if name not in self._states:
            self._states[name] = {"array": make()}
        return lambda: self._states[name]["array"]
