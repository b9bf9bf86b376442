"""Cuts the star out of a frame that shows it off the coronagraph."""

import numpy as np

from paco_stream.calibration.bad_pixels import saturated
from paco_stream.calibration.resampling import Picture, window
from paco_stream.calibration.starlight import find_peak, is_hollow
from paco_stream.errors import InputError
from paco_stream.values import Doubles, Floats, Point

_REACH_FWHM = 10


def saturated_around(raw: Floats, star: Point, reach: int) -> np.ndarray:
    """The (rows, columns) of the saturated pixels near the star."""
    corner = round(star[0]) - reach, round(star[1]) - reach
    rows, columns = np.nonzero(saturated(window(raw, corner, (2 * reach + 1,) * 2)))
    return np.array([rows + corner[1], columns + corner[0]])


def cut_out_psf(raw: Floats, picture: Picture, fwhm: float, stretch_y: float) -> Doubles:
    """With its background at zero. Raises InputError if it is saturated."""
    peak, reach = find_peak(picture.pixels, fwhm), round(_REACH_FWHM * fwhm)
    plateau = saturated_around(raw, peak, reach)
    if np.any(np.hypot(*(plateau - np.array(peak)[::-1, None])) < 3 * fwhm) or is_hollow(picture.pixels, peak, fwhm):
        raise InputError("the PSF is saturated")
    wider = picture.around(peak, round(1.5 * reach), stretch_y).astype(float)
    rim = np.hypot(*(np.indices(wider.shape) - len(wider) // 2)) > 1.2 * reach
    cut = len(wider) // 2 - reach
    sky = wider[rim & np.isfinite(wider)]
    return np.asarray(wider[cut:-cut, cut:-cut] - (np.median(sky) if len(sky) else 0))
