"""The sums a and b over the whole map, a strip of the detector at a time."""

import math
import threading
from dataclasses import dataclass
from itertools import product

import numpy as np

from paco_stream.paco.field import Field
from paco_stream.paco.kernels.cholesky import workspace
from paco_stream.paco.kernels.derotation import INFORMATION, INTERPOLATED, NEAREST
from paco_stream.paco.kernels.layout import Layout
from paco_stream.paco.kernels.scores import TILE_HEIGHT, TILE_WIDTH, Bounds, Templates, blank_tile
from paco_stream.paco.kernels.sky import CELL, Footprint, add_footprint, blank_blocks
from paco_stream.paco.kernels.strips import Sweep, sweep_strip
from paco_stream.paco.kernels.threads import in_order, in_parallel, spans
from paco_stream.paco.kernels.vectors import aligned_zeros
from paco_stream.paco.statistics import RunningStatistics
from paco_stream.paco.templates import SubpixelBasis
from paco_stream.values import Floats, Point

_LEAST_STRIPS, _MOST_TILES = 16, 4
_NO_TABLE = np.zeros((0, 0, 0), np.float32)


@dataclass(frozen=True)
class Sums:
    """In the statistics' own units, for a PSF whose peak is 1."""

    a: Floats
    b: Floats
    linear: Floats
    """The sum along each track of a fixed filter on the mean-subtracted frames."""
    frames: Floats
    """How many frames saw each position."""


def fast_sums(
    statistics: RunningStatistics, field: Field, templates: Templates, whitened: bool = True, out_to: float = np.inf
) -> Sums:
    """Algorithm 2. Unless `whitened`, a and b are left at zero. Beyond the separation `out_to` all is incomplete."""
    a, frames, b, linear = _sweep(
        statistics, field, templates, INTERPOLATED, entries=2, whitened=whitened, out_to=out_to
    )
    return Sums(a, b, linear, frames)


def full_sums(
    statistics: RunningStatistics, field: Field, basis: SubpixelBasis, oversample: int, out_to: float = np.inf
) -> list[Floats]:
    """Algorithm 1: a and b on a grid `oversample` times finer than the pixels."""
    return _sweep(
        statistics,
        field,
        basis.templates,
        NEAREST,
        entries=basis.entries,
        table=basis.phases,
        oversample=oversample,
        out_to=out_to,
    )


def information_sums(statistics: RunningStatistics, field: Field, templates: Templates) -> list[Floats]:
    """The lower triangle of the Fisher matrix (Eq. 28) of a source of unit amplitude.

    The templates are h and its slopes along the detector's axes. Each frame turns their matrix P to J P Jᵀ.
    """
    cos, sin, zero = np.cos(field.angles), np.sin(field.angles), np.zeros(len(field.angles))
    turn = np.array([[1 + zero, zero, zero], [zero, cos, -sin], [zero, sin, cos]])
    (i, j), (m, n) = np.tril_indices(3), (each[:, None] for each in np.tril_indices(3))
    turned = np.zeros((len(cos), 6, INFORMATION), np.float32)
    turned[..., :6] = np.moveaxis(turn[i, m] * turn[j, n] + (m != n)[..., None] * turn[i, n] * turn[j, m], -1, 0)
    return _sweep(statistics, field, templates, INFORMATION, entries=INFORMATION, table=turned)[:6]


def _sweep(
    statistics: RunningStatistics,
    field: Field,
    templates: Templates,
    kind: int,
    *,
    entries: int,
    table: Floats = _NO_TABLE,
    oversample: int = 1,
    whitened: bool = True,
    out_to: float = np.inf,
) -> list[Floats]:
    """A map for each channel. Strips are added up in a fixed order, so the number of threads changes no bit."""
    layout, moments, turns = statistics.layout, statistics.moments, field.turns(oversample)
    if kind != INTERPOLATED:
        turns[:, :2] += 0.5  # rounding down then gives the nearest patch
    height, width = layout.height * oversample, layout.width * oversample
    grid = -(-height // CELL), -(-width // CELL)
    sky = aligned_zeros(*grid, CELL, CELL, kind)
    sweep, own = Sweep(moments, layout, templates, whitened, turns, table, kind, grid), threading.local()

    def footprint_of(strip: Bounds) -> Footprint:
        if not hasattr(own, "memory"):
            tile = blank_tile(layout, len(templates.solved), entries, scored=kind != INFORMATION)
            own.memory = workspace(templates.solved), tile, blank_blocks(oversample)
        return sweep_strip(sweep, strip, *own.memory)

    def map_of(channel: int) -> Floats:
        return np.ascontiguousarray(sky[..., channel].swapaxes(1, 2).reshape(grid[0] * CELL, -1)[:height, :width])

    in_order(footprint_of, _strips(layout, field.center, out_to), lambda footprint: add_footprint(footprint, sky))
    return in_parallel(map_of, range(kind))


def _strips(layout: Layout, center: Point, out_to: float) -> list[Bounds]:
    """Those that come within `out_to` of the star. Longer ones cost less to add up, and share out less evenly."""
    tiles = min(max(layout.height * layout.width // (TILE_HEIGHT * TILE_WIDTH * _LEAST_STRIPS), 1), _MOST_TILES)
    rows = spans(layout.radius, layout.height - layout.radius, tiles * TILE_HEIGHT)
    columns, (x, y) = spans(layout.radius, layout.width - layout.radius, TILE_WIDTH), center
    return [
        (top, bottom, left, right)
        for (left, right), (top, bottom) in product(columns, rows)
        if math.hypot(max(left - 1 - x, 0, x - right), max(top - 1 - y, 0, y - bottom)) <= out_to
    ]
