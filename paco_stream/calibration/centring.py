"""The star's position to a fraction of a pixel: from satellite spots, or from the symmetry of its light."""

import numpy as np
from scipy import ndimage, optimize, signal

from paco_stream.calibration.bad_pixels import Level, pixel_noise
from paco_stream.calibration.resampling import Picture
from paco_stream.paco.maxima import summit
from paco_stream.values import Doubles, Floats, Point

_SEARCH_FWHM = 8
_RADIUS_FACTORS = np.arange(0.9, 1.11, 0.02)
_SPOT_SIGMAS = 5
_MOST_SKEW_FWHM = 0.5
_LEAST_SYMMETRY = 0.35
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


def centre_of_symmetry(picture: Picture, guess: Point, fwhm: float, *, core: bool) -> Point:
    """Of the star's core, saturated or not, or else of the coronagraph's hole and the halo around it."""
    noise = Level.of(picture.pixels).noise + 1e-30
    light = np.nan_to_num(picture.pixels).clip(0)
    shape = np.sqrt(light) if core else np.arcsinh(light / (3 * noise))
    shape = ndimage.gaussian_filter(shape, 0.7)
    reach = _CORE_REACH_FWHM * max(fwhm, _width(light, guess)) if core else _HOLE_REACH_FWHM * fwhm
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circles = np.linspace(0, reach, 40)[1:, None] * np.array([np.sin(angles), np.cos(angles)])[:, None]

    def unevenness(center: Doubles) -> float:
        """The share of the variance that lies around the circles, and not between them."""
        values = ndimage.map_coordinates(shape, circles + center[::-1, None, None], order=1, mode="nearest")
        return float(values.var(axis=1).mean() / (values.var() + 1e-30))

    steps = np.arange(-8, 9) * fwhm / 2
    start = min((np.array(guess) + np.array([x, y]) for x in steps for y in steps), key=unevenness)
    options = {"xatol": 0.005, "fatol": 1.0, "initial_simplex": start + np.array([(0, 0), (1, 0), (0, 1)])}
    x, y = optimize.minimize(unevenness, start, method="Nelder-Mead", options=options).x
    return (float(x), float(y)) if core else _between_speckle_pairs(picture, (float(x), float(y)), fwhm)


def speckles_of(box: Floats, fwhm: float) -> Floats:
    """The structure of the PSF's size, evened out so that all of it that is clear of the noise has the same say."""
    known, level = np.isfinite(box), Level.of(box)
    filled = np.where(known, box, np.float32(level.base))
    fine = ndimage.gaussian_filter(filled, fwhm / 4, truncate=3) - ndimage.gaussian_filter(
        filled, 0.7 * fwhm, truncate=3
    )
    if not known.all():
        fine *= ndimage.minimum_filter(known, 2 * round(fwhm) + 1)
    width = 2 * round(1.5 * fwhm) + 1
    power = ndimage.uniform_filter(ndimage.uniform_filter(fine.astype(float) ** 2, width), width).clip(0)
    # The filter above passes about 1 / FWHM of the noise.
    return np.asarray(fine / np.sqrt(power + (3 * pixel_noise(filled) / fwhm) ** 2 + 1e-30), np.float32)


def taper(reach: int) -> Floats:
    """A round window that is flat in its middle."""
    radius = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) / reach
    return np.asarray(np.sin(np.pi / 2 * ((1 - radius) / 0.3).clip(0, 1)) ** 2, np.float32)


def _between_speckle_pairs(picture: Picture, guess: Point, fwhm: float) -> Point:
    """Errors of phase put speckles in pairs about the star, which pin it down better than a hole does."""
    reach, near = round(_HOLE_REACH_FWHM * fwhm), round(fwhm)
    pattern = speckles_of(picture.around(guess, reach), fwhm) * taper(reach)
    folded = signal.fftconvolve(pattern, pattern)[
        2 * reach - near : 2 * reach + near + 1, 2 * reach - near : 2 * reach + near + 1
    ]
    row, column = np.unravel_index(np.argmax(folded), folded.shape)
    x, y, top = summit(folded, int(row), int(column))
    if top < _LEAST_SYMMETRY * np.sum(pattern**2):
        return guess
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
