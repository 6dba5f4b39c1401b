"""The Z-step: min ½‖x − F∗z‖² + λ‖z‖₁ over the codes z (TransCSCN Eq. 1, Algorithm 2).

ADMM splits z into a least-squares copy and a sparse copy. By the Woodbury identity the least-squares
step is v + Fᵀ(ρ + FFᵀ)⁻¹(x − F∗v), whose inverse is diagonal in the Fourier domain. So only the
image's few channels are transformed, never the many code maps. Boundaries are periodic.
"""

from dataclasses import dataclass

import numpy as np

from ..backend import Array, array_module, fft_module, inner
from ..primitives.convolution import anchor, convolve, correlate
from ..primitives.thresholds import reflect, shrink

_RELAXATION = 1.8
_CHECK_EVERY = 10
_NO_BOUND = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Coding:
    """Codes (count, height, width, filters), and the objective after every tenth iteration."""

    codes: Array
    objective: list[float]


def filter_spectra(filters: Array, shape: tuple[int, ...]) -> Array:
    """The filters' Fourier transforms on an image of ``shape``: (rows, columns, channels, filters)."""
    xp = array_module(filters)
    spectra = filters
    for axis, frequencies in ((1, np.fft.rfftfreq(shape[1])), (0, np.fft.fftfreq(shape[0]))):
        waves = fourier_matrix(frequencies, filters.shape, axis)
        waves = xp.asarray(waves, dtype=xp.result_type(filters.dtype, xp.complex64))
        spectra = xp.moveaxis(xp.tensordot(waves, spectra, (1, axis)), 0, axis)
    return spectra


def fourier_matrix(frequencies: np.ndarray, size: tuple[int, ...], axis: int) -> np.ndarray:
    """The Fourier transform along one axis of a filter's few taps: (frequencies, taps)."""
    return np.exp(-2j * np.pi * np.outer(frequencies, np.arange(size[axis]) - anchor(size)[axis]))


class CodeSolver:
    """ADMM's state for a stack of images, kept so that filter learning can go on from it."""

    def __init__(self, images: Array, count: int, sparsity: float, non_negative: bool) -> None:
        self.images, self.sparsity, self.non_negative = images, sparsity, non_negative
        self.state = array_module(images).zeros((*images.shape[:3], count), images.dtype)
        self.reflected = self.state.copy()
        self.penalty = 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        threshold = self.sparsity / self.penalty
        return _NO_BOUND if self.non_negative else -threshold, threshold

    @property
    def codes(self) -> Array:
        return shrink(self.state, *self.bounds)

    def use(self, filters: Array, spectra: Array, penalty: float) -> None:
        """Set the filters and the penalty ρ, keeping the codes and the dual."""
        xp = array_module(filters)
        if penalty != self.penalty:
            codes = self.codes
            dual = (self.state - codes) * (self.penalty / penalty)
            self.state = codes + dual
            self.reflected = codes - dual
            self.penalty = penalty
        self.filters = filters
        spectra = spectra[tuple(slice(1 if taps == 1 else None) for taps in filters.shape[:2])]  # One tap is flat.
        if filters.shape[2] == 1:  # Sherman-Morrison: the inverse is a division.
            self.inverse = 1 / (penalty + (spectra.real**2 + spectra.imag**2).sum(3, keepdims=True))
        else:
            identity = xp.eye(filters.shape[2], dtype=filters.dtype)
            self.inverse = xp.linalg.inv(spectra @ spectra.conj().swapaxes(2, 3) + penalty * identity)

    def iterate(self, count: int) -> None:
        fft = fft_module(self.images)
        for _ in range(count):
            residual = self.images - convolve(self.reflected, self.filters, wrap=True)
            spectrum = fft.rfft2(residual, axes=(1, 2))
            if spectrum.shape[3] == 1:
                spectrum *= self.inverse[..., 0]
            else:
                spectrum = (self.inverse @ spectrum.transpose(1, 2, 3, 0)).transpose(3, 0, 1, 2)
            residual = fft.irfft2(spectrum, self.images.shape[1:3], axes=(1, 2))
            step = correlate(residual, self.filters, wrap=True)
            self.reflected = reflect(self.state, step, *self.bounds, _RELAXATION)

    def objective(self, codes: Array) -> float:
        residual = self.images - convolve(codes, self.filters, wrap=True)
        return inner(residual, residual) / 2 + self.sparsity * float(abs(codes).sum())


def starting_penalty(images: Array, count: int, sparsity: float) -> float:
    """A penalty ρ for ``count`` unit-norm filters: a power law, fitted to the quickest ρ on brain slices."""
    spread = (inner(images, images) / images.size) ** 0.5
    return 0.01 + 0.55 * count**0.5 * (sparsity / spread) ** 0.6 if spread else 1.0


def sparse_code(
    images: Array,
    filters: Array,
    sparsity: float,
    *,
    non_negative: bool = False,
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
) -> Coding:
    """Minimise ½‖x − F∗z‖² + λ‖z‖₁ over the codes z, by ADMM.

    Parameters
    ----------
    images : array
        (count, height, width, channels).
    filters : array
        (height, width, channels, filters).
    sparsity : float
        λ, the weight of the codes' absolute sum.
    non_negative : bool
        Allow no negative code.
    tolerance : float
        Stop when ten iterations change the objective by less than this share of it.
    max_iterations : int
        Stop after this many in any case.

    Returns
    -------
    Coding
        The ``codes`` (count, height, width, filters), and the course of the ``objective``.
    """
    filters = filters.astype(images.dtype)
    solver = CodeSolver(images, filters.shape[3], sparsity, non_negative)
    solver.use(
        filters, filter_spectra(filters, images.shape[1:3]), starting_penalty(images, filters.shape[3], sparsity)
    )
    history: list[float] = []
    for done in range(0, max_iterations, _CHECK_EVERY):
        solver.iterate(min(_CHECK_EVERY, max_iterations - done))
        history.append(solver.objective(solver.codes))
        if len(history) > 1 and abs(history[-2] - history[-1]) <= tolerance * history[-1]:
            break
    return Coding(solver.codes, history)
