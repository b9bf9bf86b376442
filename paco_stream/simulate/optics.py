"""A coronagraphic camera behind adaptive optics, by Fourier optics."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from paco_stream.values import Doubles

_OBSTRUCTION = 0.14
_CONTROL_RADIUS = 12.0  # λ/D
_HALO_SCREENS = 2
_FWHM_PER_RESOLUTION = 1.02


@dataclass(frozen=True)
class Conditions:
    """Wavefront errors are in radians rms."""

    fwhm_px: float = 4.5
    star_photons: float = 1e9
    """In one frame, without the coronagraph."""
    sky_photons: float = 100.0
    read_noise: float = 5.0
    static_rad: float = 0.12
    drifting_rad: float = 0.03
    drift_frames: float = 25.0
    """The number of frames over which the drifting aberrations lose 63% of their correlation."""
    turbulence_rad: float = 0.25
    """What the adaptive optics leaves at a seeing of 1."""
    seeing_scatter: float = 0.15
    """The rms of the seeing's logarithm."""


class Camera:
    """Each exposure advances the drifting aberrations and the seeing by one frame."""

    def __init__(
        self, shape: tuple[int, int], center: tuple[float, float], conditions: Conditions, seed: int | None = None
    ) -> None:
        self._shape, self._center, self._conditions = shape, center, conditions
        self._random = np.random.default_rng(seed)
        self._resolution = conditions.fwhm_px / _FWHM_PER_RESOLUTION
        # The image repeats every `size` λ/D. That must exceed the field, or a companion would have a twin.
        size = fft.next_fast_len(int(1.3 * max(*shape, 100) / self._resolution) + 16)
        self._coordinates = (np.arange(size) - (size - 1) / 2) / size
        radius = np.hypot(*np.meshgrid(self._coordinates, self._coordinates))
        self._pupil = ((0.5 - radius) * size + 0.5).clip(0, 1) * ((radius - _OBSTRUCTION / 2) * size + 0.5).clip(0, 1)
        self._pupil /= np.sqrt(np.sum(self._pupil**2)) * size * self._resolution
        frequency = np.hypot(*np.meshgrid(*[fft.fftfreq(size, 1 / size)] * 2))
        corrected = 0.25 + 0.75 / (1 + np.exp(2 * (_CONTROL_RADIUS - frequency).clip(-30)))
        self._polish = _normalised((1 + frequency**2) ** -0.6)
        self._turbulence = _normalised((4 + frequency**2) ** (-11 / 12) * corrected)
        self._to_image = self._transforms(shape, *center)
        self._static, self._drifting = self._screen(self._polish), self._screen(self._polish)
        self._log_seeing = np.asarray(self._random.normal())
        self._mean_halo = np.mean([self._intensity(self._screen(self._turbulence)) for _ in range(24)], axis=0)

    def psf(self, size: int = 49) -> Doubles:
        """The star off the coronagraph, as bright as it is in one frame."""
        return self.point_source(size // 2, size // 2, (size, size))

    def point_source(self, x: float, y: float, shape: tuple[int, int] | None = None) -> Doubles:
        """A copy of the star at (x, y) on the detector."""
        rows, columns = self._transforms(shape or self._shape, x, y)
        return np.asarray(self._conditions.star_photons * np.abs(rows @ self._pupil @ columns) ** 2)

    def companion(self, separation_px: float, position_angle_deg: float, angles_deg: Doubles) -> Doubles:
        """A copy of the star on the sky, averaged over the derotation angles that one exposure passes through."""
        turned = np.radians(position_angle_deg - np.atleast_1d(angles_deg))
        places = zip(
            self._center[0] - separation_px * np.sin(turned),
            self._center[1] + separation_px * np.cos(turned),
            strict=True,
        )
        return np.asarray(np.mean([self.point_source(x, y) for x, y in places], axis=0))

    def expose(self, sky: Doubles | float = 0.0) -> Doubles:
        """One sky-subtracted frame, with the light of `sky` added."""
        conditions = self._conditions
        photons = self.starlight() + sky + conditions.sky_photons
        noise = self._random.normal(0, conditions.read_noise, self._shape)
        return np.asarray(self._random.poisson(photons) + noise - conditions.sky_photons)

    def starlight(self) -> Doubles:
        """What the coronagraph leaves of the star in the next frame, without noise."""
        conditions = self._conditions
        self._drifting = _wander(self._drifting, self._screen(self._polish), conditions.drift_frames)
        self._log_seeing = _wander(self._log_seeing, self._random.normal(), 6.0)
        turbulence = conditions.turbulence_rad * np.exp(conditions.seeing_scatter * self._log_seeing) ** (5 / 6)
        aberrations = conditions.static_rad * self._static + conditions.drifting_rad * self._drifting
        # An exposure averages many turbulent screens: their mean halo, and a little that has not averaged out.
        instant = np.mean([self._intensity(self._screen(self._turbulence)) for _ in range(_HALO_SCREENS)], axis=0)
        halo = turbulence**2 * (0.9 * self._mean_halo + 0.1 * instant)
        return np.asarray(conditions.star_photons * (self._intensity(aberrations) + halo))

    def _intensity(self, phase: Doubles) -> Doubles:
        """An ideal coronagraph removes the flat part of the wave, and leaves the image of the small phase error."""
        flat = np.sum(self._pupil**2 * phase) / np.sum(self._pupil**2)
        rows, columns = self._to_image
        # Amplitude errors come with those of phase, and break the speckles' symmetry about the star.
        wave = self._pupil * (phase - flat + 0.5j * (phase.T - flat))
        return np.asarray(np.abs(rows @ wave @ columns) ** 2)

    def _screen(self, spectrum: Doubles) -> Doubles:
        return np.asarray(fft.ifft2(fft.fft2(self._random.normal(size=spectrum.shape)) * spectrum).real)

    def _transforms(
        self, shape: tuple[int, int], x: float, y: float
    ) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
        """The matrices that carry the pupil to the pixels, for a source at (x, y)."""
        rows, columns = (
            np.exp(-2j * np.pi * np.outer((np.arange(size) - at) / self._resolution, self._coordinates))
            for size, at in zip(shape, (y, x), strict=True)
        )
        return rows, columns.T


def _normalised(spectrum: Doubles) -> Doubles:
    return np.asarray(spectrum / np.sqrt(np.mean(spectrum**2)))


def _wander(state: Doubles | float, kick: Doubles | float, frames: float) -> Doubles:
    memory = np.exp(-1 / frames)
    return np.asarray(memory * state + np.sqrt(1 - memory**2) * kick)
