"""Commands that play the camera."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from paco_stream.cli import options
from paco_stream.errors import InputError
from paco_stream.phrases import counted

Folder = Annotated[Path, Argument(metavar="DIR", help="The folder to write into.")]


def simulate(
    folder: Folder,
    config: options.ConfigFile = None,
    instrument: Annotated[
        Literal["generic", "irdis", "nirc2", "naco"],
        Option(case_sensitive=False, help="All but generic write raw files."),
    ] = "generic",
    frames: Annotated[
        int | None, Option(min=1, max=100_000, help="Default: 60, or 48 for IRDIS and 6000 for NaCo.")
    ] = None,
    exposure_s: Annotated[float | None, Option(min=0.001, max=3600, help="Default: 60, or 0.3 for NaCo.")] = None,
    size: Annotated[
        int | None, Option(min=32, max=2048, help="The side in pixels. Default: 128, or one that the instrument has.")
    ] = None,
    target: Annotated[str, Option(help="Its name.")] = "Simulated star",
    ra: options.Ra = "86.8212",
    dec: Annotated[str | None, Option(help="Declination. Default: -42, or 5 for NIRC2.")] = None,
    site: options.Site = None,
    night: options.Night = None,
    start_minutes: Annotated[float | None, Option(help="From the transit. Default: centred on it.")] = None,
    companion: Annotated[
        list[str] | None,
        Option(metavar="MAS,PA,CONTRAST", help="Repeat for several, or give none. Default: one that shows."),
    ] = None,
    seed: options.Seed = 0,
    interval: options.Interval = 0,
) -> None:
    """Write a simulated coronagraphic observation: reduced frames, or an instrument's raw night."""
    from paco_stream.simulate.observation import Companion, Observation
    from paco_stream.simulate.raw_formats import FORMATS
    from paco_stream.simulate.raw_night import RawNight
    from paco_stream.simulate.replay import deliver
    from paco_stream.sky import tonight

    settings, form = options.configure(config), FORMATS.get(instrument)
    usual = form.usual if form else Observation(companions=(Companion(400, 60, 5e-5),))
    try:
        companions = [Companion(*map(float, text.split(","))) for text in companion or () if text != "none"]
    except (TypeError, ValueError):
        raise InputError("--companion takes separation, position angle and contrast, such as 400,60,5e-5") from None
    pointing = options.pointing(
        ra, dec or str(usual.pointing.dec_deg), site, settings.site, default=form.site if form else "paranal"
    )
    observation = Observation(
        night=night or tonight(pointing.longitude_deg),
        target=target,
        pointing=pointing,
        n_frames=frames or usual.n_frames,
        exposure_s=exposure_s or usual.exposure_s,
        start_minutes=start_minutes,
        size=size or usual.size,
        pixel_scale_mas=(form is None and settings.instrument.pixel_scale_mas) or usual.pixel_scale_mas,
        companions=tuple(companions) if companion else usual.companions,
        conditions=usual.conditions,
        seed=seed,
    )
    for each in observation.companions:
        print(f"companion: {each.separation_mas:g} mas, PA {each.position_angle_deg:g}°, contrast {each.contrast:g}")
    _announce(deliver(RawNight(observation, form).files() if form else observation.files(), folder, interval), folder)


def replay(
    source: Annotated[Path, Argument(help="A cube, or a folder of FITS files.")],
    folder: Folder,
    config: options.ConfigFile = None,
    angles: options.Angles = None,
    psf: options.Psf = None,
    target: options.Target = None,
    start: options.Start = None,
    exposure_s: Annotated[
        float | None, Option(min=0.001, help="Of a cube's frames. Default: its EXPTIME, or 10.")
    ] = None,
    interval: options.Interval = 1,
) -> None:
    """Write an existing cube or night into a folder, a file at a time."""
    from paco_stream.simulate import replay as replaying

    settings = options.configure(config)
    if source.is_dir():
        if angles or psf or target or start or exposure_s:
            raise InputError(
                "a folder is replayed as it is: --angles, --psf, --target, --start and --exposure-s are for a cube"
            )
        files = replaying.files_of_night(source, settings)
    else:
        files = replaying.files_of_cube(source, settings, options.supplied(angles, target, start), psf, exposure_s)
    _announce(replaying.deliver(files, folder, interval), folder)


def _announce(paths: Iterable[Path], folder: Path) -> None:
    print(f"wrote {counted(sum(1 for _ in paths), 'file')} to {folder}")
