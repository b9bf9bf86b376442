"""How much of the starlight thin cloud took from each frame.

Cloud dims everything alike. Seeing moves the halo, and hardly the lasting speckles. So the measure is the strength of
the speckles that a frame shares with its neighbours, less any part that follows the halo.
"""

from collections import deque

import numpy as np

from paco_stream.calibration.gauge import Look
from paco_stream.values import Doubles, Integers

_LEAST_FRAMES = 5
_LEAST_CORRELATION = 0.25
_LEAST_LOSS, _DEEP_LOSS, _LOSS_SIGMAS = 0.1, 0.22, 4
_PLATEAU_SHARE, _SEEING_DOUBT = 0.33, 0.5
_LEAST_NOISE = 0.01
_SOFT_CEILING = 0.32


class Transparency:
    def __init__(self, zones: Integers) -> None:
        """`zones` numbers the part of the ring that each of a look's speckles lies in."""
        self._zones = zones
        self._recent: deque[Doubles] = deque(maxlen=2)
        self._halos: list[float] = []
        self._products: list[Doubles] = []
        """[frame][0, 1 or 2 frames back, zone]"""

    def add(self, look: Look) -> None:
        speckles = np.nan_to_num(look.speckles * look.light.speckles)
        products = np.full((3, self._zones.max(initial=0) + 1), np.nan)
        for back, other in enumerate([speckles, *reversed(self._recent)]):
            products[back] = np.bincount(self._zones, speckles * other, minlength=products.shape[1])
        self._recent.append(speckles)
        self._products.append(products)
        self._halos.append(look.light.halo)

    def throughputs(self, clear_near: int, most_gain: float) -> Doubles:
        """For each frame so far. Exactly 1 throughout, unless cloud shows beyond doubt.

        The clearest frames count as 1, but none that is over `most_gain` times as bright as those near `clear_near`.
        """
        ones = np.ones(len(self._halos))
        if len(ones) < _LEAST_FRAMES or (strengths := self._strengths()) is None:
            return ones
        level, noise = _consensus(strengths - np.median(strengths, axis=0))
        seeing = _seeing_part(level, halo := np.log(np.nan_to_num(self._halos).clip(1e-30)))
        level, noise = level - seeing, float(np.hypot(noise, _SEEING_DOUBT * seeing.std()))
        near = slice(max(clear_near - 4, 0), clear_near + 5)
        credible = level[level <= np.percentile(level[near], 75) + np.log(most_gain)]
        bottom, high, top, highest = np.percentile(credible, [8, 82, 92, 98])
        # A clear sky is a ceiling. A long tail upwards is the halo's own wavering.
        is_soft = highest - high > _SOFT_CEILING * (top - bottom)
        clearest = credible[credible >= top - max(2.5 * noise, 1.5 * is_soft * (highest - high))]
        # The sky was clear when the PSF was taken, however few of the frames are like those beside it.
        # But speckles can flare on their own, so the halo must bear that out.
        beside = np.argsort(np.abs(np.arange(len(level)) - clear_near))[:4]
        gain = min(np.median(each[beside]) - np.median(each) for each in (level, halo))
        clear = max(np.median(clearest), np.median(level) + gain - noise)
        # Cloud leaves a plateau of clear frames. Without one, only a deep loss is more than the halo's own wavering.
        least = _LEAST_LOSS if len(clearest) >= _PLATEAU_SHARE * len(credible) and not is_soft else _DEEP_LOSS
        if clear - bottom < max(least, _LOSS_SIGMAS * noise):
            return ones
        return np.asarray(np.where(level <= credible.max(), np.exp(level - clear), 1.0))

    def _strengths(self) -> Doubles | None:
        """[frame, zone]: logarithms, for the zones that have lasting speckles.

        For three frames, ⟨a, b⟩ ⟨a, c⟩ / ⟨b, c⟩ is the power of a's speckles: their noise and drift both cancel.
        """
        own, one, two = np.transpose(self._products, (1, 0, 2))
        with np.errstate(divide="ignore", invalid="ignore"):
            correlation = np.nan_to_num(one[1:] / np.sqrt(own[1:] * own[:-1]))
            lasting = np.median(correlation, axis=0) > _LEAST_CORRELATION
            if lasting.sum() < 2:
                return None
            # The share of a frame's power that lasts changes slowly, and steadies the frames at either end.
            share = (one[1:-1] * one[2:] / two[2:] / own[1:-1])[:, lasting]
            usual = np.nanmedian(share, axis=0)
            share = np.where((share > 0.3 * usual) & (share < 1.2), share, usual)
            return np.asarray(np.log((np.vstack([usual, share, usual]) * own[:, lasting]).clip(1e-300)) / 2)


def _consensus(strengths: Doubles) -> tuple[Doubles, float]:
    """The zones' weighted mean, and its error, from how far they disagree."""
    middle = np.median(strengths, axis=1, keepdims=True)
    weights = 1 / (np.var(strengths - middle, axis=0) + _LEAST_NOISE**2)
    level = strengths @ weights / weights.sum()
    scatter = np.var(strengths - level[:, None], axis=0) @ weights / weights.sum() / (strengths.shape[1] - 1)
    return level, max(float(np.sqrt(scatter)), _LEAST_NOISE)


def _seeing_part(level: Doubles, halo: Doubles) -> Doubles:
    """The part of the level that follows the halo's excess over the speckles. Cloud leaves that excess alone."""
    excess = halo - level
    rise, run = np.diff(level), np.diff(excess)
    # From one frame to the next, so that a cloud cannot pass for seeing by chance, and without the cloud's own edges.
    calm = np.abs(rise) <= 5 * np.median(np.abs(rise))
    slope = rise[calm] @ run[calm] / (run[calm] @ run[calm] + calm.sum() * _LEAST_NOISE**2)
    return np.asarray(np.clip(slope, -1, 3) * (excess - np.median(excess)))
