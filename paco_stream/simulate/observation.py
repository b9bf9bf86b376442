"""A whole observation of one star, as the generic instrument would write it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

import numpy as np
from astropy.io import fits

from paco_stream.simulate.optics import Camera, Conditions
from paco_stream.sky import OBSERVATORIES, Pointing, local_midnight
from paco_stream.values import Doubles

_SMEAR_STEP_PX = 0.5


@dataclass(frozen=True)
class Companion:
    separation_mas: float
    position_angle_deg: float
    contrast: float


@dataclass(frozen=True)
class Observation:
    night: date = date(2027, 1, 1)
    target: str = "Simulated star"
    pointing: Pointing = Pointing(86.8212, -42.0, *OBSERVATORIES["paranal"])
    n_frames: int = 60
    exposure_s: float = 60.0
    start_minutes: float | None = None
    """From the transit. By default the sequence is centred on it."""
    size: int = 128
    pixel_scale_mas: float = 12.25
    companions: tuple[Companion, ...] = ()
    conditions: Conditions = Conditions()
    seed: int = 0

    @property
    def center(self) -> tuple[float, float]:
        return (self.size - 1) / 2, (self.size - 1) / 2

    @cached_property
    def starts(self) -> Doubles:
        """Of each exposure, in POSIX seconds."""
        transit = self.pointing.nearest_transit(local_midnight(self.night, self.pointing.longitude_deg))
        first = -self.n_frames * self.exposure_s / 2 if self.start_minutes is None else 60 * self.start_minutes
        return round(transit + first) + self.exposure_s * np.arange(self.n_frames, dtype=np.float64)

    @property
    def angles_deg(self) -> Doubles:
        """At mid-exposure."""
        return self.pointing.parallactic_angle_deg(self.starts + self.exposure_s / 2)

    def files(self) -> Iterator[tuple[str, fits.PrimaryHDU]]:
        """The PSF, then each frame, with their names."""
        camera = Camera((self.size, self.size), self.center, self.conditions, self.seed)
        yield "psf.fits", self._hdu(camera.psf(), self.starts[0] - self.exposure_s, {"IMAGETYP": "psf"})
        for index, (start, angle) in enumerate(zip(self.starts, self.angles_deg, strict=True)):
            sky = sum((self._light(camera, companion, start) for companion in self.companions), np.zeros(()))
            yield f"frame_{index:05d}.fits", self._hdu(camera.expose(sky), start, {"PARANG": float(angle)})

    def _light(self, camera: Camera, companion: Companion, start: float) -> Doubles:
        separation = companion.separation_mas / self.pixel_scale_mas
        ends = np.unwrap(self.pointing.parallactic_angle_deg([start, start + self.exposure_s]), period=360)
        samples = 1 + int(separation * np.radians(np.ptp(ends)) / _SMEAR_STEP_PX)
        during = self.pointing.parallactic_angle_deg(start + self.exposure_s * (np.arange(samples) + 0.5) / samples)
        return companion.contrast * camera.companion(separation, companion.position_angle_deg, during)

    def _hdu(self, image: Doubles, start: float, cards: dict[str, object]) -> fits.PrimaryHDU:
        place = {
            "RA": self.pointing.ra_deg,
            "DEC": self.pointing.dec_deg,
            "OBSGEO-B": self.pointing.latitude_deg,
            "OBSGEO-L": self.pointing.longitude_deg,
            "PIXMAS": self.pixel_scale_mas,
            "BLOCKEND": iso_time(self.starts[-1] + self.exposure_s),
        }
        return generic_hdu(image.astype(np.float32), self.target, start, self.exposure_s, place | cards)


def generic_hdu(
    image: np.ndarray, target: str, start: float, exposure_s: float, cards: dict[str, object]
) -> fits.PrimaryHDU:
    hdu = fits.PrimaryHDU(image)
    hdu.header["OBJECT"] = target.encode("unicode_escape").decode()
    hdu.header["DATE-OBS"] = iso_time(start)
    hdu.header["EXPTIME"] = exposure_s
    hdu.header.update(cards)
    return hdu


def iso_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")
