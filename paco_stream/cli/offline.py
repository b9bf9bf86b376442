"""Commands that need no daemon."""

import math
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from paco_stream.cli import options
from paco_stream.cli.printing import DETECTION_COLUMNS, ERRORS_NOTE, print_table, table_text
from paco_stream.errors import InputError, printable
from paco_stream.phrases import counted

if TYPE_CHECKING:
    from rich.progress import Progress

    from paco_stream.records import Reduction

Data = Annotated[Path, Argument(metavar="PATH", help="A FITS cube, or a folder of files.")]

_PLANNED_MINUTES = (15, 30, 45, 60, 90, 120, 180)


def _progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), redirect_stdout=sys.stdout.isatty(), transient=True)


def reduce(
    path: Data,
    config: options.ConfigFile = None,
    angles: options.Angles = None,
    psf: options.Psf = None,
    psf_scale: options.PsfScale = None,
    center: options.Center = None,
    pixel_scale_mas: options.PixelScale = None,
    angle_offset_deg: options.AngleOffset = None,
    calibration_dir: options.CalibrationDir = None,
    outer_radius_mas: options.OuterRadius = None,
    exclude: options.Exclude = None,
    target: options.Target = None,
    start: options.Start = None,
    data_dir: options.DataDir = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Reduce on this Dask cluster.")] = None,
) -> None:
    """Take a finished cube, night or archive through the final pass, into the database.

    After an interruption or a failure, the same command does only what is left.
    """
    settings = options.configure(
        config,
        data_dir,
        psf=psf,
        psf_scale=psf_scale,
        center=center,
        pixel_scale_mas=pixel_scale_mas,
        angle_offset_deg=angle_offset_deg,
        calibration_dir=calibration_dir,
        outer_radius_mas=outer_radius_mas,
        exclude=exclude,
    )
    from paco_stream.records import FileReport
    from paco_stream.workflows.reduce import Failure, Skipped, reduce_path

    failures = []
    with _progress_bar() as progress:
        supplied = options.supplied(angles, target, start)
        for outcome in reduce_path(path, settings, supplied, progress, scheduler, exclude or ()):
            if isinstance(outcome, FileReport):
                print(printable(f"rejected {outcome.reason}"), file=sys.stderr)
            elif isinstance(outcome, Failure):
                failures.append(printable(f"  {outcome.sequence.sequence_id}: {outcome.reason}"))
            elif isinstance(outcome, Skipped):
                print(f"{outcome.sequence.sequence_id}: done by the run that was interrupted", flush=True)
            else:
                _print_reduction(outcome, settings.data_dir)
    if failures:
        print("These sequences failed. Run the same command to try them again:", *failures, sep="\n", file=sys.stderr)
        raise Exit(1)


def _print_reduction(reduction: "Reduction", data_dir: Path) -> None:
    from paco_stream.workflows.reduce import PICTURE

    info = reduction.sequence
    frames = counted(reduction.n_frames, "frame")
    print(printable(f"{info.target}: {frames}, {reduction.rotation_deg:.1f}° of rotation"))
    scale = f" of {info.pixel_scale_mas:g} mas" if info.pixel_scale_mas else ""
    (height, width), (x, y) = info.shape, info.center
    print(f"Maps of {width} × {height} pixels{scale}, with the star at ({x:g}, {y:g})")
    rejected: Counter[str] = Counter()
    for frame in reduction.frames:
        rejected.update([frame.reason] * frame.integrations if frame.reason else [])
    rejections = (f"rejected {reason}" + f" ({count} frames)" * (count > 1) for reason, count in rejected.items())
    for note in filter(None, [reduction.curve.reason, *rejections]):
        print(printable(note))
    rows = [dict(info) | dict(found) | dict(flux) for found in reduction.detections for flux in found.fluxes]
    print(table_text(DETECTION_COLUMNS, rows, "No detections."), *[ERRORS_NOTE] * bool(rows), sep="\n")
    print(f"Picture and FITS products: {data_dir / str(reduction.products) / PICTURE}", flush=True)


