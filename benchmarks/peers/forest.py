"""A regression forest in REPLICA's manner (Jog et al. 2017): the classical peer for synthesis."""

import itertools

import numpy as np
from scipy.ndimage import uniform_filter
from sklearn.ensemble import RandomForestRegressor

from sparsebrain.pipeline.volume import Volume


def features(image: Volume, voxels: np.ndarray) -> np.ndarray:
    """A 3×3×3 patch, and 3×3 grids of box means at 4, 8 and 16 mm, for each row of ``voxels``."""

    def around(data: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return data[*(voxels + offset).clip(0, np.array(data.shape) - 1).T]

    columns = [around(image.data, np.array(offset)) for offset in itertools.product((-1, 0, 1), repeat=3)]
    for width in (4, 8, 16):
        size = np.maximum(np.round(width / image.spacing), 1).astype(int)
        means = uniform_filter(image.data, size)
        columns += [around(means, size * (x, y, 0)) for x, y in itertools.product((-1, 0, 1), repeat=2)]
    return np.stack(columns, axis=1)


class Forest:
    """60 trees with leaves of 5 and a third of the features, on 5,000 voxels of each subject."""

    def __init__(self, pairs: list[tuple[Volume, Volume]], cores: int) -> None:
        rng = np.random.default_rng(0)
        chosen = [rng.choice(np.argwhere(source.data > 0), 5000, replace=False) for source, _ in pairs]
        inputs = [features(source, voxels) for (source, _), voxels in zip(pairs, chosen, strict=True)]
        outputs = [target.data[*voxels.T] for (_, target), voxels in zip(pairs, chosen, strict=True)]
        self.trees = RandomForestRegressor(60, min_samples_leaf=5, max_features=1 / 3, n_jobs=cores, random_state=0)
        self.trees.fit(np.concatenate(inputs), np.concatenate(outputs))

    def __call__(self, source: Volume) -> Volume:
        voxels = np.argwhere(source.data > 0)
        made = np.zeros_like(source.data)
        made[*voxels.T] = self.trees.predict(features(source, voxels))
        return source.holding(made)
