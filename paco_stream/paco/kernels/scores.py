"""Solves the patches of a tile of the detector, and scores kept frames with their filters."""

from typing import NamedTuple

import numpy as np

from paco_stream.paco.kernels.cholesky import Workspace, back_substitute, factorise, measurable, whitened_product
from paco_stream.paco.kernels.compiler import helper, inlined
from paco_stream.paco.kernels.layout import MARGIN, Layout, Moments
from paco_stream.paco.kernels.vectors import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    Pointer,
    advance,
    aligned_zeros,
    at_address,
    interleave,
    lane_numbers,
    load,
    pointer,
    prefetch,
    registers,
    splat,
    store,
    where_less,
)
from paco_stream.values import Floats, Integers

TILE_WIDTH, TILE_HEIGHT = 64, 32
"""Small enough for a tile's filters and scores to stay in the second-level cache."""
BORDER = 8
"""Zeros around a tile's results, so that derotation never tests for its edges."""
PITCH = TILE_WIDTH + BORDER
GROUP = REGISTERS // 4
"""The frames that share each load of a filter."""

_RUNS = TILE_WIDTH // LANES
_SPAN = TILE_WIDTH + CACHE_LINE  # holds the pixels under a row of patches

Bounds = tuple[int, int, int, int]
"""The top, bottom, left and right of a tile's patch centres, as ranges have them."""


class Templates(NamedTuple):
    """Patches to look for. All are flat over the patch's pixels."""

    psf: Floats
    solved: Floats  # [template, pixel]: whitened with each patch's covariance
    fixed: Floats  # a filter used as it is, which fills the last pair when the templates are odd in number


class Tile(NamedTuple):
    """One thread's results for templates h_m and their filters w_m = C⁻¹h_m. A run is LANES patches of a row.

    A place is `(BORDER + row) * PITCH + BORDER + column`.
    """

    filters: Floats  # [template, run, pixel, lane]
    pixels: Floats  # [row, frame of a group, x]: r_t − m under the tile
    steps: Integers  # each pixel of the first patch, within those
    usable: Floats  # [run, lane]: 1 or 0
    precision: Floats  # [place, entry]: h_mᵀ C⁻¹ h_n for n ≤ m, then `usable`, then zeros
    scores: Floats  # [frame of a group, pair, place, 2]: w_mᵀ(r_t − m), two filters side by side


