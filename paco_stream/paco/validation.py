"""Injection and recovery on a sequence's own frames."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from paco_stream.bounds import PATCH_RADII
from paco_stream.errors import InputError
from paco_stream.paco.engine import Paco
from paco_stream.values import ContrastCurve, Doubles

FACTORS = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0)
"""The injected fluxes, as multiples of the reported limit."""
ROC_FACTOR = 0.7
_ZONE_EDGES_FWHM = (1.5, 4, 8, np.inf)
_MOST_FALSE_ALARMS = 10


@dataclass(frozen=True)
class Roc:
    """For falling thresholds, the false alarms in the whole map and the share of faint injections found."""

    patch_radius: int
    false_alarms: Doubles
    found: Doubles

    @property
    def area(self) -> float:
        """The mean share found, from no false alarm to ten."""
        return float(self.found.mean())


@dataclass(frozen=True)
class Validation:
    zones: dict[str, Doubles]
    """For each zone, the share found at each of FACTORS."""
    injections: int
    """For each zone and factor."""
    probability: float
    """What is claimed at the limit."""
    flux_ratios: Doubles
    """Measured over injected flux, at three times the limit."""
    flux_coverage: float
    rocs: list[Roc]
    patch_radius: int

    @property
    def flux_bias(self) -> float:
        return float(self.flux_ratios.mean() - 1) if len(self.flux_ratios) else np.nan

    @property
    def best_patch_radius(self) -> int:
        return max(self.rocs, key=lambda roc: roc.area).patch_radius


def validate(paco: Paco, probability: float, injections: int, seed: int, progress: Callable[..., None]) -> Validation:
    """Injects one source at a time, after the real ones have been taken out."""
    empty, random = paco.without_sources(), np.random.default_rng(seed)
    curve = empty.contrast(probability=probability)
    zones = {
        f"{inner:g} to {outer:g} FWHM" if outer < np.inf else f"beyond {inner:g} FWHM": places
        for inner, outer in pairwise(_ZONE_EDGES_FWHM)
        if len(places := _places(empty, curve, inner, outer, injections, random))
    }
    if not zones:
        raise InputError(f"there is no limit to validate: {empty.fast_map().reason}")
    mixed = random.permutation(np.concatenate(list(zones.values())))[:injections]
    radii = [radius for radius in PATCH_RADII if abs(radius - paco.patch_radius) <= 2]
    total, done = injections * (len(zones) * len(FACTORS) + len(radii) + 1), 0

    def injected(base: Paco, place: Doubles, factor: float) -> Paco:
        nonlocal done
        done += 1
        progress(completed=done, total=total)
        return base.with_source(place[0], place[1], factor * place[2])

    def is_found(place: Doubles, factor: float) -> bool:
        return any(
            np.hypot(peak.x - place[0], peak.y - place[1]) < paco.fwhm
            for peak in injected(empty, place, factor).peaks()
        )

    shares = {
        name: np.array([np.mean([is_found(place, factor) for place in places]) for factor in FACTORS])
        for name, places in zones.items()
    }
    ratios, covered = [], []
    for place in mixed:
        flux = FACTORS[-1] * place[2]
        for source in injected(empty, place, FACTORS[-1]).sources():
            if np.hypot(source.x - place[0], source.y - place[1]) < paco.fwhm:
                ratios.append(source.flux / flux)
                covered.append(abs(source.flux - flux) < source.flux_err)
    rocs = []
    for radius in radii:
        base = empty.with_patch_radius(radius)
        heights = np.array([_snr_near(injected(base, place, ROC_FACTOR), place) for place in mixed])
        thresholds = _highest_peaks(base)
        rocs.append(Roc(radius, np.arange(len(thresholds), dtype=float), (heights > thresholds[:, None]).mean(axis=1)))
    return Validation(
        shares, injections, probability, np.array(ratios), float(np.mean(covered or [np.nan])), rocs, paco.patch_radius
    )


def _places(
    paco: Paco, curve: ContrastCurve, inner: float, outer: float, count: int, random: np.random.Generator
) -> Doubles:
    """[place, (x, y, limit)], even in separation, wherever the map has an S/N."""
    rows, columns = np.nonzero(np.isfinite(paco.fast_map().snr))
    x, y = (index + random.uniform(-0.5, 0.5, len(index)) for index in (columns, rows))
    assert paco.center is not None
    separation = np.hypot(x - paco.center[0], y - paco.center[1])
    limit = np.interp(separation, curve.separation_px, curve.achievable, right=np.nan)
    weights = (np.isfinite(limit) & (inner * paco.fwhm <= separation) & (separation < outer * paco.fwhm)) / separation
    chosen = random.choice(len(x), count, p=weights / weights.sum()) if weights.any() else np.empty(0, int)
    return np.stack([x, y, limit], axis=1)[chosen]


def _snr_near(paco: Paco, place: Doubles) -> float:
    column, row = np.rint(place[:2]).astype(int)
    near = paco.fast_map().snr[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    return float(np.fmax.reduce(near, axis=None, initial=-np.inf))


def _highest_peaks(paco: Paco) -> Doubles:
    snr = np.nan_to_num(paco.fast_map().snr, nan=-np.inf)
    peaks = snr[snr == ndimage.maximum_filter(snr, 2 * round(paco.fwhm / 2) + 1)]
    return np.sort(peaks)[::-1][: _MOST_FALSE_ALARMS + 1].astype(float)
