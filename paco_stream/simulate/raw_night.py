"""A whole observation as a detector records it, with the calibrations that go with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from astropy.io import fits

from paco_stream.calibration.resampling import Picture
from paco_stream.config import Kind
from paco_stream.paco.images import overlap_slices
from paco_stream.simulate.observation import Observation
from paco_stream.simulate.optics import Camera
from paco_stream.values import Doubles, Floats, Point

_HALO_REACH = 80
_DRIFT_PX_PER_S = np.array([0.5, -0.3]) / 3600
_BAD_SHARE, _COSMIC_RAYS = 0.01, 4
_FULL_WELL = 60_000
_SPOT_CONTRAST = 1e-3
_PSF_PEAK, _FLAT_LEVELS = 10_000, (8_000, 30_000)
_SPECKLES_LAST_S = 10


@dataclass(frozen=True)
class Take:
    """One file."""

    kind: Kind
    start: float
    exposure_s: float
    count: int
    dither_px: Point = (0.0, 0.0)
    nd: tuple[float, ...] = ()
    """What a neutral density passes in each channel."""
    overhead: float = 1.0

    @property
    def end(self) -> float:
        return self.start + self.count * self.exposure_s * self.overhead

    @property
    def mid_times(self) -> Doubles:
        return np.asarray(self.start + (np.arange(self.count) * self.overhead + 0.5) * self.exposure_s)


@dataclass(frozen=True)
class Format:
    """How an instrument observes, and writes its files."""

    usual: Observation
    site: str
    write: Callable[[Observation, Take, list[Floats], int], tuple[str, fits.PrimaryHDU]]
    """Is given the file's planes, and its number in the night."""
    angle_offset_deg: float
    """From the parallactic angle to D."""
    planes_per_file: int
    sky_every: int | None = None
    """Files. By default there is one sky, at the end."""
    channels: int = 1
    stars: tuple[Point, ...] | None = None
    """On frames of the usual size."""
    spot_radii_px: tuple[float, ...] = ()
    psf_nd: tuple[float, ...] = ()
    dithers: int = 1
    overhead: float = 1.05
    """The time from one integration to the next, over the exposure."""
    anamorphism: float = 1.0


