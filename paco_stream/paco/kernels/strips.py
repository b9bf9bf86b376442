"""Takes a strip of the detector, one tile wide, from its statistics to its sums on the sky."""

from typing import NamedTuple

import numpy as np

from paco_stream.paco.kernels.cholesky import Workspace
from paco_stream.paco.kernels.compiler import kernel
from paco_stream.paco.kernels.derotation import add_frame
from paco_stream.paco.kernels.layout import Layout, Moments
from paco_stream.paco.kernels.scores import (
    GROUP,
    TILE_HEIGHT,
    TILE_WIDTH,
    Bounds,
    Templates,
    Tile,
    score_group,
    solve_tile,
)
from paco_stream.paco.kernels.sky import CELL, Blocks, Footprint, claim_cells
from paco_stream.paco.kernels.vectors import CACHE_LINE
from paco_stream.values import Doubles, Floats


class Sweep(NamedTuple):
    """What all strips share."""

    moments: Moments
    layout: Layout
    templates: Templates
    whitened: bool
    turns: Doubles
    table: Floats
    kind: int
    grid: tuple[int, int]  # the sky's rows and columns of cells


@kernel
def sweep_strip(sweep: Sweep, strip: Bounds, space: Workspace, tile: Tile, blocks: Blocks) -> Footprint:
    slots = np.full(sweep.grid, -1)
    first, last, left, right = strip
    # A pixel more all round, since a tile's own reach is rounded on its own.
    count = claim_cells(sweep.turns, (first - 1, last + 1, left - 1, right + 1), slots)
    memory = np.zeros(count * CELL * CELL * sweep.kind + CACHE_LINE, np.float32)
    start = -np.intp(memory.ctypes.data // 4) % CACHE_LINE
    footprint = Footprint(slots, memory[start : start - CACHE_LINE].reshape(count, CELL, CELL, sweep.kind))
    for top in range(first, last, TILE_HEIGHT):
        bounds = top, min(top + TILE_HEIGHT, last), left, right
        if last - top < TILE_HEIGHT or right - left < TILE_WIDTH:
            # It is cut short by the frame's edge, and must not show what a whole one left.
            tile.precision.fill(0)
            tile.scores.fill(0)
        solve_tile(sweep.moments, sweep.layout, sweep.templates, bounds, space, tile, sweep.whitened)
        for t in range(len(sweep.turns)):
            if t % GROUP == 0 and tile.scores.size:
                score_group(sweep.moments, sweep.layout, sweep.templates.fixed, bounds, tile, t)
            add_frame(tile, bounds, sweep.turns, t, sweep.table, footprint, blocks)
    return footprint
