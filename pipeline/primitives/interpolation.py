"""Trilinear interpolation, its adjoint, and its derivative with respect to position.

Fields are (channels, x, y, z). Points are (3, ...), in voxels. Past its edge a field keeps its edge value.
On the GPU each point has a thread.
"""

import itertools
from collections.abc import Iterator
from math import prod

import numpy as np
from numba import get_num_threads, prange

from ..backend import Array, Scalar, array_module, inlined, kernel, with_cpu_form, with_cuda_form
from ..cuda import CudaKernel
from .scatter import ScatterKernel


@inlined
def _axis(position: float, size: int, stride: int) -> tuple[int, np.uint64, Scalar, Scalar]:
    """The lower corner's offset, the step to the upper one, the fraction between, and 1 if inside."""
    low = max(min(int(position), size - 2), 0)
    fraction = position - np.float32(low)
    clipped = min(max(fraction, np.float32(0)), np.float32(1))
    return low * stride, np.uint64(stride if size > 1 else 0), clipped, np.float32(clipped == fraction)


@inlined
def _edges(field: Array, at: np.uint64, dx: np.uint64, dy: np.uint64, dz: np.uint64) -> tuple[float, ...]:
    """The cell's four edges along z: each one's start, and its rise."""
    a, b, c, d = field[at], field[at + dy], field[at + dx], field[at + dx + dy]
    up = at + dz
    return a, b, c, d, field[up] - a, field[up + dy] - b, field[up + dx] - c, field[up + dx + dy] - d


@kernel
def _sample_fused(fields: Array, points: Array) -> Array:
    channels, nx, ny, nz = fields.shape
    flat = fields.ravel()
    out = np.empty((channels, points.shape[1]), np.float32)
    for channel in range(channels):
        for i in prange(points.shape[1]):
            x, dx, fx, _ = _axis(points[0, i], nx, ny * nz)
            y, dy, fy, _ = _axis(points[1, i], ny, nz)
            z, dz, fz, _ = _axis(points[2, i], nz, 1)
            a, b, c, d, da, db, dc, dd = _edges(flat, np.uint64(channel * nx * ny * nz + x + y + z), dx, dy, dz)
            a, b, c, d = a + fz * da, b + fz * db, c + fz * dc, d + fz * dd
            near, far = a + fy * (b - a), c + fy * (d - c)
            out[channel, i] = near + fx * (far - near)
    return out


@kernel
def _slope_fused(fields: Array, points: Array, weights: Array) -> Array:
    channels, nx, ny, nz = fields.shape
    flat, out = fields.ravel(), np.zeros(points.shape, np.float32)
    for channel in range(channels):
        for i in prange(points.shape[1]):
            x, dx, fx, inside_x = _axis(points[0, i], nx, ny * nz)
            y, dy, fy, inside_y = _axis(points[1, i], ny, nz)
            z, dz, fz, inside_z = _axis(points[2, i], nz, 1)
            a, b, c, d, da, db, dc, dd = _edges(flat, np.uint64(channel * nx * ny * nz + x + y + z), dx, dy, dz)
            a, b, c, d = a + fz * da, b + fz * db, c + fz * dc, d + fz * dd
            near = da + fy * (db - da)
            far = dc + fy * (dd - dc)
            weight = weights[channel, i]
            out[0, i] += weight * inside_x * (c - a + fy * (d - c - b + a))
            out[1, i] += weight * inside_y * (b - a + fx * (d - c - b + a))
            out[2, i] += weight * inside_z * (near + fx * (far - near))
    return out


