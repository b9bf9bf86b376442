"""Sorts files into sequences, and has their frames copied to the spools."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from paco_stream.config import Config
from paco_stream.errors import ForeignFileError, InputError, UnavailableError, printable
from paco_stream.ingest.exposures import FileInfo
from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival, Copier, Filed
from paco_stream.observing.membership import (
    SETUP_TOLERANCE,
    calibrates,
    describe_sequence,
    geometry_of,
    is_apart_from,
    same_setup,
    set_apart,
)
from paco_stream.observing.recipe import first_science
from paco_stream.observing.runs import as_science, sustained_run
from paco_stream.observing.settings import measured_psf
from paco_stream.observing.shelf import Shelf
from paco_stream.observing.spool import Spool, SpooledFile
from paco_stream.records import FileReport, FrameReport, Report

_log = logging.getLogger(__name__)

# This many files in a row with another shape are a new window, not a mistake.
_NEW_WINDOW_FILES = 3
_SMALLEST_SIDE = 17


def refusal(path: Path, error: InputError) -> list[Report]:
    """A file of another instrument or mode only goes into the ledger."""
    name, reason = printable(str(path)), printable(str(error))
    if isinstance(error, ForeignFileError):
        return [FileReport(sequence_id=None, path=name, kind=None, state="ignored", reason=reason)]
    return [
        FrameReport(sequence_id=None, file=name, accepted=False, reason=reason),
        FileReport(sequence_id=None, path=name, kind=None, state="rejected", reason=reason),
    ]


class Sorter:
    """Science files are filed at once. Calibrations wait for `hand_out`, which sees all that have come."""

    def __init__(
        self, root: Path, config: Config, reader: Reader, emit: Callable[[Report], None], copier: Copier | None = None
    ) -> None:
        self._root, self._config, self._reader, self._emit = root, config, reader, emit
        self._copier = copier or Copier(config, reader, emit)
        self.spools = Spool.open_all(root)
        self._shelf = Shelf(config.instrument, self._copier, self.refuse)
        self._wanting: dict[str, Spool] = {}
        self.to_retry: list[Path] = []
        self._unavailable: dict[Path, str] = {}
        self._misfits: deque[Arrival] = deque()

    def file(self, arrival: Arrival) -> list[Filed]:
        """Reports a file that cannot be used instead of raising."""
        self._shelf.remove(arrival.info.path)
        try:
            if arrival.is_calibration_only and arrival.info.kind == "science":
                raise ForeignFileError(f"{arrival.info.path.name}: it is science in the calibration folder")
            filed = self._science(arrival) if arrival.info.kind == "science" else self._calibration(arrival)
        except InputError as error:
            self.refuse(arrival.info.path, error)
            return []
        return self._withdraw_corrected(arrival) + filed

    def hand_out(self) -> list[Filed]:
        """Gives each sequence the calibrations that now suit it best."""
        filed: list[Filed] = []
        while self._wanting:
            spool = self._wanting.pop(next(iter(self._wanting)))
            if spool in self.spools and spool.has_frames and spool.of_kind("science"):
                filed += self._promote_for(spool) + self._shelf.supply(spool)
        for report in self._shelf.report_unused(self.spools):
            self._emit(report)
        return filed

    def file_leftovers(self) -> list[Filed]:
        """At the end, a short run of unsaturated or spotted frames is science if its target has no other."""
        return [each for arrival in [*self._shelf.arrivals.values()] for each in self._promote(arrival, is_over=True)]

    def renew(self, spool: Spool) -> Spool | None:
        """The sequence as the present settings read it: if they have changed, its raw files are read again.

        None if that cannot be: the spool may hold the only copy of a file, and so stays as it is.
        """
        if self._config.reads_like(spool.read_with):
            return spool
        try:
            arrivals = [self._read_again(file) for file in spool.files.values() if file.arrays]
            if any(
                is_apart_from(spool.info, each.info) or is_apart_from(each.info, spool.info) for each in self.spools
            ):
                raise InputError("its set-up has another sequence already")
        except InputError as error:
            _log.warning("%s keeps its earlier settings, and gets no more frames: %s", spool.info.sequence_id, error)
            return None
        self.spools.remove(spool)
        ordered = sorted(arrivals, key=lambda arrival: arrival.info.order)
        renewed = [each.spool for arrival in ordered for each in self.file(arrival) if each.file.kind == "science"]
        return renewed[-1] if renewed else None

    def refuse(self, path: Path, error: InputError) -> None:
        """A file that stays unavailable is reported once, however often it is tried."""
        if isinstance(error, UnavailableError):
            self.to_retry.append(path)
            if self._unavailable.get(path) == str(error):
                return
            self._unavailable[path] = str(error)
        for report in refusal(path, error):
            self._emit(report)

    def _read_again(self, file: SpooledFile) -> Arrival:
        info = self._reader.describe(file.path)
        if info.start != file.start and Stamp.of(file.path) != file.stamp:
            raise InputError(f"{file.path.name}: it holds another exposure now")
        return Arrival(info, file.stamp)

    def _withdraw_corrected(self, arrival: Arrival) -> list[Filed]:
        """A file whose header now puts it elsewhere leaves its old place. One that only reuses a name does not."""
        info, left = arrival.info, []
        for spool in self.spools:
            old = spool.files[info.path] if str(info.path) in spool.stamps else None
            if old and old.kind and old.stamp != arrival.stamp and old.start == info.start and spool.has_frames:
                if old.kind == info.kind != "science" and calibrates(info, spool):
                    continue
                spool.record(gone := SpooledFile(path=info.path, stamp=arrival.stamp, kind=None))
                left.append(Filed(spool, gone, revises=True))
        return left

    def _science(self, arrival: Arrival) -> list[Filed]:
        info = arrival.info
        if min(info.shape) < _SMALLEST_SIDE:
            raise InputError(f"{info.path.name}: its frames have shape {info.shape}, which is too small to search")
        similar = [spool for spool in self.spools if same_setup(spool, info)]
        alike = [spool for spool in similar if spool.info.shape == info.shape]
        spool = max(alike, key=partial(self._claim, info)) if alike[1:] else next(iter(alike), None)
        if self._misfits and (spool or self._misfits[0].info.shape != info.shape):
            self._misfits.clear()
        if spool and spool.has_frames and not self._config.reads_like(spool.read_with):
            return self._after_new_settings(spool, arrival)
        if spool:
            return self._join(spool, arrival)
        self._misfits.append(arrival)
        if similar and len(self._misfits) < _NEW_WINDOW_FILES:
            raise InputError(
                f"{info.path.name}: its frames have shape {info.shape}, but the sequence has {similar[-1].info.shape}"
            )
        arrivals, self._misfits = list(self._misfits) if similar else [arrival], deque()
        return self._begin(arrivals)

    def _claim(self, info: FileInfo, spool: Spool) -> tuple[bool, bool, float]:
        return spool.holds(info), self._config.reads_like(spool.read_with), spool.last_time

    def _after_new_settings(self, spool: Spool, arrival: Arrival) -> list[Filed]:
        """Frames that were read with other settings never share a sequence."""
        path, renewed = arrival.info.path, self.renew(spool)
        if spool not in self.spools:
            filed = self._science(arrival)
            return filed if filed or not renewed else [Filed(renewed, first_science(renewed), revises=True)]
        if spool.holds(arrival.info):
            raise InputError(f"{path.name}: its sequence keeps its earlier settings, and so the earlier copy of it")
        return self._begin([arrival], is_beside=True)

    def _join(self, spool: Spool, arrival: Arrival) -> list[Filed]:
        info, scales = arrival.info, (arrival.info.pixel_scale_mas or 0, spool.info.pixel_scale_mas or 0)
        is_correction = spool.holds(info)
        if all(scales) and not (is_correction or np.isclose(*scales, rtol=SETUP_TOLERANCE)):
            raise InputError(f"{info.path.name}: its pixels are {scales[0]} mas, but the sequence has {scales[1]}")
        filed = self._copier.copy(spool, arrival)
        sequence = spool.info.model_copy(update=geometry_of(info)) if is_correction else spool.info
        if sequence != spool.info and (first := first_science(spool)).path == info.path:
            filed.append(Filed(spool, spool.correct(sequence, first), revises=True))
        if filed and not filed[-1].is_latest:
            self._wanting[spool.info.sequence_id] = spool
        return filed

    def _begin(self, arrivals: list[Arrival], *, is_beside: bool = False) -> list[Filed]:
        """`is_beside` says that their set-up has a sequence already, which they cannot join."""
        info = arrivals[0].info
        sequence = describe_sequence(info, self._reader, self._config)
        if is_beside:
            sequence = set_apart(sequence, info.start)
        spool = Spool.create(self._root, sequence, info.camera, self._config.reading_settings())
        filed = self._copier.copy(spool, arrivals[0])
        self.spools.append(spool)
        self._wanting[sequence.sequence_id] = spool
        return [*filed, *(each for later in arrivals[1:] for each in self.file(later))]

    def _calibration(self, arrival: Arrival) -> list[Filed]:
        info = arrival.info
        if info.kind == "psf" and not (info.camera.raw or self._shelf.why_unused(arrival)):
            measured_psf(np.array(list(self._reader.planes(info)), float), info.path)
        self._shelf.put(arrival)
        self._wanting |= {spool.info.sequence_id: spool for spool in self.spools if calibrates(info, spool)}
        return self._promote(arrival, is_over=False)

    def _promote(self, arrival: Arrival, *, is_over: bool) -> list[Filed]:
        if not arrival.info.may_be_science or arrival.is_calibration_only:
            return []
        shelved = self._shelf.arrivals
        others = [each.info for each in shelved.values()]
        run = [shelved[info.path] for info in sustained_run(arrival.info, others, self.spools, is_over=is_over)]
        return [each for one in run for each in self._science(replace(one, info=as_science(one.info), promoted=True))]

    def _promote_for(self, spool: Spool) -> list[Filed]:
        """Before the sequence began, there was no telling whether such files were part of it."""
        doubtful = [
            each
            for path, each in self._shelf.arrivals.items()
            if each.info.may_be_science and same_setup(spool, as_science(each.info)) and str(path) not in spool.stamps
        ]
        return [each for arrival in doubtful for each in self._promote(arrival, is_over=False)]
