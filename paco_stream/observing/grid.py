"""The pixels of a sequence's maps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.calibration.centring import spot_offsets
from paco_stream.calibration.resampling import Picture, binned, window
from paco_stream.config import Config
from paco_stream.observing.spool import Spool
from paco_stream.records import SequenceInfo
from paco_stream.values import Mask, Point

_LEAST_BINNED_FWHM = 4
_MARGIN_FWHM, _LEAST_RADIUS_FWHM = 2, 4
_VIGNETTED = 1.1
_SPOT_FWHM = 2.5


def anamorphism_of(spool: Spool, config: Config) -> float:
    return config.instrument.anamorphism or spool.camera.anamorphism


@dataclass(frozen=True)
class Grid:
    """Before binning."""

    shape: tuple[int, int]
    center: Point
    radius: float | None
    """Nothing is kept beyond it."""
    binning: int
    stretch_y: float

    @classmethod
    def of(cls, spool: Spool, config: Config, fwhm: float) -> "Grid":
        """An instrument's maps are squares about the star. Generic ones have the frames' own shape, unless cropped."""
        info, camera, outer = spool.info, spool.camera, config.detection.outer_radius_mas
        # With no pixel scale, separations are in pixels alone, and those must stay the user's.
        binning = config.instrument.binning or max(int(fwhm // _LEAST_BINNED_FWHM) if info.pixel_scale_mas else 1, 1)
        stretch = anamorphism_of(spool, config)
        wanted = outer and max(outer / info.mas_per_px, _LEAST_RADIUS_FWHM * fwhm) + _MARGIN_FWHM * fwhm
        if camera.raw:
            height, width = info.shape[0], info.shape[1] // len(camera.channels)
            usual = camera.field_radius_px or min(height, width) // 2
            reach = int(min(wanted, camera.field_radius_px or max(height, width))) if wanted else usual
            radius = wanted if wanted and wanted <= reach + 1 else camera.field_radius_px and _VIGNETTED * reach
            return cls((2 * reach + 1,) * 2, (reach, reach), radius, binning, stretch)
        center, size = np.array(info.center), np.array(info.shape[::-1])
        first, stop = (
            np.floor(center - (wanted or np.inf)).clip(0),
            np.minimum(np.ceil(center + (wanted or np.inf)) + 1, size),
        )
        (width, height), (x, y) = (stop - first).astype(int).tolist(), (center - first).tolist()
        return cls((height, width), (x, y), wanted, binning, stretch)

    def describe(self, info: SequenceInfo) -> SequenceInfo:
        factor = self.binning
        return info.model_copy(
            update={
                "shape": tuple(size // factor for size in self.shape),
                "center": tuple(at if factor == 1 else (at + 0.5) / factor - 0.5 for at in map(float, self.center)),
                "pixel_scale_mas": info.pixel_scale_mas and info.pixel_scale_mas * factor,
            }
        )

    def crop(self, frame: NDArray[Any], star: Point) -> NDArray[Any]:
        """For a frame that has the star a whole number of pixels from its place."""
        corner = round(star[0] - self.center[0]), round(star[1] - self.center[1])
        return self._finish(window(frame, corner, self.shape), self._outside)

    def sample(self, picture: Picture, star: Point, masked: Mask | None = None) -> NDArray[Any]:
        dx, dy = self._offsets
        image = picture.at(star[0] + dx, star[1] + dy / self.stretch_y)
        return self._finish(image, self._outside if masked is None else masked)

    def with_spots(self, radius: float, direction_deg: float, fwhm: float) -> Mask:
        """What to mask in frames that have satellite spots."""
        dx, dy = self._offsets
        spots = [np.hypot(dx - x, dy - y) < _SPOT_FWHM * fwhm for x, y in spot_offsets(radius, direction_deg)]
        return np.asarray(np.any(spots, axis=0) | (False if self._outside is None else self._outside))

    def _finish(self, image: NDArray[Any], masked: Mask | None) -> NDArray[Any]:
        if masked is not None:
            np.copyto(image, np.nan, where=masked)
        return binned(image, self.binning)

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (np.arange(size, dtype=float) for size in self.shape)
        return columns[None] - self.center[0], rows[:, None] - self.center[1]

    @cached_property
    def _outside(self) -> Mask | None:
        return np.hypot(*self._offsets) > self.radius if self.radius else None