def validate(
    path: Data,
    config: options.ConfigFile = None,
    angles: options.Angles = None,
    psf: options.Psf = None,
    psf_scale: options.PsfScale = None,
    center: options.Center = None,
    angle_offset_deg: options.AngleOffset = None,
    injections: Annotated[int, Option(min=2, max=10_000, help="For each zone and flux.")] = 30,
    seed: options.Seed = 0,
    data_dir: options.DataDir = None,
) -> None:
    """Check the limits and the photometry by injecting sources into your own frames, and compare patch sizes."""
    settings = options.configure(
        config, data_dir, psf=psf, psf_scale=psf_scale, center=center, angle_offset_deg=angle_offset_deg
    )
    from paco_stream.paco.validation import FACTORS
    from paco_stream.workflows.validate import validate_path

    with _progress_bar() as progress:
        outcomes = list(validate_path(path, settings, options.supplied(angles), injections, seed, progress))
    for target, result, picture in outcomes:
        print(printable(f"{target}: share of {injections} injections found, at multiples of the reported limit"))
        columns = {"zone": "{zone}"} | {f"{factor:g} ×": f"{{shares[{n}]:.0%}}" for n, factor in enumerate(FACTORS)}
        print_table(columns, [{"zone": zone, "shares": shares} for zone, shares in result.zones.items()], "")
        print(f"Flux bias {result.flux_bias:+.1%}; the 1σ errors cover {result.flux_coverage:.0%} of the cases")
        print(
            "Area under the ROC curve:", ", ".join(f"radius {roc.patch_radius}: {roc.area:.2f}" for roc in result.rocs)
        )
        print(f"Best patch radius: {result.best_patch_radius} px (in use: {result.patch_radius})\nPlots: {picture}")


def plan(
    ra: options.Ra,
    dec: options.Dec,
    site: options.Site = None,
    night: options.Night = None,
    rotation_deg: Annotated[float | None, Option(min=0.01, max=360, help="The rotation wanted. Default: 30.")] = None,
    separation_mas: Annotated[
        float | None, Option(min=1, help="Instead, want a source here to move by --motion-fwhm.")
    ] = None,
    motion_fwhm: Annotated[float, Option(min=0.01, help="How far it is to move along its arc.")] = 2,
    fwhm_mas: Annotated[float | None, Option(min=0.1, help="Default: instrument.fwhm_px × pixel_scale_mas.")] = None,
    output: Annotated[Path, Option(help="Where the plot goes.")] = Path("plan.png"),
    config: options.ConfigFile = None,
) -> None:
    """Show a target's field rotation against start time and duration, and its best window."""
    import numpy as np

    from paco_stream.sky import tonight
    from paco_stream.workflows.plan import plan_night
    from paco_stream.workflows.plan_figure import draw_plan

    settings = options.configure(config)
    pointing, camera = options.pointing(ra, dec, site, settings.site), settings.instrument
    fwhm_mas = fwhm_mas or (camera.pixel_scale_mas and camera.pixel_scale_mas * camera.fwhm_px)
    if separation_mas and not (fwhm_mas or rotation_deg):
        raise InputError("--separation-mas needs --fwhm-mas, or instrument.pixel_scale_mas in the configuration")
    fwhm_deg = math.degrees(fwhm_mas / separation_mas) if separation_mas and fwhm_mas else None
    wanted, night = (
        rotation_deg or (fwhm_deg and motion_fwhm * fwhm_deg) or 30,
        night or tonight(pointing.longitude_deg),
    )
    found = plan_night(pointing, night, settings.site)
    star = f"RA {pointing.ra_deg:.3f}°, Dec {pointing.dec_deg:+.3f}°"
    title = f"{star} on the night of {night}; transit at {found.transit:%H:%M} UTC"
    print(f"{title}\nRotation in degrees, by start and duration:")
    starts = np.flatnonzero((found.times % 1800 == 0) | (found.times == found.times[0]))
    rows = [
        {"start": datetime.fromtimestamp(found.times[start], UTC), "altitude": found.altitudes_deg[start]}
        | {f"for_{minutes}": gain for minutes, gain in zip(_PLANNED_MINUTES, gains, strict=True) if np.isfinite(gain)}
        for start, gains in zip(starts, found.rotation_deg(starts, np.array(_PLANNED_MINUTES)), strict=True)
    ]
    durations = {f"{minutes} min": f"{{for_{minutes}:.1f}}" for minutes in _PLANNED_MINUTES}
    print_table({"start (UTC)": "{start:%H:%M}", "altitude": "{altitude:.0f}°"} | durations, rows, "")
    best = found.best_window(wanted)
    motion = f" ({wanted / fwhm_deg:.1f} FWHM at {separation_mas:g} mas)" if fwhm_deg else ""
    answer = f"{best.minutes} min from {best.start:%Y-%m-%d %H:%M} UTC" if best else "none in this night"
    draw_plan(found, title, wanted, best).savefig(output)
    print(f"Best window for {wanted:.1f}°{motion}: {answer}\nPlot: {output}")
