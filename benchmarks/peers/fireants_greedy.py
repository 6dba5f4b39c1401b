"""FireANTs' greedy registration: ``fireants_greedy.py DATA.npz ITERATIONS WINDOW OUT.npz``.

DATA holds a ``template``, and ``images`` on its grid. OUT gets where each voxel goes, in voxels, and the mean seconds.
"""

import sys
import time

import numpy as np
import SimpleITK as sitk
import torch
from fireants.io.image import BatchedImages, Image
from fireants.registration.greedy import GreedyRegistration


def on_gpu(volume: np.ndarray) -> BatchedImages:
    return BatchedImages([Image(sitk.GetImageFromArray(volume.T), "cuda")])


def main(data_path: str, iterations: str, window: str, out_path: str) -> None:
    data = np.load(data_path)
    fixed, images, places, seconds = on_gpu(data["template"]), data["images"], [], []
    schedule = [int(count) for count in iterations.split("x")]
    for moving in map(on_gpu, [images[0], *images]):  # The first only warms up.
        start = time.perf_counter()
        job = GreedyRegistration([4, 2, 1], schedule, fixed, moving, cc_kernel_size=int(window), progress_bar=False)
        job.optimize()
        found = job.get_warped_coordinates(fixed, moving).detach()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        places.append(((found[0].cpu().numpy() + 1) / 2 * np.float32(np.subtract(images.shape[1:], 1))).T)
    np.savez(out_path, places=places[1:], seconds=np.mean(seconds[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
