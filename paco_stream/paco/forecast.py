"""How the achievable contrast will change as frames are added.

The change of its logarithm, and the width of its band, are sums of the terms below. `benchmarks/fit_forecast.py` fits
their weights to simulated nights.
"""

from dataclasses import dataclass

import numpy as np

from paco_stream.paco.contrast import unwhitened_limit
from paco_stream.paco.field import Field
from paco_stream.paco.scene import Scene
from paco_stream.paco.search import Survey
from paco_stream.values import ContrastCurve, Doubles, Forecast

CHANGE_WEIGHTS = np.array([-0.471, -0.229, -0.795, 0.73, -2.16, -0.322, 0.221, -0.547, -2.811])
BAND_WEIGHTS = np.array([1.183, 0.937])

_NEIGHBOURS = 0.35  # in the logarithm of separation
_LEAST_KNOWN_DIVERSITY = 0.01
_GROWTH_INWARDS = 0.9


@dataclass(frozen=True)
class Terms:
    """Each is [..., separation]."""

    change: Doubles
    band: Doubles
    diversity: Doubles


class Forecaster:
    def __init__(self, scene: Scene, found: Survey, curve: ContrastCurve) -> None:
        self._scene, self._curve = scene, curve
        self._rings = rings = curve.separation_px.astype(int)
        self._diversity = scene.diversity[rings].clip(_LEAST_KNOWN_DIVERSITY)
        known = np.isfinite(curve.achievable)

        def extended(values: Doubles) -> Doubles:
            return np.interp(rings, rings[known], values[known]) if known.any() else np.full(len(rings), np.nan)

        def unlike_neighbours(values: Doubles) -> Doubles:
            weights = np.exp(-0.5 * (np.log(rings[:, None] / rings) / _NEIGHBOURS) ** 2) * known
            return np.where(known, values - weights @ values / (weights.sum(axis=1) + 1e-300), 0)

        ideal = scene.contrast(unwhitened_limit(scene, found, curve.threshold)[rings], curve.separation_px)
        # How much depth the source's own whitening costs, and how much wider the noise is than the paper expects.
        self._whitening = extended(np.log(curve.achievable / ideal)).clip(0)
        self._spread = extended(np.log(found.paco_noise.spread[rings]))
        self._odd_whitening, self._odd_spread = unlike_neighbours(self._whitening), unlike_neighbours(self._spread)
        self._freedom = extended(found.paco_noise.freedom[rings])
        # Where the field has not turned enough for a limit yet, the nearest ring that has one stands in.
        shape = curve.oracle / self._diversity**_GROWTH_INWARDS
        self._start, self._guessed = shape * extended(curve.achievable / shape), ~known

    def after(self, future_angles: Doubles) -> Forecast:
        scene, curve = self._scene, self._curve
        field = Field(scene.field.center, np.append(scene.field.angles, future_angles), scene.field.smears)
        terms = self.terms(field)
        diversity = np.zeros(len(scene.rings.separations))
        diversity[self._rings] = terms.diversity
        measurable = scene.searchable(diversity, len(field.angles))[self._rings]
        change, width = CHANGE_WEIGHTS @ terms.change, BAND_WEIGHTS @ terms.band * (1 + self._guessed / 2)
        start = self._start if len(future_angles) else curve.achievable
        achievable = np.where(measurable, start * np.exp(change), np.nan)
        from_frames = CHANGE_WEIGHTS[0] * terms.change[0]
        return Forecast(
            separation_px=curve.separation_px,
            achievable=achievable,
            low=achievable * np.exp(-width),
            high=achievable * np.exp(width),
            rotation_deg=float(np.degrees(field.rotation)),
            measurable=measurable,
            rotation_share=(1 - from_frames / np.minimum(change, -1e-9)).clip(0, 1),
        )

    def terms(self, field: Field) -> Terms:
        """`field` has the angles so far and those to come."""
        before, diversity = self._diversity, field.diversity(self._curve.separation_px, self._scene.fwhm)
        after = diversity.clip(_LEAST_KNOWN_DIVERSITY)
        count = len(self._scene.field.angles)
        frames = np.full(len(before), np.log(len(field.angles) / count))
        rotation = np.log(after / before)
        renewed = 1 - np.exp(-frames - np.abs(rotation))
        cleared = after**2 - before**2
        change = [
            frames,
            rotation,
            rotation * after,
            # Whitening costs more as the covariance is learned, until the source has moved clear of its own patches.
            self._whitening * (count**-0.5 - len(field.angles) ** -0.5),
            self._whitening * (after - before) * before,
            # A narrow spread means a covariance not yet learned, and a wide one means speckles that last.
            self._spread * renewed,
            self._spread * self._whitening * cleared,
            # A ring that differs from its neighbours does so mostly by chance.
            self._odd_whitening * renewed,
            self._odd_spread * cleared,
        ]
        band = [np.sqrt(renewed / self._freedom), np.abs(rotation) / np.sqrt(count)]
        return Terms(np.array(change), np.array(band), diversity)
