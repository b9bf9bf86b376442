"""Where a tile of the detector falls on the sky, which is divided into square cells and those into blocks.

In frame t, sky pixel (x, y) lies on the detector at u = u0 + cos·x + sin·y, v = v0 − sin·x + cos·y, where
`turns[t]` = (u0, v0, cos, sin). A block is LANES pixels, four rows high.
"""

import math
from typing import NamedTuple

import numpy as np

from paco_stream.paco.kernels.compiler import helper, inlined, kernel
from paco_stream.paco.kernels.scores import BORDER, PITCH, TILE_HEIGHT, TILE_WIDTH, Bounds
from paco_stream.paco.kernels.vectors import (
    LANES,
    Vector,
    advance,
    aligned_zeros,
    as_indices,
    floor,
    lane_numbers,
    load,
    pointer,
    splat,
    store,
)
from paco_stream.values import Doubles, Floats, Integers

CELL = 16
BLOCK_WIDTH, BLOCK_HEIGHT = LANES // 4, 4


class Footprint(NamedTuple):
    """The sums of some tiles, over the cells that they reach. It is their own, so no other thread has to wait."""

    slots: Integers  # [row, column]: where each cell of the sky is in `cells`, or −1
    cells: Floats  # [slot, y, x, channel]


class Blocks(NamedTuple):
    """Those that see one tile in one frame."""

    sources: Floats  # [block, 3, lane]: each pixel's place in the tile as an index, and its fractions right and up
    targets: Integers  # each one's first pixel in a footprint's cells


def blank_blocks(oversample: int) -> Blocks:
    most = (TILE_HEIGHT + 2 * BORDER) * (TILE_WIDTH + 2 * BORDER) * oversample**2 // LANES
    return Blocks(aligned_zeros(most, 3, LANES), np.empty(most, np.int64))


@inlined
def _reach(turns: Doubles, t: int, bounds: Bounds, slots: Integers) -> Bounds:
    """The bounds, within the sky, of the blocks that may see the tile in frame t."""
    top, bottom, left, right = bounds
    cos, sin = turns[t, 2], turns[t, 3]
    u, v = (left + right) / 2 - turns[t, 0], (top + bottom) / 2 - turns[t, 1]
    across, along, zoom = (bottom - top) / 2 + 1, (right - left) / 2 + 1, 1 / (cos * cos + sin * sin)
    x, wide = (cos * u - sin * v) * zoom, (abs(cos) * along + abs(sin) * across) * zoom
    y, high = (sin * u + cos * v) * zoom, (abs(sin) * along + abs(cos) * across) * zoom
    return (
        max(math.floor((y - high) / BLOCK_HEIGHT), 0),
        min(math.floor((y + high) / BLOCK_HEIGHT) + 1, slots.shape[0] * CELL // BLOCK_HEIGHT),
        max(math.floor((x - wide) / BLOCK_WIDTH), 0),
        min(math.floor((x + wide) / BLOCK_WIDTH) + 1, slots.shape[1] * CELL // BLOCK_WIDTH),
    )


@helper
def claim_cells(turns: Doubles, bounds: Bounds, slots: Integers) -> int:
    """Numbers the cells that these patches reach in any frame, and returns how many they are."""
    count = 0
    for t in range(len(turns)):
        top, bottom, left, right = _reach(turns, t, bounds, slots)
        for row in range(top * BLOCK_HEIGHT // CELL, (bottom * BLOCK_HEIGHT + CELL - 1) // CELL):
            for column in range(left * BLOCK_WIDTH // CELL, (right * BLOCK_WIDTH + CELL - 1) // CELL):
                if slots[row, column] < 0:
                    slots[row, column] = count
                    count += 1
    return count


@kernel
def add_footprint(footprint: Footprint, sky: Floats) -> None:
    """`sky` is laid out [row, column] and then as a cell."""
    rows, columns = footprint.slots.shape
    size = CELL * CELL * footprint.cells.shape[3]
    for row in range(rows):
        for column in range(columns):
            if footprint.slots[row, column] >= 0:
                cell = advance(pointer(footprint.cells), footprint.slots[row, column] * size)
                out = advance(pointer(sky), (row * columns + column) * size)
                for at in range(0, size, LANES):
                    store(out, at, load(out, at) + load(cell, at))


@inlined
def _crossing(start: float, slope: float, low: float, high: float, first: int, stop: int) -> tuple[int, int]:
    """Narrows range(first, stop) to the n with low ≤ start + slope·n < high."""
    if abs(slope) < 1e-12:
        return (first, stop) if low <= start < high else (0, 0)
    enter, leave = math.ceil((low - start) / slope), math.ceil((high - start) / slope)
    return max(first, min(enter, leave)), min(stop, max(enter, leave))


@inlined
def _along_axis(corner: float, inside: Vector, origin: int) -> tuple[Vector, Vector]:
    """The whole pixels from `origin`, and the fractions. Neither depends on the tile, so tiles agree at their seams."""
    whole = math.floor(corner)
    position = splat(corner - whole) + inside
    return floor(position) + splat(whole - origin), position - floor(position)


@helper
def locate_blocks(turns: Doubles, t: int, bounds: Bounds, slots: Integers, blocks: Blocks) -> int:
    """Lists the blocks that see the tile in frame t, and returns how many they are."""
    top, bottom, left, right = bounds
    cos, sin, count = turns[t, 2], turns[t, 3], 0
    ys = floor(lane_numbers() / splat(BLOCK_WIDTH))
    xs = lane_numbers() - ys * splat(BLOCK_WIDTH)
    us, vs = splat(cos) * xs + splat(sin) * ys, splat(cos) * ys - splat(sin) * xs
    wide, high = (BLOCK_WIDTH - 1) / 2, (BLOCK_HEIGHT - 1) / 2
    u_slack, v_slack = abs(cos) * wide + abs(sin) * high + 0.01, abs(sin) * wide + abs(cos) * high + 0.01
    lowest, highest, leftmost, rightmost = _reach(turns, t, bounds, slots)
    for y in range(lowest * BLOCK_HEIGHT, highest * BLOCK_HEIGHT, BLOCK_HEIGHT):
        u0, v0, du, dv = turns[t, 0] + sin * y, turns[t, 1] + cos * y, cos * BLOCK_WIDTH, -sin * BLOCK_WIDTH
        u_middle, v_middle = u0 + cos * wide + sin * high, v0 - sin * wide + cos * high
        first, stop = _crossing(u_middle, du, left - 1 - u_slack, right + u_slack, leftmost, rightmost)
        first, stop = _crossing(v_middle, dv, top - 1 - v_slack, bottom + v_slack, first, stop)
        for n in range(first, stop):
            columns, rights = _along_axis(u0 + du * n, us, left - BORDER)
            rows, ups = _along_axis(v0 + dv * n, vs, top - BORDER)
            out, x = advance(pointer(blocks.sources), count * 3 * LANES), n * BLOCK_WIDTH
            store(out, 0, as_indices(rows * splat(PITCH) + columns))
            store(out, LANES, rights)
            store(out, 2 * LANES, ups)
            slot = slots[np.uintp(y // CELL), np.uintp(x // CELL)]
            blocks.targets[count] = (slot * CELL + y % CELL) * CELL + x % CELL
            count += 1
    return count
