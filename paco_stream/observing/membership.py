"""What makes files one sequence."""

import hashlib
import re
from datetime import timedelta

import numpy as np

from paco_stream.config import Config, target_key
from paco_stream.errors import InputError
from paco_stream.ingest.exposures import FileInfo, Instrument
from paco_stream.observing.accumulator import coronagraph_of
from paco_stream.observing.spool import Spool
from paco_stream.records import MAIN_CHANNEL, SequenceInfo
from paco_stream.sky import night_of

SETUP_TOLERANCE = 0.02
_SAME_NIGHT = timedelta(hours=12)


def same_setup(sequence: SequenceInfo, info: FileInfo) -> bool:
    return (
        target_key(sequence.target) == target_key(info.target or "")
        and sequence.night == (info.start and night_of(info.start, info.longitude_deg or sequence.longitude_deg))
        and sequence.filter == info.filter
        and bool(np.isclose(sequence.exposure_s or 0, info.exposure_s or 0, rtol=SETUP_TOLERANCE, atol=0))
    )


def describe_sequence(info: FileInfo, instrument: Instrument, config: Config) -> SequenceInfo:
    """The sequence that this file begins. Its id follows from the set-up, so reducing again finds the same one."""
    center = instrument.center(info.shape)
    if not all(-0.5 * size <= at <= 1.5 * size for at, size in zip(center, info.shape[::-1], strict=True)):
        raise InputError(
            f"{info.path.name}: instrument.center {center} lies far outside its frames of shape {info.shape}"
        )
    try:
        coronagraph_of(config, info.pixel_scale_mas)
    except InputError as error:
        raise InputError(f"{info.path.name}: {error}") from None
    target, night = info.target or "", info.start and night_of(info.start, info.longitude_deg)
    setup = (target_key(target), instrument.name, info.filter, f"{info.exposure_s or 0:.3g}", info.shape)
    digest = hashlib.sha256(repr(setup).encode())
    if night is None:
        # Without a date, only the pixels tell one cube of a target from another.
        digest.update(next(instrument.planes(info.path)).tobytes())
    name = re.sub(r"[^a-z0-9]+", "-", target_key(target))[:32].strip("-")
    return SequenceInfo(
        sequence_id=f"{night or 'undated'}_{name}_{digest.hexdigest()[:8]}",
        target=target,
        night=night,
        instrument=instrument.name,
        channels=(MAIN_CHANNEL,),
        filter=info.filter,
        exposure_s=info.exposure_s,
        shape=info.shape,
        center=center,
        pixel_scale_mas=info.pixel_scale_mas,
        ra_deg=info.ra_deg,
        dec_deg=info.dec_deg,
        latitude_deg=info.latitude_deg,
        longitude_deg=info.longitude_deg,
    )


def calibrates(info: FileInfo, spool: Spool) -> bool:
    """A calibration serves the sequences that agree with all that its header says."""
    sequence = spool.info
    first = next((file.mid_times[0] for file in spool.files.values() if file.mid_times), None)
    return (
        (info.target is None or target_key(info.target) == target_key(sequence.target))
        and (info.filter is None or sequence.filter in (None, info.filter))
        and (info.start is None or first is None or abs(info.start - first) < _SAME_NIGHT)
    )
