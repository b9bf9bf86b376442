"""Adds a solved tile's scores to the sky pixels whose tracks cross it."""

from paco_stream.paco.kernels.compiler import helper, inlined
from paco_stream.paco.kernels.scores import GROUP, PITCH, Bounds, Tile
from paco_stream.paco.kernels.sky import BLOCK_HEIGHT, BLOCK_WIDTH, CELL, Blocks, Footprint, locate_blocks
from paco_stream.paco.kernels.vectors import (
    LANES,
    Pointer,
    advance,
    as_indices,
    first_pairs,
    floor,
    gather_fours,
    index_at,
    lane_sum,
    load,
    load_eight,
    load_four,
    load_fourfold,
    pointer,
    registers,
    second_pairs,
    splat,
    splat_eight,
    store,
)
from paco_stream.values import Doubles, Floats

INTERPOLATED, NEAREST, INFORMATION = 4, 2, 8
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
    scale, a, b = splat(steps - 1e-4), registers(), registers()
    phase = floor(load(block, 2 * LANES) * scale) * splat(steps) + floor(load(block, LANES) * scale)
    store(block, LANES, as_indices(phase * splat(per_phase)))
    for row in range(BLOCK_HEIGHT):
        at, factors, precision = advance(block, row * BLOCK_WIDTH), pointer(phases), pointer(tile.precision)
        for n in range(BLOCK_WIDTH):
            store(a, n * LANES, splat(0))
            store(b, n * LANES, splat(0))
        for entry in range(0, entries, 8):
            for n in range(BLOCK_WIDTH):
                term = load_eight(precision, index_at(at, n) * entries + entry)
                term *= load_eight(factors, index_at(at, LANES + n) + entry)
                store(a, n * LANES, load_eight(a, n * LANES) + term)
        for pair in range(pairs):
            for n in range(BLOCK_WIDTH):
                part = load_four(scores, 2 * (pair * places + index_at(at, n)))
                part *= load_four(factors, index_at(at, LANES + n) + entries + 4 * pair)
                store(b, n * LANES, load_four(b, n * LANES) + part)
        for n in range(BLOCK_WIDTH):
            out[(row * CELL + n) * NEAREST] += lane_sum(load_eight(a, n * LANES))
            out[(row * CELL + n) * NEAREST + 1] += lane_sum(load_four(b, n * LANES))


@inlined
def _add_information(precision: Pointer, turned: Pointer, block: Pointer, out: Pointer) -> None:
    """The nearest patch's six precision entries, each times its row of turned[entry, channel]."""
    rows = registers()
    for entry in range(6):
        store(rows, entry * LANES, load_eight(turned, entry * INFORMATION))
    for row in range(BLOCK_HEIGHT):
        for n in range(BLOCK_WIDTH):
            record, total = advance(precision, index_at(block, row * BLOCK_WIDTH + n) * INFORMATION), splat_eight(0)
            for entry in range(6):
                total += splat_eight(record[entry]) * load_eight(rows, entry * LANES)
            at = (row * CELL + n) * INFORMATION
            store(out, at, load_eight(out, at) + total)


@helper
def add_frame(
    tile: Tile, bounds: Bounds, turns: Doubles, t: int, table: Floats, footprint: Footprint, blocks: Blocks
) -> None:
    """Frame t, whose group the tile has scored. `table` has Algorithm 1's phases, or each frame's `turned`."""
    kind, (_, pairs, places, _) = footprint.cells.shape[3], tile.scores.shape
    scores = advance(pointer(tile.scores), t % GROUP * pairs * places * 2)
    for n in range(locate_blocks(turns, t, bounds, footprint.slots, blocks)):
        block = advance(pointer(blocks.sources), n * 3 * LANES)
        out = advance(pointer(footprint.cells), blocks.targets[n] * kind)
        if kind == INTERPOLATED:
            _add_interpolated(pointer(tile.precision), scores, block, out)
        elif kind == NEAREST:
            _add_nearest(tile, scores, table, block, out)
        else:
            _add_information(pointer(tile.precision), advance(pointer(table), t * 6 * INFORMATION), block, out)
