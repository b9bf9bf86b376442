"""What makes files one sequence."""

import hashlib
import re
from datetime import datetime
from typing import Any

from paco_stream.config import Config, target_key
from paco_stream.errors import InputError
from paco_stream.ingest.exposures import FileInfo
from paco_stream.ingest.reader import Reader
from paco_stream.observing.settings import coronagraph_of
from paco_stream.observing.spool import Spool
from paco_stream.records import SequenceInfo
from paco_stream.sky import night_of

SETUP_TOLERANCE = 0.02
_SAME_NIGHT_S = 12 * 3600


def nearly_equal(one: float | None, other: float | None) -> bool:
    return abs((one or 0) - (other or 0)) <= SETUP_TOLERANCE * (other or 0)


def same_target(sequence: SequenceInfo, info: FileInfo) -> bool:
    """In the same night, with the same instrument."""
    return (
        target_key(sequence.target) == target_key(info.target or "")
        and sequence.instrument == info.instrument
        and sequence.night == (info.start and night_of(info.start, info.longitude_deg or sequence.longitude_deg))
    )


def same_setup(spool: Spool, info: FileInfo) -> bool:
    sequence = spool.info
    return (
        same_target(sequence, info)
        and (sequence.filter, spool.camera.mode) == (info.filter, info.camera.mode)
        and nearly_equal(sequence.exposure_s, info.exposure_s)
    )


def describe_sequence(info: FileInfo, reader: Reader, config: Config) -> SequenceInfo:
    """The sequence that this file begins. Its id follows from the set-up, so reducing again finds the same one."""
    height, width = info.shape
    x, y = config.instrument.center or ((width // len(info.camera.channels) - 1) / 2, (height - 1) / 2)
    if not (-0.5 * width <= x <= 1.5 * width and -0.5 * height <= y <= 1.5 * height):
        raise InputError(
            f"{info.path.name}: instrument.center {x, y} lies far outside its frames of shape {info.shape}"
        )
    if config.detection.outer_radius_mas and info.pixel_scale_mas is None:
        raise InputError(f"{info.path.name}: detection.outer_radius_mas needs instrument.pixel_scale_mas")
    try:
        coronagraph_of(config, info.pixel_scale_mas)
    except InputError as error:
        raise InputError(f"{info.path.name}: {error}") from None
    target, night = info.target or "", info.start and night_of(info.start, info.longitude_deg)
    setup = (target_key(target), info.instrument, info.filter, f"{info.exposure_s or 0:.3g}", info.shape)
    digest = hashlib.sha256((repr(setup) + info.camera.mode).encode())
    if night is None:
        # Without a date, only the pixels tell one cube of a target from another.
        digest.update(next(reader.planes(info)).tobytes())
    name = re.sub(r"[^a-z0-9]+", "-", target_key(target))[:32].strip("-")
    return SequenceInfo(
        sequence_id=f"{night or 'undated'}_{name}_{digest.hexdigest()[:8]}",
        target=target,
        night=night,
        instrument=info.instrument,
        channels=tuple(channel.name for channel in info.camera.channels),
        filter=info.filter,
        exposure_s=info.exposure_s,
        shape=info.shape,
        center=(width - 1 - x if config.instrument.mirror else x, y),
        **geometry_of(info),
    )


def set_apart(sequence: SequenceInfo, time: datetime | None) -> SequenceInfo:
    """As a further sequence of its set-up, named after the time at which it begins."""
    return sequence.model_copy(update={"sequence_id": f"{sequence.sequence_id}_{time:%H%M%S}"})


def is_apart_from(sequence: SequenceInfo, first: SequenceInfo) -> bool:
    return sequence.sequence_id.startswith(f"{first.sequence_id}_")


def geometry_of(info: FileInfo) -> dict[str, Any]:
    """A sequence has the pixel scale, the coordinates and the site of its first file."""
    names = ("pixel_scale_mas", "ra_deg", "dec_deg", "latitude_deg", "longitude_deg")
    return {name: getattr(info, name) for name in names}


def calibrates(info: FileInfo, spool: Spool) -> bool:
    """A calibration may serve the sequences that agree with all that its header says.

    One that was not taken on a star, as darks and flats are not, may be of any date.
    """
    sequence, needs_the_star = spool.info, info.kind in ("psf", "center")
    is_alike = info.kind == "dark" or (
        (info.filter is None or sequence.filter in (None, info.filter))
        and (not info.camera.raw or nearly_equal(info.pixel_scale_mas, sequence.pixel_scale_mas))
    )
    is_timely = (
        not (needs_the_star or info.target)
        or not (info.start and sequence.night)
        or abs(info.start.timestamp() - spool.first_time) < _SAME_NIGHT_S
    )
    if needs_the_star:
        fits = info.target is None or target_key(info.target) == target_key(sequence.target)
    else:
        # Only a known instrument's windows can be laid on each other.
        fits = info.camera.raw or info.shape == sequence.shape
    return info.instrument == sequence.instrument and is_alike and is_timely and fits
