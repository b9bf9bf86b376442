"""Finds the pixels of a frame that cannot be light from the sky: missing values, cosmic rays and noisy pixels."""

import numpy as np

from paco_stream.paco.kernels.compiler import helper, inlined, kernel
from paco_stream.paco.kernels.vectors import Pointer, at_address
from paco_stream.values import Floats

_SIGMAS = 6.0
_MEDIAN_TO_SIGMA = 1.4826
_NOISY_VARIANCE = 30.0
# Charge that has leaked from a spike falls by this factor with each pixel, faster than any PSF.
_LEAK_FALL = 3.0


@inlined
def _row(image: Floats, y: int) -> Pointer:
    """Of a view whose rows are contiguous. Its type does not say so, which keeps loops from being vectorised."""
    return at_address(np.int64(image[y].ctypes.data))


@helper
def median_around(image: Floats, y: int, x: int, reach: int, absolute: bool, ordered: Floats) -> float:
    """The median of the finite values in a square, or zero if it has none."""
    count = 0
    for row in range(max(y - reach, 0), min(y + reach + 1, image.shape[0])):
        for column in range(max(x - reach, 0), min(x + reach + 1, image.shape[1])):
            value = abs(image[row, column]) if absolute else image[row, column]
            if np.isfinite(value):
                place = count
                while place > 0 and ordered[place - 1] > value:
                    ordered[place] = ordered[place - 1]
                    place -= 1
                ordered[place] = value
                count += 1
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else 0.0


@helper
def _is_spike(
    deviation: Floats, squares: Floats, freedom: int, sharpness: float, y: int, x: int, smooth: float, ordered: Floats
) -> bool:
    """The cheapest tests come first."""
    excess = (abs(deviation[y, x] - smooth) - sharpness * median_around(deviation, y, x, 1, True, ordered)) / _SIGMAS
    return bool(
        excess > np.sqrt(squares[y, x] / freedom)
        and excess > np.sqrt(median_around(squares, y, x, 2, True, ordered) / freedom)
        and excess > _MEDIAN_TO_SIGMA * median_around(deviation, y, x, 2, True, ordered)
    )


@helper
def _is_leak(
    deviation: Floats, squares: Floats, freedom: int, sharpness: float, y: int, x: int, ordered: Floats
) -> bool:
    """Whether a pixel that stands out lies between a spike and the ordinary level."""
    if min(y, x, deviation.shape[0] - 1 - y, deviation.shape[1] - 1 - x) < 1:
        return False
    value = deviation[y, x]
    if not value * value * freedom > _SIGMAS**2 * squares[y, x]:
        return False
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            beyond = abs(deviation[2 * y - row, 2 * x - column])
            if deviation[row, column] > _LEAK_FALL * value and value > _LEAK_FALL * beyond:
                smooth = median_around(deviation, row, column, 1, False, ordered)
                if _is_spike(deviation, squares, freedom, sharpness, row, column, smooth, ordered):
                    return True
    return False


@kernel
def repair(
    deviation: Floats, squares: Floats, freedom: int, sharpness: float, out: Floats, top: int, bottom: int
) -> None:
    """Copies `deviation` to `out`, with the median of the neighbours in place of a NaN or a spike. All are [y, x].

    `deviation` is the frame less the mean of other frames, whose variance is `squares / freedom`; with no degree
    of freedom nothing is a spike. A spike stands out from that variance, from its surroundings in this frame, and by
    `sharpness` times its neighbours' level, which a source as wide as the PSF never does. The charge that a cosmic
    ray leaves beside its spikes goes with them.
    """
    ordered, limit = np.empty(49, np.float32), np.float32(freedom / _SIGMAS**2)
    for y in range(top, bottom):
        values, spreads, results = _row(deviation, y), _row(squares, y), _row(out, y)
        suspects = 0
        for x in range(deviation.shape[1]):
            results[x] = values[x]
            suspects += not values[x] * values[x] * limit <= spreads[x]
        for x in range(deviation.shape[1] if suspects else 0):
            if not values[x] * values[x] * limit <= spreads[x]:
                smooth = median_around(deviation, y, x, 1, False, ordered)
                if not np.isfinite(values[x]):
                    results[x] = smooth
                elif _is_spike(deviation, squares, freedom, sharpness, y, x, smooth, ordered):
                    leaks = 0
                    for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                        leaks += _is_leak(deviation, squares, freedom, sharpness, row, column, ordered)
                    results[x] = median_around(deviation, y, x, 3, False, ordered) if leaks else smooth
                elif _is_leak(deviation, squares, freedom, sharpness, y, x, ordered):
                    results[x] = median_around(deviation, y, x, 3, False, ordered)


@kernel
def drop_noisy(squares: Floats, live: Floats, top: int, bottom: int) -> None:
    """Zeroes `live` where a pixel varies far more than those around it.

    No light does that. Such a pixel would take over its patches' shrinkage, and leave their speckles unwhitened.
    """
    ordered, width = np.empty(9, np.float32), squares.shape[1]
    for y in range(top, bottom):
        row, beside = squares[y], squares[y - 1 if y else 1]
        for x in range(width):
            if row[x] > _NOISY_VARIANCE * min(row[x - 1 if x else 1], beside[x]):
                usual = median_around(squares, y, x, 1, True, ordered)
                if usual > 0 and row[x] > _NOISY_VARIANCE * usual:
                    live[y, x] = 0
