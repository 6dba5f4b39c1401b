"""A 2D U-Net of 16 to 128 channels in PyTorch: ``unet.py DATA.npz SECONDS CORES OUT.npz [DEVICE]``.

It sees three slices, as sparsebrain does, and trains for the given time with a cosine schedule.
DATA holds ``sources`` and ``targets``; its unnamed arrays are the volumes to translate.
"""

import math
import sys
import time

import numpy as np
import torch
from torch import nn

WIDTHS, CROP, BATCH = (16, 32, 64, 128), 48, 16


def block(inputs: int, outputs: int) -> nn.Module:
    layers = [(nn.Conv2d(c, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for c in (inputs, outputs)]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(block(*pair) for pair in zip((3, *WIDTHS), WIDTHS, strict=False))
        self.up = nn.ModuleList(block(3 * width, width) for width in WIDTHS[-2::-1])
        self.out = nn.Conv2d(WIDTHS[0], 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for layer in self.down:
            skips.append(x := layer(nn.functional.max_pool2d(x, 2) if skips else x))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = layer(torch.cat([nn.functional.interpolate(x, scale_factor=2), skip], 1))
        return self.out(x)[:, 0]


def slabs(volume: np.ndarray) -> np.ndarray:
    """(z, 3, x, y), as a view."""
    padded = np.pad(volume.transpose(2, 0, 1), [(1, 1), (0, 0), (0, 0)], mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, 3, axis=0).transpose(0, 3, 1, 2)


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array)).contiguous(memory_format=torch.channels_last)


def main(data_path: str, seconds: str, cores: str, out_path: str, device: str = "cpu") -> None:
    torch.manual_seed(0)
    torch.set_num_threads(int(cores))
    data = dict(np.load(data_path))
    rng = np.random.default_rng(0)
    net = UNet().to(device, memory_format=torch.channels_last)
    sources = [slabs(v) for v in data["sources"]]
    targets = data["targets"]
    centres = np.argwhere(data["sources"] > 0)
    optimiser = torch.optim.Adam(net.parameters())
    net(tensor(np.zeros((BATCH, 3, CROP, CROP), np.float32)).to(device)).sum().backward()  # Loads the libraries.
    start = time.perf_counter()
    while (done := (time.perf_counter() - start) / float(seconds)) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * done))
        inputs, wanted = [], []
        for subject, *centre, z in centres[rng.integers(len(centres), size=BATCH)]:
            x, y = (
                slice(at, at + CROP)
                for at in np.clip(np.array(centre) - CROP // 2, 0, np.array(targets.shape[1:3]) - CROP)
            )
            inputs.append(sources[subject][z, :, x, y])
            wanted.append(targets[subject, x, y, z])
        truth = torch.from_numpy(np.stack(wanted)).to(device)
        optimiser.zero_grad()
        ((net(tensor(np.stack(inputs)).to(device)) - truth) ** 2)[truth > 0].mean().backward()
        optimiser.step()
    net.eval()
    made = []
    for volume in (array for name, array in data.items() if name.startswith("arr_")):
        height, width, _ = volume.shape
        padded = np.pad(volume, [(0, -height % 8), (0, -width % 8), (0, 0)])
        with torch.no_grad():
            slices = torch.cat([net(part.to(device)).cpu() for part in tensor(slabs(padded)).split(4)]).numpy()
        made.append(slices.transpose(1, 2, 0)[:height, :width])
    np.savez(out_path, *made)


if __name__ == "__main__":
    main(*sys.argv[1:])