class RawNight:
    def __init__(self, observation: Observation, form: Format) -> None:
        self._observation, self._form, size = observation, form, observation.size
        self._random = np.random.default_rng(observation.seed)
        self._shape = (size, size * form.channels)
        self._stars = (
            form.stars if form.stars and size == form.usual.size else [(size / 2 + 2.3, size / 2 - 3.6)] * form.channels
        )
        side, conditions = 2 * _HALO_REACH + 1, observation.conditions
        self._optics = Camera((side, side), (_HALO_REACH, _HALO_REACH), conditions, observation.seed)
        self._psf = self._optics.psf()
        self._halo: tuple[float, Picture] | None = None

    def files(self) -> Iterator[tuple[str, fits.PrimaryHDU]]:
        for number, take in enumerate(self._takes(), 1):
            yield self._form.write(
                self._observation, take, [self._read_out(take, time) for time in take.mid_times], number
            )

    def _takes(self) -> Iterator[Take]:
        observation, form = self._observation, self._form
        exposure, usual = observation.exposure_s, min(form.planes_per_file, observation.n_frames)
        psf_exposure = round(float(exposure * _PSF_PEAK / self._psf.max() / max(form.psf_nd, default=1)), 6)
        psf = Take(
            "psf", 0, psf_exposure, min(usual, 10), (0.15 * observation.size, -0.1 * observation.size), form.psf_nd
        )
        centre, sky = [Take("center", 0, exposure, 1)] * bool(form.spot_radii_px), Take("sky", 0, exposure, usual)
        takes = [psf, *centre]
        for number, first in enumerate(range(0, observation.n_frames, usual)):
            dither = (float(number % form.dithers), float(number // form.dithers % form.dithers))
            takes += [sky] * bool(form.sky_every and number % form.sky_every == 0)
            takes.append(Take("science", 0, exposure, min(usual, observation.n_frames - first), dither))
        time = float(observation.starts[0]) - 3 * 3600
        for level in _FLAT_LEVELS:
            yield Take("flat", time + level / 100, level / 1000, min(usual, 4))
        time += 3 * 3600 - 2 * exposure
        for take in [*takes, *centre, psf, sky]:
            yield (take := replace(take, start=time, overhead=form.overhead))
            time = round(take.end + 2, 3)

    def _read_out(self, take: Take, time: float) -> Floats:
        conditions, (flat, bias, bad, stuck) = self._observation.conditions, self._defects
        share = np.repeat(np.array(take.nd or [1] * self._form.channels, np.float32), self._observation.size)
        share *= take.exposure_s / self._observation.exposure_s
        light = np.hstack([self._starlight(take, time, channel) for channel in range(self._form.channels)])
        light = flat * (1000 * take.exposure_s if take.kind == "flat" else share * (light + conditions.sky_photons))
        noise = np.sqrt(light + conditions.read_noise**2) * self._random.standard_normal(self._shape, np.float32)
        frame = np.asarray(light + noise + bias, np.float32)
        frame[bad] = stuck * self._random.uniform(0.9, 1.1, len(stuck))
        frame[tuple(self._random.integers(self._shape, size=(_COSMIC_RAYS, 2)).T)] += _PSF_PEAK
        return np.minimum(frame, np.float32(_FULL_WELL))

    def _starlight(self, take: Take, time: float, channel: int) -> Floats:
        observation, form = self._observation, self._form
        image = np.zeros((observation.size,) * 2, np.float32)
        star = np.add(self._stars[channel], take.dither_px) + _DRIFT_PX_PER_S * (time - observation.starts[0])

        def draw(picture: Picture, offset: Doubles, flux: float) -> None:
            reach, place = len(picture.pixels) // 2, star + offset / (1, form.anamorphism)
            corner, steps = np.rint(place) - reach, np.arange(2 * reach + 1.0)
            xs, ys = (steps + first - at for first, at in zip(corner, place, strict=True))
            there, here = overlap_slices(image.shape, picture.pixels.shape, corner)
            image[there] += (
                flux * np.nan_to_num(picture.at(reach + xs[None], reach + ys[:, None] * form.anamorphism))[here]
            )

        psf = Picture(self._psf)
        if take.kind == "psf":
            draw(psf, np.zeros(2), 1)
        if take.kind in ("science", "center"):
            draw(self._halo_at(time), np.zeros(2), 1)
        for x, y in ((1, 1), (1, -1), (-1, 1), (-1, -1)) if take.kind == "center" else ():
            draw(psf, np.array([x, y]) * form.spot_radii_px[channel] / np.sqrt(2), _SPOT_CONTRAST)
        during = time + take.exposure_s * (np.linspace(-0.4, 0.4, 5) if take.exposure_s > 5 else np.zeros(1))
        for companion in observation.companions if take.kind == "science" else ():
            for angle in observation.pointing.parallactic_angle_deg(during) + form.angle_offset_deg:
                turned, radius = (
                    np.radians(companion.position_angle_deg - angle),
                    companion.separation_mas / observation.pixel_scale_mas,
                )
                draw(psf, radius * np.array([-np.sin(turned), np.cos(turned)]), companion.contrast / len(during))
        return image.clip(0)

    def _halo_at(self, time: float) -> Picture:
        """Faded towards its edge, and kept for a while, since it is slow to make."""
        if self._halo is None or time - self._halo[0] > _SPECKLES_LAST_S:
            radius = np.hypot(*np.indices((2 * _HALO_REACH + 1,) * 2) - _HALO_REACH) / _HALO_REACH
            self._halo = time, Picture(self._optics.starlight() * np.exp(-((1.3 * radius) ** 8)))
        return self._halo[1]

    @cached_property
    def _defects(self) -> tuple[Floats, Floats, np.ndarray, Doubles]:
        """The flat, the bias, the bad pixels, and the values that those are stuck near."""
        flat, bias = self._random.standard_normal((2, *self._shape), np.float32)
        bad = self._random.random(self._shape) < _BAD_SHARE
        stuck = self._random.choice([0, 1], bad.sum()) * self._random.uniform(0.1, 1, bad.sum()) * _FULL_WELL
        return 1 + np.float32(0.02) * flat, 50 + 5 * bias, bad, stuck
