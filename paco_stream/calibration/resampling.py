"""Moves, stretches, crops and bins images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paco_stream.paco.images import overlap_slices
from paco_stream.paco.kernels.detector import PADDING, TAPS, resample
from paco_stream.paco.kernels.threads import in_parallel, spans
from paco_stream.paco.kernels.vectors import LANES
from paco_stream.values import Doubles, Floats, Mask, Point

_PHASES = 1024
_KAISER = 5.0
_ROWS = 128


def _windowed_sinc() -> Floats:
    """Moves a pattern sampled at 3 pixels a FWHM with errors of a few thousandths."""
    distances = np.arange(TAPS) - (TAPS // 2 - 1) - np.linspace(0, 1, _PHASES + 1)[:, None]
    weights = np.sinc(distances) * np.i0(_KAISER * np.sqrt((1 - (2 * distances / TAPS) ** 2).clip(0)))
    return np.pad(weights / weights.sum(axis=1, keepdims=True), ((0, 0), (0, LANES - TAPS))).astype(np.float32)


_WEIGHTS = _windowed_sinc()


class Picture:
    """An image that can be read at any position. Where it is not valid, what is read is NaN."""

    def __init__(self, pixels: NDArray[Any], valid: Mask | None = None) -> None:
        """`pixels` may hold a stand-in where it is not `valid`, which keeps the pixels around that usable."""
        finite = np.isfinite(pixels)
        self.valid = finite if valid is None else finite & valid
        self._padded = np.pad(np.where(finite, pixels, 0).astype(np.float32, copy=False), PADDING, mode="edge")
        self.pixels: Floats = self._padded[PADDING:-PADDING, PADDING:-PADDING]

    def at(self, xs: Doubles, ys: Doubles) -> Floats:
        """The coordinates broadcast to two dimensions."""
        shape = np.broadcast_shapes(xs.shape, ys.shape)
        grid, out = [np.broadcast_to(each, shape) for each in (xs, ys)], np.empty(shape, np.float32)
        in_parallel(
            lambda span: resample(self._padded, self.valid, _WEIGHTS, grid[0], grid[1], out, *span),
            spans(0, shape[0], _ROWS),
        )
        return out

    def around(self, center: Point, reach: int, stretch_y: float = 1.0) -> Floats:
        """A square with `center` on its middle pixel."""
        steps = np.arange(-reach, reach + 1.0)
        return self.at(center[0] + steps[None], center[1] + steps[:, None] / stretch_y)


def window(image: NDArray[Any], corner: tuple[int, int], shape: tuple[int, ...], fill: float = np.nan) -> NDArray[Any]:
    """The part of this shape whose first pixel is the image's corner = (x, y), filled out beyond the image."""
    if tuple(corner) == (0, 0) and image.shape == shape:
        return image
    out = np.full(shape, fill, image.dtype)
    there, here = overlap_slices(image.shape, shape, np.array(corner))
    out[here] = image[there]
    return out


def binned(image: NDArray[Any], factor: int) -> NDArray[Any]:
    """The mean of each whole block of factor × factor pixels."""
    if factor == 1:
        return image
    rows, columns = (size // factor for size in image.shape)
    strips = image[: rows * factor, : columns * factor].reshape(rows, factor, -1).sum(axis=1)
    return np.asarray(sum(strips[:, column::factor] for column in range(factor)) / factor**2)


def sources_of(shift_x: Doubles, shift_y: Doubles) -> tuple[Doubles, Doubles]:
    """For each true pixel, the x and y at which the detector shows it. Adding the shifts to those gives it back."""
    true = np.indices(shift_x.shape, float)
    ys, xs = true
    for _ in range(3):
        ys, xs = true - [
            ndimage.map_coordinates(each, [ys, xs], order=1, mode="nearest") for each in (shift_y, shift_x)
        ]
    return xs, ys
