"""The multi-layer convolutional sparse coding network.

Layer l codes the codes of layer l − 1 over unit-norm filters F, by one proximal step from zero. To
synthesize, the source's codes are projected by each layer's P and decoded from the top down through
the target's filters: ẑ(l) = threshold(P(l) z(l) + F(l+1) ∗ ẑ(l+1)), and the image is F(1) ∗ ẑ(1).
"""

import numpy as np

from ..backend import Array, one_launch
from ..csc.learning import unit_norm
from . import autodiff
from .autodiff import Node
from .settings import SynthesisSettings

type Weights = dict[str, Array]

DOUBT = "doubt.weights"
"""Only a network for synthesis has these weights, and none that was stored in format 1."""

USUAL_ERROR = 0.08
_DOUBT_GAIN = 32.0  # The lowest codes are small, and logarithms are not.
_STATISTICS_MEMORY = 0.95


def initial_weights(inputs: int, outputs: int, settings: SynthesisSettings, rng: np.random.Generator) -> Weights:
    """Random filters and projectors. A name is ``<domain>.<layer>.<part>``."""
    weights = {}
    channels = {"source": inputs, "target": outputs}
    for layer, (count, stride) in enumerate(zip(settings.filters, settings.strides, strict=True)):
        size = 3 if stride == 1 else 1  # A strided filter spans one block, as polyphase channels.
        for domain in channels:
            shape = (size, size, channels[domain] * stride**2, count)
            weights[f"{domain}.{layer}.filters"] = unit_norm(rng.standard_normal(shape))
            channels[domain] = count
        weights[f"decoder.{layer}.projector"] = unit_norm(rng.standard_normal((1, 1, count, count)))
        for domain in ("source", "target", "decoder"):
            gain = 0.1 if (domain, layer) == ("decoder", 0) else 1.0
            parts = {"gain": gain, "bias": -settings.sparsity * gain, "mean": 0.0, "variance": 1.0}
            weights |= {f"{domain}.{layer}.{part}": np.full(count, value) for part, value in parts.items()}
        weights |= {f"{domain}.{layer}.radius": np.zeros(1) for domain in ("projected", "source", "target")}
    return {name: array.astype(np.float32) for name, array in weights.items()}


@one_launch
def _running(mean: Array, variance: Array, batch_mean: Array, batch_variance: Array) -> tuple[Array, Array]:
    rate = 1 - _STATISTICS_MEMORY
    return mean + rate * (batch_mean - mean), variance + rate * (batch_variance - variance)


class Network:
    """One pass through the network. In training it tracks gradients and updates the running statistics."""

    def __init__(self, weights: Weights, strides: tuple[int, ...], training: bool = False) -> None:
        self.weights, self.strides, self.training = weights, strides, training
        self.leaves: dict[str, Node] = {}

    def __getitem__(self, name: str) -> Node:
        return self.leaves.setdefault(name, Node(self.weights[name], tracked=self.training))

    def gradients(self) -> Weights:
        return {name: leaf.gradient for name, leaf in self.leaves.items() if leaf.gradient is not None}

    def _threshold(self, maps: Node, prefix: str) -> Node:
        stored = self.weights[f"{prefix}.mean"], self.weights[f"{prefix}.variance"]
        gain, bias = self[f"{prefix}.gain"], self[f"{prefix}.bias"]
        codes, used = autodiff.threshold(maps, gain, bias, None if self.training else stored)
        if self.training:
            self.weights[f"{prefix}.mean"], self.weights[f"{prefix}.variance"] = _running(*stored, *used)
        return codes

    def code(self, below: Node, domain: str, layer: int) -> Node:
        """One layer's codes of the layer below."""
        phases = autodiff.split_phases(below, self.strides[layer])
        maps = autodiff.correlate(phases, self[f"{domain}.{layer}.filters"])
        return self._threshold(maps, f"{domain}.{layer}")

    def expand(self, codes: Node, domain: str, layer: int) -> Node:
        """What one layer's codes say about the layer below."""
        phases = autodiff.convolve(codes, self[f"{domain}.{layer}.filters"])
        return autodiff.merge_phases(phases, self.strides[layer])

    def encode(self, images: Node, domain: str) -> list[Node]:
        """Every layer's codes, from the bottom up."""
        codes = [images]
        for layer in range(len(self.strides)):
            codes.append(self.code(codes[-1], domain, layer))
        return codes[1:]

    def project(self, codes: list[Node]) -> list[Node]:
        """P z for every layer."""
        return [autodiff.correlate(z, self[f"decoder.{layer}.projector"]) for layer, z in enumerate(codes)]

    def target_codes(self, projected: list[Node]) -> Node:
        """The target's lowest codes, ẑ(1)."""
        evidence = projected[-1]
        for layer in reversed(range(1, len(projected))):
            evidence = projected[layer - 1] + self.expand(
                self._threshold(evidence, f"decoder.{layer}"), "target", layer
            )
        return self._threshold(evidence, "decoder.0")

    def decode(self, projected: list[Node]) -> Node:
        """The target image of the projected codes."""
        return self.expand(self.target_codes(projected), "target", 0)

    def doubt(self, codes: Node) -> Node:
        """From the target's lowest codes: the logarithm of each pixel's expected error, over `USUAL_ERROR`."""
        return autodiff.merge_phases(autodiff.convolve(codes, self[DOUBT] * _DOUBT_GAIN), self.strides[0])

    def translate(self, images: Array) -> Node:
        return self.decode(self.project(self.encode(Node(images), "source")))

    def synthesize(self, images: Array) -> Array:
        return self.translate(images).value
