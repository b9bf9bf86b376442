"""A peak of either search, and the tests that tell a source from a flash or a flickering speckle."""

from dataclasses import dataclass

import numpy as np

from paco_stream.paco.field import overlap
from paco_stream.paco.photometry import fit_in_place
from paco_stream.paco.scene import Scene
from paco_stream.paco.track import Track, nearest_patches
from paco_stream.values import Doubles, Floats, Integers, Search

_CONFIRMED = 0.72
_LEAST_STEADY_SHARE = 0.3
# A real source must show this share of itself above the median frame, or it lingers too long for that test.
_LEAST_EXPECTED_SHARE = 0.45


@dataclass(frozen=True)
class Hit:
    """A significant peak."""

    x: float
    y: float
    amplitude: float
    snr: float
    search: Search

    @property
    def pixel(self) -> tuple[int, int]:
        return round(self.y), round(self.x)


def is_confirmed(scene: Scene, hit: Hit) -> bool:
    """A speckle that flickers can stand out in the linear map. Whitening, with the source taken out, leaves little."""
    return fit_in_place(scene, hit.x, hit.y, hit.amplitude).amplitude > _CONFIRMED * hit.amplitude


def persists(scene: Scene, hit: Hit) -> bool:
    """Whether the typical frame shows the source. A flash in a few frames moves means, but not medians."""
    centres, own = nearest_patches(scene, hit.x, hit.y)
    track = Track(scene, centres, models=0)
    scores = track.filtered(scene.optics.templates.fixed) if hit.search == "bright" else track.scores()[0][0]
    frames = np.flatnonzero(scores[np.arange(len(own)), own])
    if len(frames) == 0:
        return False
    on_source = frames, own[frames]
    claimed = abs(scores[on_source].mean())
    if hit.search == "bright":
        # A flash beside the track can reach the map through its interpolation, and miss the nearest patches.
        response = scene.optics.response.peak(scene.field, scene.field.polar(hit.x, hit.y)[0])
        claimed = max(claimed, hit.amplitude * response / 2)
    light = _overlaps(scene, hit, centres)
    surviving = (light - light.mean(axis=0))[on_source].clip(1e-6)
    expected = surviving.mean()
    if np.median((light - np.median(light, axis=0))[on_source]) > _LEAST_EXPECTED_SHARE * expected:
        return bool(np.median((scores - np.median(scores, axis=0))[on_source]) > _LEAST_STEADY_SHARE * claimed)
    # It lies on the same pixels in most frames, as it does before a transit near the zenith. Each frame is then held
    # against those that have it elsewhere, and counts by the share of the source that it keeps.
    is_away = light <= light.min(axis=0) + np.ptp(light, axis=0) / 2
    above = [(each - _median_where(each, is_away))[on_source] for each in (scores, light)]
    seen, due = (np.quantile(each, 0.5, weights=surviving, method="inverted_cdf") for each in above)
    return bool(seen * expected > _LEAST_STEADY_SHARE * claimed * due)


def _overlaps(scene: Scene, hit: Hit, centres: Integers) -> Doubles:
    """[frame, patch]: roughly, the share of the source that each patch scores."""
    distances = np.linalg.norm(scene.field.track(hit.x, hit.y)[:, None] - centres, axis=2)
    return overlap(distances, scene.fwhm)


def _median_where(values: Doubles | Floats, chosen: np.ndarray) -> Doubles:
    return np.asarray(np.nanmedian(np.where(chosen, values, np.nan), axis=0))
