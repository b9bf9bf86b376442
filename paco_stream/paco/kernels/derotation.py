"""Adds a solved tile's scores to the sky pixels whose tracks cross it."""

import numpy as np

from paco_stream.paco.kernels.compiler import inlined, kernel
from paco_stream.paco.kernels.layout import Layout, Moments
from paco_stream.paco.kernels.scores import GROUP, PITCH, Bounds, Tile, score_group
from paco_stream.paco.kernels.sky import BLOCK_HEIGHT, BLOCK_WIDTH, CELL, Footprint, locate_blocks
from paco_stream.paco.kernels.vectors import (
    LANES,
    Pointer,
    advance,
    first_pairs,
    gather_fours,
    index_at,
    lane_sum,
    load,
    load_eight,
    load_four,
    load_fourfold,
    pointer,
    second_pairs,
    store,
)
from paco_stream.values import Doubles, Floats, Integers

INTERPOLATED, NEAREST, INFORMATION = 4, 2, 6
"""The kinds of sum, each told by its number of channels."""


@inlined
def _add_interpolated(precision: Pointer, scores: Pointer, block: Pointer, out: Pointer) -> None:
    """Algorithm 2: (c, usable, first score, second score), interpolated between four patches."""
    for row in range(BLOCK_HEIGHT):
        places, at = advance(block, row * BLOCK_WIDTH), row * CELL * INTERPOLATED
        rights, ups = load_fourfold(places, LANES), load_fourfold(places, 2 * LANES)
        weight, score = gather_fours(precision, places), gather_fours(scores, places)
        weight += ups * (gather_fours(advance(precision, 2 * PITCH), places) - weight)
        score += ups * (gather_fours(advance(scores, 2 * PITCH), places) - score)
        left, right = first_pairs(weight, score), second_pairs(weight, score)
        store(out, at, load(out, at) + (left + rights * (right - left)))


@inlined
def _add_nearest(tile: Tile, scores: Pointer, phases: Floats, block: Pointer, out: Pointer) -> None:
    """Algorithm 1: (hᵀC⁻¹h, hᵀC⁻¹(r_t − m)) at the nearest patch, h being shifted by the remainder.

    `phases[row, column]` describes h for each step of the remainder from −0.5 to 0.5: the factor of each precision
    entry, then for each pair of templates their coefficients and two zeros.
    """
    (_, pairs, places, _), entries, (steps, _, per_phase) = tile.scores.shape, tile.precision.shape[1], phases.shape
    # A fraction can be rounded up to 1.
    scale = np.float32(steps - 1e-4)
    for lane in range(LANES):
        place, phase = index_at(block, lane), int(block[2 * LANES + lane] * scale) * steps
        factors = advance(pointer(phases), (phase + int(block[LANES + lane] * scale)) * per_phase)
        record = advance(pointer(tile.precision), place * entries)
        a, b = (
            load_eight(record, 0) * load_eight(factors, 0),
            load_four(scores, 2 * place) * load_four(factors, entries),
        )
        for entry in range(8, entries, 8):
            a += load_eight(record, entry) * load_eight(factors, entry)
        for pair in range(1, pairs):
            b += load_four(scores, 2 * (pair * places + place)) * load_four(factors, entries + 4 * pair)
        at = (lane // BLOCK_WIDTH * CELL + lane % BLOCK_WIDTH) * NEAREST
        out[at] += lane_sum(a)
        out[at + 1] += lane_sum(b)


@inlined
def _add_information(tile: Tile, cos: np.float32, sin: np.float32, block: Pointer, cells: Pointer) -> None:
    """The lower triangle of JᵀC⁻¹J at the nearest patch, for J = (h, ∂h/∂x, ∂h/∂y) along the map's axes.

    The tile's templates are the same three along the detector's axes.
    """
    for lane in range(LANES):
        record = advance(pointer(tile.precision), index_at(block, lane) * tile.precision.shape[1])
        hh, uh, uu, vh, vu, vv = record[0], record[1], record[2], record[3], record[4], record[5]
        xu, xv = cos * uu - sin * vu, cos * vu - sin * vv
        xx = cos * xu - sin * xv
        out = advance(cells, (lane // BLOCK_WIDTH * CELL + lane % BLOCK_WIDTH) * INFORMATION)
        out[0] += hh
        out[1] += cos * uh - sin * vh
        out[2] += xx
        out[3] += sin * uh + cos * vh
        out[4] += sin * xu + cos * xv
        out[5] += uu + vv - xx


@kernel
def derotate_tile(
    moments: Moments,
    layout: Layout,
    fixed: Floats,
    bounds: Bounds,
    tile: Tile,
    turns: Doubles,
    phases: Floats,
    footprint: Footprint,
    found: Floats,
    targets: Integers,
) -> None:
    """Scores every frame, and adds it to the footprint. `found` and `targets` are scratch for `locate_blocks`."""
    kind, (_, pairs, places, _) = footprint.cells.shape[3], tile.scores.shape
    for t in range(len(turns)):
        if t % GROUP == 0 and pairs:
            score_group(moments, layout, fixed, bounds, tile, t)
        scores = advance(pointer(tile.scores), t % GROUP * pairs * places * 2)
        for n in range(locate_blocks(turns, t, bounds, footprint.slots, found, targets)):
            block, out = advance(pointer(found), n * 3 * LANES), advance(pointer(footprint.cells), targets[n] * kind)
            if kind == INTERPOLATED:
                _add_interpolated(pointer(tile.precision), scores, block, out)
            elif kind == NEAREST:
                _add_nearest(tile, scores, phases, block, out)
            else:
                _add_information(tile, np.float32(turns[t, 2]), np.float32(turns[t, 3]), block, out)
