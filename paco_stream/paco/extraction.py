"""The final pass: find sources, remove them, and look again."""

from dataclasses import dataclass, replace

import numpy as np

from paco_stream.paco.blends import LEAST_REMAINING, refit_neighbours, remove_at, split
from paco_stream.paco.hits import Hit
from paco_stream.paco.maxima import value_at
from paco_stream.paco.photometry import Fit, fit_source, real_covariance
from paco_stream.paco.scene import Scene
from paco_stream.paco.search import Removed, Survey, survey
from paco_stream.paco.source_model import polar_axes
from paco_stream.paco.sums import Sums
from paco_stream.values import Doubles, Source

_MOST_ROUNDS = 6
# A patch does not see the PSF's wings, so a good fit says little about them.
_LEAST_CORE_LEFTOVER, _MOST_LEFTOVER = 0.1, 0.3
LEAST_FLUX_SIGMAS = 3


@dataclass(frozen=True)
class Extraction:
    measured: list[Source]
    fits: list[Fit]
    cleaned: Scene
    latest: Survey
    """Of the cleaned scene."""

    @property
    def sources(self) -> list[Source]:
        """Most significant first. A peak whose flux the empty positions of its ring match is one of them."""
        real = [source for source in self.measured if not source.flux < LEAST_FLUX_SIGMAS * source.flux_err]
        return sorted(real, key=lambda source: -source.snr)

    @property
    def removed(self) -> list[Removed]:
        return [_removed(fit) for fit in self.fits if fit.amplitude > 0]


def extract(scene: Scene, latest: Survey, threshold: float, earlier: list[Removed]) -> Extraction:
    """Starts from a full survey of the scene, and takes the sources out of its frames."""
    hits: list[Hit] = []
    fits: list[Fit] = []
    tried = 0
    for _ in range(_MOST_ROUNDS):
        known = len(fits)
        for hit in sorted(latest.hits, key=lambda hit: -hit.amplitude):
            fit = fit_source(scene, hit.x, hit.y, hit.amplitude)
            if fit is None or fit.amplitude < LEAST_REMAINING * hit.amplitude:
                continue
            if all(np.hypot(fit.x - other.x, fit.y - other.y) > 0.75 * scene.fwhm for other in fits):
                scene.statistics.subtract(fit.stamps(scene), 1)
                hits.append(hit)
                fits.append(fit)
        if len(fits) == known:
            # The search discounts what a fit leaves beside itself, and with it the rest of a close pair.
            for index in range(tried, known):
                if pair := split(scene, fits[index], fits[:index] + fits[index + 1 :], latest, threshold):
                    fits[index], second = pair
                    hits.append(hits[index])
                    fits.append(second)
            tried = known
        if len(fits) == known:
            break
        kept = refit_neighbours(scene, fits)
        hits, fits = [hits[index] for index in kept], list(kept.values())
        latest = survey(scene, _renewed(latest.sums, scene, fits), threshold, [*earlier, *map(_removed, fits)])
    measurable = np.isfinite(latest.snr)
    sources = [
        _describe(scene, hit, fit, real_covariance(scene, fit, measurable, fits))
        for hit, fit in zip(hits, fits, strict=True)
    ]
    return Extraction(sources, fits, scene, latest)


def extract_at(found: Extraction, positions: list[tuple[float, float]]) -> Extraction:
    """Also measures and removes sources that are known from elsewhere. They come last in `measured`."""
    scene, snr, fits = found.cleaned, found.latest.snr, remove_at(found.cleaned, positions)
    sources = [
        _describe(
            scene,
            Hit(fit.x, fit.y, fit.amplitude, value_at(snr, fit.x, fit.y), "paco"),
            fit,
            real_covariance(scene, fit, np.isfinite(snr), found.fits + fits),
        )
        for fit in fits
    ]
    return Extraction(found.measured + sources, found.fits + fits, scene, found.latest)


def put_back(found: Extraction, source: Source) -> Extraction:
    """Forgets a source, and returns its light to the frames."""
    measured, fits, index = list(found.measured), list(found.fits), found.measured.index(source)
    del measured[index]
    found.cleaned.statistics.subtract(fits.pop(index).stamps(found.cleaned), -1)
    return replace(found, measured=measured, fits=fits)


def _renewed(sums: Sums, scene: Scene, fits: list[Fit]) -> Sums:
    """The full sums once these sources are out. Most lie near the star, and the rest of the field stays as it was."""
    # A stamp's corner is 0.71 of its side away, and a fit that was refined has left one up to a FWHM further out.
    reach = max(
        scene.field.polar(fit.x, fit.y)[0] + 0.71 * scene.source_stamps(fit.x, fit.y).images.shape[1] for fit in fits
    )
    reach += scene.fwhm + scene.optics.radius + 2
    new, is_changed = scene.sums(full=True, out_to=reach + 1), scene.rings.index < reach
    return Sums(**{name: np.where(is_changed, image, getattr(sums, name)) for name, image in vars(new).items()})


def _removed(fit: Fit) -> Removed:
    trail = min(2 * fit.misfit, _MOST_LEFTOVER)
    return Removed(fit.x, fit.y, fit.amplitude, (max(trail, _LEAST_CORE_LEFTOVER), trail))


def _describe(scene: Scene, hit: Hit, fit: Fit, covariance: Doubles) -> Source:
    separation, position_angle = scene.field.polar(fit.x, fit.y)
    to_map = np.eye(3)
    to_map[1:, 1:] = polar_axes(scene, fit.x, fit.y).T
    on_map = to_map @ covariance @ to_map.T
    errors, polar_errors = np.sqrt(on_map.diagonal()), np.sqrt(covariance.diagonal())
    correlation = on_map / np.outer(errors, errors)
    return Source(
        x=fit.x,
        y=fit.y,
        flux=float(scene.contrast(fit.amplitude, separation)),
        snr=hit.snr,
        search=hit.search,
        x_err=float(errors[1]),
        y_err=float(errors[2]),
        flux_err=float(scene.contrast(errors[0], separation)),
        flux_x_correlation=float(correlation[0, 1]),
        flux_y_correlation=float(correlation[0, 2]),
        x_y_correlation=float(correlation[1, 2]),
        separation_px=separation,
        separation_err_px=float(polar_errors[1]),
        position_angle_deg=float(np.degrees(position_angle)),
        position_angle_err_deg=float(np.degrees(polar_errors[2] / separation)),
        separation_angle_correlation=float(covariance[1, 2] / (polar_errors[1] * polar_errors[2])),
    )
