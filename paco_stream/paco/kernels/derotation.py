"""Adds a band of detector scores to the sky pixels whose tracks cross it.

In frame t, sky pixel (x, y) lies on the detector at u = u0 + cos·x + sin·y, v = v0 − sin·x + cos·y, where
`turns[t]` = (u0, v0, cos, sin). Each thread owns whole sky rows, so sums do not depend on the number of threads.
"""

import math

import numpy as np

from paco_stream.paco.kernels.compiler import helper, kernel
from paco_stream.paco.kernels.scores import Band
from paco_stream.paco.kernels.vectors import (
    advance,
    first_pairs,
    lane_sum,
    load_four,
    pointer,
    second_pairs,
    splat_four,
    store,
)
from paco_stream.values import Doubles, Floats


@helper
def _crossing(start: float, slope: float, low: float, high: float, first: int, stop: int) -> tuple[int, int]:
    """Narrows range(first, stop) to the x with low ≤ start + slope·x < high.

    Neighbouring bands evaluate the same expression for the limit that they share, so no x is lost or counted twice.
    """
    if abs(slope) < 1e-12:
        return (first, stop) if low <= start < high else (0, 0)
    enter, leave = math.ceil((low - start) / slope), math.ceil((high - start) / slope)
    return max(first, min(enter, leave)), min(stop, max(enter, leave))


@helper
def _rows_near(band: Band, rows: int, turns: Doubles, t: int, sky: Floats, top: int, bottom: int) -> tuple[int, int]:
    """Narrows range(top, bottom) to the sky rows that may cross the band in frame t."""
    rise = turns[t, 3] * sky.shape[1]
    low, high = band.top - 2 + min(rise, 0.0), band.top + rows + 2 + max(rise, 0.0)
    return _crossing(turns[t, 1], turns[t, 2], low, high, top, bottom)


@kernel
def add_interpolated(band: Band, rows: int, width: int, turns: Doubles, sky: Floats, top: int, bottom: int) -> None:
    """Algorithm 2. sky[y, x] += (c, usable, first score, second score), interpolated between the band's rows."""
    _, count, _, padded_width, _ = band.scores.shape
    precision, score_row, precision_row = pointer(band.precision), 2 * count * padded_width, 2 * padded_width
    # Positions are worked out for a whole run first, in a loop that LLVM vectorises.
    columns, lines = np.empty(sky.shape[1], np.int32), np.empty(sky.shape[1], np.int32)
    rights, ups = np.empty(sky.shape[1], np.float32), np.empty(sky.shape[1], np.float32)
    for t in range(count):
        cos, sin, scores = turns[t, 2], turns[t, 3], advance(pointer(band.scores), 2 * t * padded_width)
        lowest, highest = _rows_near(band, rows, turns, t, sky, top, bottom)
        for y in range(lowest, highest):
            u0, v0 = turns[t, 0] + sin * y, turns[t, 1] + cos * y
            first, stop = _crossing(v0, -sin, float(band.top), float(band.top + rows - 1), 0, sky.shape[1])
            if first >= stop:
                continue
            first, stop = _crossing(u0, cos, 0.0, width - 1.0, first, stop)
            u0, v0 = u0 + cos * first, v0 - sin * first - band.top
            for n in range(stop - first):
                u, v = u0 + cos * np.int32(n), v0 - sin * np.int32(n)
                column, line = np.int32(u), min(np.int32(v), np.int32(rows - 2))
                columns[n], lines[n], rights[n], ups[n] = 2 * column, line, u - column, v - line
            out = advance(pointer(sky), 4 * (y * sky.shape[1] + first))
            for n in range(stop - first):
                up, p, s = splat_four(ups[n]), lines[n] * precision_row + columns[n], lines[n] * score_row + columns[n]
                weight, score = load_four(precision, p), load_four(scores, s)
                weight += up * (load_four(precision, p + precision_row) - weight)
                score += up * (load_four(scores, s + score_row) - score)
                left, right = first_pairs(weight, score), second_pairs(weight, score)
                store(out, 4 * n, load_four(out, 4 * n) + left + splat_four(rights[n]) * (right - left))


