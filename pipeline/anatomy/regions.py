"""A region map says of each voxel whether it is air, head, or brain."""

import numpy as np

OUTSIDE, HEAD, BRAIN = 0, 1, 2


def region_map(head: np.ndarray, brain: np.ndarray) -> np.ndarray:
    return np.where(brain, np.uint8(BRAIN), head * np.uint8(HEAD))
