"""Decides whether to go on, from where a sequence stands and where it is heading."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from paco_stream.config import Goal
from paco_stream.observing.future import End
from paco_stream.records import VerdictState
from paco_stream.values import Doubles

# The measured limit wavers by a few hundredths of a magnitude from frame to frame. A verdict to stop needs a
# margin, and is taken back only for a clear change.
_REACHED_MARGIN_MAG = 0.05
_KEEP_REACHED_MAG = 0.25
_OUT_OF_REACH_MAG, _KEEP_OUT_OF_REACH_MAG = 0.25, 0.0
_KEEP_DIMINISHING = 2.0
_KEEP_CANDIDATE = 0.8
_FRAMES_TO_GIVE_UP = 20
_REAL_GAIN_MAG = 0.1
_GAIN_OVER_MINUTES = 20
_STOP = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Depth:
    """The limit at one place, in magnitudes, at each of the outlook's times. NaN where there is none."""

    place: str
    wanted: float | None
    expected: Doubles
    pessimistic: Doubles
    optimistic: Doubles
    measurable: np.ndarray
    """Whether the field will have turned enough for a limit."""
    rotation_share: float
    """Of the gain to come."""


@dataclass(frozen=True)
class Outlook:
    minutes: Doubles
    """From 0, which is now, to the end of the time left."""
    ends_at: End
    rotation_deg: Doubles
    depths: list[Depth]
    n_frames: int
    best_snr: float
    minutes_to_transit: float | None
    has_psf: bool


@dataclass(frozen=True)
class Decision:
    state: VerdictState
    reason: str
    minutes: tuple[float, float, float] = (np.nan, np.nan, np.nan)
    """To go: expected, at best and at worst."""
    limited_by: Literal["rotation", "exposure"] | None = None


def decide(outlook: Outlook, goal: Goal, previous: VerdictState | None) -> Decision:
    """`previous` is the last verdict on the same goal that was not a data problem."""
    case = _Case(outlook, goal, previous)
    return (
        case.done()
        or case.too_little_rotation()
        or case.warming_up()
        or case.within_reach()
        or case.too_deep()
        or case.while_it_pays()
    )


class _Case:
    """Each public method gives its verdict if that applies, assuming that the ones before it do not."""

    def __init__(self, outlook: Outlook, goal: Goal, previous: VerdictState | None) -> None:
        self._outlook, self._goal, self._previous = outlook, goal, previous
        self._depth = max(outlook.depths, key=_shortfall)
        self._now = _depth_now(self._depth, outlook.has_psf)
        self._mature = outlook.n_frames >= _FRAMES_TO_GIVE_UP
        self._until = f"before the {outlook.ends_at}"
        if outlook.ends_at == "horizon":
            self._until = f"in the next {outlook.minutes[-1]:.0f} min"
        has_contrast = any(each.wanted is not None for each in outlook.depths)
        self._has_parts = bool(has_contrast or goal.min_rotation_deg or goal.candidate_snr)
        self._can_judge = self._has_parts and (outlook.has_psf or not has_contrast)
        shortfalls = _shortfalls(outlook, goal, keeping=previous == "goal_reached")
        times = np.array([[_first_time(outlook.minutes, row) for row in part] for part in shortfalls])
        self._to_rotation, self._slowest_part = float(times[0, 0]), int(np.argmax(times[:, 0]))
        latest: list[float] = times.max(axis=0).tolist() if self._can_judge else [np.nan] * 3
        self._expected, self._at_best, self._at_worst = latest
        by_rotation = self._depth.rotation_share >= 0.5 or self._to_rotation >= self._expected > 0
        self._limit: Literal["rotation", "exposure"] = "rotation" if by_rotation else "exposure"

    def done(self) -> Decision | None:
        if self._expected == 0:
            return Decision("goal_reached", f"Goal reached: {self._standing}", _STOP)
        if self._outlook.ends_at != "end time" or self._outlook.minutes[-1] > 0:
            return None
        if self._has_parts:
            return Decision("out_of_reach", f"Out of reach: the end time has come, with {self._standing}", _STOP)
        return Decision("goal_reached", f"Goal reached: the end time has come, with {self._standing}", _STOP)

    def too_little_rotation(self) -> Decision | None:
        if np.isnan(self._to_rotation):
            fault = f"the field turns only to {self._outlook.rotation_deg[-1]:.0f}°"
        elif self._depth.wanted is not None and not self._depth.measurable[-1]:
            fault = f"there will be no limit at {self._depth.place}"
        else:
            return None
        decision = Decision("out_of_reach", f"Out of reach: {fault} {self._until}", _STOP, "rotation")
        return decision if self._mature else None

    def warming_up(self) -> Decision | None:
        depth = self._depth
        if np.isfinite(depth.expected[0]):
            return None
        wait = max(self._outlook.minutes[np.argmax(depth.measurable)], 1)
        first = f", expected in about {wait:.0f} min" if depth.measurable.any() else ""
        return Decision("warming_up", f"Warming up: no limit at {depth.place} yet{first}", self._minutes, "rotation")

    def within_reach(self) -> Decision | None:
        gave_up = self._previous in ("out_of_reach", "diminishing_returns")
        if np.isnan(self._at_worst if gave_up else self._expected):
            return None
        latest = f"to {max(self._at_worst, 1):.0f}" if np.isfinite(self._at_worst) else "or more"
        band = "" if self._at_best == self._at_worst else f" ({self._at_best:.0f} {latest})"
        reason = f"Keep observing: {self._standing} now, {self._last_to_come} in about {max(self._expected, 1):.0f} min"
        return Decision("keep_observing", reason + band, self._minutes, self._limit)

    def too_deep(self) -> Decision | None:
        wanted, best = self._depth.wanted, self._depth.optimistic.max()
        margin = _KEEP_OUT_OF_REACH_MAG if self._previous == "out_of_reach" else _OUT_OF_REACH_MAG
        if not (self._mature and self._can_judge and wanted is not None and wanted - best > margin):
            return None
        reason = f"Out of reach: {self._now} now and at best {best:.1f} {self._until}, against a goal of {wanted:.1f}"
        return Decision("out_of_reach", reason, _STOP, self._limit)

    def while_it_pays(self) -> Decision:
        gain = self._depth.expected - self._depth.expected[0]
        patience = _KEEP_DIMINISHING if self._previous == "diminishing_returns" else 1
        minutes = _minutes_worth_observing(self._outlook, gain, patience * self._goal.min_gain_mag_per_hour)
        if self._mature and minutes == 0 and self._to_rotation == 0:
            reason = f"Diminishing returns: {self._now}, and only {max(gain[-1], 0):.2f} mag more {self._until}"
            return Decision("diminishing_returns", reason, _STOP, self._limit)
        minutes = max(minutes, np.nan_to_num(self._to_rotation), 1)
        more = np.interp(minutes, self._outlook.minutes, gain)
        reason = f"Keep observing: {self._now} now, {more:.1f} mag more in {minutes:.0f} min"
        if self._can_judge:
            return Decision("keep_observing", f"{reason}; the goal is uncertain", self._minutes, self._limit)
        return Decision("keep_observing", reason, (minutes, np.nan, np.nan), self._limit)

    @property
    def _minutes(self) -> tuple[float, float, float]:
        return self._expected, self._at_best, self._at_worst

    @property
    def _last_to_come(self) -> str:
        """The part of the goal that the time to go is for."""
        contrasts = [
            f"{depth.wanted:.1f}" + ("" if depth is self._depth else f" mag at {depth.place}")
            if _shortfall(depth) > _REACHED_MARGIN_MAG
            else "the goal"
            for depth in self._outlook.depths
            if depth.wanted is not None
        ]
        return [f"{self._goal.min_rotation_deg or 0:g}°", *contrasts, "the goal"][self._slowest_part]

    @property
    def _standing(self) -> str:
        parts = [self._now]
        if self._goal.min_rotation_deg:
            parts.append(f"{self._outlook.rotation_deg[0]:.0f}° of rotation")
        if self._goal.candidate_snr:
            best = self._outlook.best_snr
            parts.append(f"a candidate at S/N {best:.1f}" if best else "no candidate")
        return ", ".join(parts)


