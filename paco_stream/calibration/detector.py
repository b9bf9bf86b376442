"""Takes the detector's own signature out of frames."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from paco_stream.calibration.backgrounds import Background, Block
from paco_stream.calibration.bad_pixels import Filler, Level, outliers, without_gaps
from paco_stream.calibration.resampling import Picture
from paco_stream.values import Doubles, Floats, Mask

_USABLE_GAIN = (0.5, 1.5)
_CROWDED = 0.58


@dataclass(frozen=True)
class Signature:
    """What is known of the detector beforehand, over the frames' own window."""

    flat: Floats | None = None
    bad: Mask | None = None
    undistort: tuple[Doubles, Doubles] | None = None
    """For each true pixel, its x and y on the detector."""


class Detector:
    """For one channel, and one exposure time."""

    def __init__(
        self, signature: Signature, skies: list[Block], samples: list[Floats], count: float, fwhm: float
    ) -> None:
        """`samples` are some raw frames, of `count` integrations each. They show the noise, and more bad pixels."""
        self._signature, self._fwhm = signature, fwhm
        typical = np.sort(np.nan_to_num(samples), axis=0)[len(samples) // 2]
        self.bad = np.zeros(typical.shape, bool) if signature.bad is None else signature.bad.copy()
        self._gain = np.ones(typical.shape, np.float32)
        if signature.flat is not None:
            self.bad |= ~((signature.flat > _USABLE_GAIN[0]) & (signature.flat < _USABLE_GAIN[1]))
            self._gain[~self.bad] /= signature.flat[~self.bad]
        self._background: Background | None = None
        if skies:
            total = sum(block.integrations for block in skies)
            mean = (
                np.asarray(sum(block.load() * np.float32(block.integrations / total) for block in skies)) * self._gain
            )
            self._find_more_bad(mean)
            typical = typical - mean / self._gain
        self._find_more_bad(typical * self._gain)
        self._filler = Filler(self.bad, fwhm)
        if skies:
            noise = Level.of((samples[0] - samples[1]) * self._gain).noise * np.sqrt(count / 2) if samples[1:] else 0
            self._background = Background([self._flattened(block) for block in skies], self._filled(mean), noise)

    def clean(self, raw: Floats, time: float) -> Picture:
        """With the background at zero, and bad pixels and cosmic rays filled in. NaN in `raw` stays missing."""
        image = raw * self._gain
        if self._background:
            image -= self._background.at(time)
        missing = ~np.isfinite(image) & ~self.bad
        self._filler.fill(image)
        Filler(outliers(image, self._fwhm) & np.isfinite(image), self._fwhm).fill(image)
        image -= np.float32(Level.of(image).base)
        picture = Picture(image, ~missing)
        return Picture(picture.at(*self._signature.undistort)) if self._signature.undistort else picture

    def mended(self, raw: Floats) -> Floats:
        """Still raw, but for its bad pixels, a cluster of which could pass for a saturated star."""
        return self._filler.fill(raw.copy())

    def _find_more_bad(self, image: Floats) -> None:
        self.bad |= outliers(np.where(self.bad, np.float32(np.nan), image), self._fwhm)
        # What is left inside a large cluster is not to be trusted.
        self.bad |= ndimage.uniform_filter(self.bad.astype(np.float32), 5) > _CROWDED

    def _flattened(self, block: Block) -> Block:
        return Block(block.time, block.integrations, lambda: self._filled(block.load() * self._gain))

    def _filled(self, image: Floats) -> Floats:
        self._filler.fill(image)
        return without_gaps(image)
