"""Source-free sequences, and an injector that shares no code with the product."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import fft, ndimage, special

from paco_stream import Paco
from paco_stream.simulate.optics import Camera, Conditions
from tests.literal import on_detector

REAL_DATA = os.environ.get("PACO_STREAM_TEST_DATA")
BETA_PIC_SCALE, BETA_PIC_OFFSET_DEG, BETA_PIC_MAS = 764939.6, -104.39, 27.19
CONDITIONS = {
    "drift": Conditions(seeing_scatter=0.0),
    "seeing": Conditions(seeing_scatter=0.3, turbulence_rad=0.35, drifting_rad=0.015, drift_frames=8),
}


@dataclass(frozen=True)
class Cube:
    frames: np.ndarray
    angles: np.ndarray
    psf: np.ndarray
    center: tuple
    fwhm: float
    smear_deg: float = 0.0

    def position(self, separation, position_angle_deg):
        angle = np.radians(position_angle_deg)
        return self.center[0] - separation * np.sin(angle), self.center[1] + separation * np.cos(angle)

    def with_source(self, x, y, flux):
        """Shifts the PSF in Fourier space to where the map position (x, y) lies in each frame."""
        padded = np.pad(self.psf, 8)
        reach, spectrum, frequencies = len(padded) // 2, fft.fft2(padded), fft.fftfreq(len(padded))
        frames = np.pad(self.frames.astype(float), ((0, 0), (2 * reach,) * 2, (2 * reach,) * 2))
        during = (np.arange(9) - 4) / 9 * self.smear_deg if self.smear_deg else np.zeros(1)
        for frame, angle in zip(frames, self.angles, strict=True):
            us, vs = on_detector(x, y, angle + during, self.center)
            column, row = round(us.mean()), round(vs.mean())
            ramps = np.exp(-2j * np.pi * frequencies * np.array([vs - row, us - column])[..., None])
            stamp = fft.ifft2(spectrum * (ramps[0].T @ ramps[1]) / len(during)).real
            frame[row + reach : row + 3 * reach + 1, column + reach : column + 3 * reach + 1] += flux * stamp
        return replace(self, frames=frames[:, 2 * reach : -2 * reach, 2 * reach : -2 * reach])

    def paco(self, count=None, **options):
        paco = Paco(options.pop("psf", self.psf), center=self.center, **options)
        for frame, angle in zip(self.frames[:count], self.angles, strict=False):
            paco.add(frame, angle, self.smear_deg)
        return paco


def airy(fwhm, size=49):
    phase = np.hypot(*(np.indices((size, size)) - size // 2)) * 3.2327 / fwhm + 1e-9
    return (2 * special.j1(phase) / phase) ** 2


def gaussian(fwhm, size=25):
    return 2 ** (-4 * ((np.indices((size, size)) - size // 2) ** 2).sum(axis=0) / fwhm**2)


def source_free(kind, count, rotation_deg, seed, shape=(128, 128)):
    """`kind` is white, drift, seeing, wind or betapic. The last takes real frames and gives them made-up angles.

    With " zenith" after it, the field hardly turns until the last frames.
    """
    random, (kind, _, is_uneven) = np.random.default_rng(seed), kind.partition(" ")
    turned = np.linspace(0, rotation_deg, count)
    if is_uneven:
        turned = rotation_deg * (1 + np.arctan(np.linspace(-25, 0, count)) / np.arctan(25))
    angles = random.uniform(-180, 180) + random.choice([-1, 1]) * turned
    center = tuple(np.array(shape[::-1]) / 2 + random.uniform(-1, 1, 2))
    if kind == "white":
        return Cube(random.normal(size=(count, *shape)), angles, 1e4 * airy(4.5), center, 4.5)
    if kind == "betapic":
        real = beta_pic()
        # The planet's position and flux in the real data's own description.
        real = real.with_source(*real.position(449 / BETA_PIC_MAS, 210.4), -(10 ** (-0.4 * 7.84)))
        first = random.integers(len(real.frames) - count + 1)
        return replace(real, frames=real.frames[first : first + count], angles=angles)
    if kind == "wind":
        return Cube(windy_frames(count, shape, center, random), angles, 1e7 * gaussian(4.0), center, 4.0)
    camera = Camera(shape, center, CONDITIONS[kind], random.integers(1 << 32))
    return Cube(np.array([camera.expose() for _ in angles]), angles, camera.psf(), center, 4.5)


def windy_frames(count, shape, center, random):
    """Speckles that owe nothing to the product's simulator: a wandering complex field under a lopsided halo."""

    def field():
        parts = ndimage.gaussian_filter(random.normal(size=(2, *shape)), (0, 1.7, 1.7))
        return (parts[0] + 1j * parts[1]) / parts.std() / 2**0.5

    dy, dx = np.indices(shape) - np.array(center)[::-1, None, None]
    halo = 3e4 / (1 + (dx**2 + dy**2) / 100) ** 1.3
    wind = 1 + 0.6 * np.cos(2 * np.arctan2(dy, dx) + random.uniform(0, 7))
    static, slow, memory, seeing, frames = field(), field(), np.exp(-1 / 10 ** random.uniform(0.7, 2)), 0, []
    for _ in range(count):
        slow, seeing = memory * slow + (1 - memory**2) ** 0.5 * field(), 0.8 * seeing + 0.06 * random.normal()
        light = halo * np.exp(seeing) * (np.abs(static + 0.25 * slow + 0.04 * wind * field()) ** 2 + wind)
        frames.append(random.poisson(light + 50))
    return np.array(frames, float)


def beta_pic_file(name):
    return Path(REAL_DATA) / "naco_betapic" / f"naco_betapic_{name}.fits"


def beta_pic():
    frames, angles, psf = (fits.getdata(beta_pic_file(name), memmap=False) for name in ("cube", "pa", "psf"))
    return Cube(frames, angles.ravel() + BETA_PIC_OFFSET_DEG, psf.astype(float) * BETA_PIC_SCALE, (51.0, 51.0), 4.6)


def nearest(found, x, y, within):
    """The peak or source closest to a position, if any is near."""
    near = [each for each in found if np.hypot(each.x - x, each.y - y) < within]
    return min(near, key=lambda each: np.hypot(each.x - x, each.y - y), default=None)
