"""Starts, ends and reopens sequences as files come in."""

import time
from collections.abc import Callable
from pathlib import Path

from paco_stream.config import Goal, target_key
from paco_stream.ingest.exposures import Instrument
from paco_stream.ingest.folder import Stamp
from paco_stream.observing.accumulator import Settings
from paco_stream.observing.goals import check_without_frames
from paco_stream.observing.live import LiveSequence
from paco_stream.observing.sorter import Arrival, Sorter
from paco_stream.observing.spool import Spool
from paco_stream.records import Update


class Night:
    """At most one sequence is live. `reduce` is called with a snapshot of each that needs a final pass."""

    def __init__(
        self,
        settings: Settings,
        instrument: Instrument,
        emit: Callable[[Update], None],
        reduce: Callable[[Spool], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._emit, self._reduce, self._clock = settings, emit, reduce, clock
        self._sorter = Sorter(settings.config.data_dir / "spool", settings.config, instrument, emit)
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
        batch, opened = self._sorter.file(arrival), False
        for filed in batch:
            if filed.is_latest and not (self.live and self.live.spool is filed.spool):
                self.finish()
                self._open(filed.spool)
                opened = True
            if self.live is None or self.live.spool is not filed.spool:
                if not filed.spool.is_marked("reduced"):
                    self._end(filed.spool)
            elif opened:
                self.live.report_frames(filed)
            elif filed.spool.of_kind("science"):
                self.live.take(filed)
            else:
                self.finish()
        if self.live and target_key(arrival.info.target or "") == target_key(self.live.spool.info.target):
            self.live.keep_alive()

    def refresh(self) -> None:
        if self.live and self.live.is_idle:
            self.finish()
        elif self.live:
            self.live.refresh()

    def finish(self) -> str | None:
        """Ends the live sequence, and returns its id."""
        live, self.live = self.live, None
        if live is None:
            return None
        try:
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
