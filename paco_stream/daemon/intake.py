"""Hands the folder's files to the night: those of the sequence being observed at once, and a backlog behind them."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from paco_stream.config import Config, target_key
from paco_stream.errors import IncompleteFileError, InputError
from paco_stream.ingest.folder import FolderWatcher, Stamp, is_calibration_only
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival
from paco_stream.observing.membership import same_target
from paco_stream.observing.night import Night
from paco_stream.observing.spool import Spool
from paco_stream.sky import night_of

_log = logging.getLogger(__name__)

_FIRST_LOOK_S, _SLICE_S = 2.0, 0.3
# So many files at once have not just been observed: a disk was mounted, or an archive moved in.
_FLOOD = 2000


class Intake:
    def __init__(
        self, watcher: FolderWatcher, reader: Reader, night: Night, config: Config, pulse: Callable[[], bool]
    ) -> None:
        """What is there now is the backlog. `pulse` is called for each file, and returns whether to go on."""
        self._watcher, self._reader, self._night, self._config, self._pulse = watcher, reader, night, config, pulse
        self._unread: list[tuple[str, Stamp]] = []
        """The backlog whose headers are not known yet, with the newest last."""
        self._late: dict[Hashable, list[Arrival]] = defaultdict(list)
        """The rest of it, by target and night."""
        self._is_sorted = True
        night.awaits = self._has_more_for

        watcher.ready()
        self._found_at_first, self._listed_at = set(watcher.waiting), time.monotonic()

    @property
    def backlog(self) -> int:
        """Safe to call from another thread."""
        return self._watcher.backlog + len(self._unread) + sum(map(len, list(self._late.values())))

    @property
    def is_busy(self) -> bool:
        return bool(self._unread or self._late)

    def begin(self) -> None:
        """Resumes the night, in the light of what has come since."""
        while self._found_at_first and time.monotonic() < self._listed_at + self._config.watch.settle_s + 0.05:
            time.sleep(0.02)
        ready = self._unknown(self._watcher.ready())
        self._set_aside({path: stamp for path, stamp in ready.items() if path in self._found_at_first})
        self._found_at_first = set()
        arrivals = self._read_backlog(time.monotonic() + _FIRST_LOOK_S)
        latest = max(filter(_is_on_a_target, arrivals), key=lambda arrival: arrival.info.order, default=None)
        try:
            self._night.resume(latest.info if latest else None)
        finally:
            self._triage(arrivals)

    def step(self, everything: bool = False) -> None:
        """Takes all that is new, and then works on the backlog for a moment, or with `everything` to its end."""
        new = self._unknown(self._watcher.ready(everything))
        if len(new) > _FLOOD:
            self._set_aside(new)
        else:
            arrivals = [
                arrival for path, stamp in new.items() if self._pulse() and (arrival := self._describe(path, stamp))
            ]
            for arrival in sorted(arrivals, key=lambda arrival: arrival.info.order):
                self._take(arrival)
        deadline = time.monotonic() + (float("inf") if everything else _SLICE_S)
        self._triage(self._read_backlog(deadline))
        if not self._unread:
            self._fill_in(deadline)
        while self._night.sorter.to_retry:
            self._watcher.offer_again(str(self._night.sorter.to_retry.pop()))

    def _unknown(self, ready: dict[str, Stamp]) -> dict[str, Stamp]:
        for path in [path for path, stamp in ready.items() if self._night.has_taken(path, stamp)]:
            self._watcher.mark_done(path, ready.pop(path))
        return ready

    def _set_aside(self, files: dict[str, Stamp]) -> None:
        for path, stamp in files.items():
            self._watcher.mark_done(path, stamp)
        self._unread = sorted([*self._unread, *files.items()], key=lambda file: (file[1].modified_ns, file[0]))

    def _read_backlog(self, deadline: float) -> list[Arrival]:
        arrivals = []
        while self._unread and time.monotonic() < deadline and self._pulse():
            path, stamp = self._unread.pop()
            # One that has changed since is offered as new.
            if Stamp.of(path) != stamp:
                self._watcher.offer_again(path)
            elif arrival := self._describe(path, stamp, is_set_aside=True):
                arrivals.append(arrival)
        return arrivals

    def _triage(self, arrivals: list[Arrival]) -> None:
        """Takes the calibrations, and the files of the target that was observed last. The others wait."""
        arrivals.sort(key=lambda arrival: arrival.info.order)
        on_targets = list(filter(_is_on_a_target, arrivals))
        front = (
            _target_of(on_targets[-1]) if on_targets and on_targets[-1].info.order[0] > self._night.last_time else None
        )
        now = []
        for arrival in arrivals:
            is_current = _target_of(arrival) == front if front else self._night.is_on(arrival.info)
            if is_current or not _is_on_a_target(arrival):
                now.append(arrival)
            else:
                self._late[_target_of(arrival)].append(arrival)
                self._is_sorted = False
        for arrival in now:
            # Earlier set-ups of the live target are as late as any other.
            self._take(arrival, is_late=front is None)

    def _fill_in(self, deadline: float) -> None:
        """The latest target first, and the files of each in order."""
        if not self._is_sorted:
            for arrivals in self._late.values():
                arrivals.sort(key=lambda arrival: arrival.info.order, reverse=True)
            self._late = defaultdict(list, sorted(self._late.items(), key=lambda each: each[1][0].info.order))
            self._is_sorted = True
        while self._late and time.monotonic() < deadline and self._pulse():
            target = next(reversed(self._late))
            self._take(self._late[target].pop(), is_late=True)
            if not self._late[target]:
                del self._late[target]

    def _has_more_for(self, spool: Spool) -> bool:
        """A sequence that was live has had its files first."""
        is_late = spool.last_time < self._night.last_time
        return bool(self._unread and is_late) or any(
            same_target(spool.info, each[0].info) for each in self._late.values()
        )

    def _describe(self, path: str, stamp: Stamp, *, is_set_aside: bool = False) -> Arrival | None:
        try:
            return Arrival(self._reader.describe(Path(path)), stamp, is_calibration_only(Path(path), self._config))
        except Exception as error:
            if isinstance(error, IncompleteFileError) and is_set_aside:
                self._watcher.offer_again(path)
            elif not (isinstance(error, IncompleteFileError) and self._watcher.defer(path)):
                self._watcher.mark_done(path, stamp)
                self._refuse(Path(path), error)
            return None

    def _take(self, arrival: Arrival, *, is_late: bool = False) -> None:
        if not self._pulse():
            return
        path = str(arrival.info.path)
        if Stamp.of(path) != arrival.stamp:
            return self._watcher.offer_again(path)
        self._watcher.mark_done(path, arrival.stamp)
        try:
            self._night.take(arrival, is_late=is_late)
        except Exception as error:
            self._refuse(arrival.info.path, error)

    def _refuse(self, path: Path, error: Exception) -> None:
        if not isinstance(error, InputError):
            _log.error("cannot take in %s", path, exc_info=error)
            error = InputError(f"{path.name}: {error!r}")
        self._night.sorter.refuse(path, error)


def _is_on_a_target(arrival: Arrival) -> bool:
    return (arrival.info.kind == "science" or arrival.info.may_be_science) and not arrival.is_calibration_only


def _target_of(arrival: Arrival) -> Hashable:
    info = arrival.info
    return info.instrument, target_key(info.target or ""), info.start and night_of(info.start, info.longitude_deg)
