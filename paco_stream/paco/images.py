"""Small operations on images."""

import numpy as np

from paco_stream.values import Doubles, Floats, Integers


def overlap_slices(
    outer: tuple[int, ...], inner: tuple[int, ...], corner: np.ndarray
) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Where an image whose first pixel is at corner = (x, y) meets a larger one: slices of the outer and the inner."""
    x, y = (int(value) for value in corner)
    top, left = max(y, 0), max(x, 0)
    bottom, right = max(min(y + inner[0], outer[0]), top), max(min(x + inner[1], outer[1]), left)
    return (slice(top, bottom), slice(left, right)), (slice(top - y, bottom - y), slice(left - x, right - x))


def medians_by_label(values: Floats, labels: Integers, count: int = 0) -> Doubles:
    """The upper median for each label up to at least `count`, or NaN. Labels must fit in 16 bits."""
    counts, by_value = np.bincount(labels, minlength=count), np.argsort(values)
    # Many times faster than a lexsort: NumPy has a radix sort for short integers.
    ordered = np.append(values[by_value[np.argsort(labels.astype(np.uint16)[by_value], kind="stable")]], np.nan)
    return np.where(counts > 0, ordered[np.cumsum(counts) - (counts + 1) // 2], np.nan).astype(float)
