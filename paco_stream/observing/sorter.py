"""Sorts files into sequences, and copies their frames to the spools."""

import hashlib
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np

from paco_stream.config import Config, target_key
from paco_stream.errors import InputError
from paco_stream.ingest.exposures import FileInfo, Instrument
from paco_stream.ingest.folder import Stamp
from paco_stream.observing.accumulator import coronagraph_of, measured_psf
from paco_stream.observing.spool import Spool, SpooledFile
from paco_stream.records import MAIN_CHANNEL, FileReport, FrameReport, Report, SequenceInfo
from paco_stream.sky import night_of

# This many files in a row with another shape are a new window, not a mistake.
_NEW_WINDOW_FILES = 3
_EXPOSURE_TOLERANCE = 0.02
_SAME_NIGHT = timedelta(hours=12)
_SMALLEST_SIDE = 17


@dataclass(frozen=True)
class Arrival:
    info: FileInfo
    stamp: Stamp


@dataclass(frozen=True)
class Filed:
    """A file has joined a spool."""

    spool: Spool
    file: SpooledFile
    replaces: bool
    """Whether it changes what the spool held before, as a rewritten file does."""


def rejection(path: Path, error: InputError, sequence_id: str | None = None) -> list[Report]:
    return [
        FrameReport(sequence_id=sequence_id, file=str(path), accepted=False, reason=str(error)),
        FileReport(sequence_id=sequence_id, path=str(path), kind=None, state="rejected", reason=str(error)),
    ]


