"""The star's position to a fraction of a pixel: from satellite spots, or from the symmetry of its light."""

import numpy as np
import scipy  # It loads `signal`, which takes long, only for those who use it.
from scipy import ndimage, optimize

from paco_stream.calibration.bad_pixels import Level, pixel_noise
from paco_stream.calibration.resampling import Picture
from paco_stream.calibration.speckles import evened_out, fine_structure, taper
from paco_stream.paco.maxima import summit
from paco_stream.values import Doubles, Floats, Point

_SEARCH_FWHM = 8
_RADIUS_FACTORS = np.arange(0.9, 1.11, 0.02)
_SPOT_SIGMAS = 5
_MOST_SKEW_FWHM = 0.5
_LEAST_SYMMETRY = 0.35
_PAIRED_ERROR_FWHM, _UNPAIRED_ERROR_FWHM = 0.08, 0.2
_HOLE_REACH_FWHM, _CORE_REACH_FWHM = 10, 2


def spot_offsets(radius: float, direction_deg: float) -> Doubles:
    """[spot, (x, y)], in order around the star."""
    angles = np.radians(direction_deg + 90 * np.arange(4))
    return np.stack([radius * np.cos(angles), radius * np.sin(angles)], axis=1)


def centre_of_spots(picture: Picture, guess: Point, radius: float, direction_deg: float, fwhm: float) -> Point | None:
    """Where the lines between opposite spots cross, which their radial smear does not move. None without four spots."""
    search, origin = round(_SEARCH_FWHM * fwhm), np.rint(guess)
    reach = search + round(1.15 * radius + 4 * fwhm)
    box = np.nan_to_num(picture.around((origin[0], origin[1]), reach))
    sharp = ndimage.gaussian_filter(box, fwhm / 3) - ndimage.gaussian_filter(box, fwhm)
    patterns = [np.rint(spot_offsets(radius * factor, direction_deg)).astype(int) for factor in _RADIUS_FACTORS]
    near = slice(reach - search, reach + search + 1)
    # The faintest of the four decides, so that no bright speckle can stand in for them.
    scores = np.array(
        [np.min([np.roll(sharp, -at[::-1], (0, 1))[near, near] for at in each], axis=0) for each in patterns]
    )
    best, row, column = np.unravel_index(np.argmax(scores), scores.shape)
    middle = np.array([column, row]) + reach - search
    spots = np.array([_summit_near(sharp, middle + offset, fwhm) for offset in patterns[best]])
    distances = np.hypot(*(np.indices(sharp.shape)[::-1] - middle[:, None, None]))
    usual = 1.48 * np.median(np.abs(sharp[np.abs(distances - radius) < 2 * fwhm]))
    skew = np.hypot(*(spots[0] + spots[2] - spots[1] - spots[3])) / 2
    if not (scores[best, row, column] > _SPOT_SIGMAS * usual and skew < _MOST_SKEW_FWHM * fwhm):
        return None
    along = np.linalg.solve(np.transpose([spots[2] - spots[0], spots[1] - spots[3]]), spots[1] - spots[0])[0]
    x, y = spots[0] + along * (spots[2] - spots[0]) + origin - reach
    return float(x), float(y)


def centre_of_core(picture: Picture, guess: Point, fwhm: float) -> Point:
    """Saturated or not."""
    light = np.nan_to_num(picture.pixels).clip(0)
    return _most_even(np.sqrt(light), guess, _CORE_REACH_FWHM * max(fwhm, _width(light, guess)), fwhm)


def centre_of_halo(picture: Picture, guess: Point, fwhm: float) -> tuple[Point, float]:
    """And of the coronagraph's hole, if it has one. The error that comes with it is large without speckle pairs."""
    noise = Level.of(picture.pixels).noise + 1e-30
    rough = _most_even(
        np.arcsinh(np.nan_to_num(picture.pixels).clip(0) / (3 * noise)), guess, _HOLE_REACH_FWHM * fwhm, fwhm
    )
    paired = _between_speckle_pairs(picture, rough, fwhm)
    return (paired, _PAIRED_ERROR_FWHM * fwhm) if paired else (rough, _UNPAIRED_ERROR_FWHM * fwhm)


