"""The sequence being observed."""

import statistics
from collections import deque
from collections.abc import Callable
from itertools import pairwise, zip_longest

from paco_stream.config import Goal
from paco_stream.ingest.quality import Light
from paco_stream.observing.accumulator import Settings, accumulate
from paco_stream.observing.advisor import Advisor
from paco_stream.observing.candidates import CandidateTracker
from paco_stream.observing.describe import describe_curve, flux_factor, psf_notes
from paco_stream.observing.sorter import Filed
from paco_stream.observing.spool import Spool, frames_of
from paco_stream.records import (
    ContrastReport,
    DetectionsReport,
    MapReport,
    MapUpdate,
    SequenceReport,
    Update,
)

# A camera has stalled once this many file intervals, and a margin, have passed without a file.
_STALL_INTERVALS, _STALL_MARGIN_S = 1.5, 10


class LiveSequence:
    def __init__(
        self, spool: Spool, settings: Settings, goal: Goal, emit: Callable[[Update], None], clock: Callable[[], float]
    ) -> None:
        """Starts from all that the spool holds."""
        self.spool, self._settings, self._emit, self._clock = spool, settings, emit, clock
        self._accumulator = accumulate(spool, settings)
        self._candidates = CandidateTracker(spool.info)
        self._advisor = Advisor(self._accumulator, settings.config, goal)
        self._arrivals: deque[float] = deque([clock() - spool.age_s], maxlen=9)
        self._last_on_target = clock()
        self._stale, self._stalled = True, False
        emit(SequenceReport(**dict(spool.info), state="started", n_frames=self.n_frames))

    @property
    def n_frames(self) -> int:
        return self._accumulator.paco.n_frames

    @property
    def problems(self) -> list[str]:
        found = [*psf_notes(self._accumulator), *self._advisor.refusals]
        if self.spool.info.pixel_scale_mas is None:
            found.append("no pixel scale: set instrument.pixel_scale_mas to have separations in mas")
        return found

    def report_frames(self, filed: Filed) -> None:
        """Announces the frames of a file that are already in."""
        for report in self._accumulator.reports:
            if report.file == str(filed.file.path):
                self._emit(report)

    def take(self, filed: Filed) -> None:
        file = filed.file
        self.keep_alive()
        if filed.is_latest:
            self._arrivals.append(self._clock())
        if filed.revises:
            self._start_again()
            self.report_frames(filed)
        else:
            frames = frames_of(file)
            for frame, following in zip_longest(frames, frames[1:]):
                self._emit(self._accumulator.add(frame, following))
            if standard := self._accumulator.vetter.better_standard:
                self._start_again(standard)
        self._stale = True

    def keep_alive(self) -> None:
        self._last_on_target = self._clock()

    def set_goal(self, goal: Goal) -> None:
        """Raises InputError, and keeps the old goal, if this one cannot be judged."""
        self._advisor.set_goal(goal)
        self._stale = True

    @property
    def goal(self) -> Goal:
        return self._advisor.goal

    @property
    def is_idle(self) -> bool:
        return self._silence_s > self._file_interval_s + self._settings.config.sequence.idle_timeout_s

    def refresh(self) -> None:
        """Reports on all that has arrived. With nothing new, speaks only if the verdict has to change."""
        stalled = self._silence_s > _STALL_INTERVALS * self._file_interval_s + _STALL_MARGIN_S
        since_frame_s = self._clock() - self._arrivals[-1]
        if self._stale and self.n_frames:
            self._report_maps(since_frame_s)
        if self._stale or stalled != self._stalled or self._advisor.is_overdue(since_frame_s):
            self._emit(self._advisor.verdict(since_frame_s, self._silence_s if stalled else None))
        self._stale, self._stalled = False, stalled

    def _start_again(self, standard: Light | None = None) -> None:
        self._accumulator = self._advisor.accumulator = accumulate(self.spool, self._settings, standard=standard)

    def _report_maps(self, since_frame_s: float) -> None:
        accumulator, info, paco = self._accumulator, self.spool.info, self._accumulator.paco
        latest = paco.fast_map()
        head = {"sequence_id": info.sequence_id, "n_frames": latest.n_frames, "rotation_deg": latest.rotation_deg}
        report = MapReport(
            **head,
            center=info.center,
            pixel_scale_mas=info.pixel_scale_mas,
            fwhm_px=paco.fwhm,
            model_psf=accumulator.model_psf,
            reason=latest.reason,
        )
        self._emit(MapUpdate(report, latest.snr))
        curve = describe_curve(
            paco.contrast(probability=self._settings.config.detection.probability), accumulator, latest.reason
        )
        self._emit(ContrastReport(**head, **dict(curve), forecast=self._advisor.look_ahead(since_frame_s)))
        candidates = self._candidates.update(paco.peaks(), latest, paco.fwhm, flux_factor(accumulator))
        self._emit(DetectionsReport(**head, final=False, detections=candidates))

    @property
    def _silence_s(self) -> float:
        return self._clock() - self._last_on_target

    @property
    def _file_interval_s(self) -> float:
        """The time that one file covers, or between arrivals if that is longer."""
        planes = max(len(file.angles_deg) for file in self.spool.files.values())
        waits = [later - earlier for earlier, later in pairwise(self._arrivals)]
        return max(planes * (self.spool.info.exposure_s or 0), statistics.median_low(waits) if len(waits) > 1 else 0)
