"""Tells ruined frames from the ordinary changes of seeing."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from paco_stream.calibration.gauge import Light, Look
from paco_stream.values import Doubles

_FAINTEST_HALO, _FAINTEST_SPECKLES, _BRIGHTEST_HALO = 0.45, 0.6, 2.5
_FAINTEST_LASTING = 0.25
_NOISIEST, _BLURRED, _UNLIKE = 2.0, 0.8, 3.0
_BRIGHTEST_PEAK, _MOST_MISSING = 5.0, 0.05
_LEAST_SIMILARITY, _CLEAR_PATTERN = 0.3, 0.7
_SWING_STEPS, _WIDEST_SWING = 9, 5.0
_RUN, _REMEMBERED = 10, 500
# Fewer accepted frames than this may themselves be the bad ones.
_TRUSTED = 8


@dataclass(frozen=True)
class Quality:
    halo: float
    similarity: float
    fault: str | None


@dataclass(frozen=True)
class Standard:
    """What good frames look like."""

    light: Light
    pattern: Doubles
    similarity: float


class Vetter:
    """Judges each frame against those accepted before it, or at first against `standard` if that is given."""

    def __init__(self, standard: Standard | None = None) -> None:
        self._accepted = [standard.light] * _RUN if standard else []
        self._refused: list[Light] = []
        self._recent_halos: deque[float] = deque(maxlen=_RUN)
        self._similarities: deque[float] = deque([standard.similarity] * 3 if standard else (), maxlen=_RUN)
        self._pattern, self._previous = standard.pattern if standard else np.zeros(0), np.zeros(0)
        self._first: list[Look] = []
        """Accepted before there was much to judge them by."""
        self._is_open_to_doubt, self._started_badly = standard is None, False
        self._clear_halo = 0.0

    @property
    def better_standard(self) -> Standard | None:
        """What to judge all frames by again, once it shows that some of the first ones were ruined."""
        if not (
            self._is_open_to_doubt and _TRUSTED <= len(self._accepted) <= (np.inf if self._started_badly else 5 * _RUN)
        ):
            return None
        usual, pattern = self._usual, self._pattern / np.linalg.norm(self._pattern)
        standard = Standard(usual, self._pattern, float(np.median(self._similarities or [0])))
        was_ruined = any(
            _core_fault(look.light, usual)
            or self._halo_fault(look.light, usual, usual.halo, float(look.speckles @ pattern))
            for look in self._first
        )
        return (
            standard
            if self._started_badly or was_ruined or self._is_clouded(_median(self._accepted[:3]), usual)
            else None
        )

    def judge(self, look: Look) -> Quality:
        light, speckles = look.light, look.speckles
        if look.is_blank:
            return Quality(np.nan, np.nan, "the frame is blank")
        if not (light.halo > 0 and light.speckles > 0):
            fault = "saturation or a fault: nothing varies around the star" if len(self._accepted) > 2 else None
            return Quality(np.nan, np.nan, fault)
        usual = self._usual if self._accepted else light
        halo = light.halo / usual.halo
        similarity = float(speckles @ self._pattern / np.linalg.norm(self._pattern)) if self._pattern.any() else np.nan
        like_the_last, self._previous = float(speckles @ self._previous) if self._previous.size else 0.0, speckles
        at_core = _core_fault(light, usual)
        if fault := at_core or (self._fault(light, usual, similarity) if self._accepted else None):
            self._refused.append(light)
            keeps_pattern = similarity > _CLEAR_PATTERN and not at_core
            if len(self._refused) > len(self._accepted) and len(self._accepted) < _TRUSTED:
                self._accepted, self._started_badly, self._pattern = self._refused[:-1], True, speckles
                self._similarities.clear()
            elif not self._has_come_to_stay(keeps_pattern, like_the_last > _CLEAR_PATTERN):
                return Quality(halo, similarity, fault)
            elif halo < 1 or not keeps_pattern:
                self._accepted, self._pattern, self._is_open_to_doubt = self._refused[-_RUN:], speckles, False
            self._recent_halos.extend(each.halo for each in self._refused)
        elif np.isfinite(similarity):
            self._similarities.append(similarity)
        self._refused = []
        if len(self._first) < _RUN:
            self._first.append(look)
        self._accepted.append(light)
        self._recent_halos.append(light.halo)
        self._pattern = 0.8 * self._pattern + 0.2 * speckles if self._pattern.size else speckles
        return Quality(halo, similarity, None)

    def _has_come_to_stay(self, keeps_pattern: bool, has_a_pattern: bool) -> bool:
        """Whether the frames refused in a row are new conditions, with the loop closed and enough light to use."""
        self._clear_halo = self._clear_halo or _median(self._accepted[:_RUN]).halo
        is_lit = min(light.halo for light in self._refused[-_RUN:]) >= _FAINTEST_LASTING * self._clear_halo
        return is_lit and len(self._refused) >= (_RUN if keeps_pattern else 3 * _RUN if has_a_pattern else np.inf)

    def _fault(self, light: Light, usual: Light, similarity: float) -> str | None:
        # Against the start too, so that slowly thickening cloud cannot become the standard.
        first = _median(self._accepted[:_RUN])
        if self._is_clouded(light, first) and light.speckles < _FAINTEST_SPECKLES * usual.speckles:
            return f"clouds or a lost star: the starlight is {light.halo / first.halo:.0%} of its level at the start"
        return self._halo_fault(light, usual, max(usual.halo, np.median(self._recent_halos or [0])), similarity)

    def _halo_fault(self, light: Light, usual: Light, recent_halo: float, similarity: float) -> str | None:
        halo, strength = light.halo / usual.halo, light.speckles / usual.speckles
        if light.halo > self._brightest * recent_halo:
            return f"an open loop or a star off the coronagraph: the halo is {halo:.1f} times its usual level"
        if light.noise > _NOISIEST * usual.noise * max(halo, 1) > 0:
            return f"noise: the pixels scatter {light.noise / usual.noise:.1f} times as much as usual"
        usual_similarity = np.median(self._similarities) if len(self._similarities) > 2 else 0
        if usual_similarity <= _CLEAR_PATTERN:
            return None
        # Another pattern of the same strength is a realigned instrument, or a bright companion that has moved on.
        if similarity < _LEAST_SIMILARITY and (halo > 1 / _FAINTEST_SPECKLES or strength < _FAINTEST_SPECKLES):
            return f"an open loop or a lost star: the speckles have gone (correlation {similarity:.2f})"
        if strength < _BLURRED * min(halo, 1) and 1 - similarity > _UNLIKE * (1 - usual_similarity):
            return f"an open loop or a shaken star: the speckles are blurred to {strength:.0%} of their strength"
        return None

    def _is_clouded(self, light: Light, clear: Light) -> bool:
        faintest = min(_FAINTEST_HALO, 1 / self._usual_swing)
        return light.halo < faintest * clear.halo and light.speckles < _FAINTEST_SPECKLES * clear.speckles

    @property
    def _usual(self) -> Light:
        lights = self._accepted[:: 1 + len(self._accepted) // _REMEMBERED]
        # An odd number, or the median of two kinds of frame could be like neither.
        return _median(lights[1 - len(lights) % 2 :])

    @property
    def _brightest(self) -> float:
        """Until the seeing's own restlessness is known, a frame gets the benefit of the doubt."""
        return max(_BRIGHTEST_HALO, self._usual_swing) if len(self._accepted) >= _TRUSTED else 1.4 * _BRIGHTEST_HALO

    @property
    def _usual_swing(self) -> float:
        """The factor by which seeing as restless as this may move the halo."""
        steps = np.abs(np.diff(np.log([light.halo for light in self._accepted[-6 * _RUN :]])))
        return min(float(np.exp(_SWING_STEPS * np.median(steps))), _WIDEST_SWING) if len(steps) > 2 else 1.0


def _core_fault(light: Light, usual: Light) -> str | None:
    if light.missing > usual.missing + _MOST_MISSING:
        return f"saturation: {light.missing:.0%} of the pixels around the star have no usable value"
    # A halo that brightens as much as the peak is not the coronagraph's doing.
    usual_peak = max(usual.peak, usual.halo)
    if light.peak > usual_peak * max(_BRIGHTEST_PEAK, 2 * light.halo / usual.halo):
        return f"a star off the coronagraph: the peak is {light.peak / usual_peak:.0f} times the usual one"
    return None


def _median(lights: list[Light]) -> Light:
    return Light(*np.median(lights, axis=0).tolist())
