"""Draws point sources."""

import math

from paco_stream.paco.kernels.compiler import kernel
from paco_stream.paco.kernels.vectors import LANES, advance, lane_numbers, load, pointer, splat, store, where_less
from paco_stream.values import Doubles, Floats, Integers


@kernel
def draw_stamps(shifted: Floats, positions: Doubles, corners: Integers, out: Floats) -> None:
    """out[t] += the mean PSF over positions[t, :, (x, y)], on the square whose first pixel is corners[t] = (x, y).

    `shifted[j, i]` is the PSF moved by (i, j) / steps of a pixel from the middle of its own square.
    Vectors overrun both, so `shifted` has a spare last j, and `out` must be from `aligned_zeros`.
    """
    steps, span, size = shifted.shape[1] - 1, shifted.shape[2], out.shape[1]
    share, plane = 1 / positions.shape[1], span * span
    for t in range(len(positions)):
        for sample in range(positions.shape[1]):
            x, y = positions[t, sample, 0], positions[t, sample, 1]
            left, top = math.floor(x) - span // 2 - corners[t, 0], math.floor(y) - span // 2 - corners[t, 1]
            along, across = (x - math.floor(x)) * steps, (y - math.floor(y)) * steps
            i, j = min(int(along), steps - 1), min(int(across), steps - 1)
            right, up, stop = along - i, across - j, min(left + span, size)
            w00, w01 = splat(share * (1 - up) * (1 - right)), splat(share * (1 - up) * right)
            w10, w11 = splat(share * up * (1 - right)), splat(share * up * right)
            for row in range(max(top, 0), min(top + span, size)):
                low = advance(pointer(shifted), (j * (steps + 1) + i) * plane + (row - top) * span - left)
                high, line = advance(low, (steps + 1) * plane), advance(pointer(out), (t * size + row) * size)
                for k in range(max(left, 0), stop, LANES):
                    value = w00 * load(low, k) + w01 * load(low, k + plane)
                    value += w10 * load(high, k) + w11 * load(high, k + plane)
                    store(line, k, load(line, k) + where_less(lane_numbers(), splat(stop - k), value, splat(0)))


@kernel
def draw_profiles(profiles: Doubles, step: float, positions: Doubles, weights: Doubles, out: Floats) -> None:
    """out[n, y, x] += Σ_s weights[n, s] × profiles[n] at the distance from positions[s], tabulated every `step` px."""
    reach = (profiles.shape[1] - 2) * step
    for s in range(len(positions)):
        x, y = positions[s, 0], positions[s, 1]
        for row in range(max(math.ceil(y - reach), 0), min(math.floor(y + reach) + 1, out.shape[1])):
            half = math.sqrt(max(reach**2 - (row - y) ** 2, 0.0))
            for column in range(max(math.ceil(x - half), 0), min(math.floor(x + half) + 1, out.shape[2])):
                distance = math.sqrt((column - x) ** 2 + (row - y) ** 2) / step
                k = int(distance)
                for n in range(len(profiles)):
                    value = profiles[n, k] + (distance - k) * (profiles[n, k + 1] - profiles[n, k])
                    out[n, row, column] += weights[n, s] * value
