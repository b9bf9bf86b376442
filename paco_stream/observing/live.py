"""The sequence being observed."""

import statistics
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.calibration.resampling import binned
from paco_stream.config import Goal
from paco_stream.observing.accumulator import Hindsight, accumulate
from paco_stream.observing.advisor import Advisor
from paco_stream.observing.candidates import CandidateTracker
from paco_stream.observing.copying import Filed
from paco_stream.observing.describe import describe_curve, flux_factor
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.paco.channels import Channels
from paco_stream.records import (
    COMBINED,
    ContrastReport,
    DetectionsReport,
    FrameReport,
    ImageUpdate,
    MapReport,
    PreviewReport,
    SequenceReport,
    Update,
)

# A camera has stalled once this many file intervals, and a margin, have passed without a file.
_STALL_INTERVALS, _STALL_MARGIN_S = 1.5, 10
_PREVIEW_PX = 300
_NOON_S, _WARNING_S = 12 * 3600, 3 * 3600


class LiveSequence:
    def __init__(
        self,
        spool: Spool,
        settings: Settings,
        goal: Goal,
        emit: Callable[[Update], None],
        clock: Callable[[], float],
        pulse: Callable[[], None],
    ) -> None:
        """Starts from all that the spool holds. `pulse` is called for each frame, as a sign of life."""
        self.spool, self._settings, self._emit, self._clock = spool, settings, emit, clock
        self._pulse = pulse
        self._accumulator = accumulate(spool, settings, pulse)
        self._candidates = CandidateTracker(self._accumulator.info)
        self._advisor = Advisor(self._accumulator, settings.config, goal)
        self._arrivals: deque[float] = deque([clock() - spool.age_s], maxlen=9)
        self._last_on_target = clock()
        self._stale, self._stalled, self._revised = True, False, False
        self._unannounced: set[str] = set()
        self._announced: dict[tuple[str, int | None], bool] = {}
        self._best_snr = self._file_s = 0.0
        info, first = self._accumulator.info, self._accumulator.reports[0].mid_time
        emit(SequenceReport(**dict(info), state="started", n_frames=self.n_frames, first_mid_time=first))

    @property
    def n_frames(self) -> int:
        return self._accumulator.n_frames

    @property
    def problems(self) -> list[str]:
        found = [*self._accumulator.problems, *self._advisor.refusals]
        if self.spool.info.pixel_scale_mas is None:
            found.append("no pixel scale: set instrument.pixel_scale_mas to have separations in mas")
        if self.spool.info.longitude_deg is None and _NOON_S - _WARNING_S < self.spool.last_time % 86400 < _NOON_S:
            found.append("no site: the night, and so this sequence, ends at 12:00 UTC unless site.longitude_deg is set")
        return found

    def take(self, filed: Filed, *, is_in: bool = False) -> None:
        """The work waits for `refresh`, so that a burst of files costs one. `is_in` says that the start included it."""
        self.keep_alive()
        if filed.is_latest and not is_in:
            self._arrivals.append(self._clock())
        self._unannounced.add(str(filed.file.path))
        self._revised |= filed.revises and not is_in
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
        stale, self._stale = self._stale, False
        if stale:
            self._catch_up()
        elif self._revised:
            return
        stalled = self._silence_s > _STALL_INTERVALS * self._file_interval_s + _STALL_MARGIN_S
        since_frame_s = self._clock() - self._arrivals[-1]
        if stale and self.n_frames:
            self._report_maps(since_frame_s)
        if stale or stalled != self._stalled or self._advisor.is_overdue(since_frame_s):
            self._emit(self._advisor.verdict(since_frame_s, self._silence_s if stalled else None, self._best_snr))
        self._stalled = stalled

    def _catch_up(self) -> None:
        """Takes in what was filed since the last refresh, and announces its frames."""
        revised, announce = self._revised, self._unannounced
        self._revised, self._unannounced = False, set()
        if hindsight := Hindsight() if revised else self._accumulator.catch_up(self._pulse):
            self._accumulator.release()
            # Should the new start fail, the next file must try again.
            self._revised = True
            self._accumulator = accumulate(self.spool, self._settings, self._pulse, hindsight)
            self._revised = False
            self._advisor.follow(self._accumulator)
            if self._candidates.info != self._accumulator.info:
                self._candidates = CandidateTracker(self._accumulator.info)
        for report in self._accumulator.reports:
            # Starting again may have changed the judgement of an earlier frame.
            if (
                report.file in announce
                or self._announced.get((report.file, report.plane), report.accepted) != report.accepted
            ):
                self._announced[report.file, report.plane] = report.accepted
                self._emit(report)
        if announce and self._accumulator.latest:
            self._report_preview(*self._accumulator.latest)
        self._file_s = max(file.integrations for file in self.spool.of_kind("science")) * (
            self.spool.info.exposure_s or 0
        )

    def _report_preview(self, frame: FrameReport, pixels: NDArray[Any]) -> None:
        factor = min(-(-max(pixels.shape) // _PREVIEW_PX), min(pixels.shape))
        report = PreviewReport(**frame.model_dump(include=set(PreviewReport.model_fields)), binning=factor)
        self._emit(ImageUpdate(report, {"pixels": binned(pixels, factor).astype(np.float32)}))

    def _report_maps(self, since_frame_s: float) -> None:
        accumulator, info = self._accumulator, self._accumulator.info
        maps = {name: paco.fast_map() for name, paco in accumulator.pacos.items()}
        channels, first = Channels(accumulator.pacos, full=False), maps[info.channels[0]]
        head = {"sequence_id": info.sequence_id, "n_frames": self.n_frames, "rotation_deg": first.rotation_deg}
        images = {name: each.snr for name, each in maps.items()} | ({COMBINED: channels.snr} if len(maps) > 1 else {})
        for name, snr in images.items():
            report = MapReport(
                **head,
                channel=name,
                center=info.center,
                pixel_scale_mas=info.pixel_scale_mas,
                fwhm_px=accumulator.pacos.get(name, accumulator.paco).fwhm,
                model_psf=accumulator.model_psf,
                reason=maps.get(name, first).reason,
            )
            self._emit(ImageUpdate(report, {"snr": snr}))
        forecasts, probability = self._advisor.look_ahead(since_frame_s), self._settings.config.detection.probability
        for name, paco in accumulator.pacos.items():
            curve = describe_curve(paco.contrast(probability=probability), accumulator, maps[name].reason)
            self._emit(ContrastReport(**head, channel=name, **dict(curve), forecast=forecasts[name]))
        candidates = self._candidates.update(
            channels.peaks, channels.snr, self.n_frames, accumulator.paco.fwhm, flux_factor(accumulator)
        )
        self._best_snr = max((candidate.snr for candidate in candidates), default=0.0)
        self._emit(DetectionsReport(**head, channel=list(images)[-1], final=False, detections=candidates))

    @property
    def _silence_s(self) -> float:
        return self._clock() - self._last_on_target

    @property
    def _file_interval_s(self) -> float:
        """The time that one file covers, or between arrivals if that is longer."""
        waits = [later - earlier for earlier, later in pairwise(self._arrivals)]
        return max(self._file_s, statistics.median_low(waits) if len(waits) > 1 else 0)
