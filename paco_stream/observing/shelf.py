"""Keeps the night's calibration files, and gives each sequence those that suit it."""

from collections.abc import Callable
from pathlib import Path

from paco_stream.config import Instrument
from paco_stream.errors import InputError
from paco_stream.observing.copying import Arrival, Copier, Filed, entry_for
from paco_stream.observing.membership import calibrates
from paco_stream.observing.recipe import Recipe, first_science
from paco_stream.observing.spool import Spool
from paco_stream.records import FileReport


class Shelf:
    def __init__(self, settings: Instrument, copier: Copier, refuse: Callable[[Path, InputError], None]) -> None:
        self._settings, self._copier, self._refuse = settings, copier, refuse
        self.arrivals: dict[Path, Arrival] = {}
        self._unreported: dict[Path, Arrival] = {}

    def put(self, arrival: Arrival) -> None:
        self.arrivals[arrival.info.path] = self._unreported[arrival.info.path] = arrival

    def remove(self, path: Path) -> None:
        self.arrivals.pop(path, None)
        self._unreported.pop(path, None)

    def supply(self, spool: Spool) -> list[Filed]:
        offered = {
            path: arrival
            for path, arrival in self.arrivals.items()
            if calibrates(arrival.info, spool) and not spool.holds(arrival.info)
        }
        held = {path: file for path, file in spool.files.items() if file.arrays and file.kind != "science"}
        usable = held | {path: entry_for(arrival) for path, arrival in offered.items() if not self.why_unused(arrival)}
        chosen = {file.path for file in Recipe.of(spool, usable.values()).files_for(first_science(spool))}
        filed = []
        for path, arrival in offered.items():
            # A file that was taken on the target is noted even if it is of no use, since it is then no longer owed.
            reason, known = self.why_unused(arrival) if arrival.info.target else None, spool.files.get(path)
            if (path in chosen or reason) and not (known and known.kind and known.stamp == arrival.stamp):
                try:
                    filed += self._copier.copy(spool, arrival, reason)
                except InputError as error:
                    self.remove(path)
                    self._refuse(path, error)
        return filed

    def report_unused(self, spools: list[Spool]) -> list[FileReport]:
        """Of the files that have come since the last call."""
        reports, new, self._unreported = [], self._unreported, {}
        for path, arrival in new.items():
            if not any(str(path) in spool.stamps for spool in spools):
                kind, target = arrival.info.kind, arrival.info.target
                whose = f" of {target}" if kind == "psf" and target else ""
                reason = self.why_unused(arrival) or f"no sequence{whose} has needed it yet"
                reports.append(FileReport(sequence_id=None, path=str(path), kind=kind, state="ignored", reason=reason))
        return reports

    def why_unused(self, arrival: Arrival) -> str | None:
        info, settings = arrival.info, self._settings
        if info.details.fault:
            return f"it was taken with {info.details.fault}"
        if (info.kind == "psf" and settings.psf) or (info.kind == "flat" and settings.flat):
            return f"instrument.{info.kind} is used instead"
        if info.kind == "center" and info.details.spots_deg is None:
            return f"the {info.instrument} instrument knows of no satellite spots"
        return "instrument.reduced is set" if settings.reduced and info.kind in ("sky", "dark", "flat") else None