def _shortfall(depth: Depth) -> float:
    if depth.wanted is None:
        return -np.inf
    return float(np.nan_to_num(depth.wanted - depth.expected[0], nan=np.inf))


def _shortfalls(outlook: Outlook, goal: Goal, keeping: bool) -> Doubles:
    """[part of the goal, rotation first; expected, at best or at worst; time]: how far off it is, or 0 or less."""
    margin = -_KEEP_REACHED_MAG if keeping else _REACHED_MARGIN_MAG
    parts = [np.broadcast_to((goal.min_rotation_deg or 0) - outlook.rotation_deg, (3, len(outlook.minutes)))]
    for depth in outlook.depths:
        curves = np.array([depth.expected, depth.optimistic, depth.pessimistic])
        if depth.wanted is not None:
            parts.append(depth.wanted + margin - curves + (0 if outlook.has_psf else np.nan))
    if goal.candidate_snr:
        # A candidate's S/N grows as the limit deepens.
        first = outlook.depths[0]
        gains = np.nan_to_num(np.array([first.expected, first.optimistic, first.pessimistic]) - first.expected[0])
        ratio = goal.candidate_snr * (_KEEP_CANDIDATE if keeping else 1) / (outlook.best_snr or np.nan)
        parts.append(2.5 * np.log10(ratio) - gains)
    return np.asarray(np.nan_to_num(parts, nan=99.0))


def _first_time(minutes: Doubles, shortfall: Doubles) -> float:
    """When the shortfall first reaches zero, or NaN."""
    met = np.flatnonzero(shortfall <= 0)
    if len(met) == 0 or met[0] == 0:
        return 0.0 if len(met) else np.nan
    pair = [met[0], met[0] - 1]
    return float(np.interp(0, shortfall[pair], minutes[pair]))


def _minutes_worth_observing(outlook: Outlook, gain: Doubles, slowest_mag_per_hour: float) -> float:
    """The stop that gains the most beyond the slowest rate worth having. A slow start may lead to a fast transit."""
    minutes = outlook.minutes
    profit = gain - slowest_mag_per_hour * minutes / 60
    profit[1:][minutes[1:] < min(_GAIN_OVER_MINUTES, minutes[-1])] = -np.inf
    best = float(minutes[np.argmax(profit)])
    transit = outlook.minutes_to_transit
    if transit is not None and 0 < transit < minutes[-1] and gain[-1] > _REAL_GAIN_MAG:
        return max(best, transit)
    return best


def _depth_now(depth: Depth, has_psf: bool) -> str:
    if np.isnan(depth.expected[0]):
        return f"no limit at {depth.place}"
    return f"{depth.expected[0]:.1f} mag at {depth.place}" if has_psf else f"an unscaled limit at {depth.place}"
