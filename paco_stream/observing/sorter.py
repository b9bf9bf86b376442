"""Sorts files into sequences, and copies their frames to the spools."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.exposures import FileInfo, Instrument
from paco_stream.ingest.folder import Stamp
from paco_stream.observing.accumulator import measured_psf
from paco_stream.observing.membership import SETUP_TOLERANCE, calibrates, describe_sequence, same_setup
from paco_stream.observing.spool import Spool, SpooledFile
from paco_stream.records import FileReport, FrameReport, Report

# This many files in a row with another shape are a new window, not a mistake.
_NEW_WINDOW_FILES = 3
_SMALLEST_SIDE = 17


@dataclass(frozen=True)
class Arrival:
    info: FileInfo
    stamp: Stamp


@dataclass(frozen=True)
class Filed:
    """A file has joined a spool, changed in it, or left it."""

    spool: Spool
    file: SpooledFile
    revises: bool
    """Whether it changes how the spool's earlier frames count, as a rewritten file or a PSF does."""
    is_latest: bool = False
    """Whether it shows that the sequence is being observed, unlike a correction, a copy or a straggler."""


def rejection(path: Path, error: InputError) -> list[Report]:
    return [
        FrameReport(sequence_id=None, file=str(path), accepted=False, reason=str(error)),
        FileReport(sequence_id=None, path=str(path), kind=None, state="rejected", reason=str(error)),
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
            filed = self._science(arrival) if arrival.info.kind == "science" else self._calibration(arrival)
        except InputError as error:
            for report in rejection(arrival.info.path, error):
                self._emit(report)
            return []
        return self._withdraw_corrected(arrival) + [each for each in filed if each]

    def renew(self, spool: Spool) -> Spool | None:
        """The sequence as the present settings read it: if they have changed, its raw files are read again."""
        if spool.read_with == self._config.reading_settings():
            return spool
        self.spools.remove(spool)
        arrivals = []
        for file in spool.files.values():
            try:
                arrivals += [Arrival(self._instrument.describe(file.path), file.stamp)] if file.kind else []
            except InputError as error:
                for report in rejection(file.path, error):
                    self._emit(report)
        ordered = sorted(arrivals, key=lambda arrival: arrival.info.order)
        renewed = [each.spool for arrival in ordered for each in self.file(arrival) if each.file.kind == "science"]
        return renewed[-1] if renewed else None

    def _withdraw_corrected(self, arrival: Arrival) -> list[Filed]:
        """A file whose header now puts it elsewhere leaves its old place. One that only reuses a name does not."""
        info, left = arrival.info, []
        for spool in self.spools:
            old = spool.files.get(info.path)
            if old and old.kind and old.stamp != arrival.stamp and old.start == info.start and spool.has_frames:
                spool.record(gone := SpooledFile(path=info.path, stamp=arrival.stamp, kind=None))
                left.append(Filed(spool, gone, revises=True))
        return left

    def _science(self, arrival: Arrival) -> list[Filed | None]:
        info = arrival.info
        if min(info.shape) < _SMALLEST_SIDE:
            raise InputError(f"{info.path.name}: its frames have shape {info.shape}, which is too small to search")
        similar = [spool for spool in self.spools if same_setup(spool.info, info)]
        spool = next((spool for spool in similar if spool.info.shape == info.shape), None)
        if self._misfits and (spool or self._misfits[0].info.shape != info.shape):
            self._misfits.clear()
        if spool and spool.has_frames and info.path not in spool.files and self.renew(spool) is not spool:
            return self._science(arrival)
        if spool:
            scales = info.pixel_scale_mas or 0, spool.info.pixel_scale_mas or 0
            if all(scales) and not np.isclose(*scales, rtol=SETUP_TOLERANCE):
                raise InputError(f"{info.path.name}: its pixels are {scales[0]} mas, but the sequence has {scales[1]}")
            return [self._copy(spool, arrival)]
        self._misfits.append(arrival)
        if similar and len(self._misfits) < _NEW_WINDOW_FILES:
            raise InputError(
                f"{info.path.name}: its frames have shape {info.shape}, but the sequence has {similar[-1].info.shape}"
            )
        arrivals, self._misfits = list(self._misfits) if similar else [arrival], deque()
        sequence = describe_sequence(arrivals[0].info, self._instrument, self._config)
        spool = Spool.create(self._root, sequence, self._config.reading_settings())
        filed = [self._copy(spool, arrivals[0])]
        self.spools.append(spool)
        # The PSF goes in before the first frame is looked at.
        for calibration in list(self._calibrations.values()):
            self.file(calibration)
        return [*filed, *(each for later in arrivals[1:] for each in self.file(later))]

    def _calibration(self, arrival: Arrival) -> list[Filed | None]:
        info, reason = arrival.info, None
        if info.kind != "psf":
            reason = f"the {self._instrument.name} instrument takes reduced frames, and applies no {info.kind}"
        elif self._config.instrument.psf:
            reason = "instrument.psf is used instead"
        elif self._calibrations.get(info.path) is not arrival:
            self._calibrations.pop(info.path, None)
            measured_psf(np.array(list(self._instrument.planes(info.path)), float), info.path)
        self._calibrations[info.path] = arrival
        takers = [spool for spool in self.spools if spool.has_frames and calibrates(info, spool)]
        new = [
            spool for spool in takers if info.path not in spool.files or spool.files[info.path].stamp != arrival.stamp
        ]
        if not takers:
            reason = reason or f"no sequence of {info.target or 'any target'} has needed it yet"
            self._emit(
                FileReport(sequence_id=None, path=str(info.path), kind=info.kind, state="ignored", reason=reason)
            )
        return [self._copy(spool, arrival, reason) for spool in new]

    def _copy(self, spool: Spool, arrival: Arrival, ignored_because: str | None = None) -> Filed | None:
        """None if the spool has the same content under that name already."""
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
            start=info.start,
            exposure_s=info.exposure_s,
            planned_end=info.planned_end,
            arrays=arrays,
            mid_times=times,
            angles_deg=tuple(info.angles_deg),
        )
        old, earlier = spool.files.get(info.path), spool.of_kind("science")
        spool.record(file)
        if old and (old.kind, old.arrays) == (file.kind, file.arrays):
            return None
        self._emit(
            FileReport(
                sequence_id=spool.info.sequence_id,
                path=str(info.path),
                kind=info.kind,
                state="ignored" if ignored_because else "used",
                reason=ignored_because,
            )
        )
        is_latest = info.kind == "science" and not any(
            other.arrays == arrays or (other.start and info.start and other.start > info.start) for other in earlier
        )
        return Filed(spool, file, bool(old or (info.kind == "psf" and arrays)), is_latest and old is None)
