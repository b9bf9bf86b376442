"""Speed and memory through each interface, beside baselines from the same run: python -m benchmarks.speed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

from benchmarks import baselines, cases, interfaces
from benchmarks.cases import Case
from benchmarks.table import conclude, within

LARGE, SMALL, TINY = Case(), Case(shape=(256, 256)), Case(20, (51, 51))
LONG = replace(LARGE, count=1000)
OTHERS = [
    Case(shape=(101, 101)),
    SMALL,
    Case(shape=(600, 1000)),
    replace(SMALL, count=10),
    replace(LARGE, count=10),
    replace(SMALL, count=1000),
    *(replace(case, radius=radius) for case in (SMALL, LARGE) for radius in (2, 6)),
    *(replace(case, threads=1) for case in (SMALL, LARGE)),
]
# The required times are for a machine on which the baseline takes this long.
_NOMINAL_S = 60


def apart(work, *arguments):
    """In a fresh process, so that its memory and its threads are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def against(name, ours_s, theirs_s, whose, least=0, more=""):
    figure = f"{ours_s:.3g} s, {theirs_s / ours_s:.3g} × {whose} ({theirs_s:.3g} s){more}"
    return name, figure, f"{least} ×" * bool(least), theirs_s / ours_s >= least


def rows():
    baseline = apart(baselines.numpy_s, LARGE, False)
    bursts = {case: apart(cases.in_a_burst, case) for case in (LARGE, *OTHERS)}

    def timed(name, measured_s, nominal_s):
        return within(name, measured_s, float(f"{nominal_s * baseline / _NOMINAL_S:.2g}"))

    for case in (LARGE, *OTHERS):
        theirs = baseline if case == LARGE else apart(baselines.numpy_s, case)
        least, floor = 70 if case == LARGE else 40 * (min(case.shape) >= 256), baselines.floor_s(case)
        yield against(f"a and b, {case}", bursts[case]["sums"], theirs, "NumPy", least, f"; floor {floor:.2g} s")
    one_s, two_s = apart(cases.on_one_and_two_threads_s, LARGE)
    yield against("two threads against one", two_s, one_s, "one", 1.8)
    for case, work, name, least in (
        (SMALL, baselines.vip_pca_s, "PCA", 8),
        (TINY, baselines.vip_paco_s, "FastPACO", 0),
    ):
        yield against(
            f"a whole cube, {case}", apart(cases.whole_cube_s, case), apart(work, case), f"VIP's {name}", least
        )

    large = apart(cases.to_the_end, LARGE)
    yield against("`fast_map()`, with its searches", large["map"], baseline, "NumPy")
    yield against("`full_map()`", large["full"], baseline, "NumPy", 17)
    yield against("a whole refresh", apart(interfaces.refresh_s, LARGE), baseline, "NumPy", 35)
    yield timed("a whole refresh at 256²", apart(interfaces.refresh_s, SMALL), 0.3)
    yield timed("`sources()`, which finds 10", large["final"], 10)
    yield timed("their whole final pass, from `finish` to the database", interfaces.final_pass_s(LARGE), 10)
    yield timed("`add`, on average", np.mean(bursts[LARGE]["adds"][5:]), 0.015)
    long = apart(cases.late_and_early_adds, LONG)
    yield (
        "`add`, frame 1,000 over frame 10",
        f"{long['late'] / long['early']:.2f}",
        "1.2",
        long["late"] <= 1.2 * long["early"],
    )
    yield "peak memory while live", f"{large['memory']:.2f} GB", "1.3 GB", large["memory"] <= 1.3
    growth = (long["memory"] - bursts[LARGE]["memory"]) / ((LONG.count - LARGE.count) * 4e-9 * 1024**2)
    yield "its growth to 1,000 frames, over that of their pixels", f"{growth:.2f}", "1.1", growth <= 1.1

    yield timed("file to `map`, 256²", interfaces.latency_s(interfaces.night_of(SMALL)), 0.4)
    yield timed("file to `map`, 1024²", interfaces.latency_s(interfaces.night_of(LARGE)), 2)
    yield timed("file to `map`, raw IRDIS", interfaces.latency_s(interfaces.irdis_night(), "combined"), 4)
    for (words, measured), nominal in zip(interfaces.commands_s().items(), (0.4, 0.4, 1), strict=True):
        yield timed(f"`{words}`", measured, nominal)
    for cache, measured, nominal in zip(("an empty", "a warm"), interfaces.starts_s(), (30, 3), strict=True):
        yield timed(f"start-up with {cache} cache", measured, nominal)


if __name__ == "__main__":
    conclude(f"{LARGE}, unless stated", rows())
