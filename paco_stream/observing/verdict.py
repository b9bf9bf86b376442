"""Decides whether to go on, from where a sequence stands and where it is heading."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from paco_stream.config import Goal
from paco_stream.observing.future import End
from paco_stream.records import STOP_STATES, VerdictState
from paco_stream.values import Doubles

# The measured limit wavers by a few hundredths of a magnitude from frame to frame. A verdict to stop needs a
# margin, and is taken back only for a clear change.
_REACHED_MARGIN_MAG = 0.04
_KEEP_REACHED_MAG = 0.25
_OUT_OF_REACH_MAG, _KEEP_OUT_OF_REACH_MAG = 0.25, 0.0
_KEEP_DIMINISHING = 2.0
_KEEP_CANDIDATE = 0.8
_FRAMES_TO_GIVE_UP = 20
_REAL_GAIN_MAG = 0.1
_GAIN_OVER_MINUTES = 20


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
    depth = max(outlook.depths, key=_shortfall)
    now, stop = _depth_now(depth, outlook.has_psf), (0.0, 0.0, 0.0)
    has_parts = any(each.wanted is not None for each in outlook.depths) or goal.min_rotation_deg or goal.candidate_snr
    shortfalls = _shortfalls(outlook, goal, keeping=previous == "goal_reached")
    if has_parts and shortfalls[:, 0, 0].max() <= 0:
        return Decision("goal_reached", f"Goal reached: {_standing(outlook, goal, now)}", stop)
    if outlook.ends_at == "end time" and outlook.minutes[-1] == 0:
        if has_parts:
            return Decision("out_of_reach", f"Out of reach: the end time has come, with {now}", stop)
        return Decision("goal_reached", f"Goal reached: the end time has come, with {now}", stop)

    limited_by: Literal["rotation", "exposure"] = "rotation" if depth.rotation_share >= 0.5 else "exposure"
    rotation_needed = _first_time(outlook.minutes, (goal.min_rotation_deg or 0) - outlook.rotation_deg)
    judged = has_parts and (outlook.has_psf or all(each.wanted is None for each in outlook.depths))
    times = np.array([[_first_time(outlook.minutes, row) for row in part] for part in shortfalls])
    expected, at_best, at_worst = times.max(axis=0) if judged else (np.nan,) * 3
    if rotation_needed > 0 and rotation_needed >= expected - 0.01:
        limited_by = "rotation"
    mature = outlook.n_frames >= _FRAMES_TO_GIVE_UP
    until = (
        f"in the next {outlook.minutes[-1]:.0f} min"
        if outlook.ends_at == "horizon"
        else f"before the {outlook.ends_at}"
    )

    if mature and np.isnan(rotation_needed):
        return Decision(
            "out_of_reach",
            f"Out of reach: the field turns only to {outlook.rotation_deg[-1]:.0f}° {until}",
            stop,
            "rotation",
        )
    if mature and depth.wanted is not None and not depth.measurable[-1]:
        return Decision(
            "out_of_reach",
            f"Out of reach: the field turns too little for a limit at {depth.place} {until}",
            stop,
            "rotation",
        )
    if np.isnan(depth.expected[0]):
        wait = outlook.minutes[np.argmax(depth.measurable)] if depth.measurable.any() else np.nan
        first = f", expected in about {max(wait, 1):.0f} min" if np.isfinite(wait) else ""
        reason = f"Warming up: no limit at {depth.place} yet{first}"
        return Decision("warming_up", reason, (expected, at_best, at_worst), "rotation")
    if np.isfinite(expected) and (previous not in STOP_STATES or previous == "goal_reached" or np.isfinite(at_worst)):
        band = f"{at_best:.0f} to {at_worst:.0f}" if np.isfinite(at_worst) else f"{at_best:.0f} or more"
        aim = (
            f"{depth.wanted:.1f}"
            if depth.wanted is not None and _shortfall(depth) > -_REACHED_MARGIN_MAG
            else "the goal"
        )
        reason = (
            f"Keep observing: {_standing(outlook, goal, now)} now, {aim} in about {max(expected, 1):.0f} min ({band})"
        )
        return Decision("keep_observing", reason, (expected, at_best, at_worst), limited_by)

    margin = _KEEP_OUT_OF_REACH_MAG if previous == "out_of_reach" else _OUT_OF_REACH_MAG
    if mature and judged and depth.wanted is not None and depth.wanted - depth.optimistic.max() > margin:
        best = f"at best {depth.optimistic.max():.1f} {until}"
        reason = f"Out of reach: {now} now and {best}, against a goal of {depth.wanted:.1f}"
        return Decision("out_of_reach", reason, stop, limited_by)
    gain = depth.expected - depth.expected[0]
    slowest = goal.min_gain_mag_per_hour * (_KEEP_DIMINISHING if previous == "diminishing_returns" else 1)
    worthwhile = _minutes_worth_observing(outlook, gain, slowest)
    if mature and worthwhile == 0 and rotation_needed == 0:
        reason = f"Diminishing returns: {now}, and only {gain[-1]:.2f} mag more {until}"
        return Decision("diminishing_returns", reason, stop, limited_by)
    worthwhile = max(worthwhile, np.nan_to_num(rotation_needed), 1)
    more = np.interp(worthwhile, outlook.minutes, gain)
    reason = f"Keep observing: {now} now, {more:.1f} mag more in {worthwhile:.0f} min"
    if judged:
        return Decision("keep_observing", f"{reason}; the goal is uncertain", (np.nan, at_best, np.nan), limited_by)
    return Decision("keep_observing", reason, (worthwhile, np.nan, np.nan), limited_by)


def _shortfall(depth: Depth) -> float:
    if depth.wanted is None:
        return -np.inf
    return float(np.nan_to_num(depth.wanted - depth.expected[0], nan=np.inf))


def _shortfalls(outlook: Outlook, goal: Goal, keeping: bool) -> Doubles:
    """[part of the goal, expected or at best or at worst, time]: how far off it is. Reached is 0 or less."""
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


def _standing(outlook: Outlook, goal: Goal, now: str) -> str:
    parts = [now]
    if goal.min_rotation_deg:
        parts.append(f"{outlook.rotation_deg[0]:.0f}° of rotation")
    if goal.candidate_snr:
        parts.append(f"a candidate at S/N {outlook.best_snr:.1f}")
    return ", ".join(parts)
