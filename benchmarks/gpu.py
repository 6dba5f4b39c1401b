"""Every GPU path against the CPU's result, with its speed-up. Needs neither Nipype nor any data."""

import sys
import time
from pathlib import Path

import cupy

from sparsebrain.pipeline.backend import cpu_threads

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from device_cases import CASES, disagreement

SIZE, CPU_CORES = 5, 2

if __name__ == "__main__":
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), f"against {CPU_CORES} CPU cores")
    worst = 0.0
    with cpu_threads(CPU_CORES):
        for case in CASES:
            # Rounding grows over a long optimisation, so agreement is judged on the short one. It also compiles.
            difference = disagreement(case("cpu", 1), case("cuda", 1))
            seconds = []
            for device in ("cpu", "cuda"):
                start = time.perf_counter()
                case(device, SIZE)
                seconds.append(time.perf_counter() - start)
            cpu, gpu = seconds
            print(f"{case.__name__:22} differs by {difference:.1e}; {cpu:.2f} s to {gpu:.2f} s, {cpu / gpu:.1f}x")
            worst = max(worst, difference)
    sys.exit(worst > 0.05)
