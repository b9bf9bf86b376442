"""Starts, ends and reopens sequences as files come in."""

import math
import time
from collections.abc import Callable

from paco_stream.config import Goal, target_key
from paco_stream.errors import InputError
from paco_stream.ingest.exposures import FileInfo
from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival, Filed
from paco_stream.observing.goals import check_without_frames
from paco_stream.observing.live import LiveSequence
from paco_stream.observing.membership import same_target
from paco_stream.observing.settings import Settings
from paco_stream.observing.sorter import Sorter
from paco_stream.observing.spool import Spool, root_in
from paco_stream.records import Update


class Night:
    """At most one sequence is live. `reduce` is called with a snapshot of each that needs a final pass."""

    def __init__(
        self,
        settings: Settings,
        reader: Reader,
        emit: Callable[[Update], None],
        reduce: Callable[[Spool], None],
        clock: Callable[[], float] = time.monotonic,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self._settings, self._emit, self._reduce, self._clock, self._pulse = settings, emit, reduce, clock, pulse
        self.sorter = Sorter(root_in(settings.config.data_dir), settings.config, reader, emit)
        self._next_goal: Goal | None = None
        self._to_end: list[Spool] = []
        self._refusal: str | None = None
        self.awaits: Callable[[Spool], bool] = lambda spool: False
        """Whether more files of a sequence are known to be on their way, so that its final pass should wait."""
        self.live: LiveSequence | None = None

    @property
    def problems(self) -> list[str]:
        """Safe to call from another thread."""
        live = self.live
        return [*self.disk_problems, *filter(None, [self._refusal]), *(live.problems if live else ())]

    @property
    def disk_problems(self) -> list[str]:
        return list({problem for spool in list(self.sorter.spools) if (problem := spool.disk.problem)})

    @property
    def unended(self) -> int:
        """The sequences whose final pass waits for files, or for the disk."""
        return len(self._to_end)

    @property
    def last_time(self) -> float:
        """Of the latest science file, by its header."""
        return max((spool.last_time for spool in self.sorter.spools), default=-math.inf)

    def has_taken(self, path: str, stamp: Stamp) -> bool:
        """As science. Calibrations are read again at each start, since new sequences may need them."""
        return any(spool.stamps.get(path) == stamp for spool in reversed(self.sorter.spools))

    def is_on(self, info: FileInfo) -> bool:
        return self.live is not None and same_target(self.live.spool.info, info)

    def resume(self, latest_arrival: FileInfo | None = None) -> None:
        """Takes up what an earlier run left unfinished, live unless the telescope has moved on to another target."""
        unreduced = [spool for spool in self.sorter.spools if self._needs_reducing(spool)]
        latest = max(
            (spool for spool in unreduced if not spool.is_marked("ended")),
            key=lambda spool: spool.last_time,
            default=None,
        )
        if (
            latest
            and latest_arrival
            and latest_arrival.order[0] > latest.last_time
            and not same_target(latest.info, latest_arrival)
        ):
            latest = None
        self._to_end = unreduced
        if latest and (renewed := self.sorter.renew(latest)):
            self._open(renewed)

    def take(self, arrival: Arrival, *, is_late: bool = False) -> None:
        """A late file joins its sequence, and does not make that the live one."""
        self._apply(self.sorter.file(arrival), is_late=is_late)
        if self.live and target_key(arrival.info.target or "") == target_key(self.live.spool.info.target):
            self.live.keep_alive()

    def refresh(self) -> None:
        try:
            self._apply(self.sorter.hand_out())
            if self.live:
                self.live.refresh()
        finally:
            if self.live and self.live.is_idle:
                self._close()
            self._tidy()

    def finish(self) -> str | None:
        """Ends the live sequence, and returns its id."""
        if self.live is None:
            self._apply(self.sorter.file_leftovers())
        self._apply(self.sorter.hand_out())
        try:
            return self._close()
        finally:
            self._tidy()

    @property
    def goal(self) -> Goal:
        return self.live.goal if self.live else self._next_goal or self._settings.config.goal

    def set_goal(self, goal: Goal) -> None:
        """For the live sequence, also if it reopens later, or else for the next one. Raises InputError if unusable."""
        if self.live is None:
            check_without_frames(goal, self._settings.config)
            self._next_goal = goal
        else:
            self.live.set_goal(goal)
            self.live.spool.goal = goal

    def _apply(self, batch: list[Filed], *, is_late: bool = False) -> None:
        opened = False
        for filed in batch:
            if filed.is_latest and not is_late and not (self.live and self.live.spool is filed.spool):
                self._apply(self.sorter.hand_out())
                try:
                    self._close()
                finally:
                    self._open(filed.spool)
                opened = True
            if self.live is None or self.live.spool is not filed.spool:
                self._end_soon(filed.spool)
            elif filed.file.kind or filed.spool.of_kind("science"):
                self.live.take(filed, is_in=opened)
            else:
                self._close()

    def _open(self, spool: Spool) -> None:
        if self._next_goal:
            spool.goal, self._next_goal = self._next_goal, None
        goal = spool.goal or self._settings.config.goal_for(spool.info.target)
        # Should it not open, its final pass records why.
        self._end_soon(spool)
        try:
            self.live = LiveSequence(spool, self._settings, goal, self._emit, self._clock, self._pulse)
        except InputError as error:
            self._refusal = f"{spool.info.target} has no live maps: {error}"
        else:
            self._refusal = None
            self._to_end.remove(spool)

    def _close(self) -> str | None:
        live, self.live = self.live, None
        if live is None:
            return None
        self._end_soon(live.spool)
        if live.spool.of_kind("science"):
            live.refresh()
        for spool in self.sorter.spools:
            spool.drop_frames_after(self._settings.config.sequence.keep_frames_days)
        return live.spool.info.sequence_id

    def _end_soon(self, spool: Spool) -> None:
        if spool not in self._to_end:
            self._to_end.append(spool)

    def _tidy(self) -> None:
        """Hands over the sequences that have ended, once the disk has all of their frames."""
        for spool in self.sorter.spools:
            spool.disk.catch_up()
        for spool in [spool for spool in self._to_end if not (spool.disk.is_behind or self.awaits(spool))]:
            self._to_end.remove(spool)
            if spool in self.sorter.spools and self._needs_reducing(spool):
                spool.mark("ended")
                self._reduce(spool.snapshot())
        for spool in self.sorter.spools:
            if spool not in self._to_end and not (self.live and self.live.spool is spool):
                spool.unload()

    @staticmethod
    def _needs_reducing(spool: Spool) -> bool:
        return spool.has_frames and not spool.is_marked("reduced")
