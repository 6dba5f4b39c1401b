"""2D multi-channel convolution, its adjoint, and its gradient with respect to the filters.

Images are (count, height, width, channels) and filters (height, width, channels, maps). Results keep
the images' size. Past the edge an image is zero, or repeats if ``wrap``.

On the GPU each is one matrix product, with a kernel that gathers the pixels' patches before it or overlaps them after.
"""

from math import prod

import numpy as np
from numba import njit, prange

from ..backend import Array, Scalar, array_module, kernel, with_cpu_form, with_cuda_form
from ..cuda import CudaKernel
from .products import matmul
from .tile import LANES, aligned_empty, multiply, parts

type Pair = tuple[int, int]

_BAND = 8  # Rows handled at a time, so that their padded copy stays in cache.
_SHARES = 16


def anchor(size: tuple[int, ...]) -> Pair:
    """The tap of a filter that lies on the output pixel."""
    return (size[0] - 1) // 2, (size[1] - 1) // 2


def correlate(images: Array, filters: Array, wrap: bool = False) -> Array:
    """Analysis, Fᵀx: one map for each filter."""
    return _correlate(images, filters, anchor(filters.shape), wrap)


def convolve(maps: Array, filters: Array, wrap: bool = False) -> Array:
    """Synthesis, F∗z: the adjoint of `correlate`."""
    height, width, channels, count = filters.shape
    if (height, width) == (1, 1):
        return matmul(maps.reshape(-1, count), filters[0, 0].T).reshape(*maps.shape[:3], channels)
    if channels >= LANES // 2 and array_module(maps) is np:
        flipped = filters[::-1, ::-1].transpose(0, 1, 3, 2)
        return _correlate(maps, flipped, (height // 2, width // 2), wrap)
    # On the GPU, or with too few channels to fill a vector: make each pixel's whole patch, then overlap the patches.
    patches = matmul(maps.reshape(-1, count), filters.reshape(-1, count).T)
    return _overlap(patches.reshape(*maps.shape[:3], height, width, channels), anchor(filters.shape), wrap)


@njit(cache=True)
def _padded_band(image: Array, top: Scalar, rows: int, size: Pair, origin: Pair, wrap: bool) -> Array:
    height, width, channels = image.shape
    band = np.zeros((rows + size[0] - 1, (width + size[1] - 1) * channels), np.float32)
    for row in range(len(band)):
        y = top + row - origin[0]
        if wrap or 0 <= y < height:
            source = image[y % height].ravel()
            middle = band[row, origin[1] * channels :]
            for i in range(len(source)):
                middle[i] = source[i]
            if wrap:
                for i in range((size[1] - 1) * channels):
                    at = i if i < origin[1] * channels else i + len(source)
                    band[row, at] = source[(at - origin[1] * channels) % len(source)]
    return band.ravel()


@kernel
def _correlate_fused(images: Array, filters: Array, origin: Pair, wrap: bool, out: Array) -> None:
    count, height, width, channels = images.shape
    tall, wide, _, padded = filters.shape
    maps = out.shape[3]
    bands, line = parts(height, _BAND), (width + wide - 1) * channels
    flat_out, flat_filters = out.ravel(), filters.ravel()
    for task in prange(count * bands):
        item = np.int64(task) // bands
        top = np.int64(task) % bands * _BAND
        rows = min(_BAND, height - top)
        band = _padded_band(images[item], top, rows, (tall, wide), origin, wrap)
        for row in range(rows):
            starts = ((item * height + top + row) * width * maps, row * line, 0)
            sizes = (width, maps, tall, wide * channels, maps)
            filter_steps = (wide * channels * padded, padded)
            multiply(flat_out, band, flat_filters, starts, (line, 1, channels), filter_steps, sizes, False, None)


def _correlate_cpu(images: Array, filters: Array, origin: Pair, wrap: bool) -> Array:
    shape = (*images.shape[:3], filters.shape[3])
    if filters.shape[:2] == (1, 1):
        return matmul(images.reshape(-1, images.shape[3]), filters[0, 0]).reshape(shape)
    padded = (*filters.shape[:3], shape[3] + -shape[3] % LANES)  # So that each row is aligned too.
    out, taps = (aligned_empty(prod(sizes)).reshape(sizes) for sizes in (shape, padded))
    taps[..., : shape[3]] = filters
    _correlate_fused(images, taps, origin, wrap, out)
    return out


_GEOMETRY = "Index height, Index width, Index channels, Index tall, Index wide, Index top, Index left, Index wrap"
_PIXEL = """
// Where a pixel lies in its image, or -1 if it is past the edge.
__device__ Index pixel(Index y, Index x, Index height, Index width, Index wrap) {
    if (wrap) return (y % height + height) % height * width + (x % width + width) % width;
    return y < 0 || y >= height || x < 0 || x >= width ? -1 : y * width + x;
}
"""

_patches_kernel = CudaKernel(
    "patches",
    f"float* out, const float* images, {_GEOMETRY}",
    """
    const Index channel = thread % channels, tap = thread / channels % (tall * wide);
    const Index centre = thread / (channels * tall * wide), own = centre % (height * width);
    const Index at = pixel(own / width + tap / wide - top, own % width + tap % wide - left, height, width, wrap);
    out[thread] = at < 0 ? 0.0f : images[(centre - own + at) * channels + channel];
    """,
    _PIXEL,
)


def _patches_cuda(images: Array, size: tuple[int, ...], origin: Pair, wrap: bool) -> Array:
    count, height, width, channels = images.shape
    if size[:2] == (1, 1):
        return images.reshape(-1, channels)
    out = array_module(images).empty((count * height * width, size[0] * size[1] * channels), np.float32)
    _patches_kernel(out.size, out, images, height, width, channels, *size[:2], *origin, wrap)
    return out


@with_cuda_form(_patches_cuda)
def _patches(images: Array, size: tuple[int, ...], origin: Pair, wrap: bool) -> Array:
    """One row for each pixel, holding its neighbourhood."""
    xp = array_module(images)
    count, height, width, _ = images.shape
    margins = [(0, 0), *((at, extent - 1 - at) for extent, at in zip(size, origin, strict=False)), (0, 0)]
    padded = xp.pad(images, margins, mode="wrap" if wrap else "constant")
    shifted = [padded[:, y : y + height, x : x + width] for y, x in np.ndindex(size[:2])]
    return xp.concatenate(shifted, axis=3).reshape(count * height * width, -1)


@with_cpu_form(_correlate_cpu)
def _correlate(images: Array, filters: Array, origin: Pair, wrap: bool) -> Array:
    maps = matmul(_patches(images, filters.shape, origin, wrap), filters.reshape(-1, filters.shape[3]))
    return maps.reshape(*images.shape[:3], -1)


@kernel
def _overlap_fused(patches: Array, origin: Pair, wrap: bool) -> Array:
    count, height, width, tall, wide, channels = patches.shape
    out = np.empty((count, height, width * channels), np.float32)
    span, lines = wide * channels, patches.reshape(count, height, -1)
    for task in prange(count * height):
        item, row = np.int64(task) // height, np.int64(task) % height
        total = np.zeros((width + wide - 1) * channels, np.float32)
        for tap in range(tall):
            y = row + origin[0] - tap
            if wrap or 0 <= y < height:
                line = lines[item, y % height]
                for i in range(span):
                    for x in range(width):
                        total[np.uint64(x * channels + i)] += line[np.uint64((x * tall + tap) * span + i)]
        first, length = origin[1] * channels, width * channels
        for i in range(length):
            out[item, row, i] = total[first + i]
        if wrap:
            for i in range(span - channels):
                at = i if i < first else i + length
                out[item, row, (at - first) % length] += total[at]
    return out.reshape(count, height, width, channels)


_overlap_kernel = CudaKernel(
    "overlap",
    f"float* out, const float* patches, {_GEOMETRY}",
    """
    const Index channel = thread % channels, centre = thread / channels, own = centre % (height * width);
    const Index y = own / width + top, x = own % width + left;
    float sum = 0.0f;
    for (Index down = 0; down < tall; down++) for (Index across = 0; across < wide; across++) {
        const Index at = pixel(y - down, x - across, height, width, wrap);
        if (at >= 0) sum += patches[(((centre - own + at) * tall + down) * wide + across) * channels + channel];
    }
    out[thread] = sum;
    """,
    _PIXEL,
)


def _overlap_cuda(patches: Array, origin: Pair, wrap: bool) -> Array:
    count, height, width, tall, wide, channels = patches.shape
    out = array_module(patches).empty((count, height, width, channels), np.float32)
    _overlap_kernel(out.size, out, patches, height, width, channels, tall, wide, *origin, wrap)
    return out


@with_cpu_form(_overlap_fused)
@with_cuda_form(_overlap_cuda)
def _overlap(patches: Array, origin: Pair, wrap: bool) -> Array:
    xp = array_module(patches)
    height, width, tall, wide = patches.shape[1:5]
    if not wrap:
        patches = xp.pad(patches, [(0, 0), (0, tall), (0, wide), (0, 0), (0, 0), (0, 0)])
    shifted = (
        xp.roll(patches[:, :, :, y, x], (y - origin[0], x - origin[1]), (1, 2)) for y, x in np.ndindex(tall, wide)
    )
    return sum(part[:, :height, :width] for part in shifted)


@kernel
def _filter_gradient_fused(images: Array, maps: Array, size: Pair, origin: Pair) -> Array:
    count, height, width, channels = images.shape
    tall, wide, filters = size[0], size[1], maps.shape[3]
    line, span = (width + wide - 1) * channels, wide * channels
    shares = np.empty((min(count, _SHARES), tall * span, filters), np.float32)
    flat_maps, flat_shares = maps.ravel(), shares.ravel()
    for share in prange(len(shares)):
        for item in range(np.int64(share), count, len(shares)):
            for top in range(0, height, _BAND):
                rows, add = min(_BAND, height - top), top > 0 or item >= len(shares)
                if tall * wide == 1:
                    band = images[item, top:].ravel()
                else:
                    band = _padded_band(images[item], top, rows, size, origin, False)
                for tap in range(tall):
                    at = (np.int64(share) * tall + tap) * span * filters
                    starts = (at, tap * line, (item * height + top) * width * filters)
                    sizes = (span, filters, rows, width, filters)
                    map_steps = (width * filters, filters)
                    multiply(flat_shares, band, flat_maps, starts, (line, channels, 1), map_steps, sizes, add, None)
    total = shares[0]
    for row in prange(tall * span):
        for other in range(1, len(shares)):
            for column in range(filters):
                total[row, column] += shares[other, row, column]
    return total.reshape(tall, wide, channels, filters)


@with_cpu_form(lambda images, maps, size: _filter_gradient_fused(images, maps, size, anchor(size)))
def filter_gradient(images: Array, maps: Array, size: Pair) -> Array:
    """The gradient of ⟨correlate(images, filters), maps⟩ with respect to filters of ``size``."""
    gradient = matmul(_patches(images, size, anchor(size), False).T, maps.reshape(-1, maps.shape[3]))
    return gradient.reshape(*size, images.shape[3], -1)


@kernel
def _exchange_fused(blocks: Array) -> Array:
    count, rows, columns, length = blocks.shape
    out = np.empty((count, columns, rows, length), np.float32)
    for item in prange(count):
        for row in range(rows):
            for column in range(columns):
                for i in range(length):
                    out[item, column, row, i] = blocks[item, row, column, i]
    return out


@with_cpu_form(_exchange_fused)
def exchange(blocks: Array) -> Array:
    """A copy with the middle two of four axes exchanged, by which a stride's pixels become channels and back."""
    return array_module(blocks).ascontiguousarray(blocks.swapaxes(1, 2))
