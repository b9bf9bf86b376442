"""Follows the star from frame to frame by its halo and speckles."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from paco_stream.calibration.centring import centre_of_core, centre_of_halo
from paco_stream.calibration.resampling import Picture
from paco_stream.calibration.starlight import find_halo, find_peak, is_lone_peak
from paco_stream.calibration.template import Template
from paco_stream.values import Doubles, Point

_RECENT = 9
_PRECISE_PX = 0.1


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
    """The pattern of starlight gives the star's shift. Spots, a setting or symmetry then give its place."""

    def __init__(
        self, opening: list[View], fwhm: float, fixes: list[tuple[View, Point]], setting: Point | None, method: str
    ) -> None:
        """`opening` samples the first frames. `fixes` are frames in which spots have placed the star, in order of time.

        `setting` is the star's undithered place in the first frame, and `method` is auto, psf or hole.
        """
        self._fwhm, self._origin = fwhm, np.zeros(2)
        self._fixes = [(view.time, np.array(place) - view.dither) for view, place in fixes]
        self.error_px: float | None = None
        """Of the star's place. None if a setting gave it."""
        guesses = [self._first_guess(view, setting) for view in opening]
        reach = round(10 * fwhm)
        # Clouds make a frame one of the faintest, and an open loop one of the brightest.
        light = [np.nansum(view.picture.around(_point(at), reach)) for view, at in zip(opening, guesses, strict=True)]
        seed = int(np.argsort(light)[(len(light) - 1) // 2])
        # A template tells companions from starlight only if it is roughly centred.
        if not (fixes or setting):
            guesses[seed] += self._shift_by_symmetry([(opening[seed], guesses[seed])], method)
        self._template = Template([(opening[seed].picture, guesses[seed])], fwhm)
        found = [(view, self._template.register(view.picture, at)) for view, at in zip(opening, guesses, strict=True)]
        placed = [(view, at) for view, at in found if at is not None] or [(opening[seed], guesses[seed])]
        if setting:
            shift = np.array(setting) + placed[0][0].dither - placed[0][1]
        else:
            shift = self._shift_by_spots(placed, fixes) if fixes else self._shift_by_symmetry(placed, method)
        self._template = Template([(view.picture, at + shift) for view, at in placed], fwhm)
        self._origin = placed[0][1] + shift - self._expected(placed[0][0])
        self._drifts: deque[Doubles] = deque([np.zeros(2)], maxlen=_RECENT)

    def follow(self, view: View) -> Sighting:
        """A frame that does not show the pattern is taken to have the star where the last ones had it."""
        expected, template = self._expected(view), self._template
        place = template.register(view.picture, expected + self._drifts[-1], learn=True)
        if place is None:
            place = template.register(view.picture, np.array(find_halo(view.picture.pixels, self._fwhm)), learn=True)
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

    def _shift_by_spots(self, placed: list[tuple[View, Doubles]], fixes: list[tuple[View, Point]]) -> Doubles:
        """From the template's middle to the star."""
        self.error_px = _PRECISE_PX
        # The fix nearest in time has the speckles most like the template's.
        view, place = min(fixes, key=lambda fix: abs(fix[0].time - placed[0][0].time))
        if (found := self._template.register(view.picture, np.array(place))) is not None:
            return np.asarray(np.array(place) - found)
        return np.asarray(np.median([self._expected(view) - at for view, at in placed], axis=0))

    def _shift_by_symmetry(self, placed: list[tuple[View, Doubles]], method: str) -> Doubles:
        fwhm, reach = self._fwhm, round(24 * self._fwhm)
        # The median leaves out a companion that has moved.
        stack = Picture(
            np.median([np.nan_to_num(view.picture.around(_point(at), reach)) for view, at in placed], axis=0)
        )
        peak = find_peak(stack.pixels, fwhm)
        is_central = np.hypot(peak[0] - reach, peak[1] - reach) < 3 * fwhm
        if method == "psf" or (method == "auto" and is_central and is_lone_peak(stack.pixels, peak, fwhm)):
            center, self.error_px = centre_of_core(stack, peak, fwhm), _PRECISE_PX
        else:
            center, self.error_px = centre_of_halo(stack, (reach, reach), fwhm)
        return np.subtract(center, reach)


def _point(at: Doubles) -> Point:
    return float(at[0]), float(at[1])