def _most_even(image: Floats, guess: Point, reach: float, fwhm: float) -> Point:
    """The centre of the circles along which the image varies least."""
    smooth, angles = ndimage.gaussian_filter(image, 0.7), np.linspace(0, 2 * np.pi, 48, endpoint=False)
    radii = np.linspace(0, reach, 40)[1:]
    circles = radii[:, None] * np.array([np.sin(angles), np.cos(angles)])[:, None]

    def around(center: Doubles) -> Doubles:
        return np.asarray(ndimage.map_coordinates(smooth, circles + center[::-1, None, None], order=1, mode="nearest"))

    def unevenness(center: Doubles) -> float:
        """The share of the variance that lies around the circles, and not between them."""
        values = around(center)
        return float(values.var(axis=1).mean() / (values.var() + 1e-30))

    steps = np.arange(-8, 9) * fwhm / 2
    start = min((np.array(guess) + np.array([x, y]) for x in steps for y in steps), key=unevenness)
    floor = 1e-4 * around(start).var() + 1e-30

    def unlikelihood(center: Doubles) -> float:
        """Each circle has a variance of its own, so that those in a smooth hole count far more than speckled ones."""
        return float(np.sqrt(radii) @ np.log(around(center).var(axis=1) + floor))

    options = {"xatol": 0.005, "fatol": np.inf, "initial_simplex": start + np.array([(0, 0), (1, 0), (0, 1)])}
    x, y = optimize.minimize(unlikelihood, start, method="Nelder-Mead", options=options).x
    return float(x), float(y)


def _between_speckle_pairs(picture: Picture, guess: Point, fwhm: float) -> Point | None:
    """Errors of phase put speckles in pairs about the star, which pin it down better than a hole does."""
    reach, near = round(_HOLE_REACH_FWHM * fwhm), round(fwhm)
    box = picture.around(guess, reach)
    pattern = evened_out(fine_structure(box, fwhm), 3 * pixel_noise(box) / fwhm, fwhm) * taper(reach)
    folded = scipy.signal.fftconvolve(pattern, pattern)[
        2 * reach - near : 2 * reach + near + 1, 2 * reach - near : 2 * reach + near + 1
    ]
    row, column = np.unravel_index(np.argmax(folded), folded.shape)
    x, y, top = summit(folded, int(row), int(column))
    if top < _LEAST_SYMMETRY * np.sum(pattern**2):
        return None
    return guess[0] + (x - near) / 2, guess[1] + (y - near) / 2


def _summit_near(image: Floats, place: np.ndarray, fwhm: float) -> Point:
    reach = round(fwhm)
    left, bottom = place - reach
    part = image[bottom : bottom + 2 * reach + 1, left : left + 2 * reach + 1]
    row, column = np.unravel_index(np.argmax(part), part.shape)
    spline = ndimage.spline_filter(part.astype(float), 5, mode="mirror")
    start = np.array([row, column], float)
    best = optimize.minimize(
        lambda at: -ndimage.map_coordinates(spline, at[:, None], order=5, prefilter=False, mode="mirror")[0],
        start,
        method="Nelder-Mead",
        options={"xatol": 0.002, "fatol": np.inf, "initial_simplex": start + np.array([(0, 0), (0.5, 0), (0, 0.5)])},
    )
    return float(left + best.x[1]), float(bottom + best.x[0])


def _width(light: Floats, at: Point) -> float:
    """Of the bright patch at a position, at half of the image's peak."""
    islands, _ = ndimage.label(ndimage.binary_fill_holes(light > light.max() / 2))
    island = islands[round(at[1]), round(at[0])]
    return float(2 * np.sqrt(np.sum(islands == island) / np.pi)) if island else 0.0
