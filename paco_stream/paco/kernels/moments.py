"""Keeps the means and the co-moments Σ_t (r_t[p] − m[p]) (r_t[p + lag] − m[p + lag]) up to date."""

import numpy as np
from numpy.typing import NDArray

from paco_stream.paco.kernels.compiler import kernel
from paco_stream.paco.kernels.layout import MARGIN, Layout, Moments
from paco_stream.paco.kernels.vectors import (
    LANES,
    advance,
    at_address,
    load,
    pointer,
    prefetch,
    registers,
    splat,
    store,
)
from paco_stream.values import Doubles, Floats, Integers

# Beyond this many times the typical fluctuation a value is no measurement, and its square would overflow.
_LARGEST = 1e14
_LAGS_AT_ONCE = 6


@kernel
def normalise(
    frame: Doubles | Floats,
    reference: Doubles,
    scale: float,
    mean: Floats,
    missing: NDArray[np.int32],
    out: Floats,
    layout: Layout,
    top: int,
    bottom: int,
) -> None:
    """out = (frame − reference) × scale − mean, or NaN, which `missing` counts. `mean` and `out` are flat images.

    The difference is taken in double precision. A pixel's first finite value is its reference.
    """
    for y in range(top, bottom):
        values, references, misses = frame[y], reference[y], missing[y]
        means, results = mean[y * layout.stride + MARGIN :], out[y * layout.stride + MARGIN :]
        for x in range(len(values)):
            references[x] = references[x] if np.isfinite(references[x]) else values[x]
            value = (values[x] - references[x]) * scale
            is_known = abs(value) < _LARGEST
            results[x] = np.float32(value) - means[x] if is_known else np.float32(np.nan)
            misses[x] += not is_known


@kernel
def add_deviation(
    deviation: Floats, count: int, frame: Floats, moments: Moments, layout: Layout, top: int, bottom: int
) -> None:
    """Welford's update of the mean and of lag zero with frame number `count`, which is written to `frame`.

    `deviation` is from the mean of those before. It is left scaled, so that its products are the co-moments' terms.
    """
    delta, mean, sums = pointer(deviation), pointer(moments.mean), pointer(moments.comoments)
    share, gain, lags = splat(1 / count), splat(((count - 1) / count) ** 0.5), len(layout.lag_steps)
    for y in range(top, bottom):
        first, squares = y * layout.stride + MARGIN, advance(sums, y * (lags - 1) * layout.stride)
        for here in range(first, first + layout.width, LANES):
            step, before = load(delta, here), load(mean, here)
            store(pointer(frame), here, before + step)
            store(mean, here, before + share * step)
            step *= gain
            store(delta, here, step)
            store(squares, here, load(squares, here) + step * step)


@kernel
def add_products(
    deviations: Integers, count: int, counts: Integers, comoments: Floats, layout: Layout, top: int, bottom: int
) -> None:
    """The other lags, up to frame number `count`. Frame t's scaled deviation is at deviations[t % len(deviations)].

    `counts` has the frames in each row so far, so that a call that is interrupted can be made again.
    """
    lags, stride, sums = len(layout.lag_steps), layout.stride, registers()
    for y in range(top, bottom):
        new, counts[y] = deviations[np.arange(counts[y], count) % len(deviations)], count
        for first in range(1, lags if len(new) else 0, _LAGS_AT_ONCE):
            # Where fewer lags are left, the last is done several times over.
            rows, number = advance(pointer(comoments), (y * lags + first) * stride), min(lags - first, _LAGS_AT_ONCE)
            for x in range(MARGIN, MARGIN + layout.width, LANES):
                for n in range(_LAGS_AT_ONCE):
                    prefetch(rows, (n + _LAGS_AT_ONCE) * stride + x)
                    store(sums, n * LANES, load(rows, min(n, number - 1) * stride + x))
                for address in new:
                    here = advance(at_address(address), y * stride + x)
                    for n in range(_LAGS_AT_ONCE):
                        other = load(here, layout.lag_steps[np.uintp(first + min(n, number - 1))])
                        store(sums, n * LANES, load(sums, n * LANES) + load(here, 0) * other)
                for n in range(_LAGS_AT_ONCE):
                    store(rows, min(n, number - 1) * stride + x, load(sums, n * LANES))


@kernel
def recompute_means(moments: Moments, runs: Integers) -> None:
    """The mean from the kept frames, for the LANES pixels from each of `runs`, which index an image."""
    for here in runs:
        total = splat(0)
        for address in moments.frames:
            total += load(at_address(address), here)
        store(pointer(moments.mean), here, total / splat(len(moments.frames)))


@kernel
def recompute_comoments(moments: Moments, layout: Layout, runs: Integers) -> None:
    """Likewise for the co-moments, once the means are right."""
    mean, lags = pointer(moments.mean), len(layout.lag_steps)
    for here in runs:
        y, x = divmod(here, layout.stride)
        for lag in range(lags):
            there, total = here + layout.lag_steps[lag], splat(0)
            mean_here, mean_there = load(mean, here), load(mean, there)
            for address in moments.frames:
                frame = at_address(address)
                total += (load(frame, here) - mean_here) * (load(frame, there) - mean_there)
            store(pointer(moments.comoments), (y * lags + lag) * layout.stride + x, total)
