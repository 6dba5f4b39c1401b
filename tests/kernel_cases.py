"""Calls of the primitives that between them reach every hand-written CUDA kernel, on awkward shapes."""

from functools import partial

import numpy as np

from sparsebrain.pipeline.backend import array_module
from sparsebrain.pipeline.primitives import convolution, interpolation, packed, products, scatter, thresholds, vectors

BANKS = (3, 3, 5, 19), (7,), (1, 1, 33, 4), (2, 6)


def _convolutions(images, maps, filters, wrap=False):
    results = convolution.correlate(images, filters, wrap), convolution.convolve(maps, filters, wrap)
    return *results, convolution.filter_gradient(images, maps, filters.shape[:2])


def _interpolations(fields, points, values):
    points = 3 * points + 1  # Many lie past the edges.
    adjoints = interpolation.slope(fields, points, values), interpolation.splat(values, points, fields.shape[1:])
    return interpolation.sample(fields, points), *adjoints


def _products(wide, tall, stack):
    pairs = (wide, tall), (tall.T, wide.T), (wide[:, :6], stack), (tall[:6].T, stack), (wide[:1], tall[:, :1])
    return [products.matmul(*pair) for pair in pairs]


def _scattered(values):
    return [scatter.scatter(values, 9, array_module(values).arange(values.shape[1]) % 7)]


def _thresholds(rows, gradient, numbers):
    scale, shift, slope, offset = numbers
    sums = *thresholds.moments(rows), *thresholds.active_sums(gradient, rows, scale, shift)
    adjoint = thresholds.rectify_adjoint(gradient, rows, scale, shift, slope, offset)
    return *sums, thresholds.rectify(rows, scale, shift), adjoint, convolution.exchange(rows.reshape(4, 5, -1, 7))


def _reflected(state, step):
    state = state.copy()
    return thresholds.reflect(state, step.copy(), -0.3, 0.5, 1.8), state


def _packed(matrices, *banks):
    layout, flat = packed.packing(BANKS, array_module(matrices)), packed.pack(*banks)
    stages = packed.turn(flat, matrices[: layout.matrix_entries] / 3, layout.table)
    grams = packed.grams(stages, layout.table, layout.matrix_entries)
    return flat, stages, grams, packed.unit_columns(flat, layout.table)


def _vectors(first, second):
    results = vectors.times(first, second[0]), vectors.dot(first, second)
    return *results, vectors.add_scaled(first, second, 0.3), packed.pack(*first.reshape(70, -1))


PRIMITIVES = {
    "convolution": (_convolutions, (2, 7, 6, 3), (2, 7, 6, 5), (3, 4, 3, 5)),
    "periodic convolution": (partial(_convolutions, wrap=True), (2, 5, 6, 9), (2, 5, 6, 4), (4, 3, 9, 4)),
    "pointwise convolution": (_convolutions, (19, 11, 4, 3), (19, 11, 4, 5), (1, 1, 3, 5)),
    "interpolation": (_interpolations, (3, 4, 2, 5), (3, 300), (3, 300)),
    "interpolation in a slice": (_interpolations, (2, 5, 4, 1), (3, 40), (2, 40)),
    "products": (_products, (7, 500), (500, 9), (3, 6, 5)),
    "scatter": (_scattered, (2, 300)),
    "thresholds": (_thresholds, (600, 7), (600, 7), (4, 7)),
    "reflection": (_reflected, (5, 60), (5, 60)),
    "packed arrays": (_packed, (2000,), *BANKS),
    "vectors": (_vectors, (7, 1000), (7, 1000)),
}
"""For each, a function that gives several results, and the shapes of its arguments."""


def results_of(name, xp, precision):
    function, *shapes = PRIMITIVES[name]
    rng = np.random.default_rng(0)
    return function(*(xp.asarray(rng.standard_normal(shape, np.float32), dtype=precision) for shape in shapes))
