"""The sums a and b over the whole map, a band of detector rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from paco_stream.paco.field import Field
from paco_stream.paco.kernels.cholesky import workspace
from paco_stream.paco.kernels.derotation import add_information, add_interpolated, add_nearest
from paco_stream.paco.kernels.scores import Band, Templates, score_tile
from paco_stream.paco.kernels.threads import in_parallel, spans
from paco_stream.paco.kernels.vectors import LANES, aligned_zeros
from paco_stream.paco.statistics import RunningStatistics
from paco_stream.paco.templates import SubpixelBasis
from paco_stream.values import Floats

_BAND_BYTES = 10 << 20
_TILE_WIDTH = 256
_SKY_ROWS = 32


@dataclass(frozen=True)
class FastSums:
    """In the statistics' own units, for a PSF whose peak is 1."""

    a: Floats
    b: Floats
    linear: Floats
    """The sum along each track of a fixed filter on the mean-subtracted frames."""
    frames: Floats
    """How many frames saw each position."""


def fast_sums(statistics: RunningStatistics, field: Field, templates: Templates, whitened: bool = True) -> FastSums:
    """Algorithm 2. Unless `whitened`, a and b are left at zero."""
    layout, turns = statistics.layout, field.turns()
    sky = np.zeros((layout.height, layout.width, 4), np.float32)
    _sweep(
        statistics,
        templates,
        entries=2,
        shared_rows=1,
        whitened=whitened,
        sky_rows=len(sky),
        derotate=lambda band, rows, span: add_interpolated(band, rows, layout.width, turns, sky, *span),
    )
    a, frames, b, linear = in_parallel(lambda plane: sky[..., plane].copy(), range(4))
    return FastSums(a, b, linear, frames)


def full_sums(
    statistics: RunningStatistics, field: Field, basis: SubpixelBasis, oversample: int
) -> tuple[Floats, Floats]:
    """Algorithm 1: a and b on a grid `oversample` times finer than the pixels."""
    layout, turns = statistics.layout, field.turns(oversample)
    sky = np.zeros((layout.height * oversample, layout.width * oversample, 2), np.float32)
    _sweep(
        statistics,
        basis.templates,
        entries=basis.entries,
        sky_rows=len(sky),
        derotate=lambda band, rows, span: add_nearest(band, rows, layout.width, turns, basis.phases, sky, *span),
    )
    return sky[..., 0].copy(), sky[..., 1].copy()


def information_sums(statistics: RunningStatistics, field: Field, templates: Templates) -> Floats:
    """[y, x, entry]: the lower triangle of the Fisher matrix (Eq. 28) of a source of unit amplitude."""
    layout, turns = statistics.layout, field.turns()
    sky = np.zeros((layout.height, layout.width, 6), np.float32)
    _sweep(
        statistics,
        templates,
        entries=7,
        scored=False,
        sky_rows=len(sky),
        derotate=lambda band, rows, span: add_information(band, rows, layout.width, turns, sky, *span),
    )
    return sky


def _sweep(
    statistics: RunningStatistics,
    templates: Templates,
    *,
    entries: int,
    sky_rows: int,
    derotate: Callable[[Band, int, tuple[int, int]], None],
    shared_rows: int = 0,
    scored: bool = True,
    whitened: bool = True,
) -> None:
    """Scores the detector band by band. Interpolation needs each band to repeat `shared_rows` of the one before."""
    layout, moments = statistics.layout, statistics.moments
    number, size = templates.solved.shape
    width = (layout.width // LANES + 1 | 1) * LANES
    row_shape = (statistics.count, (number + 1) // 2 if scored else 0, width, 2)
    row_floats = int(np.prod(row_shape))
    height = int(np.clip(_BAND_BYTES // (4 * row_floats + 1), 12, 64))
    scores = aligned_zeros((height + 1) * row_floats).reshape(height + 1, *row_shape)
    precision = np.zeros((height + 1, width, entries), np.float32)
    fits = np.zeros(width, np.float32)
    fits[layout.radius : layout.width - layout.radius] = 1
    tiles = spans(0, layout.width, min(_TILE_WIDTH, LANES * max(layout.width // (4 * LANES), 1)))
    spaces = {tile: workspace(size, number) for tile in tiles}
    last = layout.height - layout.radius

    def process(top: int, bottom: int) -> None:
        band, solved = Band(top - shared_rows, scores, precision), (top, min(bottom, last))
        score = partial(score_tile, moments, layout, templates, fits, solved)
        in_parallel(lambda tile: score(tile, spaces[tile], band, whitened), tiles)
        rows = bottom - band.top
        for array in (scores, precision):
            array[last - band.top : rows] = 0
        in_parallel(lambda span: derotate(band, rows, span), spans(0, sky_rows, _SKY_ROWS))
        for array in (scores, precision):
            array[:shared_rows] = array[rows - shared_rows : rows]

    for top, bottom in spans(layout.radius, last + shared_rows, height):
        process(top, bottom)
