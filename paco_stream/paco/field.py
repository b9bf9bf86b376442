"""The sky as it turns over the detector."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from paco_stream.values import Doubles, Point

_SMEAR_STEP_PX = 0.5
_MOST_SMEAR_SAMPLES = 31
_MOST_ANGLES = 200


@dataclass(frozen=True)
class Field:
    """Where the star is, and each frame's derotation angle and its change during the exposure, in radians."""

    center: tuple[float, float]
    angles: Doubles
    smears: Doubles

    @cached_property
    def unwrapped(self) -> Doubles:
        return unwrap(self.angles)

    @property
    def rotation(self) -> float:
        return float(np.ptp(self.unwrapped))

    def polar(self, x: float, y: float) -> tuple[float, float]:
        return polar_about(self.center, x, y)

    def cartesian(self, separation: ArrayLike, position_angle: ArrayLike) -> Doubles:
        """[..., (x, y)]"""
        radius, angle = np.asarray(separation), np.asarray(position_angle)
        return np.stack([self.center[0] - radius * np.sin(angle), self.center[1] + radius * np.cos(angle)], axis=-1)

    def track(self, x: float, y: float) -> Doubles:
        """[frame, (x, y)]: where a map position lies on the detector at mid-exposure."""
        separation, position_angle = self.polar(x, y)
        return self.cartesian(separation, position_angle - self.angles)

    def arcs(self, x: float, y: float) -> Doubles:
        """[frame, sample, (x, y)]: where it lies at evenly spaced times during each exposure."""
        separation, position_angle = self.polar(x, y)
        samples = int(min(separation * np.abs(self.smears).max() / _SMEAR_STEP_PX + 1, _MOST_SMEAR_SAMPLES))
        during = self.smears[:, None] * ((np.arange(samples) + 0.5) / samples - 0.5)
        return self.cartesian(separation, position_angle - self.angles[:, None] - during)

    @cached_property
    def typical_smear(self) -> Doubles:
        """Evenly spaced angles across the smear of a typical frame."""
        return np.linspace(-4 / 9, 4 / 9, 9) * float(np.sqrt(np.mean(self.smears**2)))

    def turns(self, oversample: int = 1) -> Doubles:
        """The transforms from map to detector, as `kernels.derotation` takes them."""
        (x, y), cos, sin = self.center, np.cos(self.angles), np.sin(self.angles)
        return np.stack([x - cos * x - sin * y, y + sin * x - cos * y, cos / oversample, sin / oversample], axis=1)

    @cached_property
    def _differences(self) -> Doubles:
        angles = np.sort(self.unwrapped)
        angles = angles[np.linspace(0, len(angles) - 1, min(len(angles), _MOST_ANGLES)).round().astype(int)]
        return np.asarray(np.abs(angles[:, None] - angles)).ravel()

    @cached_property
    def _coarse_differences(self) -> tuple[Doubles, Doubles]:
        # Finer near zero, where the large separations need it.
        return _binned(self._differences, np.sqrt(self._differences / max(self.rotation, 1e-12)) * 96)

    def pair_angles(self, step: float) -> tuple[Doubles, Doubles]:
        """The signed angles between all pairs of frames, in bins of `step`, and the share of the pairs in each."""
        angles, shares = _binned(self._differences, self._differences / step)
        return np.concatenate([angles, -angles]), np.concatenate([shares, shares]) / 2

    def pair_distances(self, separation: ArrayLike) -> tuple[Doubles, Doubles]:
        """[..., bin]: how far apart a source is in two frames, and the share of all pairs of frames in each bin."""
        angles, shares = self._coarse_differences
        return 2 * np.asarray(separation, float)[..., None] * np.abs(np.sin(angles / 2)), shares

    def diversity(self, separation: ArrayLike, fwhm: float) -> Doubles:
        """The share of a source that survives subtracting the mean frame: 0 with no rotation, towards 1 with much."""
        distances, shares = self.pair_distances(separation)
        return np.asarray(1 - overlap(distances, fwhm) @ shares).clip(0)


def overlap(distances: Doubles, fwhm: float) -> Doubles:
    """Of a source with itself, moved by these distances."""
    return np.asarray(np.exp(-(distances**2) / (4 * (0.34 * fwhm) ** 2)))


def unwrap(angles: Doubles) -> Doubles:
    """Angles in any order, moved by whole turns so that they span the least."""
    on_circle = angles % (2 * np.pi)
    ordered = np.sort(on_circle)
    first = ordered[np.argmax(np.diff(ordered, prepend=ordered[-1] - 2 * np.pi))]
    return np.where(on_circle < first, on_circle + 2 * np.pi, on_circle)


def _binned(values: Doubles, place: Doubles) -> tuple[Doubles, Doubles]:
    bins = place.round().astype(int)
    counts = np.bincount(bins)
    filled = counts > 0
    return np.bincount(bins, values)[filled] / counts[filled], counts[filled] / len(values)


def polar_about(center: Point, x: float, y: float) -> tuple[float, float]:
    """Separation, and position angle in radians east of north."""
    dx, dy = x - center[0], y - center[1]
    return float(np.hypot(dx, dy)), float(np.arctan2(-dx, dy) % (2 * np.pi))


def outermost_ring(shape: tuple[int, int], center: Point, patch_radius: int) -> int:
    """The last that has a limit."""
    (height, width), (x, y) = shape, center
    return int(max(x, y, width - 1 - x, height - 1 - y)) - patch_radius - 1
