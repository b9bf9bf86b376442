"""Solves the patches of a tile of the detector, and scores every kept frame with their filters."""

from typing import NamedTuple

from paco_stream.paco.kernels.cholesky import Workspace, measurable, solve, whitened_product
from paco_stream.paco.kernels.compiler import helper, kernel
from paco_stream.paco.kernels.layout import MARGIN, Layout, Moments
from paco_stream.paco.kernels.vectors import (
    LANES,
    Pointer,
    advance,
    at_address,
    interleave,
    load,
    pointer,
    prefetch,
    splat,
    store,
)
from paco_stream.values import Floats


class Band(NamedTuple):
    """What derotation needs of some rows of the detector, for templates h_m and their filters w_m = C⁻¹h_m."""

    top: int  # the detector row of the arrays' first row
    scores: Floats  # [row, frame, pair, x, 2]: w_mᵀ(r_t − m), two filters side by side
    precision: Floats  # [row, x, entry]: h_mᵀ C⁻¹ h_n for n ≤ m, then 1 if the patch is usable, then zeros


class Templates(NamedTuple):
    """Patches to look for. All are flat over the patch's pixels."""

    psf: Floats
    solved: Floats  # [template, pixel]: whitened with each patch's covariance
    fixed: Floats  # a filter used as it is, which fills the last pair when the templates are odd in number


@helper
def _score_pair(filters: Pointer, moments: Moments, layout: Layout, here: int, out: Pointer, per_frame: int) -> None:
    """Scores each frame's patches at `here` with two filters, four frames at a time so that they share the loads."""
    steps = layout.steps
    size, last, mean = len(steps), len(moments.frames) - 1, pointer(moments.mean)
    start_a, start_b = splat(0), splat(0)
    for i in range(size):
        level = load(mean, here + steps[i])
        start_a -= load(filters, i * LANES) * level
        start_b -= load(filters, (size + i) * LANES) * level
    for t0 in range(0, last + 1, 4):
        t1, t2, t3 = min(t0 + 1, last), min(t0 + 2, last), min(t0 + 3, last)
        f0, f1 = advance(at_address(moments.frames[t0]), here), advance(at_address(moments.frames[t1]), here)
        f2, f3 = advance(at_address(moments.frames[t2]), here), advance(at_address(moments.frames[t3]), here)
        # The next lanes' scores, and the next row's pixels, have left the near caches.
        for t in range(t0, t3 + 1):
            prefetch(out, t * per_frame + 2 * LANES)
            prefetch(out, t * per_frame + 3 * LANES)
            prefetch(at_address(moments.frames[t]), here + (layout.radius + 1) * layout.stride)
        a0 = a1 = a2 = a3 = start_a
        b0 = b1 = b2 = b3 = start_b
        for i in range(size):
            step, wa, wb = steps[i], load(filters, i * LANES), load(filters, (size + i) * LANES)
            r0, r1, r2, r3 = load(f0, step), load(f1, step), load(f2, step), load(f3, step)
            a0, a1, a2, a3 = a0 + wa * r0, a1 + wa * r1, a2 + wa * r2, a3 + wa * r3
            b0, b1, b2, b3 = b0 + wb * r0, b1 + wb * r1, b2 + wb * r2, b3 + wb * r3
        store(out, t0 * per_frame, interleave(a0, b0))
        store(out, t1 * per_frame, interleave(a1, b1))
        store(out, t2 * per_frame, interleave(a2, b2))
        store(out, t3 * per_frame, interleave(a3, b3))


@helper
def _store_lanes(values: Pointer, out: Pointer, step: int) -> None:
    for lane in range(LANES):
        out[lane * step] = values[lane]


@kernel
def score_tile(
    moments: Moments,
    layout: Layout,
    templates: Templates,
    fits: Floats,
    rows: tuple[int, int],
    columns: tuple[int, int],
    space: Workspace,
    band: Band,
    whitened: bool,
) -> None:
    """Fills a tile of the band. `fits[x]` is 1 where a patch lies between the frame's sides.

    Unless `whitened`, no patch is solved, and only the fixed filter scores.
    """
    number, size = templates.solved.shape
    _, count, pairs, padded_width, _ = band.scores.shape
    entries, lags = band.precision.shape[2], len(layout.lag_steps)
    live, filters, spare = pointer(space.live), pointer(space.filters), pointer(space.pivots)
    for y in range(rows[0], rows[1]):
        for x in range(columns[0], columns[1], LANES):
            here = y * layout.stride + MARGIN + x
            sums = advance(pointer(moments.comoments), y * lags * layout.stride + MARGIN + x)
            # The next row reads one new line from each of hundreds of images: too many streams for the hardware.
            for lag in range(lags * whitened):
                below = layout.radius + 1 - (layout.lag_steps[lag] + MARGIN) // layout.stride
                prefetch(sums, (below * lags + lag) * layout.stride)
            for i in range(size):
                store(live, i * LANES, load(pointer(moments.live), here + layout.steps[i]))
            usable = measurable(live, templates.psf) * load(pointer(fits), x)
            gain = solve(sums, layout.places, count, templates.solved, usable, space) if whitened else splat(0)

            record = advance(pointer(band.precision), ((y - band.top) * padded_width + x) * entries)
            for m in range(number):
                for n in range(m + 1):
                    store(spare, 0, gain * whitened_product(pointer(space.matrix), size, m, n))
                    _store_lanes(spare, record, entries)
                    record = advance(record, 1)
            store(spare, 0, usable)
            _store_lanes(spare, record, entries)

            for i in range(size):
                store(filters, (number * size + i) * LANES, splat(templates.fixed[i]) * usable * load(live, i * LANES))
            for pair in range(pairs):
                out = advance(pointer(band.scores), (((y - band.top) * count * pairs + pair) * padded_width + x) * 2)
                pair_filters = advance(filters, 2 * pair * size * LANES)
                _score_pair(pair_filters, moments, layout, here, out, 2 * pairs * padded_width)
