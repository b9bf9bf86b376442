"""How the running statistics lie in memory."""

from typing import NamedTuple

import numpy as np

from paco_stream.paco.kernels.cholesky import places_of
from paco_stream.paco.kernels.vectors import CACHE_LINE
from paco_stream.values import Floats, Integers

MARGIN = CACHE_LINE
"""Zeros before each row. They exceed the longest lag, so that no kernel tests for the frame's sides."""


class Layout(NamedTuple):
    """Pixel (y, x) of an image is at `y * stride + MARGIN + x`. Co-moments are laid out [y, lag, x] alike.

    The covariance of two pixels of a patch is the co-moment of the earlier one at the lag between them, so all
    patches share one image for each distinct lag.
    """

    height: int
    width: int
    stride: int
    radius: int
    offsets: Integers  # [pixel, (dy, dx)] from the patch's centre
    steps: Integers  # the same, within an image
    lag_steps: Integers  # each distinct lag, within an image; the first is zero
    places: Integers  # the covariance within the co-moments, as `cholesky.factorise` takes it
    next_row: (
        Integers  # the co-moments that patches one row on add to those: for each lag the first line, then the last
    )


class Moments(NamedTuple):
    """The running statistics as kernels take them."""

    frames: Integers  # the address of each kept frame
    mean: Floats
    comoments: Floats
    live: Floats  # an image: 1 where the pixel is used


def lay_out(shape: tuple[int, int], radius: int) -> Layout:
    height, width = shape
    # An odd number of cache lines, or rows of a power-of-two frame would evict each other.
    stride = (-(-(width + MARGIN) // CACHE_LINE) | 1) * CACHE_LINE
    offsets = disk(radius)
    later, earlier = (offsets[index] for index in np.tril_indices(len(offsets)))
    lag_steps, lag = np.unique((later - earlier) @ (stride, 1), return_inverse=True)
    covariance, lags = np.zeros((len(offsets),) * 2, np.int64), len(lag_steps)
    covariance[np.tril_indices(len(offsets))] = (earlier[:, 0] * lags + lag) * stride + earlier[:, 1]
    last_rows = np.full(lags, -radius)
    np.maximum.at(last_rows, lag, earlier[:, 0])
    first_lines = ((last_rows + 1) * lags + np.arange(lags)) * stride - radius
    next_row = np.append(first_lines, first_lines + CACHE_LINE)
    steps = offsets @ (stride, 1)
    return Layout(height, width, stride, radius, offsets, steps, lag_steps, places_of(covariance), next_row)


def disk(radius: int) -> Integers:
    """The (dy, dx) of a patch's pixels, row by row."""
    square = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).T
    return np.ascontiguousarray(square[(square**2).sum(axis=1) <= radius**2])


def image_size(layout: Layout) -> int:
    """Floats in an image, with enough rows of zeros after it for the longest lag."""
    return (layout.height + 2 * layout.radius + 2) * layout.stride


def comoments_size(layout: Layout) -> int:
    return layout.height * len(layout.lag_steps) * layout.stride + 2 * MARGIN


def pixels(image: Floats, layout: Layout) -> Floats:
    """A [y, x] view of a flat image."""
    return image.reshape(-1, layout.stride)[: layout.height, MARGIN : MARGIN + layout.width]


def squared_deviations(comoments: Floats, layout: Layout) -> Floats:
    """A [y, x] view of the co-moments at lag zero: the variance times the number of frames."""
    return comoments[: -2 * MARGIN].reshape(layout.height, -1)[:, MARGIN : MARGIN + layout.width]
