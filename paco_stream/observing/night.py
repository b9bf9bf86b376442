"""Starts, ends and reopens sequences as files come in."""

import time
from collections.abc import Callable
from pathlib import Path

from paco_stream.config import Goal, target_key
from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival, Filed
from paco_stream.observing.goals import check_without_frames
from paco_stream.observing.live import LiveSequence
from paco_stream.observing.settings import Settings
from paco_stream.observing.sorter import Sorter
from paco_stream.observing.spool import Spool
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
    ) -> None:
        self._settings, self._emit, self._reduce, self._clock = settings, emit, reduce, clock
        self._sorter = Sorter(settings.config.data_dir / "spool", settings.config, reader, emit)
        self._goals: dict[str, Goal] = {}
        self._next_goal: Goal | None = None
        self.live: LiveSequence | None = None

    def known_files(self) -> dict[Path, Stamp]:
        """The science files of earlier runs. Calibrations are read again, since new sequences may need them."""
        return {file.path: file.stamp for spool in self._sorter.spools for file in spool.of_kind("science")}

    def resume(self) -> None:
        """Takes up what an earlier run left unfinished."""
        unreduced = [spool for spool in self._sorter.spools if spool.has_frames and not spool.is_marked("reduced")]
        latest = next((spool for spool in reversed(unreduced) if not spool.is_marked("ended")), None)
        for spool in unreduced:
            if spool is not latest:
                self._end(spool)
        if latest and (renewed := self._sorter.renew(latest)):
            self._open(renewed)

    def take(self, arrival: Arrival) -> None:
        self._apply(self._sorter.file(arrival))
        if self.live and target_key(arrival.info.target or "") == target_key(self.live.spool.info.target):
            self.live.keep_alive()

    def refresh(self) -> None:
        self._apply(self._sorter.hand_out())
        if self.live:
            self.live.refresh()
        if self.live and self.live.is_idle:
            self._close()

    def finish(self) -> str | None:
        """Ends the live sequence, and returns its id."""
        if self.live is None:
            self._apply(self._sorter.file_leftovers())
        self._apply(self._sorter.hand_out())
        return self._close()

    def _apply(self, batch: list[Filed], opening: Spool | None = None) -> None:
        """`opening` is about to go live, so that what it gains calls for no final pass."""
        opened, changed = False, {}
        for filed in batch:
            if filed.is_latest and not (self.live and self.live.spool is filed.spool):
                self._apply(self._sorter.hand_out(), filed.spool)
                self._close()
                self._open(filed.spool)
                opened = True
            if self.live is None or self.live.spool is not filed.spool:
                changed[filed.spool.info.sequence_id] = filed.spool
            elif filed.file.kind or filed.spool.of_kind("science"):
                self.live.take(filed, is_in=opened)
            else:
                self._close()
        for spool in changed.values():
            if spool not in (opening, self.live and self.live.spool) and not spool.is_marked("reduced"):
                self._end(spool)

    def _close(self) -> str | None:
        live, self.live = self.live, None
        if live is None:
            return None
        try:
            if live.spool.of_kind("science"):
                live.refresh()
        finally:
            self._end(live.spool)
        for spool in self._sorter.spools:
            spool.drop_frames_after(self._settings.config.sequence.keep_frames_days)
        return live.spool.info.sequence_id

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
            self._goals[self.live.spool.info.sequence_id] = goal

    def _end(self, spool: Spool) -> None:
        spool.mark("ended")
        self._reduce(spool.snapshot())

    def _open(self, spool: Spool) -> None:
        if self._next_goal:
            self._goals[spool.info.sequence_id], self._next_goal = self._next_goal, None
        goal = self._goals.get(spool.info.sequence_id) or self._settings.config.goal_for(spool.info.target)
        self.live = LiveSequence(spool, self._settings, goal, self._emit, self._clock)
