"""Where a long computation keeps what it has finished, and how it reports progress."""

from collections.abc import Callable

import numpy as np

type Loader = Callable[[], np.ndarray]
"""Fetches an array when it is needed, so that a study never has to fit in memory."""

type Progress = Callable[[str], None]


def silent(_: str) -> None:
    """Report no progress."""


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
