"""The running means and co-moment sums of a sequence, and the frames behind them."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from paco_stream.paco.images import overlap_slices
from paco_stream.paco.kernels import moments as kernels
from paco_stream.paco.kernels.layout import (
    MARGIN,
    Moments,
    comoments_size,
    image_size,
    lay_out,
    pixels,
    squared_deviations,
)
from paco_stream.paco.kernels.spikes import drop_noisy, repair
from paco_stream.paco.kernels.threads import in_parallel, run_all, spans
from paco_stream.paco.kernels.vectors import CACHE_LINE, LANES, aligned_zeros
from paco_stream.paco.psf import Stamps
from paco_stream.values import Doubles, Floats, Mask

# A cosmic ray is told from the sky by comparing with other frames. The first ones are checked once this many are in.
_WARM_UP = 5
_VARIANCES_KNOWN = 8
_MOST_MISSING = 0.25
# Waking a thread costs as much as taking in this many pixels.
_PIXELS_PER_TASK = 1 << 17
# A pass over the co-moments costs their memory traffic, so frames that come in a burst share one.
# Each makes that pass over its own share of the rows, so that all cost the same.
_MOST_WAITING = 10
# Frames are kept in blocks so large that they get huge pages, and leave no holes in the heap.
_BLOCK_BYTES = 33 << 20


class RunningStatistics:
    """Frames are kept as float32 after a reference is subtracted and the result is multiplied by `scale`."""

    def __init__(self, shape: tuple[int, int], radius: int, fwhm: float) -> None:
        self.layout = lay_out(shape, radius)
        self.frames: list[Floats] = []
        self._spare: list[Floats] = []
        self.scale = 0.0
        self._reference = np.full(shape, np.nan)
        self._missing = np.zeros(shape, np.int32)
        self._mean = self._blank()
        self._comoments = aligned_zeros(comoments_size(self.layout))
        self._deviations = self._blanks(_MOST_WAITING)
        """Those of the latest frames, in a ring."""
        self._row_counts = np.zeros(shape[0], np.int64)
        """The frames that each row of the co-moments has. Lag zero has all."""
        self._moments: Moments | None = None
        self._rows = spans(0, shape[0], max(1, _PIXELS_PER_TASK // shape[1]))
        # Twice the most that a PSF's peak can exceed its diagonal neighbours by, relative to them.
        self._sharpness = max(2.0, 2 * (2 ** (8 / fwhm**2) - 1))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy must not keep the addresses of the original's frames."""
        vars(self).update(state)
        self._moments = self._moments and self._bundle(self._moments.live)

    @property
    def count(self) -> int:
        return len(self.frames)

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            run_all(self._catching_up(0, self.layout.height))
            live = self._blank()
            self._view(live)[:] = (self._squares > 0) & (self._missing <= _MOST_MISSING * self.count)
            if self.count >= _VARIANCES_KNOWN:
                in_parallel(lambda span: drop_noisy(self._squares, self._view(live), *span), self._rows)
            self._moments = self._bundle(live)
        return self._moments

    def add(self, frame: Doubles | Floats) -> None:
        """Takes a writable C-ordered frame, and leaves it unchanged."""
        # Until two frames differ there are only zeros to keep, whatever the scale.
        self.scale = self.scale or _scale_of(frame, self._reference)
        self._spare = self._spare or list(self._blanks(min(-(-_BLOCK_BYTES // self._mean.nbytes), 128)))
        kept = self._spare.pop(0)
        turn, height = self.count % _MOST_WAITING, self.layout.height
        own_share = self._catching_up(turn * height // _MOST_WAITING, (turn + 1) * height // _MOST_WAITING)
        deviation = self._deviations[turn]
        values, repaired, rows = self._view(kept), self._view(deviation), self._rows
        freedom = self.count - 1 if self.count >= _WARM_UP else 0
        take_in = partial(kernels.normalise, frame, self._reference, self.scale, self._mean, self._missing, kept)
        run_all([*(partial(take_in, self.layout, *span) for span in rows), *own_share])
        in_parallel(lambda span: repair(values, self._squares, freedom, self._sharpness, repaired, *span), rows)
        moments = self._bundle(self._mean, with_frames=False)
        self.frames.append(kept)
        self._moments = None
        in_parallel(lambda span: kernels.add_deviation(deviation, self.count, kept, moments, self.layout, *span), rows)
        if self.count == _WARM_UP:
            run_all(self._catching_up(0, height))
            self._repair_first_frames()

    def largest_deviation(self, positions: Doubles, reach: int) -> float:
        """The most that any frame exceeds the mean by, within `reach` pixels of its own positions[t, (x, y)]."""
        mean, largest = self._view(self._mean), 0.0
        for frame, corner in zip(self.frames, np.rint(positions) - reach, strict=True):
            near, _ = overlap_slices(mean.shape, (2 * reach + 1,) * 2, corner)
            largest = float((self._view(frame)[near] - mean[near]).max(initial=largest))
        return largest

    def clone(self) -> "RunningStatistics":
        """A copy to remove sources from. It keeps this one's choice of live pixels, and takes no more frames."""
        live, twin = self.moments.live, copy.copy(self)
        twin.frames = list(self._blanks(self.count))
        twin._mean, twin._comoments = self._blank(), aligned_zeros(len(self._comoments))
        pairs = [
            (twin._comoments, self._comoments),
            (twin._mean, self._mean),
            *zip(twin.frames, self.frames, strict=True),
        ]
        in_parallel(lambda pair: np.copyto(*pair), pairs)
        twin._moments = twin._bundle(live)
        return twin

    def with_radius(self, radius: int, fwhm: float) -> "RunningStatistics":
        """The same frames, learned on other patches."""
        twin = RunningStatistics(self._missing.shape, radius, fwhm)
        for frame in self.frames:
            twin.add(np.where(self._view(self.moments.live) > 0, self._view(frame), np.nan).astype(float))
        twin.scale *= self.scale
        return twin

    def subtract(self, stamps: Stamps, amplitude: float) -> None:
        """Takes amplitude × stamps out of the frames, and learns the statistics under them again."""
        changed = np.zeros((self.layout.height, self.layout.width), bool)
        for frame, image, corner in zip(self.frames, stamps.images, stamps.corners, strict=True):
            there, here = overlap_slices(changed.shape, image.shape, corner)
            self._view(frame)[there] -= np.float32(amplitude) * image[here]
            changed[there] = True
        self._relearn(changed)

    def _catching_up(self, top: int, bottom: int) -> list[Callable[[], None]]:
        """The tasks that bring these rows of the co-moments up to date."""
        addresses = self._deviations.ctypes.data + self._deviations.strides[0] * np.arange(_MOST_WAITING)
        update = partial(kernels.add_products, addresses, self.count, self._row_counts, self._comoments, self.layout)
        return [partial(update, *span) for span in spans(top, bottom, min((bottom - top) // 2 + 1, 16))]

    def _repair_first_frames(self) -> None:
        """Checks each frame against the others, as later ones are checked against those before."""
        count, mean, repaired = self.count, self._view(self._mean), self._view(self._deviations[0])
        changed = np.zeros(mean.shape, bool)
        deviation, squares = self._view(self._blank()), self._view(self._blank())
        for frame in self.frames:
            np.multiply(self._view(frame) - mean, count / (count - 1), out=deviation)
            np.maximum(self._squares - deviation**2 * ((count - 1) / count), 0, out=squares)
            in_parallel(
                lambda span: repair(deviation, squares, count - 2, self._sharpness, repaired, *span), self._rows
            )
            spikes = np.nonzero(repaired != deviation)
            others = np.mean([self._view(other)[spikes] for other in self.frames if other is not frame], axis=0)
            self._view(frame)[spikes] = others + repaired[spikes]
            changed[spikes] = True
        # A spike in the first frame is in the reference too, where it would cost every later frame its precision.
        offset = self._view(self.frames[0])[changed]
        if len(offset):
            self._reference[changed] += offset.astype(float) / self.scale
            for frame in self.frames:
                self._view(frame)[changed] -= offset
            self._relearn(changed)

    def _relearn(self, changed: Mask) -> None:
        layout = self.layout
        runs = np.logical_or.reduceat(changed, np.arange(0, layout.width, LANES), axis=1)
        longest_lag = 2 * layout.radius
        touched = ndimage.maximum_filter(runs, (2 * longest_lag + 1, 2 * -(-longest_lag // LANES) + 1), mode="constant")
        moments = self._bundle(self._mean)
        kernels.recompute_means(moments, np.argwhere(runs) @ (layout.stride, LANES) + MARGIN)
        places = np.argwhere(touched) @ (layout.stride, LANES) + MARGIN
        in_parallel(
            lambda span: kernels.recompute_comoments(moments, layout, places[slice(*span)]), spans(0, len(places), 32)
        )

    def _bundle(self, live: Floats, with_frames: bool = True) -> Moments:
        addresses = np.array([frame.ctypes.data for frame in self.frames] if with_frames else [], np.int64)
        return Moments(addresses, self._mean, self._comoments, live)

    @property
    def _squares(self) -> Floats:
        return squared_deviations(self._comoments, self.layout)

    def _blank(self) -> Floats:
        return aligned_zeros(image_size(self.layout))

    def _blanks(self, count: int) -> Floats:
        # An odd number of cache lines apart, or the same pixel of each would compete for one cache set.
        size = image_size(self.layout)
        return aligned_zeros(count, (size // CACHE_LINE | 1) * CACHE_LINE)[:, :size]

    def _view(self, image: Floats) -> Floats:
        return pixels(image, self.layout)


def _scale_of(frame: Doubles | Floats, reference: Doubles) -> float:
    """The power of two that brings the frame's fluctuations near 1, or 0 if it has none."""
    with np.errstate(invalid="ignore", over="ignore"):
        change = np.abs(frame - reference).ravel()
    change = change[np.isfinite(change) & (change > 0)]
    if len(change) == 0:
        return 0.0
    # A bright source on a noiseless background must not count as out of range, nor one wild pixel set the range.
    typical = np.quantile(change[:: max(1, len(change) // 9973)], 0.99, method="lower")
    return float(2.0 ** -np.frexp(typical)[1])
