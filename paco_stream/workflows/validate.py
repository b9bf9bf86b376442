"""Validates the user's own cube or folder, and draws the outcome."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.progress import Progress

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.observing.accumulator import accumulate
from paco_stream.observing.settings import Settings
from paco_stream.paco.validation import FACTORS, ROC_FACTOR, Validation, validate
from paco_stream.workflows.figures import new_figure
from paco_stream.workflows.finished_data import plan_jobs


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
            result = validate(
                accumulator.paco, config.detection.probability, injections, seed, partial(progress.update, task)
            )
            picture = config.data_dir / f"validation_{info.sequence_id}.png"
            draw_validation(result, info.target).savefig(picture)
            yield info.target, result, picture


def draw_validation(result: Validation, title: str) -> Figure:
    figure, (recovery, roc, photometry) = new_figure(title, 3)
    for name, shares in result.zones.items():
        recovery.errorbar(FACTORS, shares, np.sqrt(shares * (1 - shares) / result.injections), marker="o", label=name)
    recovery.plot(1, result.probability, "k+", markersize=18, label="as claimed")
    recovery.set(
        xlabel="injected flux over the reported limit", ylabel="share found", title="Recovery", ylim=(-0.03, 1.03)
    )
    for each in result.rocs:
        roc.step(
            each.false_alarms, each.found, where="post", label=f"radius {each.patch_radius} px (area {each.area:.2f})"
        )
    roc.set(
        xlabel="false alarms in the map",
        ylabel=f"share found at {ROC_FACTOR} times the limit",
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
