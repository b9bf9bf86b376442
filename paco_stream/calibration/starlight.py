"""Where the star roughly is in an image, and what it looks like."""

import math

import numpy as np
from scipy import ndimage

from paco_stream.calibration.bad_pixels import Level, pixel_noise, repaired, saturated, without_gaps
from paco_stream.calibration.resampling import binned, window
from paco_stream.values import Floats, Point

_NEXT_PEAK_SHARE, _RINGS_FWHM = 0.1, 3
_ELSEWHERE_FWHM = 1.5
_PSF_SIGMAS, _HALO_SIGMAS = 30, 3


def find_halo(image: Floats, fwhm: float) -> Point:
    """The middle of the brightest patch of light several FWHM across."""
    return _halo(image, fwhm)[0]


def find_peak(image: Floats, fwhm: float) -> Point:
    """The brightest point of the PSF's size."""
    row, column = np.unravel_index(np.argmax(_peaks(image, fwhm)), image.shape)
    return float(column), float(row)


def shows_star(raw: Floats, fwhm: float) -> bool:
    image = repaired(raw, fwhm)
    return _halo(image, fwhm)[1] > _HALO_SIGMAS * pixel_noise(image)


def halo_away_from(image: Floats, place: Point, fwhm: float) -> Point | None:
    """Where the star's halo is, if that is plainly not around this place."""
    found, height = _halo(image, fwhm)
    is_plain = math.dist(found, place) > _ELSEWHERE_FWHM * fwhm and height > _HALO_SIGMAS * pixel_noise(image)
    return found if is_plain and not is_lone_peak(image, find_peak(image, fwhm), fwhm) else None


def shows_psf(raw: Floats, fwhm: float) -> bool:
    """Whether the star is there, neither behind a coronagraph nor saturated."""
    image = repaired(raw, fwhm)
    x, y = peak = find_peak(image, fwhm)
    reach = round(8 * fwhm)
    box = window(raw, (round(x) - reach, round(y) - reach), (2 * reach + 1,) * 2)
    return is_lone_peak(image, peak, fwhm) and not saturated(box).any() and not is_hollow(image, peak, fwhm)


def is_lone_peak(image: Floats, peak: Point, fwhm: float) -> bool:
    """Whether it stands far above the noise and above all else beyond its first rings, as no speckle does."""
    peaks = _peaks(image, fwhm)
    rows, columns = np.ogrid[: len(image), : image.shape[1]]
    beyond = (columns - peak[0]) ** 2 + (rows - peak[1]) ** 2 > (_RINGS_FWHM * fwhm) ** 2
    height = peaks[round(peak[1]), round(peak[0])]
    return bool(
        height > _PSF_SIGMAS * Level.of(peaks).noise and peaks[beyond].max(initial=0) < _NEXT_PEAK_SHARE * height
    )


def is_hollow(image: Floats, peak: Point, fwhm: float) -> bool:
    """Some detectors read low where they saturate, and a vortex turns a star into a ring."""
    reach = round(3 * fwhm)
    box = np.nan_to_num(window(image, (round(peak[0]) - reach, round(peak[1]) - reach), (2 * reach + 1,) * 2))
    bright = box > (box.max() + np.median(box)) / 2
    return bool(ndimage.binary_fill_holes(bright).sum() > bright.sum())


def _peaks(image: Floats, fwhm: float) -> Floats:
    filled = without_gaps(image)
    # A median-like filter, since clusters of hot pixels outshine a faint star.
    narrow = ndimage.uniform_filter(ndimage.grey_opening(filled, size=(2, 2)), 3)
    return np.asarray(narrow - ndimage.uniform_filter(filled, 2 * round(6 * fwhm) + 1))


def _halo(image: Floats, fwhm: float) -> tuple[Point, float]:
    """Its place and its height."""
    factor = max(round(fwhm), 1)
    coarse = binned(without_gaps(image), factor)
    # An opening takes out all that is narrower than its window, and leaves gradients and the edges of the field.
    light = coarse - ndimage.grey_opening(ndimage.median_filter(coarse, 3), size=(25, 25))
    # The root keeps one bright speckle or field star from outweighing a halo.
    smooth = ndimage.gaussian_filter(np.sqrt((light - np.median(light)).clip(0)), 2.5)
    row, column = np.unravel_index(np.argmax(smooth), smooth.shape)
    islands, _ = ndimage.label(smooth >= 0.6 * smooth[row, column])
    y, x = ndimage.center_of_mass((smooth - 0.59 * smooth[row, column] + 1e-30) * (islands == islands[row, column]))
    return ((x + 0.5) * factor - 0.5, (y + 0.5) * factor - 0.5), float(smooth[row, column] ** 2)
