"""Finds pixels that cannot be showing light, and fills them in."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.special import j1

from paco_stream.paco.kernels.detector import find_outliers
from paco_stream.paco.kernels.threads import in_parallel, spans
from paco_stream.values import Floats, Mask

_SIGMAS = 5.0
_DARKEST_SHARE, _BRIGHTEST_SHARE = 0.95, 0.75
_PEELS = 6
_NEIGHBOURS = np.array([(dy, dx) for dy in range(-2, 3) for dx in range(-2, 3) if dy or dx])
_LEAST_NEIGHBOURS = 8
# Less would follow speckles more closely, and make a prediction noisier than a good pixel.
_NOISE_SHARE = 2e-3
_ROWS = 64


@dataclass(frozen=True)
class Level:
    """An image's typical value, and its scatter from one pixel to the next."""

    base: float
    noise: float

    @classmethod
    def of(cls, image: Floats) -> "Level":
        step = max(1, round(np.sqrt(image.size) / 150))
        values, beside = image[::step, :-1:step].ravel(), image[::step, 1::step].ravel()
        known = np.isfinite(values) & np.isfinite(beside) & (values != beside)
        if not known.any():
            return cls(float(np.nan_to_num(image.flat[image.size // 2])), 0.0)
        return cls(float(np.median(values[known])), 1.048 * float(np.median(np.abs(values[known] - beside[known]))))


def without_gaps(image: Floats) -> Floats:
    """With its typical value where pixels are missing."""
    return np.where(np.isfinite(image), image, np.float32(Level.of(image).base))


def pixel_noise(image: np.ndarray) -> float:
    """From third differences, which hardly see speckles."""
    return Level.of(np.diff(image, 2, axis=1)).noise / 10**0.5


def outliers(image: Floats, fwhm: float) -> Mask:
    """The pixels that are NaN, or too sharp for a pattern of that width. A cluster is peeled from its corners."""
    level, left = Level.of(image), image.copy()
    # These allow for more than a PSF's peak exceeds the pixels 1 and 3 away by.
    shares = _DARKEST_SHARE, max(_BRIGHTEST_SHARE, 1.5 * (2 ** (6 / fwhm**2) - 1)), min(2 ** (1 + 50 / fwhm**2), 100)
    rows = spans(0, len(image), _ROWS)
    for _ in range(_PEELS):
        new = np.zeros(image.shape, bool)
        in_parallel(
            lambda span, new=new: find_outliers(left, level.base, _SIGMAS * level.noise, shares, new, *span),  # type: ignore[misc]
            rows,
        )
        rows = [span for span in rows if new[max(span[0] - 1, 0) : span[1] + 1].any()]
        left[new] = np.nan
    return np.asarray(~np.isfinite(left))


class Filler:
    """Predicts each bad pixel from the good ones within two pixels, as a pattern of this FWHM would have it (kriging).

    Speckles are hundreds of times brighter than the noise, so a cruder guess would show once the star is dithered.
    """

    def __init__(self, bad: Mask, fwhm: float) -> None:
        rows, columns = np.divmod(np.flatnonzero(bad), bad.shape[1])
        good = np.pad(~bad, 2)[rows[:, None] + _NEIGHBOURS[:, 0] + 2, columns[:, None] + _NEIGHBOURS[:, 1] + 2]
        enough = good.sum(axis=1) >= _LEAST_NEIGHBOURS
        places = rows * bad.shape[1] + columns
        self._filled, self._lost, good = places[enough], places[~enough], good[enough]
        _, examples, pattern = np.unique(good @ (1 << np.arange(good.shape[1])), return_index=True, return_inverse=True)
        weights = _weights(good[examples], fwhm)[pattern][good]
        sources = (self._filled[:, None] + _NEIGHBOURS @ (bad.shape[1], 1))[good]
        starts = np.append(0, np.cumsum(good.sum(axis=1)))
        self._matrix = sparse.csr_array((weights, sources, starts), shape=(len(good), bad.size))

    def fill(self, image: Floats) -> Floats:
        """Changes a C-ordered image in place. A pixel with too few good neighbours becomes NaN."""
        flat = image.reshape(-1)
        flat[self._filled], flat[self._lost] = self._matrix @ flat, np.nan
        return image


def repaired(image: Floats, fwhm: float) -> Floats:
    return Filler(outliers(image, fwhm), fwhm).fill(np.array(image, np.float32, order="C"))


def saturated(box: Floats) -> Mask:
    """The plateau of a saturated star in raw pixels, and any hole that it encloses."""
    # A hot pixel may read as high as a saturated one, but has no such neighbours.
    solid = ndimage.grey_opening(np.nan_to_num(box, nan=-np.inf), size=(2, 2))
    known = solid[np.isfinite(solid)]
    top, base = (float(known.max()), float(np.median(known))) if known.size else (0, 0)
    if not top > base:
        return np.zeros(box.shape, bool)
    islands, _ = ndimage.label(solid >= top - (top - base) / 2)
    plateau = np.maximum(np.abs(box - top), top - solid) <= 0.04 * (top - base)
    # The top of a peak that is merely wide is a far smaller part of it.
    is_flat = plateau.sum() >= max(6, 0.25 * np.isin(islands, islands[plateau]).sum())
    return np.asarray(ndimage.binary_fill_holes(plateau) & is_flat)


def _weights(good: Mask, fwhm: float) -> Floats:
    """[pattern, neighbour]. They sum to 1."""
    points = np.vstack([_NEIGHBOURS, (0, 0)])
    phase = 3.233 / fwhm * np.linalg.norm(points[:, None] - points, axis=2) + 1e-9
    # Speckles are correlated as the PSF is shaped.
    covariance, count = (2 * j1(phase) / phase) ** 2, len(_NEIGHBOURS)
    system = np.zeros((len(good), count + 1, count + 1))
    system[:, :-1, :-1] = covariance[:-1, :-1] * good[:, None] * good[..., None] + _NOISE_SHARE * np.eye(count)
    system[:, -1, :-1] = system[:, :-1, -1] = good
    wanted = np.concatenate([covariance[-1, :-1] * good, np.ones((len(good), 1))], axis=1)
    return np.linalg.solve(system, wanted[..., None])[:, :-1, 0].astype(np.float32)
