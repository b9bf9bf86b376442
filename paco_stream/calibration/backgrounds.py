"""The background and the flat field, from their calibration frames."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from paco_stream.calibration.bad_pixels import Level
from paco_stream.calibration.starlight import find_halo
from paco_stream.values import Doubles, Floats

_SCALES_PX = (5, 25)
_CAUTION = 1.15
_HALO_FWHM = 20
_DISTINCT_LEVELS = 1.2


@dataclass(frozen=True)
class Block:
    """Sky or dark frames that were taken together."""

    time: float
    integrations: float
    load: Callable[[], Floats]


class Background:
    """The mean of all blocks, plus their departures from it, interpolated in time.

    A sky's own noise would enter every frame, so each part keeps only the detail that stands above that noise.
    """

    def __init__(self, blocks: list[Block], mean: Floats, noise: float) -> None:
        """`blocks` are in order of time, and `noise` is that of one integration. No image may hold a NaN."""
        total = sum(block.integrations for block in blocks)
        self._times, self._mean = [block.time for block in blocks], _above_noise(mean, noise**2 / total)

        @lru_cache(2)
        def departure(index: int) -> Floats:
            return _above_noise(blocks[index].load() - mean, noise**2 * (1 / blocks[index].integrations - 1 / total))

        self._departure = departure

    def at(self, time: float) -> Floats:
        if len(self._times) == 1:
            return self._mean
        place = float(np.interp(time, self._times, np.arange(len(self._times))))
        before = min(int(place), len(self._times) - 2)
        share = np.float32(place - before)
        return np.asarray(self._mean + (1 - share) * self._departure(before) + share * self._departure(before + 1))


def nod_skies(frames: Iterable[tuple[int, Floats]], fwhm: float) -> dict[int, Floats]:
    """For each place that the star is nodded to, a sky made of the frames that have it elsewhere."""
    sums: dict[int, Floats] = {}
    levels = []
    for place, raw in frames:
        levels.append(level := np.float32(Level.of(raw).base))
        (x, y), (rows, columns) = find_halo(raw, fwhm), np.ogrid[: len(raw), : raw.shape[1]]
        weight = (np.hypot(columns - x, rows - y) / (_HALO_FWHM * fwhm) - 0.2).clip(0, 1) ** 6 * np.isfinite(raw)
        sums[place] = sums.get(place, 0) + np.array([np.nan_to_num(raw - level) * weight, weight], np.float32)
    total = sum(sums.values())
    # A place's own frames count only where all others have the star.
    others = {place: total - np.float32(0.9999) * own for place, own in sums.items()}
    return {place: light / (weight + 1e-8) + np.mean(levels) for place, (light, weight) in others.items()}


def flat_field(flats: list[Callable[[], Floats]], dark: Floats | None) -> Floats:
    """Near 1 in its middle. Frames of several levels need no dark: each pixel's slope against the level is its gain."""
    levels: Doubles = np.array([_middle_level(load()) for load in flats])
    if levels.max() > _DISTINCT_LEVELS * levels.min():
        weights, dark = levels - levels.mean(), None
    else:
        weights = np.full(len(flats), 1 / len(flats))
    field = sum(np.float32(weight) * load() for weight, load in zip(weights, flats, strict=True))
    return normalised(np.asarray(field - (0 if dark is None else dark), np.float32))


def normalised(field: Floats) -> Floats:
    level = _middle_level(field)
    return field / np.float32(level) if level > 0 else np.full_like(field, np.nan)


def _middle_level(image: Floats) -> float:
    rows, columns = (slice(size // 4, size - size // 4) for size in image.shape)
    return Level.of(image[rows, columns]).base


def _above_noise(image: Floats, variance: float) -> Floats:
    """A local Wiener filter on each of two scales."""
    kept, rest, finer = np.zeros_like(image), image, 1
    for width in _SCALES_PX:
        smooth = ndimage.uniform_filter(image, width)
        detail, noise = rest - smooth, np.float32(_CAUTION * variance * (finer**-2 - width**-2))
        kept += detail * (1 - noise / np.maximum(ndimage.uniform_filter(detail**2, 2 * width + 1), noise + 1e-30))
        rest, finer = smooth, width
    return np.asarray(kept + rest)
