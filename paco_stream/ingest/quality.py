"""Tells frames ruined by clouds or an open loop from the ordinary changes of seeing."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paco_stream.values import Doubles

_INNER_FWHM, _OUTER_FWHM = 2, 10
_RECENT = 30
_FAINTEST, _BRIGHTEST = 0.45, 3.5
_SIGMAS = 4.0
_LEAST_SIMILARITY, _CLEAR_PATTERN = 0.3, 0.7
# Fewer accepted frames than this may themselves be the bad ones.
_TRUSTED = 8
_LASTING = 10


@dataclass(frozen=True)
class Quality:
    halo: float
    similarity: float
    fault: str | None


class Vetter:
    """Judges each frame against the recent accepted ones."""

    def __init__(self, shape: tuple[int, int], center: tuple[float, float], fwhm: float) -> None:
        reach = _OUTER_FWHM * fwhm
        self._box = tuple(slice(max(int(at - reach), 0), max(int(at + reach) + 1, 0)) for at in center[::-1])
        rows, columns = (np.arange(size)[part] for size, part in zip(shape, self._box, strict=True))
        radius = np.hypot(columns - center[0], rows[:, None] - center[1])
        self._ring, self._fwhm = (radius >= _INNER_FWHM * fwhm) & (radius <= reach), fwhm
        self._levels: deque[float] = deque(maxlen=_RECENT)
        self._similarities: deque[float] = deque(maxlen=_RECENT)
        self._pattern = np.zeros(np.count_nonzero(self._ring))
        self._refused: list[float] = []

    def judge(self, frame: NDArray[Any]) -> Quality:
        finite = frame[np.isfinite(frame)]
        if len(finite) == 0 or finite.min() == finite.max():
            return Quality(np.nan, np.nan, "the frame is blank")
        level, speckles = self._measure(frame[self._box].astype(float))
        if not level > 0:
            return Quality(np.nan, np.nan, None)
        halo = level / float(np.median(self._levels)) if self._levels else 1.0
        similarity = float(speckles @ _unit(self._pattern)) if self._levels else np.nan
        fault = self._fault(halo, similarity)
        if fault:
            self._refused.append(level)
            if not self._is_new_normal(halo, similarity):
                return Quality(halo, similarity, fault)
            self._levels.clear()
            self._similarities.clear()
            self._levels.extend(self._refused[-_LASTING:-1])
            self._pattern[:] = 0
        elif self._levels:
            self._similarities.append(similarity)
        self._refused.clear()
        self._levels.append(level)
        self._pattern += (speckles - self._pattern) / min(len(self._levels), 5)
        return Quality(halo, similarity, None)

    def _measure(self, box: Doubles) -> tuple[float, Doubles]:
        """The starlight above the background, and the speckles as a unit vector. Wild pixels have no say in either."""
        usable = self._ring & np.isfinite(box)
        if not usable.any():
            return np.nan, self._pattern
        low, middle, high = np.percentile(box[usable], [10, 50, 90])
        tame = np.where(np.isfinite(box), box, middle).clip(2 * low - middle, 2 * high - middle) - middle
        return float(high - low), _unit((tame - ndimage.uniform_filter(tame, 2 * round(self._fwhm) + 1))[self._ring])

    def _fault(self, halo: float, similarity: float) -> str | None:
        if not self._levels:
            return None
        logs = np.log(self._levels)
        usual = np.exp(_SIGMAS * 1.4826 * np.median(np.abs(logs - np.median(logs))))
        if halo < min(_FAINTEST, max(1 / usual, _FAINTEST / 2)):
            return f"clouds or a lost star: the starlight is {halo:.0%} of its recent level"
        if halo > max(_BRIGHTEST, min(usual, 2 * _BRIGHTEST)):
            return f"an open loop or a star off the coronagraph: the halo is {halo:.1f} times its recent level"
        if (
            similarity < _LEAST_SIMILARITY
            and len(self._similarities) > 2
            and np.median(self._similarities) > _CLEAR_PATTERN
        ):
            return f"an open loop or a lost star: the speckles have gone (correlation {similarity:.2f})"
        return None

    def _is_new_normal(self, halo: float, similarity: float) -> bool:
        """The first frames were the odd ones out, or the seeing has worsened for good with the loop still closed."""
        if len(self._levels) < _TRUSTED:
            return len(self._refused) > len(self._levels)
        return len(self._refused) >= _LASTING and halo > 1 and similarity > _CLEAR_PATTERN


def _unit(vector: Doubles) -> Doubles:
    return vector / (float(np.linalg.norm(vector)) or 1.0)