class Sorter:
    def __init__(self, root: Path, config: Config, instrument: Instrument, emit: Callable[[Report], None]) -> None:
        self._root, self._config, self._instrument, self._emit = root, config, instrument, emit
        self.spools = Spool.open_all(root)
        self._calibrations: dict[Path, Arrival] = {}
        self._misfits: deque[Arrival] = deque()

    def file(self, arrival: Arrival) -> list[Filed]:
        """Reports a file that cannot be used instead of raising."""
        try:
            return self._science(arrival) if arrival.info.kind == "science" else self._calibration(arrival)
        except InputError as error:
            for report in rejection(arrival.info.path, error):
                self._emit(report)
            return []

    def _science(self, arrival: Arrival) -> list[Filed]:
        info = arrival.info
        if min(info.shape) < _SMALLEST_SIDE:
            raise InputError(f"{info.path.name}: its frames have shape {info.shape}, which is too small to search")
        similar = [spool for spool in self.spools if self._same_setup(spool.info, info)]
        spool = next((spool for spool in similar if spool.info.shape == info.shape), None)
        if self._misfits and (spool or self._misfits[0].info.shape != info.shape):
            self._misfits.clear()
        if spool:
            return [self._copy(spool, arrival)]
        self._misfits.append(arrival)
        if similar and len(self._misfits) < _NEW_WINDOW_FILES:
            raise InputError(
                f"{info.path.name}: its frames have shape {info.shape}, but the sequence has {similar[-1].info.shape}"
            )
        arrivals, self._misfits = list(self._misfits) if similar else [arrival], deque()
        spool = Spool.create(self._root, self._describe(arrivals[0].info))
        filed = [self._copy(spool, arrivals[0])]
        self.spools.append(spool)
        # The PSF goes in before the first frame is looked at.
        for calibration in list(self._calibrations.values()):
            self.file(calibration)
        return filed + [each for later in arrivals[1:] for each in self.file(later)]

    def _calibration(self, arrival: Arrival) -> list[Filed]:
        info, reason = arrival.info, None
        if info.kind != "psf":
            reason = f"the {self._instrument.name} instrument takes reduced frames, and applies no {info.kind}"
        elif self._config.instrument.psf:
            reason = "instrument.psf is used instead"
        elif self._calibrations.get(info.path) is not arrival:
            self._calibrations.pop(info.path, None)
            measured_psf(np.array(list(self._instrument.planes(info.path)), float), info.path)
        self._calibrations[info.path] = arrival
        takers = [spool for spool in self.spools if spool.has_frames and _calibrates(info, spool)]
        new = [
            spool for spool in takers if info.path not in spool.files or spool.files[info.path].stamp != arrival.stamp
        ]
        if not takers:
            reason = reason or f"no sequence of {info.target or 'any target'} has needed it yet"
            self._emit(
                FileReport(sequence_id=None, path=str(info.path), kind=info.kind, state="ignored", reason=reason)
            )
        return [self._copy(spool, arrival, reason) for spool in new]

    def _copy(self, spool: Spool, arrival: Arrival, ignored_because: str | None = None) -> Filed:
        info = arrival.info
        if not spool.has_frames:
            raise InputError(f"{info.path.name}: its sequence's frames are no longer kept: run `reduce` on the night")
        times = tuple(info.mid_time(plane) for plane in range(len(info.angles_deg)))
        labels = [*zip(times, info.angles_deg.tolist(), strict=True)]
        planes = () if ignored_because else self._instrument.planes(info.path)
        arrays = tuple(
            spool.save(plane, labels[index : index + 1] or info.exposure_s) for index, plane in enumerate(planes)
        )
        if labels and len(arrays) != len(labels):
            raise InputError(f"{info.path.name}: it changed while it was read")
        file = SpooledFile(
            path=info.path,
            stamp=arrival.stamp,
            kind=info.kind,
            exposure_s=info.exposure_s,
            planned_end=info.planned_end,
            arrays=arrays,
            mid_times=times,
            angles_deg=tuple(info.angles_deg),
        )
        replaces = info.path in spool.files
        spool.record(file)
        self._emit(
            FileReport(
                sequence_id=spool.info.sequence_id,
                path=str(info.path),
                kind=info.kind,
                state="ignored" if ignored_because else "used",
                reason=ignored_because,
            )
        )
        return Filed(spool, file, replaces)

    def _same_setup(self, sequence: SequenceInfo, info: FileInfo) -> bool:
        return (
            target_key(sequence.target) == target_key(info.target or "")
            and sequence.night == (info.start and night_of(info.start, info.longitude_deg or sequence.longitude_deg))
            and sequence.filter == info.filter
            and bool(np.isclose(sequence.exposure_s or 0, info.exposure_s or 0, rtol=_EXPOSURE_TOLERANCE, atol=0))
        )

    def _describe(self, info: FileInfo) -> SequenceInfo:
        center = self._instrument.center(info.shape)
        if not all(-0.5 * size <= at <= 1.5 * size for at, size in zip(center, info.shape[::-1], strict=True)):
            raise InputError(
                f"{info.path.name}: instrument.center {center} lies far outside its frames of shape {info.shape}"
            )
        try:
            coronagraph_of(self._config, info.pixel_scale_mas)
        except InputError as error:
            raise InputError(f"{info.path.name}: {error}") from None
        target, night = info.target or "", info.start and night_of(info.start, info.longitude_deg)
        setup = (target_key(target), self._instrument.name, info.filter, f"{info.exposure_s or 0:.3g}", info.shape)
        digest = hashlib.sha256(repr(setup).encode())
        if night is None:
            # Without a date, only the pixels tell one cube of a target from another.
            digest.update(next(self._instrument.planes(info.path)).tobytes())
        name = re.sub(r"[^a-z0-9]+", "-", target_key(target))[:32].strip("-")
        return SequenceInfo(
            sequence_id=f"{night or 'undated'}_{name}_{digest.hexdigest()[:8]}",
            target=target,
            night=night,
            instrument=self._instrument.name,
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


def _calibrates(info: FileInfo, spool: Spool) -> bool:
    """A calibration serves the sequences that agree with all that its header says."""
    sequence = spool.info
    first = next((file.mid_times[0] for file in spool.files.values() if file.mid_times), None)
    return (
        (info.target is None or target_key(info.target) == target_key(sequence.target))
        and (info.filter is None or sequence.filter in (None, info.filter))
        and (info.start is None or first is None or abs(info.start - first) < _SAME_NIGHT)
    )
