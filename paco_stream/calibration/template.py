"""The pattern of starlight around the star, and where it lies in a frame."""

import numpy as np
import scipy  # It loads `signal`, which takes long, only for those who use it.
from scipy import ndimage

from paco_stream.calibration.bad_pixels import pixel_noise
from paco_stream.calibration.resampling import Picture
from paco_stream.calibration.speckles import evened_out, fine_structure, taper
from paco_stream.paco.images import medians_by_label
from paco_stream.values import Doubles, Floats

_REACH_FWHM, _SEARCH_FWHM = 12, 4
_LEAST_MATCH, _USUAL_MATCH_SHARE = 0.35, 0.85
_RENEWAL = 0.08
_ODD_SIGMAS = 4.0
# No ring of a real PSF or hole is steadier than this share of itself.
_UNSTEADY = 0.05


class Template:
    """Each ring counts by the inverse of its speckles' variance. Whatever stands far out of its ring does not count.

    That keeps out companions, which turn with the sky and would drag the star along. Only the speckles are renewed as
    they change: the round part stays as it was, and holds the template to the star.
    """

    def __init__(self, sightings: list[tuple[Picture, Doubles]], fwhm: float) -> None:
        self._fwhm, self._reach, self._search = fwhm, round(_REACH_FWHM * fwhm), round(_SEARCH_FWHM * fwhm)
        self._outer = self._reach + self._search + round(2 * fwhm)
        inner = slice(self._outer - self._reach, self._outer + self._reach + 1)
        boxes = [picture.around((at[0], at[1]), self._outer) for picture, at in sightings]
        self._pattern = np.median([fine_structure(box, fwhm)[inner, inner] for box in boxes], axis=0)
        self._radius = np.hypot(*(np.indices(self._pattern.shape) - self._reach))
        self._round = self._by_ring(self._pattern, 1.0)
        # The filter passes about 1 / FWHM of the noise.
        self._noise = float(np.median([pixel_noise(box) for box in boxes])) / fwhm + 1e-30
        scatter = 1.48 * self._by_ring(np.abs(self._pattern - self._round), fwhm / 2)
        self._sigma = np.maximum(
            np.hypot(scatter, _UNSTEADY * ndimage.maximum_filter(np.abs(self._round), round(fwhm))), self._noise
        )
        self._weights = (taper(self._reach) * (self._noise / self._sigma) ** 2).astype(np.float32)
        self._usual_match = 1.0

    def register(self, picture: Picture, guess: Doubles, *, learn: bool = False) -> Doubles | None:
        """Where the template's middle lies, if the frame shows its pattern within a few FWHM of the guess."""
        origin, middle = np.rint(guess), np.full(2, float(self._outer))
        fine = Picture(fine_structure(picture.around((origin[0], origin[1]), self._outer), self._fwhm))
        match, place, seen = self._fit(fine, middle + guess - origin)
        if match < _USUAL_MATCH_SHARE * self._usual_match:
            match, place, seen = max(
                (match, place, seen), self._fit(fine, self._best_whole_shift(fine)), key=lambda fit: fit[0]
            )
        if match < _LEAST_MATCH:
            return None
        if learn:
            self._usual_match += 0.2 * (match - self._usual_match)
            change, ring = seen - self._pattern, self._radius.round().astype(np.intp)
            change -= (np.bincount(ring.ravel(), change.ravel()) / np.bincount(ring.ravel()).clip(1))[ring]
            self._pattern = self._pattern + np.float32(_RENEWAL * match) * change
        return np.asarray(origin + place - middle)

    def _fit(self, fine: Picture, place: Doubles) -> tuple[float, Doubles, Floats]:
        """Gauss-Newton steps. Returns the correlation, the place, and the frame there at the template's scale."""
        slope_y, slope_x = np.gradient(self._pattern)
        terms, odd = np.array([self._pattern, slope_x, slope_y]).reshape(3, -1), self._is_odd(self._pattern)
        scale, weights = 1.0, self._weights * ~odd
        for count in range(8):
            seen = np.nan_to_num(fine.around((place[0], place[1]), self._reach))
            if count == 1:
                # From here on the frame is about in place, and its own companions can be told.
                weights = self._weights * ~(odd | self._is_odd(seen / np.float32(scale)))
            weighted = (terms * weights.ravel()).astype(float)
            scale, *moved = np.linalg.lstsq(weighted @ terms.T, weighted @ seen.ravel())[0]
            if not scale > 0:
                return 0.0, place, seen
            place = place - (step := (np.array(moved) / scale).clip(-1, 1))
            if count > 1 and np.abs(step).max() < 0.01:
                break
        power = (weighted[0] @ terms[0]) * np.sum(weights * seen.astype(float) ** 2)
        return float(weighted[0] @ seen.ravel() / np.sqrt(power)), place, seen / np.float32(scale)

    def _is_odd(self, image: Floats) -> np.ndarray:
        rest = np.abs(image - self._round) / self._sigma
        # A frame that is noisy or out of place is odd everywhere, which says nothing.
        limit = _ODD_SIGMAS * max(1.48 * float(np.median(rest[::2, ::2])), 1)
        beyond_core = self._radius > 2 * self._fwhm
        return np.asarray(
            ndimage.maximum_filter((rest > limit) & beyond_core, 2 * round(1.5 * self._fwhm) + 1) & beyond_core
        )

    def _best_whole_shift(self, fine: Picture) -> Doubles:
        frame, own = (evened_out(each, 3 * self._noise, self._fwhm) for each in (fine.pixels, self._pattern))
        correlation = scipy.signal.fftconvolve(
            frame, (own * taper(self._reach) * ~self._is_odd(self._pattern))[::-1, ::-1], "valid"
        )
        cut = len(correlation) // 2 - self._search
        row, column = np.unravel_index(np.argmax(correlation[cut:-cut, cut:-cut]), (2 * self._search + 1,) * 2)
        return np.asarray(np.array([column, row], float) - self._search + self._outer)

    def _by_ring(self, image: Floats, width: float) -> Floats:
        """The median in each ring of that width, painted back smoothly."""
        ring = (self._radius / width).round().astype(np.intp).ravel()
        counts = np.bincount(ring)
        filled = counts > 0
        medians = medians_by_label(image.ravel(), ring)[filled]
        places = np.bincount(ring, self._radius.ravel())[filled] / counts[filled]
        return np.asarray(np.interp(self._radius, places, medians), np.float32)
