"""Measures the starlight from 2 to 10 FWHM, which is what frames are judged by."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paco_stream.calibration.bad_pixels import pixel_noise
from paco_stream.values import Doubles

_INNER_FWHM, _OUTER_FWHM = 2, 10
_ZONE_EDGES_FWHM = (5, 7.5)


class Light(NamedTuple):
    """Seeing changes the halo alone. Clouds dim the halo and the speckles alike."""

    halo: float
    speckles: float
    peak: float
    """The brightest point as wide as a star, the middle included."""
    missing: float
    """The share of the pixels that have no value."""
    noise: float
    """From one pixel to the next."""


@dataclass(frozen=True)
class Look:
    light: Light
    speckles: Doubles
    """A unit vector."""
    is_blank: bool = False


class Gauge:
    """Takes a look at frames. Wild pixels have no say in it."""

    def __init__(self, shape: tuple[int, int], center: tuple[float, float], fwhm: float) -> None:
        reach = _OUTER_FWHM * fwhm
        self._box = tuple(slice(max(int(at - reach), 0), max(int(at + reach) + 1, 0)) for at in center[::-1])
        rows, columns = (np.arange(size)[part] for size, part in zip(shape, self._box, strict=True))
        dx, dy = columns - center[0], rows[:, None] - center[1]
        radius = np.hypot(dx, dy)
        self._ring, self._fwhm = (radius >= _INNER_FWHM * fwhm) & (radius <= reach), fwhm
        self._radii = radius[self._ring].astype(int)
        # Speckles come in pairs about the star, so a zone takes opposite quarters together.
        self.zones = (2 * np.digitize(radius / fwhm, _ZONE_EDGES_FWHM) + (dx * dy > 0))[self._ring]

    def look(self, frame: NDArray[Any]) -> Look:
        box, nothing = frame[self._box].astype(float), np.zeros(len(self._radii))
        usable = self._ring & np.isfinite(box)
        if not usable.any() or np.ptp(box[usable]) == 0:
            finite = frame[np.isfinite(frame)]
            return Look(Light(*[np.nan] * 5), nothing, is_blank=len(finite) == 0 or finite.min() == finite.max())
        least, low, middle, high, most = np.percentile(box[usable], [2, 10, 50, 90, 98])
        filled = np.where(np.isfinite(box), box, middle)
        tame = filled.clip(least, most) - middle
        fine = (tame - ndimage.uniform_filter(tame, 2 * round(self._fwhm) + 1))[self._ring]
        fine -= (np.bincount(self._radii, fine) / np.bincount(self._radii).clip(1))[self._radii]
        strength, peak = float(np.linalg.norm(fine)), float(ndimage.minimum_filter(filled, 3).max() - low)
        return Look(
            Light(float(high - low), strength, peak, float(np.isnan(box).mean()), pixel_noise(box)),
            fine / (strength or 1),
        )
