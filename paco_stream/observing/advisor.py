"""Holds a live sequence's goal, and words its verdict."""

from datetime import UTC, datetime

import numpy as np

from paco_stream.config import Config, Goal
from paco_stream.errors import InputError
from paco_stream.observing.accumulator import Accumulator
from paco_stream.observing.describe import flux_factor
from paco_stream.observing.goals import Aim, aims_of
from paco_stream.observing.timeline import Timeline, describe_timeline, look_ahead, now_by_headers
from paco_stream.observing.verdict import Decision, Depth, Outlook, decide
from paco_stream.phrases import duration
from paco_stream.records import STOP_STATES, ForecastReport, LimitProgress, Verdict, VerdictState
from paco_stream.values import Doubles, magnitudes

# This many frames in a row, rejected or accepted, begin or end a data problem.
_BAD_RUN, _GOOD_RUN = 3, 2
_CALIBRATION_NAMES = {"psf": "PSF", "center": "centring", "sky": "sky"}


class Advisor:
    def __init__(self, accumulator: Accumulator, config: Config, goal: Goal) -> None:
        """A goal that cannot be judged is listed in `refusals`, and the default takes its place."""
        self.accumulator, self._config = accumulator, config
        self._timeline: Timeline | None = None
        self._previous: VerdictState | None = None
        self._fault: str | None = None
        self.refusals: list[str] = []
        self._try_goal(goal)

    def _try_goal(self, goal: Goal) -> None:
        try:
            self.set_goal(goal)
        except InputError as error:
            self.set_goal(Goal(end_time=goal.end_time, min_gain_mag_per_hour=goal.min_gain_mag_per_hour))
            self.refusals = [f"the goal is refused: {error}"]

    def set_goal(self, goal: Goal) -> None:
        paco = self.accumulator.paco
        self._aims = aims_of(goal, self.accumulator.info, self._config, paco.fwhm, paco.patch_radius)
        self.goal, self.refusals, self._previous = goal, [], None

    def follow(self, accumulator: Accumulator) -> None:
        """The sequence has started again, perhaps on other pixels."""
        has_moved, self.accumulator, self._timeline = accumulator.info != self.accumulator.info, accumulator, None
        if has_moved:
            self._try_goal(self.goal)

    def look_ahead(self, since_frame_s: float) -> dict[str, ForecastReport]:
        """By channel."""
        self._timeline = timeline = look_ahead(self.accumulator, self._config, since_frame_s, self.goal.end_time)
        return {name: describe_timeline(timeline, self.accumulator, name) for name in timeline.forecasts}

    def is_overdue(self, since_frame_s: float) -> bool:
        """Whether the end time has passed since the last look ahead."""
        timeline, end = self._timeline, self.goal.end_time
        return bool(
            timeline and end and timeline.now < end.timestamp() <= now_by_headers(self.accumulator, since_frame_s)
        )

    def verdict(self, since_frame_s: float, stalled_s: float | None, best_snr: float) -> Verdict:
        """On the last look ahead. `stalled_s` is how long a stalled camera has been silent."""
        if self.is_overdue(since_frame_s):
            self.look_ahead(since_frame_s)
        accumulator, timeline, now = self.accumulator, self._timeline, now_by_headers(self.accumulator, since_frame_s)
        paco, info = accumulator.paco, accumulator.info
        transit = (timeline.path.transit - now) / 60 if timeline and timeline.path.transit else None
        decision, depths = Decision("warming_up", "Warming up: no frame has been accepted yet"), []
        if timeline:
            depths = [self._depth(aim, timeline) for aim in self._aims]
            outlook = Outlook(
                minutes=timeline.minutes,
                ends_at=timeline.ends_at,
                rotation_deg=np.array([forecast.rotation_deg for forecast in timeline.forecasts[info.channels[0]]]),
                depths=depths,
                n_frames=paco.n_frames,
                best_snr=best_snr,
                minutes_to_transit=transit,
                has_psf=not accumulator.model_psf,
            )
            decision = decide(outlook, self.goal, self._previous)
        self._previous = decision.state
        fault = self._frame_fault() or (stalled_s and f"no file has come for {duration(stalled_s)}")
        # What has been reached stays reached, and frames that stop then are the observer moving on.
        if fault and decision.state != "goal_reached":
            decision = Decision("data_problem", f"Data problem: {fault}")
        achieved = [10 ** (-0.4 * depth.expected[0]) * flux_factor(accumulator) for depth in depths] or [None] * len(
            self._aims
        )
        return Verdict(
            sequence_id=info.sequence_id,
            state=decision.state,
            reason=self._sentence(decision, transit),
            minutes_to_go=decision.minutes[0],
            minutes_low=decision.minutes[1],
            minutes_high=decision.minutes[2],
            limited_by=decision.limited_by,
            owed=self.accumulator.reducer.owed,
            observed_at=datetime.fromtimestamp(now, UTC),
            n_frames=accumulator.n_frames,
            rotation_deg=paco.rotation_deg,
            rotation_fwhm=np.radians(paco.rotation_deg) * self._aims[0].separation_px / paco.fwhm,
            minutes_to_transit=transit,
            angles_from=timeline and timeline.path.origin,
            goal=self.goal,
            limits=[
                LimitProgress(
                    separation_mas=aim.separation_px * info.mas_per_px,
                    separation_px=aim.separation_px,
                    position_angle_deg=aim.position_angle_deg,
                    wanted=aim.wanted,
                    achieved=contrast,
                )
                for aim, contrast in zip(self._aims, achieved, strict=True)
            ],
        )

    def _depth(self, aim: Aim, timeline: Timeline) -> Depth:
        paco, forecasts = self.accumulator.pacos[aim.channel], timeline.forecasts[aim.channel]
        local = (
            1.0 if aim.position_angle_deg is None else paco.relative_limit(aim.separation_px, aim.position_angle_deg)
        )

        def at_aim(curve: Doubles) -> float:
            return float(np.interp(aim.separation_px, forecasts[0].separation_px, curve))

        def depths(name: str) -> Doubles:
            return np.array([at_aim(magnitudes(local * getattr(forecast, name))) for forecast in forecasts])

        blind = np.isnan(local) & np.isfinite(at_aim(forecasts[0].achievable))
        return Depth(
            place=aim.place,
            wanted=None if aim.wanted is None else float(magnitudes(aim.wanted)),
            expected=depths("achievable"),
            pessimistic=depths("high"),
            optimistic=depths("low"),
            measurable=np.array([at_aim(forecast.measurable.astype(float)) == 1 for forecast in forecasts]) & ~blind,
            rotation_share=at_aim(forecasts[min(5, len(forecasts) - 1)].rotation_share),
        )

    def _frame_fault(self) -> str | None:
        recent = self.accumulator.exposures[-_BAD_RUN:]
        if len(recent) == _BAD_RUN and not any(report.accepted for report in recent):
            self._fault = f"the last frames were rejected ({recent[-1].reason})"
        elif all(report.accepted for report in recent[-_GOOD_RUN:]):
            self._fault = None
        return self._fault

    def _sentence(self, decision: Decision, transit: float | None) -> str:
        clauses, stopping = [decision.reason], decision.state in STOP_STATES
        if decision.limited_by and decision.state != "warming_up":
            clauses.append(f"limited by {decision.limited_by}")
        if transit is not None and 0.5 < transit < 240 and decision.state == "keep_observing":
            clauses.append(f"transit in {transit:.0f} min")
        if (
            self._timeline
            and self._timeline.path.origin == "fit"
            and decision.state not in ("data_problem", "goal_reached")
        ):
            clauses.append("future angles are fitted to those seen")
        if stopping and self.accumulator.reducer.owed:
            clauses.append(
                f"still to take: {', '.join(_CALIBRATION_NAMES[kind] for kind in self.accumulator.reducer.owed)} frames"
            )
        elif self.accumulator.model_psf:
            clauses.append("take a PSF frame to have the contrast")
        return "; ".join(clauses + self.refusals)