@kernel
def _splat_fused(values: Array, points: Array, shape: tuple[int, int, int], groups: int) -> Array:
    """Each half of the points has a grid of its own, and each of ``groups`` some of its channels.

    So two threads never add to one voxel, and the number of groups changes no sum's order.
    """
    nx, ny, nz = shape
    channels, count = values.shape
    halves = np.zeros((2, channels, nx * ny * nz), np.float32)
    for task in prange(2 * groups):
        half, group = divmod(np.int64(task), groups)
        first, last = group * channels // groups, (group + 1) * channels // groups
        out, none = halves[half], np.uint64(0)
        for i in range(half * count // 2, (half + 1) * count // 2):
            x, dx, fx, _ = _axis(points[0, np.uint64(i)], nx, ny * nz)
            y, dy, fy, _ = _axis(points[1, np.uint64(i)], ny, nz)
            z, dz, fz, _ = _axis(points[2, np.uint64(i)], nz, 1)
            at = np.uint64(x + y + z)
            gx = np.float32(1) - fx
            gy = np.float32(1) - fy
            for channel in range(np.uint64(first), np.uint64(last)):
                value = values[channel, np.uint64(i)]
                for step, share in ((none, gx * gy), (dy, gx * fy), (dx, fx * gy), (dx + dy, fx * fy)):
                    out[channel, at + step] += value * share - value * share * fz
                    out[channel, at + step + dz] += value * share * fz
    return halves[0] + halves[1]


def _splat_cpu(values: Array, points: Array, shape: tuple[int, int, int]) -> Array:
    return _splat_fused(values, points, shape, max(min(get_num_threads() // 2, len(values)), 1))


_CELL = """
// Along one axis: the offsets of a cell's two ends, their weights, and the slopes of those.
struct Ends { Index at[2]; float weight[2], slope[2]; };

__device__ Ends ends(float position, Index size, Index stride) {
    const float low = fminf(fmaxf(floorf(position), 0.0f), size > 2 ? size - 2 : 0);
    const float fraction = fminf(fmaxf(position - low, 0.0f), 1.0f), inside = fraction == position - low;
    const Index at = (Index) low * stride;
    return {{at, size > 1 ? at + stride : at}, {1.0f - fraction, fraction}, {-inside, inside}};
}

#define FIND_CELL \\
    const Ends x = ends(points[thread], nx, ny * nz); \\
    const Ends y = ends(points[threads + thread], ny, nz); \\
    const Ends z = ends(points[2 * threads + thread], nz, 1)
#define EACH_CORNER for (int i = 0; i < 2; i++) for (int j = 0; j < 2; j++) for (int k = 0; k < 2; k++)
#define CORNER (channel * nx * ny * nz + x.at[i] + y.at[j] + z.at[k])
"""

_sample_kernel = CudaKernel(
    "sample",
    "float* out, const float* fields, const float* points, Index channels, Index nx, Index ny, Index nz",
    """
    FIND_CELL;
    for (Index channel = 0; channel < channels; channel++) {
        float sum = 0.0f;
        EACH_CORNER sum += fields[CORNER] * x.weight[i] * y.weight[j] * z.weight[k];
        out[channel * threads + thread] = sum;
    }
    """,
    _CELL,
)

_slope_kernel = CudaKernel(
    "slope",
    "float* out, const float* fields, const float* points, const float* weights, Index channels, Index nx, Index ny, "
    "Index nz",
    """
    FIND_CELL;
    float along_x = 0.0f, along_y = 0.0f, along_z = 0.0f;
    for (Index channel = 0; channel < channels; channel++) EACH_CORNER {
        const float value = fields[CORNER] * weights[channel * threads + thread];
        along_x += value * x.slope[i] * y.weight[j] * z.weight[k];
        along_y += value * x.weight[i] * y.slope[j] * z.weight[k];
        along_z += value * x.weight[i] * y.weight[j] * z.slope[k];
    }
    out[thread] = along_x;
    out[threads + thread] = along_y;
    out[2 * threads + thread] = along_z;
    """,
    _CELL,
)

_splat_kernel = ScatterKernel(
    "splat",
    "const float* points, Index nx, Index ny, Index nz",
    """
    FIND_CELL;
    for (Index channel = 0; channel < channels; channel++)
        EACH_CORNER ADD(CORNER, values[channel * threads + thread] * x.weight[i] * y.weight[j] * z.weight[k]);
    """,
    _CELL,
)


def _sample_cuda(fields: Array, points: Array) -> Array:
    out = array_module(fields).empty((len(fields), points.shape[1]), np.float32)
    _sample_kernel(points.shape[1], out, fields, points, *fields.shape)
    return out


def _slope_cuda(fields: Array, points: Array, weights: Array) -> Array:
    out = array_module(fields).empty(points.shape, np.float32)
    _slope_kernel(points.shape[1], out, fields, points, weights, *fields.shape)
    return out


def _corners(points: Array, shape: tuple[int, ...]) -> Iterator[tuple[Array, list[Array], list[Array]]]:
    """For each corner of the points' cells: flat indices, each axis's weight, and that weight's slope."""
    xp, ends = array_module(points), []
    for position, size in zip(points, shape, strict=True):
        low = xp.floor(position).clip(0, max(size - 2, 0))
        fraction = (position - low).clip(0, 1)
        inside = (fraction == position - low).astype(points.dtype)
        index = low.astype(xp.int64)
        ends.append([(index, 1 - fraction, -inside), (index + int(size > 1), fraction, inside)])
    for corner in itertools.product(*ends):
        (x, y, z), weights, slopes = zip(*corner, strict=True)
        yield (x * shape[1] + y) * shape[2] + z, list(weights), list(slopes)


@with_cpu_form(_sample_fused)
@with_cuda_form(_sample_cuda)
def _sample(fields: Array, points: Array) -> Array:
    flat = fields.reshape(len(fields), -1)
    return sum(flat[:, index] * prod(weights) for index, weights, _ in _corners(points, fields.shape[1:]))


@with_cpu_form(_slope_fused)
@with_cuda_form(_slope_cuda)
def _slope(fields: Array, points: Array, weights: Array) -> Array:
    flat = fields.reshape(len(fields), -1)
    out = array_module(points).zeros_like(points)
    for index, shares, slopes in _corners(points, fields.shape[1:]):
        value = (flat[:, index] * weights).sum(0)
        for axis in range(3):
            out[axis] += value * slopes[axis] * shares[axis - 1] * shares[axis - 2]
    return out


@with_cpu_form(_splat_cpu)
@with_cuda_form(lambda values, points, shape: _splat_kernel(values, prod(shape), points, *shape))
def _splat(values: Array, points: Array, shape: tuple[int, ...]) -> Array:
    xp = array_module(values)
    out = xp.zeros((len(values), prod(shape)), values.dtype)
    for index, weights, _ in _corners(points, shape):
        for channel, share in enumerate(values * prod(weights)):
            xp.add.at(out[channel], index, share)
    return out


def sample(fields: Array, points: Array) -> Array:
    """The fields' values at the points: (channels, ...)."""
    return _sample(fields, points.reshape(3, -1)).reshape(len(fields), *points.shape[1:])


def slope(fields: Array, points: Array, weights: Array) -> Array:
    """The gradient of ⟨sample(fields, points), weights⟩ with respect to the points."""
    return _slope(fields, points.reshape(3, -1), weights.reshape(len(fields), -1)).reshape(points.shape)


def splat(values: Array, points: Array, shape: tuple[int, ...]) -> Array:
    """Share each point's values among the corners of its cell: the adjoint of `sample`."""
    return _splat(values.reshape(len(values), -1), points.reshape(3, -1), shape).reshape(-1, *shape)
