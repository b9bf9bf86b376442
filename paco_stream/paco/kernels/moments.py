"""Keeps the means and the co-moments Σ_t (r_t[p] − m[p]) (r_t[p + lag] − m[p + lag]) up to date."""

import numpy as np

from paco_stream.paco.kernels.compiler import kernel
from paco_stream.paco.kernels.layout import MARGIN, Layout, Moments
from paco_stream.paco.kernels.vectors import LANES, advance, at_address, load, pointer, prefetch, splat, store
from paco_stream.values import Doubles, Floats, Integers

# Beyond this many times the typical fluctuation a value is no measurement, and its square would overflow.
_LARGEST = 1e14


@kernel
def normalise(frame: Doubles, reference: Doubles, scale: float, out: Floats, top: int, bottom: int) -> None:
    """out = (frame − reference) × scale in double precision, or NaN. A pixel's first finite value is its reference."""
    for y in range(top, bottom):
        values, references, results = frame[y], reference[y], out[y]
        for x in range(len(values)):
            if not np.isfinite(references[x]):
                references[x] = values[x]
            value = (values[x] - references[x]) * scale
            results[x] = value if abs(value) < _LARGEST else np.nan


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
    """The other lags, from the addresses of the scaled deviations up to frame number `count`.

    `counts` has the frames in each row so far, so that a call that is interrupted can be made again.
    """
    lags = len(layout.lag_steps)
    for y in range(top, bottom):
        here, new = y * layout.stride + MARGIN, deviations[len(deviations) - (count - counts[y]) :]
        counts[y] = count
        for lag in range(1, lags):
            row = advance(pointer(comoments), (y * lags + lag) * layout.stride + MARGIN)
            for address in new:
                one = advance(at_address(address), here)
                other = advance(one, layout.lag_steps[lag])
                for x in range(0, layout.width, LANES):
                    # The next row comes from memory while this one is in the nearest cache.
                    prefetch(row, x + layout.stride)
                    store(row, x, load(row, x) + load(one, x) * load(other, x))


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