def blank_tile(layout: Layout, number: int, entries: int, scored: bool) -> Tile:
    """For this number of solved templates."""
    runs, places = TILE_HEIGHT * _RUNS, (TILE_HEIGHT + 2 * BORDER + 1) * PITCH
    return Tile(
        filters=aligned_zeros(number, runs, len(layout.offsets), LANES),
        pixels=aligned_zeros(TILE_HEIGHT + 2 * layout.radius, GROUP, _SPAN),
        steps=(layout.offsets + layout.radius) @ (GROUP * _SPAN, 1),
        usable=aligned_zeros(runs, LANES),
        precision=aligned_zeros(places, entries),
        scores=aligned_zeros(GROUP, (number + 1) // 2 * scored, places, 2),
    )


@inlined
def _store_lanes(values: Pointer, out: Pointer, step: int) -> None:
    for lane in range(LANES):
        out[lane * step] = values[lane]


@helper
def solve_tile(
    moments: Moments, layout: Layout, templates: Templates, bounds: Bounds, space: Workspace, tile: Tile, whitened: bool
) -> None:
    """Fills all of the tile but its scores. Unless `whitened`, no patch is solved, and those filters stay zero."""
    top, bottom, left, right = bounds
    number, runs, size, _ = tile.filters.shape
    entries, lags = tile.precision.shape[1], len(layout.lag_steps)
    live, spare = pointer(space.live), pointer(space.filter)
    for y in range(top, bottom):
        for x in range(left, right, LANES):
            run, here = (y - top) * _RUNS + (x - left) // LANES, y * layout.stride + MARGIN + x
            for i in range(size):
                store(live, i * LANES, load(pointer(moments.live), here + layout.steps[i]))
            gain = splat(0)
            usable = where_less(lane_numbers(), splat(right - x), measurable(live, templates.psf), splat(0))
            if whitened:
                sums = advance(pointer(moments.comoments), y * lags * layout.stride + MARGIN + x)
                ahead = layout.next_row if x == left else layout.next_row[lags:]
                gain = factorise(sums, layout.places, len(moments.frames), usable, space, ahead)
            store(pointer(tile.usable), run * LANES, usable)

            record = advance(pointer(tile.precision), ((BORDER + y - top) * PITCH + BORDER + x - left) * entries)
            for m in range(number):
                for n in range(m + 1):
                    store(spare, 0, gain * whitened_product(space, m, n))
                    _store_lanes(spare, record, entries)
                    record = advance(record, 1)
            _store_lanes(advance(pointer(tile.usable), run * LANES), record, entries)

            for m in range(number if whitened and tile.scores.size else 0):
                back_substitute(space, m, gain)
                for i in range(size):
                    weight = load(pointer(space.filter), i * LANES)
                    store(pointer(tile.filters), ((m * runs + run) * size + i) * LANES, weight)


@inlined
def _pack(moments: Moments, layout: Layout, corner: int, rows: int, first: int, out: Pointer) -> None:
    """Copies the live pixels of GROUP frames, less their means, to where they cannot evict one another."""
    for row in range(rows):
        for x in range(0, _SPAN, LANES):
            here = corner + row * layout.stride + x
            mean, live = load(pointer(moments.mean), here), load(pointer(moments.live), here)
            for t in range(GROUP):
                frame = at_address(moments.frames[np.uintp(min(first + t, len(moments.frames) - 1))])
                store(out, (row * GROUP + t) * _SPAN + x, (load(frame, here) - mean) * live)


@inlined
def _score_run(pixels: Pointer, fixed: Floats, tile: Tile, pair: int, run: int, place: int) -> None:
    number, runs, size, _ = tile.filters.shape
    filters, sums = advance(pointer(tile.filters), (2 * pair * runs + run) * size * LANES), registers()
    for n in range(2 * GROUP):
        store(sums, n * LANES, splat(0))
    for i in range(size):
        pixel, one = advance(pixels, tile.steps[i]), load(filters, i * LANES)
        other = splat(fixed[i]) if 2 * pair + 1 == number else load(filters, (runs * size + i) * LANES)
        for t in range(GROUP):
            value = load(pixel, t * _SPAN)
            store(sums, 2 * t * LANES, load(sums, 2 * t * LANES) + one * value)
            store(sums, (2 * t + 1) * LANES, load(sums, (2 * t + 1) * LANES) + other * value)
    _, pairs, places, _ = tile.scores.shape
    usable = load(pointer(tile.usable), run * LANES)
    for t in range(GROUP):
        both = interleave(load(sums, 2 * t * LANES), load(sums, (2 * t + 1) * LANES) * usable)
        store(pointer(tile.scores), 2 * ((t * pairs + pair) * places + place), both)


@helper
def score_group(moments: Moments, layout: Layout, fixed: Floats, bounds: Bounds, tile: Tile, first: int) -> None:
    """Fills the tile's scores with those of GROUP frames, and meanwhile fetches the pixels of the next GROUP."""
    top, bottom, left, right = bounds
    corner = (top - layout.radius) * layout.stride + MARGIN + left - layout.radius
    rows = bottom - top + 2 * layout.radius
    _pack(moments, layout, corner, rows, first, pointer(tile.pixels))
    lines, fetched = _SPAN // CACHE_LINE, 0
    for y in range(bottom - top):
        for x in range(0, right - left, LANES):
            for line in range(fetched, min(fetched + 2, rows * lines)):
                for address in moments.frames[first + GROUP : first + 2 * GROUP]:
                    prefetch(at_address(address), corner + line // lines * layout.stride + line % lines * CACHE_LINE)
            fetched += 2
            pixels, place = advance(pointer(tile.pixels), y * GROUP * _SPAN + x), (BORDER + y) * PITCH + BORDER + x
            for pair in range(tile.scores.shape[1]):
                _score_run(pixels, fixed, tile, pair, y * _RUNS + x // LANES, place)
