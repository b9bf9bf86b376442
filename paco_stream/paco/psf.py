"""The off-axis PSF: centred, measured, and drawn at any fraction of a pixel."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from paco_stream.errors import InputError
from paco_stream.paco.kernels.stamps import draw_stamps
from paco_stream.paco.kernels.vectors import aligned_zeros
from paco_stream.values import Doubles, Floats, Integers

_FWHM_RANGE = (1.5, 24.0)
_REACH_FWHM = 10
_PHASES = 16
_LEAST_PEAK_SNR = 10
# A PSF this near a pixel's centre was centred by its maker, and is used as it is.
_CENTRED_PX = 0.05
# A tenth of a sound core is this near its peak, and a third of one that is cut off at 80%.
_TOP, _MOST_AT_TOP = 0.93, 0.3


@dataclass(frozen=True)
class Stamps:
    """A source as each frame shows it: images[t] has its first pixel at corners[t] = (x, y)."""

    images: Floats
    corners: Integers


class Psf:
    """An odd square `image` with its peak, of 1, in the middle. `peak` is that peak in the frames' units."""

    def __init__(self, data: ArrayLike) -> None:
        """Takes an image, a stack or a list of images, of any size and centring. Raises InputError without a star."""
        centred = [_centred(plane) for plane in _planes(data)]
        reach = min(len(plane) for plane in centred) // 2
        image = np.mean([_crop(plane, reach) for plane in centred], axis=0)
        self.peak = float(image[reach, reach])
        self.image: Doubles = image / self.peak
        self.reach = reach
        self.fwhm = _width_at_half_maximum(self.image)
        if not _FWHM_RANGE[0] <= self.fwhm <= _FWHM_RANGE[1]:
            raise InputError(f"the PSF's FWHM is {self.fwhm:.1f} px; it must lie in {_FWHM_RANGE}")

    def patches(self, offsets: Integers, shifts: ArrayLike = (0.0,)) -> Doubles:
        """[shift in y, shift in x, pixel]: the PSF on a patch, moved from the patch's centre."""
        radius = int(offsets.max())
        moved = _moved(self.image, np.asarray(shifts, float), radius)
        return moved[..., offsets[:, 0] + radius, offsets[:, 1] + radius]

    def stamps(self, positions: Doubles, reach: int, around: Doubles | None = None) -> Stamps:
        """The PSF averaged over positions[t, :, (x, y)], within `reach` of around[t], by default their middle."""
        corners = np.rint(positions.mean(axis=1) if around is None else around).astype(np.int64) - reach
        images = aligned_zeros(len(positions), 2 * reach + 1, 2 * reach + 1)
        draw_stamps(self._shifted, np.ascontiguousarray(positions), corners, images)
        return Stamps(images, corners)

    def scaled(self, factor: float) -> "Psf":
        """The same pattern, `factor` times wider and with the same sum of squares."""
        matrix = _resampler(len(self.image), self.reach + np.arange(-self.reach, self.reach + 1) / factor)
        twin = copy.copy(self)
        twin.image, twin.fwhm = matrix @ self.image @ matrix.T / factor, self.fwhm * factor
        vars(twin).pop("_shifted", None)
        return twin

    @cached_property
    def _shifted(self) -> Floats:
        moved = _moved(self.image, np.linspace(0, 1, _PHASES + 1), self.reach + 1)
        return np.append(moved, np.zeros_like(moved[:1]), axis=0).astype(np.float32, order="C")


def airy_pattern(fwhm: float) -> Doubles:
    """The PSF of a clear round pupil, for use while no measured one exists."""
    from scipy.special import j1

    reach = int(4 * fwhm)
    phase = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) * np.pi * 1.029 / fwhm + 1e-9
    return np.asarray((2 * j1(phase) / phase) ** 2)