@kernel
def add_nearest(
    band: Band, rows: int, width: int, turns: Doubles, phases: Floats, sky: Floats, top: int, bottom: int
) -> None:
    """Algorithm 1. sky[y, x] += (hᵀC⁻¹h, hᵀC⁻¹(r_t − m)) at the nearest patch, h being shifted by the remainder.

    `phases[row, column]` describes h for each step of the remainder from −0.5 to 0.5: the factor of each precision
    entry, then the coefficient of each template.
    """
    _, count, pairs, padded_width, _ = band.scores.shape
    entries, steps, per_phase = band.precision.shape[2], phases.shape[0], phases.shape[2]
    columns, lines = np.empty(sky.shape[1], np.int32), np.empty(sky.shape[1], np.int32)
    shifts = np.empty(sky.shape[1], np.int32)
    for t in range(count):
        cos, sin = turns[t, 2], turns[t, 3]
        lowest, highest = _rows_near(band, rows, turns, t, sky, top, bottom)
        for y in range(lowest, highest):
            u0, v0 = turns[t, 0] + sin * y + 0.5, turns[t, 1] + cos * y + 0.5
            first, stop = _crossing(v0, -sin, float(band.top), float(band.top + rows), 0, sky.shape[1])
            first, stop = _crossing(u0, cos, 0.0, width - 1.0, first, stop)
            for n in range(stop - first):
                u, v = u0 + cos * np.int32(first + n), v0 - sin * np.int32(first + n) - band.top
                column, line = np.int32(u), min(np.int32(v), np.int32(rows - 1))
                phase = min(np.int32((v - line) * steps), np.int32(steps - 1)) * steps + np.int32((u - column) * steps)
                columns[n], lines[n], shifts[n] = column, line, phase * per_phase
            out = advance(pointer(sky), 2 * (y * sky.shape[1] + first))
            for n in range(stop - first):
                column, line, factors = columns[n], lines[n], advance(pointer(phases), shifts[n])
                record = advance(pointer(band.precision), (line * padded_width + column) * entries)
                a = splat_four(0)
                for entry in range(0, entries, 4):
                    a += load_four(record, entry) * load_four(factors, entry)
                scores = advance(pointer(band.scores), 2 * ((line * count + t) * pairs * padded_width + column))
                b = np.float32(0)
                for pair in range(pairs):
                    b += scores[0] * factors[entries + 2 * pair] + scores[1] * factors[entries + 2 * pair + 1]
                    scores = advance(scores, 2 * padded_width)
                out[2 * n] += lane_sum(a)
                out[2 * n + 1] += b


@kernel
def add_information(band: Band, rows: int, width: int, turns: Doubles, sky: Floats, top: int, bottom: int) -> None:
    """sky[y, x] += the lower triangle of JᵀC⁻¹J at the nearest patch, for J = (h, ∂h/∂x, ∂h/∂y) along the map's axes.

    The band's templates are the same three along the detector's axes.
    """
    padded_width, entries = band.precision.shape[1:]
    for t in range(len(turns)):
        cos, sin = np.float32(turns[t, 2]), np.float32(turns[t, 3])
        lowest, highest = _rows_near(band, rows, turns, t, sky, top, bottom)
        for y in range(lowest, highest):
            u0, v0 = turns[t, 0] + turns[t, 3] * y + 0.5, turns[t, 1] + turns[t, 2] * y + 0.5
            first, stop = _crossing(v0, -turns[t, 3], float(band.top), float(band.top + rows), 0, sky.shape[1])
            first, stop = _crossing(u0, turns[t, 2], 0.0, width - 1.0, first, stop)
            for x in range(first, stop):
                column, line = int(u0 + turns[t, 2] * x), min(int(v0 - turns[t, 3] * x - band.top), rows - 1)
                record = advance(pointer(band.precision), (line * padded_width + column) * entries)
                hh, uh, uu, vh, vu, vv = record[0], record[1], record[2], record[3], record[4], record[5]
                xu, xv = cos * uu - sin * vu, cos * vu - sin * vv
                xx = cos * xu - sin * xv
                out = advance(pointer(sky), 6 * (y * sky.shape[1] + x))
                out[0] += hh
                out[1] += cos * uh - sin * vh
                out[2] += xx
                out[3] += sin * uh + cos * vh
                out[4] += sin * xu + cos * xv
                out[5] += uu + vv - xx
