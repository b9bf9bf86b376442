"""Speed and memory at 96 × 1024², K = 49, each against its baseline from the same run: python -m benchmarks.speed."""

import multiprocessing
import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from tempfile import TemporaryDirectory

# The baseline spreads its own rows over the cores, which is faster than a threaded BLAS on 49 × 49 matrices.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numba
import numpy as np

from benchmarks.table import conclude, seconds
from paco_stream import Paco
from paco_stream.paco import compile_kernels
from paco_stream.paco.sums import fast_sums
from tests import literal
from tests.scenes import airy

COUNT, SIZE = 96, 1024
ANGLES, CENTER, PSF = np.linspace(-20, 20, COUNT), (511.3, 512.6), 1e4 * airy(4.5)
START = "from paco_stream.daemon.daemon import compile_kernels; compile_kernels()"


def frames():
    random = np.random.default_rng(0)
    return (random.standard_normal((SIZE, SIZE), np.float32) for _ in ANGLES)


def baseline():
    cube = np.array(list(frames()), float)
    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        return seconds(lambda: literal.algorithm_2(cube, ANGLES, PSF, CENTER, 4, pool.map))


def product():
    compile_kernels()
    paco, adds, maps, limits = Paco(PSF, CENTER, 4), [], [], []
    for frame, angle in zip(frames(), ANGLES, strict=True):
        adds.append(seconds(lambda frame=frame, angle=angle: paco.add(frame, angle)))
        if paco.n_frames > COUNT - 5:
            maps.append(seconds(paco.fast_map))
            limits.append(seconds(lambda: (paco.contrast(), paco.peaks(), paco.forecast(ANGLES + 40))))
    scene = paco.scene
    figures = {
        "add": np.mean(adds[5:]),
        "sums": np.median(
            [seconds(lambda: fast_sums(scene.statistics, scene.field, scene.optics.templates)) for _ in range(5)]
        ),
        "map": np.median(maps),
        "refresh": np.median(np.add(maps, limits)),
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "full": seconds(paco.full_map),
    }
    for index in range(10):
        paco = paco.with_source(
            CENTER[0] + 40 * (index + 1) * np.cos(index),
            CENTER[1] + 40 * (index + 1) * np.sin(index),
            1e-4 * 1.5**index,
        )
    figures["final"] = seconds(paco.sources)
    assert len(paco.sources()) == 10
    return figures


def main():
    with TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (
            seconds(lambda: subprocess.run([sys.executable, "-c", START], env=environment, check=True))
            for _ in range(2)
        )
    # Each in a fresh process, so that the peak memory is the product's own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, numpy = pool.submit(product).result(), pool.submit(baseline).result()
    rows = [
        ("the NumPy baseline", f"{numpy:.1f} s", "", True),
        *(
            (
                name,
                f"{ours[key]:.2f} s, {numpy / ours[key]:.0f} × the baseline",
                f"{least} ×",
                numpy / ours[key] >= least,
            )
            for name, key, least in [
                ("a and b of `fast_map()`", "sums", 30),
                ("`fast_map()`, with both searches and the S/N", "map", 30),
                ("`full_map()`, likewise", "full", 8),
            ]
        ),
        ("`fast_map()`, `contrast()`, `peaks()` and `forecast()`", f"{ours['refresh']:.2f} s", "", True),
        ("`sources()`, with 10 sources", f"{ours['final']:.1f} s", "", True),
        ("`add()`", f"{1000 * ours['add']:.0f} ms", "30 ms", ours["add"] <= 0.03),
        ("peak memory while live", f"{ours['memory']:.2f} GB", "2 GB", ours["memory"] <= 2),
        ("start-up with an empty cache", f"{cold:.1f} s", "", True),
        ("start-up with a warm cache", f"{warm:.1f} s", "3 s", warm <= 3),
    ]
    conclude(f"on {numba.get_num_threads()} threads", rows)


if __name__ == "__main__":
    main()
