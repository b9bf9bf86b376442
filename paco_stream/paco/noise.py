"""The spread of a source-free map against separation, and the S/N that it implies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import ndtr

from paco_stream.paco.images import medians_by_label
from paco_stream.values import Doubles, Floats, Integers, Mask

_SAMPLED_IN_FULL_FWHM = 14
_LEAST_FREEDOM = 5.0
_UNEVEN, _UNEVEN_IF_SHORT = 1 / 130, 0.45
_ROBUST_CLIP, _EFFICIENT_CLIP = 1.2, 3.0


@dataclass(frozen=True)
class Pooling:
    """How one kind of map is measured."""

    reach_fwhm: float
    reach_fraction: float
    """Rings are pooled under a triangle that reaches `reach_fwhm` plus this fraction of the separation each way."""
    cell_fwhm2: float
    """The area that holds one independent sample of the variance."""


@dataclass(frozen=True)
class Noise:
    """One value for each whole pixel of separation."""

    spread: Doubles
    freedom: Doubles

    def significance(self, ratio: ArrayLike, ring: ArrayLike) -> Floats:
        """The Gaussian S/N as rare as `ratio` times a spread that was measured on few samples (Student's t).

        This is Wallace's approximation, which has a closed inverse and errs on the cautious side.
        """
        values, freedom = np.asarray(ratio, np.float32), self.freedom.astype(np.float32)[np.asarray(ring)]
        return np.asarray(np.copysign(np.sqrt((freedom - 0.5) * np.log1p(values**2 / freedom)), values))

    def with_uneven_rings(self, diversity: Doubles, count: int) -> "Noise":
        """Allows for a spread that varies around a ring, which no number of samples averages out.

        It varies by some 6% at best, and by more when a track is short and rests on the few frames of one speckle.
        """
        return Noise(self.spread, 1 / (1 / self.freedom + _UNEVEN + _UNEVEN_IF_SHORT * (1 - diversity) / count))

    def ratio_for(self, snr: float) -> Doubles:
        """The inverse of `significance`, for each ring."""
        return np.asarray(np.sqrt(self.freedom * np.expm1(snr**2 / (self.freedom - 0.5))))


class Rings:
    """The map's pixels by separation from the star."""

    def __init__(self, shape: tuple[int, int], center: tuple[float, float], fwhm: float) -> None:
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        self.index = np.rint(np.hypot(columns - center[0], rows - center[1])).astype(np.intp)
        self.separations = np.arange(self.index.max() + 1.0)
        self._center, self._fwhm = center, fwhm
        # Far out, a scattering of pixels pins the spread down well enough.
        self._density = np.minimum(1, (_SAMPLED_IN_FULL_FWHM * fwhm / (self.separations + 1e-9)) ** 2)
        self._sample = np.flatnonzero(np.random.default_rng(0).random(shape) < self._density[self.index])
        self._sample_ring = self.index.ravel()[self._sample]

    def pixels(self, ring: int) -> Integers:
        """The (x, y) of a ring's sampled pixels, in order around the star."""
        rows, columns = np.divmod(self._sample[self._sample_ring == ring], self.index.shape[1])
        return np.stack([columns, rows], axis=1)[
            np.argsort(np.arctan2(rows - self._center[1], columns - self._center[0]))
        ]

    def paint(self, by_ring: Doubles) -> Floats:
        return np.asarray(by_ring.astype(np.float32).take(self.index))

    def median(self, image: Floats, where: Mask) -> Doubles:
        """For each ring; NaN where it has no such pixel."""
        kept = where.ravel()[self._sample]
        return medians_by_label(image.ravel()[self._sample[kept]], self._sample_ring[kept], len(self.separations))

    def noise(self, image: Floats, pooling: Pooling, *, robust: bool, masked: Mask | None = None) -> Noise:
        """The spread about zero of the finite pixels that are not masked.

        The robust estimate withstands sources that are not yet known. The other has the fewer errors once they are.
        """
        values, size = image.ravel()[self._sample].astype(float), len(self.separations)
        kept = np.isfinite(values) & (values != 0)
        available = np.bincount(self._sample_ring[kept], minlength=size)
        if masked is not None:
            kept &= ~masked.ravel()[self._sample]
        squares, ring = values[kept] ** 2, self._sample_ring[kept]
        counts = np.bincount(ring, minlength=size)
        # Masked stretches do not count towards the window's reach, so a source does not starve its own estimate.
        length = np.where(available > 0, counts / np.maximum(available, 1), 1.0)
        place = np.cumsum(length) - length / 2
        reach = pooling.reach_fwhm * self._fwhm + pooling.reach_fraction * self.separations
        weights = _triangles(place, reach)
        per_cell = 1 + self._density * (pooling.cell_fwhm2 * self._fwhm**2 - 1)
        total = np.maximum(weights @ counts, 1e-9)
        freedom = total**2 / np.maximum(weights.power(2) @ (counts * per_cell), 1e-9)

        def pooled(quantity: Doubles) -> Doubles:
            return np.asarray(weights @ np.bincount(ring, quantity, minlength=size) / total)

        # The mean logarithm of a squared unit Gaussian is −1.27.
        variance = np.exp(pooled(np.log(squares)) + 1.27)
        for clip in [_ROBUST_CLIP] * 6 + [_EFFICIENT_CLIP] * (0 if robust else 3):
            variance = pooled(np.minimum(squares, clip**2 * variance[ring])) / _clipped_variance(clip)
        known = freedom >= _LEAST_FREEDOM
        return Noise(np.where(known, np.sqrt(variance), np.nan), np.where(known, freedom, np.nan))


def _triangles(place: Doubles, reach: Doubles) -> sparse.csr_array:
    """[ring, other ring]: weights that fall from 1 at a ring's own place to 0 at its reach."""
    first, stop = np.searchsorted(place, [place - reach, place + reach])
    starts, own = np.append(0, np.cumsum(stop - first)), np.repeat(np.arange(len(place)), stop - first)
    other = np.arange(starts[-1]) + (first - starts[:-1])[own]
    return sparse.csr_array((1 - np.abs(place[other] - place[own]) / reach[own], other, starts), (len(place),) * 2)


def _clipped_variance(clip: float) -> float:
    """E[min(x², clip²)] for a unit Gaussian."""
    return float(1 + 2 * (clip**2 - 1) * ndtr(-clip) - clip * np.sqrt(2 / np.pi) * np.exp(-(clip**2) / 2))
