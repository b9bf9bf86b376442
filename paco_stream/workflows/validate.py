"""Injection and recovery on the user's own frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.progress import Progress
from scipy import ndimage

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.observing.accumulator import accumulate
from paco_stream.observing.settings import Settings
from paco_stream.paco import Paco
from paco_stream.values import ContrastCurve, Doubles
from paco_stream.workflows.figures import new_figure
from paco_stream.workflows.finished_data import plan_jobs

FACTORS = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0)
"""The injected fluxes, as multiples of the reported limit."""
_ROC_FACTOR = 0.7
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


def validate_path(
    path: Path, config: Config, supplied: Supplied, injections: int, seed: int, progress: Progress
) -> Iterator[tuple[str, Validation, Path]]:
    """Each sequence's target, its outcome, and the file with its plots."""
    settings = Settings.load(config)
    for job in plan_jobs(path, config, supplied)[0]:
        config.data_dir.mkdir(parents=True, exist_ok=True)
        with job.spooled(lambda report: None) as spool:
            info, accumulator = spool.info, accumulate(spool, settings)
            accumulator.close()
            if accumulator.model_psf:
                raise InputError(f"{info.target} has no PSF to inject: give one with --psf")
            task = progress.add_task(info.sequence_id, total=None)
            result = validate(accumulator.paco, injections, seed, partial(progress.update, task))
            picture = config.data_dir / f"validation_{info.sequence_id}.png"
            draw_validation(result, info.target).savefig(picture)
            yield info.target, result, picture


def validate(paco: Paco, injections: int, seed: int, progress: Callable[..., None]) -> Validation:
    """Injects one source at a time, after the real ones have been taken out."""
    empty, random = paco.without_sources(), np.random.default_rng(seed)
    curve = empty.contrast()
    zones = {
        f"{inner:g} to {outer:g} FWHM" if outer < np.inf else f"beyond {inner:g} FWHM": places
        for inner, outer in pairwise(_ZONE_EDGES_FWHM)
        if len(places := _places(empty, curve, inner, outer, injections, random))
    }
    if not zones:
        raise InputError(f"there is no limit to validate: {empty.fast_map().reason}")
    mixed = random.permutation(np.concatenate(list(zones.values())))[:injections]
    radii = [radius for radius in range(2, 8) if abs(radius - paco.patch_radius) <= 2]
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
        heights = np.array([_snr_near(injected(base, place, _ROC_FACTOR), place) for place in mixed])
        thresholds = _highest_peaks(base)
        rocs.append(Roc(radius, np.arange(len(thresholds), dtype=float), (heights > thresholds[:, None]).mean(axis=1)))
    return Validation(
        shares, injections, np.array(ratios), float(np.mean(covered or [np.nan])), rocs, paco.patch_radius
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


def draw_validation(result: Validation, title: str) -> Figure:
    figure, (recovery, roc, photometry) = new_figure(title, 3)
    for name, shares in result.zones.items():
        recovery.errorbar(FACTORS, shares, np.sqrt(shares * (1 - shares) / result.injections), marker="o", label=name)
    recovery.plot(1, 0.5, "k+", markersize=18, label="as claimed")
    recovery.set(
        xlabel="injected flux over the reported limit", ylabel="share found", title="Recovery", ylim=(-0.03, 1.03)
    )
    for each in result.rocs:
        roc.step(
            each.false_alarms, each.found, where="post", label=f"radius {each.patch_radius} px (area {each.area:.2f})"
        )
    roc.set(
        xlabel="false alarms in the map",
        ylabel=f"share found at {_ROC_FACTOR} times the limit",
        title="ROC by patch size",
        ylim=(-0.03, 1.03),
    )
    for axes in (recovery, roc):
        axes.legend(loc="lower right")
        axes.grid(alpha=0.3)
    photometry.hist(result.flux_ratios, bins=12)
    photometry.axvline(1, color="black")
    photometry.set(
        xlabel="measured flux over injected",
        ylabel="injections",
        title=f"Photometry at {FACTORS[-1]:g} times the limit",
    )
    return figure
