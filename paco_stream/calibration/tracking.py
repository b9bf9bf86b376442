"""Follows the star from frame to frame by its speckles."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from paco_stream.calibration.centring import centre_of_symmetry, speckles_of, taper
from paco_stream.calibration.resampling import Picture
from paco_stream.calibration.starlight import find_halo, find_peak, is_lone_peak
from paco_stream.values import Doubles, Floats, Point

_REACH_FWHM, _SEARCH_FWHM = 12, 4
_MATCH = 0.35
_RENEWAL = 0.1
_RECENT = 9
_PRECISE_PX, _ROUGH_PX = 0.1, 0.4


@dataclass(frozen=True)
class View:
    """A frame, how far its header says that the star was moved, and when."""

    picture: Picture
    dither: Doubles
    time: float


@dataclass(frozen=True)
class Sighting:
    position: Point
    jump_px: float
    """From where the frames before it had the star."""


class Tracker:
    """Speckles move with the star, so they give its shift. Spots, a setting or symmetry then give its place."""

    def __init__(
        self, opening: list[View], fwhm: float, fixes: list[tuple[View, Point]], setting: Point | None, method: str
    ) -> None:
        """`opening` samples the first frames. `fixes` are frames in which spots have placed the star, in order of time.

        `setting` is the star's undithered place in the first frame, and `method` is auto, psf or hole.
        """
        self._fwhm, self._reach, self._search = fwhm, round(_REACH_FWHM * fwhm), round(_SEARCH_FWHM * fwhm)
        self._taper, self._margin = taper(self._reach), self._search + round(2 * fwhm)
        self._fixes = [(view.time, np.array(place) - view.dither) for view, place in fixes]
        self._origin = np.zeros(2)
        self.error_px: float | None = None
        """Of the star's place. None if a setting gave it."""
        guesses = [self._first_guess(view, setting) for view in opening]
        # Clouds make a frame one of the faintest, and an open loop one of the brightest.
        light = [
            np.nansum(view.picture.around(_point(at), self._reach)) for view, at in zip(opening, guesses, strict=True)
        ]
        seed = int(np.argsort(light)[len(light) // 2])
        self._template = self._pattern(opening[seed].picture, guesses[seed])
        found = [(view, self._register(view.picture, at)) for view, at in zip(opening, guesses, strict=True)]
        placed = [(view, at) for view, at in found if at is not None] or [(opening[seed], guesses[seed])]
        shift = self._shift_to_the_star(placed, fixes, setting, method)
        self._template = np.mean([self._pattern(view.picture, at + shift) for view, at in placed], axis=0)
        self._origin = placed[0][1] + shift - self._expected(placed[0][0])
        self._drifts: deque[Doubles] = deque([np.zeros(2)], maxlen=_RECENT)

    def follow(self, view: View) -> Sighting:
        """A frame that shows no speckles is taken to have the star where the last one had it."""
        expected = self._expected(view)
        place = self._register(view.picture, expected + self._drifts[-1], learn=True)
        if place is None:
            place = self._register(view.picture, np.array(find_halo(view.picture.pixels, self._fwhm)), learn=True)
        if place is None:
            return Sighting(_point(expected + np.median(self._drifts, axis=0)), 0.0)
        jump = float(np.hypot(*(place - expected - np.median(self._drifts, axis=0))))
        self._drifts.append(place - expected)
        return Sighting(_point(place), jump)

    def _expected(self, view: View) -> Doubles:
        if not self._fixes:
            return self._origin + view.dither
        times, places = zip(*self._fixes, strict=True)
        between = [np.interp(view.time, times, axis) for axis in np.transpose(places)]
        return np.asarray(self._origin + view.dither + between)

    def _first_guess(self, view: View, setting: Point | None) -> Doubles:
        if self._fixes:
            return self._expected(view)
        return np.array(setting) + view.dither if setting else np.array(find_halo(view.picture.pixels, self._fwhm))

    def _shift_to_the_star(
        self, placed: list[tuple[View, Doubles]], fixes: list[tuple[View, Point]], setting: Point | None, method: str
    ) -> Doubles:
        """From the template's middle."""
        if setting:
            return np.asarray(np.array(setting) + placed[0][0].dither - placed[0][1])
        if fixes:
            self.error_px = _PRECISE_PX
            # The fix nearest in time has the speckles most like the template's.
            view, place = min(fixes, key=lambda fix: abs(fix[0].time - placed[0][0].time))
            if (found := self._register(view.picture, np.array(place))) is not None:
                return np.asarray(np.array(place) - found)
            return np.asarray(np.mean([self._expected(view) - at for view, at in placed], axis=0))
        reach = 2 * self._reach
        mean = Picture(np.mean([np.nan_to_num(view.picture.around(_point(at), reach)) for view, at in placed], axis=0))
        peak = find_peak(mean.pixels, self._fwhm)
        is_central = np.hypot(peak[0] - reach, peak[1] - reach) < 3 * self._fwhm
        core = method == "psf" or (method == "auto" and is_central and is_lone_peak(mean.pixels, peak, self._fwhm))
        self.error_px = _PRECISE_PX if core else _ROUGH_PX
        return np.subtract(centre_of_symmetry(mean, peak if core else (reach, reach), self._fwhm, core=core), reach)

    def _pattern(self, picture: Picture, at: Doubles) -> Floats:
        inner = slice(self._margin, -self._margin)
        return speckles_of(picture.around(_point(at), self._reach + self._margin), self._fwhm)[inner, inner]

    def _register(self, picture: Picture, guess: Doubles, learn: bool = False) -> Doubles | None:
        """Where the template's middle lies, if the speckles match it."""
        origin, outer = np.rint(guess), self._reach + self._margin
        speckles = Picture(speckles_of(picture.around(_point(origin), outer), self._fwhm))
        size = (fft.next_fast_len(2 * outer + 1, real=True),) * 2
        weighted = self._template * self._taper
        correlation = fft.irfft2(fft.rfft2(speckles.pixels, size) * fft.rfft2(weighted, size).conj(), size)
        near = slice(self._margin - self._search, self._margin + self._search + 1)
        row, column = np.unravel_index(np.argmax(correlation[near, near]), (2 * self._search + 1,) * 2)
        start = place = np.array([column, row], float) - self._search + outer
        step_to = _step_finder(self._template, self._taper)
        for _ in range(3):
            pattern = np.nan_to_num(speckles.around(_point(place), self._reach))
            place = place + step_to(pattern).clip(-0.7, 0.7)
        match = np.sum(weighted * pattern) / np.sqrt(
            np.sum(weighted * self._template) * np.sum(self._taper * pattern**2) + 1e-30
        )
        if match < _MATCH or np.abs(place - start).max() > 1.5:
            return None
        if learn:
            self._template = self._template + np.float32(_RENEWAL * match) * (pattern - self._template)
        return np.asarray(origin + place - outer)


def _step_finder(template: Floats, weights: Floats) -> Callable[[Floats], Doubles]:
    """A Gauss-Newton step: fits a pattern as the template, scaled and moved a little."""
    slope_y, slope_x = np.gradient(template)
    terms = np.array([template, slope_x, slope_y]).reshape(3, -1)
    weighted = terms * weights.ravel()
    inverse = np.linalg.pinv((weighted @ terms.T).astype(float))

    def step(pattern: Floats) -> Doubles:
        scale, *moved = inverse @ (weighted @ pattern.ravel())
        return np.asarray(-np.array(moved) / scale if scale > 0 else np.zeros(2))

    return step


def _point(at: Doubles) -> Point:
    return float(at[0]), float(at[1])
