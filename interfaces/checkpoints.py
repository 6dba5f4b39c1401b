"""Training's `Store` on disk, so that an interrupted run resumes."""

from pathlib import Path

import numpy as np

from ..pipeline.store import ArrayFile, Loader, Store
from .files import atomic, load_arrays, save_arrays


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        path = self.folder / f"{name}.npz"
        return load_arrays(path) if path.exists() else None

    def save(self, name: str, state: dict[str, np.ndarray]) -> None:
        save_arrays(self.folder / f"{name}.npz", state)

    def keep(self, name: str, make: Loader) -> Loader:
        path = self.folder / f"{name}.npy"
        if not path.exists():
            with atomic(path) as unfinished, unfinished.open("wb") as file:
                np.save(file, make())
        return ArrayFile(path)
