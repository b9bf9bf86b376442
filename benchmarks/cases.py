"""Cubes of noise, and the product's times on them through Python."""

import resource
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numba
import numpy as np

from benchmarks.table import seconds
from paco_stream import Paco
from paco_stream.paco import compile_kernels
from paco_stream.paco.sums import fast_sums
from tests import literal
from tests.scenes import airy


@dataclass(frozen=True)
class Case:
    count: int = 96
    shape: tuple[int, int] = (1024, 1024)
    radius: int = 4
    threads: int = 2
    psf = 1e4 * airy(4.5)

    def __str__(self):
        size = f"{self.shape[0]}²" if self.shape[0] == self.shape[1] else f"{self.shape[1]} × {self.shape[0]}"
        return f"{self.count} × {size}, K = {self.patch_size}" + ", 1 thread" * (self.threads == 1)

    @property
    def patch_size(self):
        return len(literal.disk(self.radius))

    @property
    def angles(self):
        return np.linspace(-20, 20, self.count)

    @property
    def center(self):
        return self.shape[1] / 2 - 0.7, self.shape[0] / 2 + 0.6

    def frames(self):
        random = np.random.default_rng(0)
        return (random.standard_normal(self.shape, np.float32) for _ in range(self.count))

    def paco(self):
        compile_kernels()
        numba.set_num_threads(self.threads)
        return Paco(self.psf, self.center, self.radius)


def sums_s(paco):
    scene = paco.scene
    return np.median(
        [seconds(lambda: fast_sums(scene.statistics, scene.field, scene.optics.templates)) for _ in range(5)]
    )


def on_one_and_two_threads_s(case):
    """By turns, so that both see the machine in the same state."""
    paco, times = case.paco(), {1: [], 2: []}
    for frame, angle in zip(case.frames(), case.angles, strict=True):
        paco.add(frame, angle)
    for threads in [*times] * 3:
        numba.set_num_threads(threads)
        times[threads].append(sums_s(paco))
    return np.median(times[1]), np.median(times[2])


def in_a_burst(case):
    """`adds` has each frame's time, and `memory` is in GB."""
    paco, frames = case.paco(), zip(case.frames(), case.angles, strict=True)
    adds = [seconds(lambda each=each: paco.add(*each)) for each in frames]
    paco.fast_map()
    return {"adds": adds, "sums": sums_s(paco), "memory": peak_memory_gb()}


def late_and_early_adds(case):
    """The last 20 frames by turns with frames 6 to 25 of a new sequence, since the cost of fresh memory drifts."""
    long, frames = case.paco(), zip(case.frames(), case.angles, strict=True)
    for each in islice(frames, case.count - 20):
        long.add(*each)
    last = list(frames)
    long.fast_map()
    memory, short = peak_memory_gb(), case.paco()
    for each in last[:5]:
        short.add(*each)
    late, early = np.median([[seconds(partial(paco.add, *each)) for paco in (long, short)] for each in last], axis=0)
    return {"late": late, "early": early, "memory": memory}


def whole_cube_s(case):
    cube = list(case.frames())

    def reduce(paco):
        for frame, angle in zip(cube, case.angles, strict=True):
            paco.add(frame, angle)
        paco.fast_map()

    pacos = [case.paco() for _ in range(5)]
    return min(seconds(partial(reduce, pacos.pop())) for _ in range(5))


def to_the_end(case):
    """With a map and limits after each of the last frames, and then a final pass with 10 sources."""
    paco, maps = case.paco(), []
    for frame, angle in zip(case.frames(), case.angles, strict=True):
        paco.add(frame, angle)
        if paco.n_frames > case.count - 5:
            maps.append(seconds(paco.fast_map))
            paco.contrast(), paco.peaks(), paco.forecast(case.angles + 40)
    figures = {"map": np.median(maps), "memory": peak_memory_gb(), "full": seconds(paco.full_map)}
    for index in range(10):
        offset = 40 * (index + 1) * np.array([np.cos(index), np.sin(index)])
        paco = paco.with_source(*(case.center + offset), 1e-4 * 1.5**index)
    figures["final"] = seconds(paco.sources)
    assert len(paco.sources()) == 10
    return figures


def peak_memory_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
