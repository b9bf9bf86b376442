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

_DAY_S = 86400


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
        unfinished = [spool for spool in self._sorter.spools if spool.has_frames and not spool.is_reduced]
        for spool in unfinished[:-1]:
            self._reduce(spool.snapshot())
        if unfinished:
            self._open(unfinished[-1])

    def take(self, arrival: Arrival) -> None:
        batch = self._sorter.file(arrival)
        opened = False
        for filed in batch:
            if filed.file.kind == "science" and not (self.live and self.live.spool is filed.spool):
                self.finish()
                self._open(filed.spool)
                opened = True
            if self.live is None or self.live.spool is not filed.spool:
                if filed.file.arrays and not filed.spool.is_reduced:
                    self._reduce(filed.spool.snapshot())
            elif opened:
                self.live.report_frames(filed)
            else:
                self.live.take(filed)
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
            self._reduce(live.spool.snapshot())
        for spool in self._sorter.spools:
            if spool is not live.spool:
                spool.drop_frames_if_older(time.time() - self._settings.config.sequence.keep_frames_days * _DAY_S)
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

    def _open(self, spool: Spool) -> None:
        if self._next_goal:
            self._goals[spool.info.sequence_id], self._next_goal = self._next_goal, None
        goal = self._goals.get(spool.info.sequence_id) or self._settings.config.goal_for(spool.info.target)
        self.live = LiveSequence(spool, self._settings, goal, self._emit, self._clock)