def around_circles(image: Doubles, radii: Doubles) -> Doubles:
    """[radius, angle]: an odd square image, sampled on circles about its middle."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    points = len(image) // 2 + radii[:, None] * np.array([np.sin(angles), np.cos(angles)])[:, None]
    return np.asarray(ndimage.map_coordinates(image, points, order=3))


def _planes(data: ArrayLike) -> list[Doubles]:
    if isinstance(data, list) and data and np.ndim(data[0]) == 2:
        return [plane for image in data for plane in _planes(image)]
    stack = np.asarray(data, float)
    if stack.ndim < 2 or min(stack.shape[-2:]) < 5 or stack.size == 0:
        raise InputError(f"the PSF must be an image of at least 5 × 5 pixels, or a stack, not shape {stack.shape}")
    return list(stack.reshape(-1, *stack.shape[-2:]))


def _resampler(size: int, at: Doubles) -> Doubles:
    """The matrix that interpolates `size` samples, with zeros beyond them, by a quintic spline."""
    knots = np.arange(-4, size + 4)
    spline = make_interp_spline(knots, np.eye(size + 8)[:, 4:-4], k=5)
    return np.asarray(spline(np.clip(at, knots[0], knots[-1])))


def _moved(image: Doubles, shifts: Doubles, reach: int) -> Doubles:
    """[shift in y, shift in x, y, x]: the middle of an odd square image, moved by each pair of shifts."""
    matrices = _resampler(len(image), len(image) // 2 + np.arange(-reach, reach + 1) - shifts[:, None])
    return (matrices @ image)[:, None] @ matrices.transpose(0, 2, 1)[None]


def _crop(image: Doubles, reach: int) -> Doubles:
    cut = len(image) // 2 - reach
    return image[cut : len(image) - cut, cut : len(image) - cut]


def _centred(plane: Doubles) -> Doubles:
    missing = ~np.isfinite(plane)
    plane = np.where(missing, 0.0, plane)
    # The median hides hot pixels from the search; the peak itself is never filtered.
    smooth = ndimage.median_filter(plane, 3, mode="nearest")
    y, x = (int(index) for index in np.unravel_index(np.argmax(ndimage.uniform_filter(smooth, 3)), plane.shape))
    if not smooth[y, x] - np.median(plane) > _LEAST_PEAK_SNR * np.median(np.abs(plane - smooth)):
        raise InputError("the PSF shows no star: it has no peak that stands out")
    islands, _ = ndimage.label(np.maximum(smooth, plane) > smooth[y, x] / 2)
    core = islands == islands[y, x]
    if (missing & ndimage.binary_dilation(core)).any():
        raise InputError("the PSF has NaN or infinite pixels in its core")
    if np.sum(plane[core] > _TOP * plane[core].max()) > max(_MOST_AT_TOP * core.sum(), 4):
        raise InputError("the PSF has a flat top: it is saturated or badly trailed, and gives no flux")
    width = 2 * np.sqrt(core.sum() / np.pi)
    centre_x, centre_y = _centroid(plane, x, y, max(width, 2.0) / 2.355)
    if np.hypot(centre_x - round(centre_x), centre_y - round(centre_y)) < _CENTRED_PX:
        centre_x, centre_y = round(centre_x), round(centre_y)
    height, length = plane.shape
    room = (centre_x, centre_y, length - 1 - centre_x, height - 1 - centre_y)
    if min(room) < width / 2:
        raise InputError("the PSF's core is cut by the edge of its image")
    reach = int(np.ceil(min(max(room), _REACH_FWHM * width)))
    span = np.arange(-reach, reach + 1, dtype=np.float64)
    return _resampler(height, centre_y + span) @ plane @ _resampler(length, centre_x + span).T


def _centroid(plane: Doubles, x: float, y: float, sigma: float) -> tuple[float, float]:
    """The centroid under a Gaussian window that follows it, so that wings and noise have no say."""
    rows, columns = np.arange(plane.shape[0]), np.arange(plane.shape[1])
    for _ in range(40):
        along, across = np.exp(-0.5 * ((columns - x) / sigma) ** 2), np.exp(-0.5 * ((rows - y) / sigma) ** 2)
        total = across @ plane @ along
        if not total > 0:
            raise InputError("the PSF shows no star: its peak is not positive")
        x, y = float(across @ plane @ (along * columns) / total), float((across * rows) @ plane @ along / total)
    return x, y


def _width_at_half_maximum(image: Doubles) -> float:
    radii = np.arange(0, min(len(image) // 2, _FWHM_RANGE[1]), 0.05)
    profile = around_circles(image, radii).mean(axis=1)
    below = np.flatnonzero(profile < 0.5)
    if len(below) == 0:
        raise InputError("the PSF never falls to half of its peak: subtract its background, or give a larger image")
    pair = [below[0], below[0] - 1]
    return 2 * float(np.interp(0.5, profile[pair], radii[pair]))
