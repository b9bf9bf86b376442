"""What one source does to a map that is linear in the frames: a peak, and a negative trail along its arc."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from paco_stream.paco.field import Field
from paco_stream.paco.images import overlap_slices
from paco_stream.paco.kernels.stamps import draw_profiles
from paco_stream.paco.psf import Psf, around_circles
from paco_stream.values import Doubles, Floats, Integers

_STEP_PX = 0.25
_REACH_FWHM = 12
# Diffraction rings fall off as the cube of the distance, whether or not the PSF's image reaches them.
_WING_AT_ONE_FWHM = 0.04
_POSITION_SLACK_FWHM = 0.2
# Bilinear derotation blurs by a variance of 1/6 px² along each axis.
_DEROTATION_BLUR = (1 / 12, 5 / 6, 1 / 12)


class Response:
    """The response of the bright-source filter. Its envelope also bounds how far a source disturbs PACO."""

    def __init__(self, psf: Psf, offsets: Integers, weights: Floats) -> None:
        radius = int(offsets.max())
        kernel = np.zeros((2 * radius + 1,) * 2)
        kernel[tuple((offsets + radius).T)] = weights
        image = ndimage.correlate(np.pad(psf.image, radius + 2), kernel, mode="constant")
        for axis in (0, 1):
            image = ndimage.correlate1d(image, _DEROTATION_BLUR, axis)
        self._fwhm = psf.fwhm
        self._distances = np.arange(0, _REACH_FWHM * psf.fwhm, _STEP_PX)
        circles = around_circles(image, self._distances)
        self.gain = float(circles[0, 0])
        self._profile = circles.mean(axis=1) / self.gain
        highest_beyond = np.maximum.accumulate(np.abs(circles).max(axis=1)[::-1])[::-1] / self.gain
        slack = np.interp(self._distances - _POSITION_SLACK_FWHM * psf.fwhm, self._distances, highest_beyond)
        self._envelope = np.maximum(slack, _WING_AT_ONE_FWHM / np.maximum(self._distances / psf.fwhm, 1) ** 3)

    def peak(self, field: Field, separation: ArrayLike) -> Doubles:
        """The map's value, per frame, on a source of unit amplitude."""
        distances, shares = field.pair_distances(separation)
        smeared = np.abs(np.multiply.outer(np.asarray(separation, float), field.typical_smear))
        core, trail = (np.interp(at, self._distances, self._profile, right=0) for at in (smeared, distances))
        return np.asarray(self.gain * (core.mean(axis=-1) - trail @ shares))

    def draw(
        self, field: Field, shape: tuple[int, ...], x: float, y: float, faintest: float, envelope: tuple[float, float]
    ) -> tuple[tuple[slice, slice], Floats, Floats]:
        """The part of the map that a unit source touches, its response there, and its envelope, whose peak is 1.

        Wings below `faintest` times the peak are left out. `envelope` weighs the source's core and its trail.
        """
        separation, position_angle = field.polar(x, y)
        angles, shares = field.pair_angles(0.3 * self._fwhm / max(separation, 1))
        positions = field.cartesian(separation, position_angle + np.append(field.typical_smear, angles))
        length = max(int(np.count_nonzero(self._envelope > faintest)), int(2 * self._fwhm / _STEP_PX))
        reach = length * _STEP_PX
        corner = np.floor(positions.min(axis=0) - reach).clip(0).astype(int)
        size = np.ceil(positions.max(axis=0) + reach).astype(int) - corner + 1
        there, _ = overlap_slices(shape, (size[1], size[0]), corner)
        out = np.zeros((2, there[0].stop - there[0].start, there[1].stop - there[1].start), np.float32)
        core = np.full(len(field.typical_smear), 1 / len(field.typical_smear))
        weights = np.array([np.append(core, -shares) * self.gain, np.append(envelope[0] * core, envelope[1] * shares)])
        profiles = np.array([self._profile[:length], self._envelope[:length]])
        draw_profiles(profiles, _STEP_PX, positions - corner, weights, out)
        return there, out[0], out[1]
