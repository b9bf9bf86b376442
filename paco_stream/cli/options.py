"""The options that several commands share."""

import math
import sys
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from paco_stream.errors import InputError

if TYPE_CHECKING:
    from paco_stream import config
    from paco_stream.ingest.instruments.generic import Supplied
    from paco_stream.sky import Pointing

ConfigFile = Annotated[Path | None, Option("--config", help="A TOML configuration file.")]
DataDir = Annotated[Path | None, Option(help="Where products, state and the database go. Default: paco-data.")]
Psf = Annotated[Path | None, Option(help="A FITS image of the star off the coronagraph.")]
PsfScale = Annotated[float | None, Option(help="Turns the PSF into the star's flux in one science frame.")]
Center = Annotated[
    tuple[float, float] | None,
    Option(metavar="X Y", help="The star's pixel, from 0. Default: the middle, unless raw."),
]
PixelScale = Annotated[float | None, Option(help="The size of a pixel on the sky.")]
AngleOffset = Annotated[float | None, Option(help="Added to each angle to give the derotation angle.")]
OuterRadius = Annotated[float | None, Option(help="Crop the frames to this distance from the star.")]
CalibrationDir = Annotated[Path | None, Option(help="A second folder to take skies, darks and flats from.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Leave out files, or planes as a.fits[3-7]. Repeat for several.")
]
Angles = Annotated[Path | None, Option(help="A cube's angles in degrees: FITS, or text with one a line.")]
Target = Annotated[str | None, Option(help="A cube's target. Default: its OBJECT keyword, or its name.")]
Start = Annotated[
    datetime | None,
    Option(parser=datetime.fromisoformat, metavar="TIME", help="When a cube began, as 2027-01-31T02:30 (UTC)."),
]
Control = Annotated[str | None, Option(help="The daemon's control socket. Default: tcp://127.0.0.1:5557.")]
Interval = Annotated[float, Option(min=0, help="Seconds between files.")]
Ra = Annotated[str, Option(help="Right ascension (ICRS): degrees, or hours as 05:47:17.")]
Dec = Annotated[str, Option(help="Declination: degrees, or as -51:03:59.")]
Site = Annotated[
    str | None, Option(help="An observatory such as paranal, or LATITUDE,LONGITUDE. Default: the configuration's.")
]
Night = Annotated[
    date | None,
    Option("--night", "--date", parser=date.fromisoformat, metavar="YYYY-MM-DD", help="The date of the evening."),
]
Nights = Annotated[
    str | None, Option("--night", "--date", metavar="NIGHT", help="tonight, last, a date, or 2027-01-01..2027-01-31.")
]
Output = Annotated[Path | None, Option("--output", "-o", help="A file to write. Its suffix can give the format.")]
Seed = Annotated[int, Option(min=0, help="For the random numbers.")]


def configure(
    file: Path | None,
    data_dir: Path | None = None,
    *,
    control: str | None = None,
    outer_radius_mas: float | None = None,
    exclude: list[str] | None = None,
    others: dict[str, Any] | None = None,
    **instrument: Any,
) -> "config.Config":
    from paco_stream.config import load_config

    options = {f"instrument.{key}": value for key, value in instrument.items()}
    options |= {"data_dir": data_dir, "network.control": control, "detection.outer_radius_mas": outer_radius_mas}
    settings = load_config(file, options | (others or {}))
    sequence = settings.sequence.model_copy(update={"exclude": (*settings.sequence.exclude, *(exclude or ()))})
    return settings.model_copy(update={"sequence": sequence})


def supplied(angles: Path | None, target: str | None = None, start: datetime | None = None) -> "Supplied":
    from paco_stream.ingest.fits_file import read_angles
    from paco_stream.ingest.instruments.generic import Supplied

    degrees = read_angles(angles) if angles else None
    if degrees is not None and 0 < abs(degrees).max(initial=0) <= math.tau:
        print("Every angle lies within ±2π. They are taken as degrees, not as radians.", file=sys.stderr)
    return Supplied(degrees, target, start and start.replace(tzinfo=start.tzinfo or UTC))


def pointing(ra: str, dec: str, site: str | None, configured: "config.Site", default: str | None = None) -> "Pointing":
    from paco_stream.sky import Pointing, observatory, parse_degrees

    if site is None and configured.latitude_deg is not None and configured.longitude_deg is not None:
        place = configured.latitude_deg, configured.longitude_deg
    elif (site := site or default) is None:
        raise InputError("give --site, or site.latitude_deg and site.longitude_deg in the configuration")
    elif "," in site:
        latitude, _, longitude = site.partition(",")
        place = parse_degrees(latitude, "the latitude", limit=90), parse_degrees(longitude, "the longitude")
    else:
        place = observatory(site)
    return Pointing(parse_degrees(ra, "--ra", hours=True), parse_degrees(dec, "--dec", limit=90), *place)
