"""What raw frames need: their bad pixels found, and a move onto the star's own grid."""

import numpy as np

from paco_stream.paco.kernels.compiler import kernel
from paco_stream.paco.kernels.spikes import median_around
from paco_stream.paco.kernels.vectors import LANES, lane_sum, load, pointer, splat
from paco_stream.values import Doubles, Floats, Mask

TAPS = 8
PADDING = LANES
"""The pixels that `resample` needs around an image."""


@kernel
def find_outliers(
    image: Floats, base: float, noise: float, shares: tuple[float, float, float], out: Mask, top: int, bottom: int
) -> None:
    """Sets `out` where a finite pixel of image[y, x] departs from the median around it as no light can.

    It may lie below or above that median by `noise`, plus shares[0] or shares[1] of the median's height over `base`.
    Among NaNs it may be part of a cluster, and is held against a wider median too, with shares[2].
    """
    ordered, (height, width) = np.empty(49, np.float32), image.shape
    for y in range(top, bottom):
        row, below, above = image[y], image[max(y - 1, 0)], image[min(y + 1, height - 1)]
        for x in range(width):
            value, left, right = row[x], row[max(x - 1, 0)], row[min(x + 1, width - 1)]
            bump = value - (left + right + below[x] + above[x]) / 4
            if abs(bump) < 0.45 * noise or not np.isfinite(value):
                continue
            usual = median_around(image, y, x, 1, False, ordered)
            if bump * (value - usual) < 0:
                # On a steep flank, the median lies off to one side.
                continue
            share = shares[1] if value > usual else shares[0]
            out[y, x] = abs(value - usual) > noise + share * abs(usual - base)
            crowd = 0
            for line in (below, row, above):
                crowd += np.isnan(line[max(x - 1, 0)]) + np.isnan(line[x]) + np.isnan(line[min(x + 1, width - 1)])
            if crowd >= 2 and value > noise + base:
                usual = median_around(image, y, x, 3, False, ordered)
                out[y, x] |= value - usual > noise + shares[2] * abs(usual - base)


@kernel
def resample(
    padded: Floats, valid: Mask, weights: Floats, xs: Doubles, ys: Doubles, out: Floats, top: int, bottom: int
) -> None:
    """out[y, x] = the image at (xs[y, x], ys[y, x]), or NaN where the pixel nearest to that is not `valid`.

    `padded` is the finite image with PADDING more pixels on each side. weights[phase] holds TAPS weights and zeros
    up to LANES, for positions from 0 to 1 past the pixel numbered TAPS / 2 − 1.
    """
    pixels, table, stride, steps = pointer(padded), pointer(weights), padded.shape[1], len(weights) - 1
    for row in range(top, bottom):
        for column in range(out.shape[1]):
            x, y = xs[row, column] + 0.5, ys[row, column] + 0.5
            if not (0 <= x < valid.shape[1] and 0 <= y < valid.shape[0] and valid[int(y), int(x)]):
                out[row, column] = np.nan
                continue
            x, y = x + PADDING - 0.5, y + PADDING - 0.5
            across, along = int((y - int(y)) * steps + 0.5), int((x - int(x)) * steps + 0.5)
            corner = (int(y) - TAPS // 2 + 1) * stride + int(x) - TAPS // 2 + 1
            columns = splat(0)
            for tap in range(TAPS):
                columns += splat(weights[across, tap]) * load(pixels, corner + tap * stride)
            out[row, column] = lane_sum(columns * load(table, along * LANES))
