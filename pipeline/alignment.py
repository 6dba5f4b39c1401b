"""Rigid and affine alignment: fit a matrix so that an image, read at a cloud of points, scores well."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import expm, expm_frechet
from scipy.ndimage import gaussian_filter

from .errors import require
from .lbfgs import lbfgs
from .primitives.interpolation import sample, slope
from .volume import Volume, transform_points, translation

type Cost = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From the image's values at the points, to a cost and its gradient."""

RIGID = np.inf

_BINS = 32
_NEGLIGIBLE_VOXELS = 0.25


def unexplained_variance(predictors: np.ndarray) -> Cost:
    """1 − R² of the values' linear regression on ``predictors`` (channels, points): blind to contrast."""
    centred = (predictors - predictors.mean(1, keepdims=True)).astype(float)
    powers, axes = np.linalg.eigh(centred @ centred.T)
    useful = powers > 1e-6 * powers[-1]
    basis = ((axes[:, useful] / np.sqrt(powers[useful])).T @ centred).astype(np.float32)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        values = values - values.mean()
        fitted = (basis @ values) @ basis
        total = float(values @ values) + 1e-9
        explained = float(fitted @ values) / total
        return 1 - explained, (explained * values - fitted) * (2 / total)

    return cost


def mutual_information(fixed: np.ndarray, brightest: float) -> Cost:
    """Minus the information that the values, up to ``brightest``, share with ``fixed``."""
    rows = (fixed * ((_BINS - 1) / np.percentile(fixed, 99.5))).clip(0, _BINS - 1).round().astype(int) * _BINS
    scale = (_BINS - 1.001) / brightest

    def blurred(table: np.ndarray) -> np.ndarray:
        return gaussian_filter(table.reshape(_BINS, _BINS), 0.7)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        position = values.clip(0, brightest) * scale
        cell, upper = rows + position.astype(int), position % 1
        counts = np.bincount(cell, 1 - upper, _BINS**2) + np.bincount(cell + 1, upper, _BINS**2)
        joint = blurred(counts) / len(values) + 1e-9
        surprise = np.log(joint / joint.sum(0) / joint.sum(1, keepdims=True))
        gains = blurred(surprise).ravel()
        gradient = (gains[cell] - gains[cell + 1]) * (scale / len(values)) * (values < brightest)
        return -float((joint * surprise).sum()), gradient.astype(np.float32)

    return cost


def scatter(mask: Volume, count: int) -> np.ndarray:
    """``count`` points in mm inside a mask, off the voxel centres so that no grid is favoured."""
    rng = np.random.default_rng(0)
    voxels = np.argwhere(mask.data)
    voxels = voxels[np.sort(rng.choice(len(voxels), count))].T
    jitter = rng.uniform(-0.5, 0.5, voxels.shape) * (np.array(mask.shape) > 1)[:, None]
    return transform_points(mask.affine, (voxels + jitter).astype(np.float32))


def values_at(image: Volume, points: np.ndarray) -> np.ndarray:
    """The image at points given in mm."""
    return image.at(transform_points(np.linalg.inv(image.affine), points))


def fit_matrix(
    image: Volume, points: np.ndarray, cost: Cost, start: np.ndarray, stiffness: float = 0, iterations: int = 40
) -> tuple[np.ndarray, float]:
    """Improve ``start``, which maps the points' mm to the image's. Returns the matrix and its cost.

    The update is the exponential of a 3×4 generator, scaled so that each entry moves the points by
    about its value in mm. ``stiffness`` weighs its squared strain; `RIGID` allows none.
    """
    centre = points.mean(1, dtype=float)
    offsets = (points - centre[:, None]).astype(np.float32)
    lever = np.array([*[1 / offsets.std()] * 3, 1])
    homogeneous = np.vstack([offsets, np.ones_like(offsets[:1])])
    to_voxels = np.linalg.solve(image.affine, start @ translation(centre))
    field = image.data[None]

    def allowed(entries: np.ndarray) -> np.ndarray:
        entries = entries * lever
        return np.hstack([(entries[:, :3] - entries[:, :3].T) / 2, entries[:, 3:]]) if stiffness == RIGID else entries

    def generator(entries: np.ndarray) -> np.ndarray:
        return np.vstack([allowed(entries), np.zeros(4)])

    def objective(entries: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
        voxels = transform_points(to_voxels @ expm(generator(entries)), offsets)
        value, by_values = cost(sample(field, voxels)[0])
        strain = (generator(entries) + generator(entries).T)[:3] * [0.5, 0.5, 0.5, 0]
        stress = strain * (0 if stiffness == RIGID else stiffness)

        def gradient() -> np.ndarray:
            by_update = to_voxels[:3].T @ (slope(field, voxels, by_values[None]) @ homogeneous.T)
            return allowed(expm_frechet(generator(entries).T, by_update, compute_expm=False)[:3] + 2 * stress)

        return value + float((stress * strain).sum()), gradient

    entries, history = lbfgs(objective, np.zeros((3, 4)), iterations, 1.0)
    return start @ translation(centre) @ expm(generator(entries)) @ translation(-centre), history[-1]


def coregister(fixed: Volume, fixed_mask: np.ndarray, moving: Volume, moving_mask: np.ndarray) -> np.ndarray:
    """The rigid matrix from ``fixed``'s mm to ``moving``'s, for two contrasts of one head.

    Two scans on one grid whose offset is under a quarter of a voxel count as aligned, since
    resampling would blur them more than the offset does.
    """
    centres = [image.holding(mask).centroid() for image, mask in ((fixed, fixed_mask), (moving, moving_mask))]
    starts = [np.eye(4), translation(centres[1] - centres[0])]
    points = scatter(fixed.holding(fixed_mask), 60_000)
    brightest = float(np.percentile(moving.data[moving_mask], 99.5))
    for spacing, step in ((8.0, 8), (4.0, 4), (2.0, 1)):
        reference, image = (scan.coarsened(spacing / 2).smoothed_for(spacing) for scan in (fixed, moving))
        cost = mutual_information(values_at(reference, points[:, ::step]), brightest)
        fits = [fit_matrix(image, points[:, ::step], cost, start, stiffness=RIGID) for start in starts]
        starts = [min(fits, key=lambda fit: fit[1])[0]]
    motion = np.linalg.inv(fixed.affine)[:3, :3] @ (transform_points(starts[0], points) - points)
    negligible = fixed.same_grid(moving) and np.linalg.norm(motion, axis=0).mean() < _NEGLIGIBLE_VOXELS
    return np.eye(4) if negligible else starts[0]


def align_affine(fixed: Volume, moving: Volume, start: np.ndarray, weight: Volume | None = None) -> np.ndarray:
    """The affine from ``fixed``'s mm to ``moving``'s, for two stripped brains of one contrast.

    Points where ``moving`` has no ``weight`` are left out. Which those are changes with the matrix, so
    the coarse fit is then repeated.
    """
    for spacing in (8.0, 3.0) if weight is None else (8.0, 8.0, 8.0, 3.0):
        reference = fixed.coarsened(spacing)
        points, values = reference.positions().reshape(3, -1), reference.data.ravel()
        if weight is not None:
            known = weight.smoothed_for(spacing).onto(reference, start, extend=True).data.ravel() > 0.8
            require(values[known].any(), "its field of view holds too little of the brain to be registered")
            points, values = points[:, known], values[known]
        image = moving.padded().smoothed_for(spacing).padded()
        start, _ = fit_matrix(image, points, unexplained_variance(values[None]), start)
    return start
