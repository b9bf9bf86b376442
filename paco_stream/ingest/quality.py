"""Tells frames ruined by clouds or an open loop from the ordinary changes of seeing."""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paco_stream.values import Doubles

_INNER_FWHM, _OUTER_FWHM = 2, 10
_FAINTEST_HALO, _FAINTEST_SPECKLES, _BRIGHTEST_HALO = 0.45, 0.6, 3.5
_LEAST_SIMILARITY, _CLEAR_PATTERN = 0.3, 0.7
_SWING_STEPS, _WIDEST_SWING = 9, 5.0
_RUN = 10
# Fewer accepted frames than this may themselves be the bad ones.
_TRUSTED = 8


class Light(NamedTuple):
    """Seeing changes the halo alone. Clouds dim the halo and the speckles alike."""

    halo: float
    speckles: float


@dataclass(frozen=True)
class Quality:
    halo: float
    similarity: float
    fault: str | None


class Vetter:
    """Judges each frame against those accepted before it, or at first against `standard` if that is given."""

    def __init__(
        self, shape: tuple[int, int], center: tuple[float, float], fwhm: float, standard: Light | None = None
    ) -> None:
        reach = _OUTER_FWHM * fwhm
        self._box = tuple(slice(max(int(at - reach), 0), max(int(at + reach) + 1, 0)) for at in center[::-1])
        rows, columns = (np.arange(size)[part] for size, part in zip(shape, self._box, strict=True))
        radius = np.hypot(columns - center[0], rows[:, None] - center[1])
        self._ring, self._fwhm = (radius >= _INNER_FWHM * fwhm) & (radius <= reach), fwhm
        self._radii = radius[self._ring].astype(int)
        self._accepted = [standard] * _RUN if standard else []
        self._refused: list[Light] = []
        self._recent_halos: deque[float] = deque(maxlen=_RUN)
        self._similarities: deque[float] = deque(maxlen=_RUN)
        self._pattern = np.zeros(len(self._radii))
        self._is_open_to_doubt, self._started_badly = standard is None, False

    @property
    def better_standard(self) -> Light | None:
        """What to judge all frames by again, once it shows that the first ones were the ruined ones."""
        if not (self._is_open_to_doubt and len(self._accepted) >= _TRUSTED):
            return None
        usual = _median(self._accepted)
        return usual if self._started_badly or self._is_clouded(_median(self._accepted[:3]), usual) else None

    def judge(self, frame: NDArray[Any]) -> Quality:
        finite = frame[np.isfinite(frame)]
        if len(finite) == 0 or finite.min() == finite.max():
            return Quality(np.nan, np.nan, "the frame is blank")
        light, speckles = self._measure(frame[self._box].astype(float))
        if not (light.halo > 0 and light.speckles > 0):
            return Quality(np.nan, np.nan, None)
        halo = light.halo / _median(self._accepted or [light]).halo
        similarity = float(speckles @ self._pattern / np.linalg.norm(self._pattern)) if self._pattern.any() else np.nan
        fault = self._fault(light, halo, similarity) if self._accepted else None
        if fault:
            self._refused.append(light)
            if len(self._refused) > len(self._accepted) and len(self._accepted) < _TRUSTED:
                self._accepted, self._started_badly, self._pattern = self._refused[:-1], True, speckles
                self._similarities.clear()
            elif not (len(self._refused) >= _RUN and halo > 1 and similarity > _CLEAR_PATTERN):
                return Quality(halo, similarity, fault)
            # Either the first frames were the odd ones out, or the seeing has worsened for good with the loop closed.
            self._recent_halos.extend(each.halo for each in self._refused)
        elif np.isfinite(similarity):
            self._similarities.append(similarity)
        self._refused = []
        self._accepted.append(light)
        self._recent_halos.append(light.halo)
        self._pattern = 0.8 * self._pattern + 0.2 * speckles
        return Quality(halo, similarity, None)

    def _measure(self, box: Doubles) -> tuple[Light, Doubles]:
        """The light above the background, and the speckles as a unit vector. Wild pixels have no say in either."""
        usable = self._ring & np.isfinite(box)
        if not usable.any():
            return Light(np.nan, np.nan), self._pattern
        least, low, middle, high, most = np.percentile(box[usable], [2, 10, 50, 90, 98])
        tame = np.where(np.isfinite(box), box, middle).clip(least, most) - middle
        fine = (tame - ndimage.uniform_filter(tame, 2 * round(self._fwhm) + 1))[self._ring]
        fine -= (np.bincount(self._radii, fine) / np.bincount(self._radii).clip(1))[self._radii]
        strength = float(np.linalg.norm(fine))
        return Light(float(high - low), strength), fine / (strength or 1)

    def _fault(self, light: Light, halo: float, similarity: float) -> str | None:
        # Against the start too, so that slowly thickening cloud cannot become the standard.
        first, usual = _median(self._accepted[:_RUN]), _median(self._accepted)
        if self._is_clouded(light, first) and light.speckles < _FAINTEST_SPECKLES * usual.speckles:
            return f"clouds or a lost star: the starlight is {light.halo / first.halo:.0%} of its level at the start"
        if light.halo > max(_BRIGHTEST_HALO, self._usual_swing) * max(usual.halo, np.median(self._recent_halos or [0])):
            return f"an open loop or a star off the coronagraph: the halo is {halo:.1f} times its usual level"
        had_pattern = len(self._similarities) > 2 and np.median(self._similarities) > _CLEAR_PATTERN
        # Another pattern of the same strength is a realigned instrument, or a bright companion that has moved on.
        has_changed = halo > 1 / _FAINTEST_SPECKLES or light.speckles < _FAINTEST_SPECKLES * usual.speckles
        if had_pattern and has_changed and similarity < _LEAST_SIMILARITY:
            return f"an open loop or a lost star: the speckles have gone (correlation {similarity:.2f})"
        return None

    def _is_clouded(self, light: Light, clear: Light) -> bool:
        faintest = min(_FAINTEST_HALO, 1 / self._usual_swing)
        return light.halo < faintest * clear.halo and light.speckles < _FAINTEST_SPECKLES * clear.speckles

    @property
    def _usual_swing(self) -> float:
        """The factor by which seeing as restless as this may move the halo."""
        steps = np.abs(np.diff(np.log([light.halo for light in self._accepted[-6 * _RUN :]])))
        return min(float(np.exp(_SWING_STEPS * np.median(steps))), _WIDEST_SWING) if len(steps) > 2 else 1.0


def _median(lights: list[Light]) -> Light:
    return Light(*np.median(lights, axis=0).tolist())
