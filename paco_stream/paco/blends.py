"""Sources whose light overlaps. Fitted one after the other, each would keep part of the others'."""

import math
from collections.abc import Sequence

import numpy as np

from paco_stream.paco.maxima import value_at
from paco_stream.paco.photometry import Fit, as_guesses, fit_blend_in_place, fit_in_place, fit_together, real_covariance
from paco_stream.paco.scene import Scene
from paco_stream.paco.search import Survey
from paco_stream.paco.source_model import polar_axes
from paco_stream.values import Point

LEAST_REMAINING = 0.4
"""A peak that fades below this share when others are taken out was their ghost."""

_NEIGHBOURS_FWHM = 6
_BLEND_FWHM, _RESOLVED_FWHM, _MOST_BLENDED = 2.5, 0.5, 3
# One source in the place of two leaves a lobe this far from it, this significant and with this share of its light.
_LOBE_FWHM, _LOBE_SNR, _LOBE_SHARE = (0.7, 1.0), 2.5, 0.05
# A PSF that is a little wrong is matched by a closer or less equal pair.
_LEAST_SPLIT_FWHM, _LEAST_SPLIT_RATIO = 0.65, 0.2


def refit_neighbours(scene: Scene, fits: list[Fit]) -> dict[int, Fit]:
    """Fits again each source whose track passes near another's, together with those that it overlaps.

    The result has them by their place in `fits`, less any that was only what the others had left. All are out of the
    scene's frames, before and after.
    """
    tracks = [scene.field.track(fit.x, fit.y)[:: max(1, scene.statistics.count // 50)] for fit in fits]
    places, groups = np.array([(fit.x, fit.y) for fit in fits]), []
    for place, track in zip(places, tracks, strict=True):
        gaps = [np.linalg.norm(track[:, None] - other, axis=2).min() for other in tracks if other is not track]
        if min(gaps, default=np.inf) < _NEIGHBOURS_FWHM * scene.fwhm:
            distances = np.hypot(*(places - place).T)
            nearest = np.argsort(distances)[:_MOST_BLENDED]
            groups.append(tuple(sorted(nearest[distances[nearest] < _BLEND_FWHM * scene.fwhm].tolist())))
    kept = dict(enumerate(fits))
    for group in dict.fromkeys(groups):
        if not any(set(group) < set(other) for other in groups):
            members = sorted(kept.keys() & set(group), key=lambda index: -kept[index].amplitude)
            before = [kept.pop(index) for index in members]
            _subtract(scene, before, -1)
            _subtract(scene, after := _refitted(scene, before), 1)
            kept.update(zip(members, after, strict=False))
    return dict(sorted(kept.items()))


def _refitted(scene: Scene, fits: list[Fit]) -> list[Fit]:
    """They come brightest first. Of three, the last may turn out to be a lobe beside a fit of the other two."""
    if after := _resolved(scene, fits):
        return after
    if not (fits[2:] and (after := _resolved(scene, fits[:2]))):
        return fits
    _subtract(scene, after, 1)
    left = fit_in_place(scene, fits[2].x, fits[2].y).amplitude
    _subtract(scene, after, -1)
    return after if left < LEAST_REMAINING * fits[2].amplitude else fits


def _resolved(scene: Scene, fits: list[Fit]) -> list[Fit]:
    """Two that run together would share one source's light, with errors that would get both dropped."""
    after = fit_together(scene, as_guesses(fits)) if fits else []
    gaps = (math.dist((fit.x, fit.y), other) for fit in after for other in fit.blended_with)
    return after if min(gaps, default=np.inf) > _RESOLVED_FWHM * scene.fwhm else []


def remove_at(scene: Scene, places: Sequence[Point]) -> list[Fit]:
    """Measures sources whose places are known, together where they overlap, and takes the positive ones out."""
    fits: dict[int, Fit] = {}
    for first, place in enumerate(places):
        if first not in fits:
            rest = (index for index in range(first, len(places)) if index not in fits)
            near = [index for index in rest if math.dist(place, places[index]) < _BLEND_FWHM * scene.fwhm][
                :_MOST_BLENDED
            ]
            blend = np.array([places[index] for index in near])
            found = fit_blend_in_place(scene, blend) if near[1:] else [fit_in_place(scene, *place)]
            _subtract(scene, [fit for fit in found if fit.amplitude > 0], 1)
            fits.update(zip(near, found, strict=True))
    return [fits[index] for index in range(len(places))]


def split(scene: Scene, fit: Fit, others: Sequence[Fit], cleaned: Survey, threshold: float) -> list[Fit]:
    """The two sources that a fit stands for, brighter first and taken out of the frames in its place. Or none.

    Only pairs along the radius are looked for: along the arc, a smear that was not stated looks the same.
    """
    place, outwards = np.array([fit.x, fit.y]), polar_axes(scene, fit.x, fit.y)[0] * scene.fwhm
    lobes = [place + side * reach * outwards for side in (1, -1) for reach in _LOBE_FWHM]
    if fit.blended_with or not any(_is_lobe(scene, cleaned, x, y, fit.amplitude) for x, y in lobes):
        return []
    _subtract(scene, [fit], -1)
    guesses = np.array([(*place + side * outwards, 0.6 * fit.amplitude) for side in (0.4, -0.4)])
    pair = sorted(fit_together(scene, guesses, widened=True), key=lambda each: -each.amplitude)
    if pair and pair[1].amplitude > _LEAST_SPLIT_RATIO * pair[0].amplitude:
        gap = np.subtract((pair[1].x, pair[1].y), (pair[0].x, pair[0].y))
        if abs(gap @ outwards) > _LEAST_SPLIT_FWHM * scene.fwhm**2:
            _subtract(scene, pair, 1)
            errors = real_covariance(scene, pair[1], np.isfinite(cleaned.snr), [*others, *pair])
            if pair[1].amplitude > threshold * np.sqrt(errors[0, 0]):
                return pair
            _subtract(scene, pair, -1)
    _subtract(scene, [fit], 1)
    return []


def _is_lobe(scene: Scene, cleaned: Survey, x: float, y: float, amplitude: float) -> bool:
    if not value_at(cleaned.snr, x, y) > _LOBE_SNR:
        return False
    unit = scene.optics.response.peak(scene.field, scene.field.polar(x, y)[0]) * value_at(cleaned.sums.frames, x, y)
    return bool(value_at(cleaned.sums.linear, x, y) > _LOBE_SHARE * amplitude * unit)


def _subtract(scene: Scene, fits: Sequence[Fit], times: float) -> None:
    for fit in fits:
        scene.statistics.subtract(fit.stamps(scene), times)
