"""Copies a file's frames into a spool, co-added where they come fast."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.coadding import Coadd, calibration_coadd, science_coadds
from paco_stream.ingest.exposures import FileInfo
from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.reader import Reader
from paco_stream.observing.spool import Spool, SpooledFile, set_aside
from paco_stream.records import Report

_BOOKKEEPING = {"stamp", "corrections"}


@dataclass(frozen=True)
class Arrival:
    info: FileInfo
    stamp: Stamp
    is_calibration_only: bool = False
    """It is from the calibration folder, and never counts as science."""
    promoted: bool = False
    """It is science only as part of a sustained run."""


@dataclass(frozen=True)
class Filed:
    """A file has joined a spool, changed in it, or left it."""

    spool: Spool
    file: SpooledFile
    revises: bool
    """Whether it replaces or withdraws what the spool had under that name."""
    is_latest: bool = False
    """Whether it shows that the sequence is being observed, unlike a correction, a copy or a straggler."""


def entry_for(arrival: Arrival) -> SpooledFile:
    """Without its frames."""
    info = arrival.info
    return SpooledFile(
        path=info.path,
        stamp=arrival.stamp,
        kind=info.kind,
        start=info.start,
        exposure_s=info.exposure_s,
        planned_end=info.planned_end,
        shape=info.shape,
        promoted=arrival.promoted,
        details=info.details,
    )


def _is_another_exposure(spool: Spool, old: SpooledFile, new: SpooledFile) -> bool:
    """A camera whose counter has started again reuses a name. A correction keeps the time, or the pixels."""
    is_newest = old.start and new.start != old.start and new.time > spool.last_time
    if not (is_newest and old.arrays and new.arrays and "science" in (old.kind, new.kind)):
        return False
    return not np.array_equal(spool.load(old.arrays[0]), spool.load(new.arrays[0]), equal_nan=True)


class Copier:
    def __init__(self, config: Config, reader: Reader, emit: Callable[[Report], None]) -> None:
        self._settings, self._reader, self._emit = config.instrument, reader, emit

    def copy(self, spool: Spool, arrival: Arrival, ignored_because: str | None = None) -> list[Filed]:
        """Empty if the spool has the same frames and header under that name already."""
        info, is_science = arrival.info, arrival.info.kind == "science"
        if not spool.has_frames:
            raise InputError(f"{info.path.name}: its sequence's frames are no longer kept: run `reduce` on the night")
        spool.disk.refuse_if_far_behind(info.path.name)
        rows = [] if ignored_because else self._save(spool, info)
        arrays, firsts, counts, times, angles, dropped = zip(*rows, strict=True) if rows else [()] * 6
        fields = {"arrays": arrays, "ignored_because": ignored_because} | (
            {"mid_times": times, "angles_deg": angles} if is_science else {}
        )
        if len(arrays) != info.count:
            fields |= {"firsts": firsts, "counts": counts, "dropped": sum(dropped, ())}
        file, old = entry_for(arrival).model_copy(update=fields), spool.files.get(info.path)
        # A copy has the time of its original, so only a tie needs a closer look.
        is_latest = is_science and (
            file.time > spool.last_time
            or (file.time == spool.last_time and all(other.arrays != arrays for other in spool.files.values()))
        )
        filed = []
        if old and _is_another_exposure(spool, old, file):
            spool.record(earlier := set_aside(old))
            filed, old = [Filed(spool, earlier, revises=True)], None
        is_same = old and file.model_dump(exclude=_BOOKKEEPING) == old.model_dump(exclude=_BOOKKEEPING)
        if old:
            file = file.model_copy(update={"corrections": old.corrections + (not is_same and old.arrays == arrays)})
        spool.record(file)
        if is_same:
            return []
        self._emit(file.report(spool.info.sequence_id))
        return [*filed, Filed(spool, file, old is not None, is_latest and old is None)]

    def _save(self, spool: Spool, info: FileInfo) -> list[tuple[Any, ...]]:
        """Each copy's name, and the fields of its `Coadd` but the pixels."""
        rows = []
        for each in self._coadds(info):
            label = [(each.mid_time, each.angle_deg)] if info.kind == "science" else info.exposure_s
            rows.append(
                (spool.save(each.pixels, label), each.first, each.count, each.mid_time, each.angle_deg, each.dropped)
            )
        return rows

    def _coadds(self, info: FileInfo) -> Iterable[Coadd]:
        planes = self._reader.planes(info)
        if info.kind == "science":
            return science_coadds(info, planes, self._settings.coadd_s, self._settings.fwhm_px)
        if info.kind == "psf" and not info.camera.raw:
            # Such a stack need not have the star at one place.
            return (Coadd(plane, index, 1) for index, plane in enumerate(planes))
        return [calibration_coadd(info, planes)]


class Lister(Copier):
    """Only notes what each sequence would be given, so that another process can do the copying."""

    def __init__(self, config: Config, reader: Reader, emit: Callable[[Report], None]) -> None:
        super().__init__(config, reader, emit)
        self.listed: dict[str, list[tuple[Arrival, str | None]]] = {}

    def copy(self, spool: Spool, arrival: Arrival, ignored_because: str | None = None) -> list[Filed]:
        if filed := super().copy(spool, arrival, ignored_because):
            self.listed.setdefault(spool.info.sequence_id, []).append((arrival, ignored_because))
        return filed

    def _save(self, spool: Spool, info: FileInfo) -> list[tuple[Any, ...]]:
        return [(str(info.path), 0, info.count, info.mid_time(0), 0.0, ())]
