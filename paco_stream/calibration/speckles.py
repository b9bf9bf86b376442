"""Filters that bring out the speckles in a box around the star."""

import numpy as np
from scipy import ndimage

from paco_stream.calibration.bad_pixels import without_gaps
from paco_stream.values import Floats


def fine_structure(box: Floats, fwhm: float) -> Floats:
    """That of the PSF's size, and zero near pixels that are missing."""
    known, filled = np.isfinite(box), without_gaps(box)
    narrow, wide = (ndimage.gaussian_filter(filled, share * fwhm, truncate=3) for share in (0.25, 0.7))
    return np.asarray((narrow - wide) * (known.all() or ndimage.minimum_filter(known, 2 * round(fwhm) + 1)), np.float32)


def evened_out(fine: Floats, noise: float, fwhm: float) -> Floats:
    """So that all structure that is clear of the noise has the same say."""
    width = 2 * round(1.5 * fwhm) + 1
    power = ndimage.uniform_filter(ndimage.uniform_filter(fine.astype(float) ** 2, width), width).clip(0)
    return np.asarray(fine / np.sqrt(power + noise**2 + 1e-30), np.float32)


def taper(reach: int) -> Floats:
    """A round window that is flat in its middle."""
    radius = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) / reach
    return np.asarray(np.sin(np.pi / 2 * ((1 - radius) / 0.3).clip(0, 1)) ** 2, np.float32)
