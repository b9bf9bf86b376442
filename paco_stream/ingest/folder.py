"""Notices new and changed FITS files in some folders, and says when each is ready to be read."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from paco_stream.config import Config, Watch
from paco_stream.errors import InputError
from paco_stream.ingest.fits_file import is_fits_name

_log = logging.getLogger(__name__)


class Stamp(NamedTuple):
    """Differs whenever a file's content may."""

    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path | str) -> "Stamp | None":
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns)


def folders_to_read(folder: Path, config: Config) -> list[Path]:
    """With the calibration folder, unless the first holds it. Raises InputError if either is missing."""
    folders = [each.resolve() for each in (folder, config.instrument.calibration_dir) if each]
    for each in folders:
        if not each.is_dir():
            raise InputError(f"{each} is not a folder" + " (instrument.calibration_dir)" * (each != folders[0]))
    if folders[1:] and folders[0].is_relative_to(folders[1]):
        raise InputError(f"{folder} lies in instrument.calibration_dir, whose science files are passed over")
    return folders[:1] if folders[-1].is_relative_to(folders[0]) else folders


def is_calibration_only(path: Path, config: Config) -> bool:
    folder = config.instrument.calibration_dir
    return folder is not None and path.is_relative_to(folder.resolve())


def fits_files(folder: Path, skipped: Path) -> Iterator[str]:
    """All of them, subfolders included, except hidden ones and those under `skipped`. Text is quicker than `Path`."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and Path(parent, name) != skipped]
        yield from (f"{parent}/{name}" for name in names if is_fits_name(name))


@dataclass(slots=True)
class _Pending:
    stamp: Stamp
    since: float
    closed: bool = False
    truncated: bool = False


class FolderWatcher(FileSystemEventHandler):
    """Events only hurry things up: the periodic listing alone finds everything, as it must on NFS."""

    def __init__(
        self,
        folders: list[Path],
        skipped: Path,
        settings: Watch,
        wake: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._folders, self._skipped, self._settings, self._wake, self._clock = folders, skipped, settings, wake, clock
        self._events: SimpleQueue[tuple[str, str]] = SimpleQueue()
        self._done: dict[str, Stamp] = {}
        self._pending: dict[str, _Pending] = {}
        self._open: dict[str, int] = {}
        self._next_listing = clock()
        self._observer = Observer()
        self._identities: list[tuple[int, int] | None] | None = None
        self.problems: list[str] = []

    def start(self) -> None:
        self._identities = []
        self._follow_folders()

    def stop(self) -> None:
        if self._observer.is_alive():
            self._observer.stop()
            self._observer.join()

    @property
    def waiting(self) -> list[str]:
        return list(self._pending)

    @property
    def backlog(self) -> int:
        return len(self._pending)

    def on_any_event(self, event: FileSystemEvent) -> None:
        path = Path(os.fsdecode(event.dest_path or event.src_path))
        folder = next((each for each in self._folders if path.is_relative_to(each)), None)
        if event.is_directory or not is_fits_name(path.name) or folder is None:
            return
        if path.is_relative_to(self._skipped) or any(part[0] == "." for part in path.relative_to(folder).parts):
            return
        self._events.put((event.event_type, str(path)))
        if event.event_type in ("closed", "moved", "created"):
            self._wake()

    def ready(self, everything: bool = False) -> dict[str, Stamp]:
        """The files to read now. With `everything`, the folder is listed at once and nothing is left to settle."""
        while not self._events.empty():
            self._apply(*self._events.get())
        if everything or self._clock() >= self._next_listing:
            self._list()
        looked = [(path, self._look_at(path)) for path in list(self._pending)]
        return {
            path: pending.stamp for path, pending in looked if pending and self._is_ready(path, pending, everything)
        }

    def defer(self, path: str) -> bool:
        """A file turned out truncated. True if it may still grow, and will be offered again."""
        pending = self._look_at(path)
        if pending is None or self._clock() - pending.since >= self._settings.patience_s:
            return False
        pending.truncated = True
        return True

    def offer_again(self, path: str) -> None:
        """After a while, even if it has not changed."""
        self._done.pop(path, None)
        self._pending.pop(path, None)
        self.defer(path)

    def mark_done(self, path: str, stamp: Stamp) -> None:
        """The file is offered again only if it no longer has this stamp."""
        self._done[sys.intern(path)] = stamp
        self._pending.pop(path, None)

    def _list(self) -> None:
        began = self._clock()
        self._follow_folders()
        present = {path for folder in self._folders for path in fits_files(folder, self._skipped)}
        for path in present:
            self._look_at(path)
        if not self.problems:
            for known in (self._done, self._open):
                for path in known.keys() - present:
                    del known[path]
        # Listing a huge folder must not take over the daemon.
        self._next_listing = self._clock() + max(self._settings.rescan_s, 10 * (self._clock() - began))

    def _follow_folders(self) -> None:
        """Events end when a folder goes or is mounted anew, so they are then asked for again."""
        identities = [_identity(folder) for folder in self._folders]
        self.problems = [
            f"the folder {folder} has gone or cannot be read: waiting for it"
            for folder, identity in zip(self._folders, identities, strict=True)
            if identity is None
        ]
        if self._identities is None or identities == self._identities:
            return
        self.stop()
        self._identities, self._observer, self._open = identities, Observer(), {}
        try:
            for folder in (folder for folder, identity in zip(self._folders, identities, strict=True) if identity):
                self._observer.schedule(self, str(folder), recursive=True)
            self._observer.start()
        except OSError as error:
            _log.warning("no file events for %s (%s): relying on the periodic listing", self._folders[0], error)

    def _is_ready(self, path: str, pending: _Pending, everything: bool) -> bool:
        quiet = self._clock() - pending.since
        if quiet >= self._settings.patience_s:
            return True
        # A writer may size a file first and fill it in later, so an open file is not whole just because it reads.
        if path in self._open and not pending.closed:
            return False
        return everything or (not pending.truncated and (pending.closed or quiet >= self._settings.settle_s))

    def _apply(self, event: str, path: str) -> None:
        handles = self._open.pop(path, 0) + {"opened": 1, "closed": -1, "closed_no_write": -1}.get(event, 0)
        if handles > 0 and event != "deleted":
            self._open[path] = handles
        if event != "closed_no_write" and (pending := self._look_at(path)):
            # A file renamed in from elsewhere shows as created, and is opened by nobody afterwards.
            pending.closed = event in ("closed", "moved") or (event == "created" and pending.stamp.size > 0)
            pending.truncated &= not pending.closed

    def _look_at(self, path: str) -> _Pending | None:
        stamp, pending = Stamp.of(path), self._pending.get(path)
        if stamp is None or stamp == self._done.get(path):
            self._pending.pop(path, None)
        elif pending is None or pending.stamp != stamp:
            self._pending[path] = _Pending(stamp, self._clock())
        return self._pending.get(path)


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        os.scandir(folder).close()
        status = folder.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
