"""Filter learning: the consensus F-step (TransCSCN Algorithm 1), and the P-step (Eq. 10)."""

from dataclasses import dataclass

import numpy as np

from ..backend import Array, array_module, fft_module
from ..primitives.products import matmul
from .coding import CodeSolver, filter_spectra, fourier_matrix, starting_penalty

_FILTER_PENALTY = 1 / 16  # Of the codes' mean energy. A larger one makes the filters creep.


@dataclass(frozen=True)
class Learned:
    """Filters, the images' codes over them, and the objective after each round."""

    filters: Array
    codes: Array
    objective: list[float]


def unit_norm(filters: Array) -> Array:
    """Scale each filter, the last axis, to norm 1."""
    squares = (filters * filters).reshape(-1, filters.shape[-1]).sum(0)
    return filters / array_module(filters).maximum(squares, 1e-20) ** 0.5


def _crop_spectra(spectra: Array, shape: tuple[int, ...], size: tuple[int, ...]) -> Array:
    """Invert `filter_spectra`, computing only the taps inside a filter of ``size``."""
    xp = array_module(spectra)
    half = np.fft.rfftfreq(shape[1])
    mirrored = np.where((half == 0) | (half == 0.5), 1, 2)
    rows = fourier_matrix(np.fft.fftfreq(shape[0]), size, 0).conj().T / shape[0]
    columns = fourier_matrix(half, size, 1).conj().T * mirrored / shape[1]
    for axis, waves in enumerate((rows, columns)):
        spectra = xp.moveaxis(xp.tensordot(xp.asarray(waves, dtype=spectra.dtype), spectra, (1, axis)), 0, axis)
    return spectra.real


class FilterSolver:
    """Consensus ADMM for min Σ ½‖xᵢ − F∗zᵢ‖² over unit-norm filters F.

    Each image has its own copy of F, tied to the consensus by a dual. A copy's Sherman-Morrison step
    adds one rank-one term at each frequency, so every dual is ``drift`` plus conj(codes) ⊗ ``weights``.
    Only those factors are stored, never the copies.
    """

    def __init__(self, images: Array, filters: Array) -> None:
        self.shape, self.filters = images.shape[1:3], filters
        self.images = self._transform(images)
        self.spectra = filter_spectra(filters, self.shape)
        self.drift = 0 * self.spectra
        self.weights = 0 * self.images
        self.conjugate: Array = None

    @staticmethod
    def _transform(stack: Array) -> Array:
        """(rows, columns, images, channels)."""
        spectrum = fft_module(stack).rfft2(stack.transpose(1, 2, 0, 3), axes=(0, 1))
        return array_module(stack).ascontiguousarray(spectrum)

    def iterate(self, codes: Array, count: int) -> None:
        xp = array_module(codes)
        spectrum = self._transform(codes)
        conjugate = spectrum.conj()
        parts = spectrum.view(codes.dtype)
        energy = xp.einsum("...k,...k->...", parts, parts)[..., None]
        penalty = float(energy.mean()) * _FILTER_PENALTY + 1e-12
        overlap = energy
        if self.conjugate is not None:
            overlap = xp.einsum("...k,...k->...", spectrum, self.conjugate)[..., None]
        for _ in range(count):
            fitted = spectrum @ (self.spectra - self.drift).swapaxes(2, 3) - overlap * self.weights
            self.weights = (self.images - fitted) / (penalty + energy)
            mean_step = (self.weights.swapaxes(2, 3) / len(codes)) @ conjugate
            self.filters = unit_norm(self.filters + _crop_spectra(mean_step, self.shape, self.filters.shape))
            spectra = filter_spectra(self.filters, self.shape)
            self.drift = self.spectra - spectra
            self.spectra = spectra
            overlap = energy
        self.conjugate = conjugate


def learn_filters(
    images: Array,
    filters: Array,
    sparsity: float,
    *,
    non_negative: bool = False,
    rounds: int = 50,
    code_steps: int = 2,
    filter_steps: int = 2,
) -> Learned:
    """Minimise ½‖x − F∗z‖² + λ‖z‖₁ over codes and unit-norm filters.

    Parameters
    ----------
    images : array
        (count, height, width, channels).
    filters : array
        (height, width, channels, filters), to start from.
    sparsity : float
        λ, the weight of the codes' absolute sum.
    non_negative : bool
        Allow no negative code.
    rounds, code_steps, filter_steps : int
        The alternations, and the ADMM steps on the codes and on the filters in each.

    Returns
    -------
    Learned
        The ``filters``, the images' ``codes``, and the ``objective`` after each round.
    """
    coder = CodeSolver(images, filters.shape[3], sparsity, non_negative)
    learner = FilterSolver(images, unit_norm(filters.astype(images.dtype)))
    penalty = starting_penalty(images, filters.shape[3], sparsity)
    history = []
    for index in range(rounds + 1):
        coder.use(learner.filters, learner.spectra, penalty)
        coder.iterate(code_steps)
        codes = coder.codes
        history.append(coder.objective(codes))
        if index < rounds:
            learner.iterate(codes, filter_steps)
    return Learned(learner.filters, codes, history)


def ridge(inputs: Array, outputs: Array, penalty: float) -> Array:
    """The P that minimises ‖outputs − inputs · P‖² + penalty · ‖P‖².

    Parameters
    ----------
    inputs, outputs : array
        (samples, features) each.
    penalty : float
        The weight of P's squared norm.

    Returns
    -------
    array
        (input features, output features).

    Examples
    --------
    >>> import numpy as np
    >>> ridge(np.ones((4, 1)), np.full((4, 1), 3.0), penalty=2.0).tolist()
    [[2.0]]
    """
    xp = array_module(inputs)
    gram = matmul(inputs.T, inputs).astype(xp.float64) + penalty * xp.eye(inputs.shape[1])
    return xp.linalg.solve(gram, matmul(inputs.T, outputs).astype(xp.float64)).astype(inputs.dtype)
