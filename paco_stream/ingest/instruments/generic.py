"""Any camera that writes an angle into its headers."""

from dataclasses import dataclass
from datetime import datetime
from typing import cast, get_args

import numpy as np

from paco_stream.config import Config, Kind
from paco_stream.errors import IncompleteFileError, InputError
from paco_stream.ingest.exposures import Details, FileInfo, RawFile
from paco_stream.ingest.fits_file import numbers_in
from paco_stream.phrases import counted
from paco_stream.values import Doubles

NAME = "generic"

_KIND_SYNONYMS = {"": "science", "object": "science", "light": "science", "bias": "dark", "centre": "center"}
_LARGEST_ANGLE_DEG = 720


@dataclass(frozen=True)
class Supplied:
    """What the user says of a finished cube. Such a cube needs no keywords at all."""

    angles: Doubles | None = None
    target: str | None = None
    start: datetime | None = None


def describe(file: RawFile, config: Config, supplied: Supplied | None = None) -> FileInfo:
    header, settings, keys, count = file.header, config.instrument, config.instrument.keywords, file.count
    kind = "science" if supplied else file.kind or _kind(header.text(keys.kind), keys.kind)
    if kind == "science" and not supplied:
        header.require(keys.target, keys.start, keys.exposure)
    target = header.text(keys.target)
    if supplied:
        target, start = supplied.target or target or file.path.stem, supplied.start or header.time(keys.start)
    else:
        start = header.required_time(keys.start) if header.text(keys.start) else None
    x, y = (header.number(key) or 0.0 for key in settings.dither_keywords) if settings.dither_keywords else (0.0, 0.0)
    return FileInfo(
        path=file.path,
        instrument=NAME,
        kind=kind,
        start=start,
        exposure_s=header.positive(keys.exposure) if kind in ("science", "psf") else header.number(keys.exposure),
        shape=file.shape,
        count=count,
        angles_deg=settings.angle_sign * _angles(file, keys.angle, supplied) if kind == "science" else np.empty(0),
        details=Details(
            target=None if kind in ("dark", "flat") else target, dither_px=(-x if settings.mirror else x, y)
        ),
        filter=header.text(keys.filter),
        pixel_scale_mas=settings.pixel_scale_mas or header.positive(keys.pixel_scale_mas),
        ra_deg=header.degrees(keys.ra, hours=True),
        dec_deg=header.degrees(keys.dec, limit=90),
        latitude_deg=header.degrees(keys.latitude, limit=90),
        longitude_deg=header.degrees(keys.longitude),
        planned_end=header.time(keys.planned_end),
    )


def _angles(file: RawFile, key: str, supplied: Supplied | None) -> Doubles:
    if supplied and supplied.angles is not None:
        angles, origin = supplied.angles, "the angle file"
    elif key in file.hdus:
        angles, origin = numbers_in(file.hdus[key]), f"the {key} extension"
    elif file.count > 1:
        hint = ": give them with --angles" if supplied else ""
        raise IncompleteFileError(f"the cube has no {key} extension with its angles{hint}")
    else:
        file.header.require(key)
        angles, origin = np.array([file.header.number(key)]), key
    if len(angles) != file.count:
        raise InputError(f"it has {counted(file.count, 'frame')}, but {origin} has {counted(len(angles), 'angle')}")
    # Control systems write values such as −999 for an angle that they do not know.
    if (wild := angles[~(np.abs(angles) <= _LARGEST_ANGLE_DEG)]).size:
        raise InputError(f"{origin} has an angle of {wild[0]:g}, which is not within ±{_LARGEST_ANGLE_DEG}°")
    return angles


def _kind(value: str | None, key: str) -> Kind:
    word = (value or "").lower().removesuffix(" frame").removesuffix(" field")
    word = _KIND_SYNONYMS.get(word, word)
    if word not in get_args(Kind):
        raise InputError(f"{key} = {value!r} is none of {', '.join(get_args(Kind))}")
    return cast(Kind, word)
