"""A sequence's forecast against time."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from paco_stream.config import Config
from paco_stream.observing.accumulator import Accumulator, pointing_of
from paco_stream.observing.describe import flux_factor
from paco_stream.observing.future import HORIZON_S, End, Path, find_path, time_left
from paco_stream.records import ForecastReport, ForecastStep
from paco_stream.values import Doubles, Forecast

_STEPS_MIN = np.array([0, 2, 5, 10, 15, 20, 30, 40, 50, 60, 75, 90, 105, 120, 150, 180, 210, 240], float)
_RECENT = 60
_MOST_FUTURE_FRAMES = 20_000
_MOST_SEPARATIONS = 48


@dataclass(frozen=True)
class Timeline:
    now: float
    """On the clock of the frames' headers."""
    path: Path
    minutes: Doubles
    ends_at: End
    forecasts: dict[str, list[Forecast]]
    """By channel."""
    at_planned_end: tuple[float, dict[str, Forecast]] | None


def now_by_headers(accumulator: Accumulator, since_frame_s: float) -> float:
    """Counted from the last frame and not read off the wall, so that a replayed night is judged as it was observed."""
    last, count = max((each.mid_time, each.integrations) for each in accumulator.exposures if each.mid_time)
    return last.timestamp() + count * (accumulator.info.exposure_s or 0) / 2 + since_frame_s


def look_ahead(accumulator: Accumulator, config: Config, since_frame_s: float, end_time: datetime | None) -> Timeline:
    """The accumulator must have an accepted frame."""
    info, pacos = accumulator.info, accumulator.pacos
    seen = sorted(
        (each.mid_time.timestamp(), each.angle_deg, each.accepted) for each in accumulator.exposures if each.mid_time
    )
    times, angles, accepted = np.array(seen, float).T
    exposure = info.exposure_s or 1.0
    now = now_by_headers(accumulator, since_frame_s)
    path = find_path(times, angles, pointing_of(info))
    pointing = pointing_of(info) if path.origin == "coordinates" else None
    # The forecast is published for two hours. The verdict looks further if that is where the transit is.
    horizon = np.clip((path.transit or now) - now + HORIZON_S / 2, HORIZON_S, 60 * _STEPS_MIN[-1])
    left_s, ends_at = time_left(now, pointing, config.site, end_time.timestamp() if end_time else None, float(horizon))
    interval = _cadence(times[-_RECENT:], exposure) / max(accepted[-_RECENT:].mean(), 0.1)
    interval /= accumulator.frames_per_exposure
    ahead = np.arange(interval, left_s + 1e-6, max(interval, left_s / _MOST_FUTURE_FRAMES))
    future = path.angles(now - interval / 2 + ahead) if len(ahead) else ahead

    def after(minutes: float, channel: str) -> Forecast:
        return pacos[channel].forecast(future[ahead <= 60 * minutes + 1e-6], probability=config.detection.probability)

    minutes = np.append(_STEPS_MIN[left_s > 60 * _STEPS_MIN], left_s / 60)
    planned = [(file.time, file.planned_end) for file in accumulator.spool.of_kind("science") if file.planned_end]
    to_planned = float(np.clip((max(planned)[1].timestamp() - now) / 60, 0, minutes[-1])) if planned else None
    at_planned_end = None if to_planned is None else (to_planned, {name: after(to_planned, name) for name in pacos})
    return Timeline(
        now, path, minutes, ends_at, {name: [after(step, name) for step in minutes] for name in pacos}, at_planned_end
    )


def _cadence(times: Doubles, exposure: float) -> float:
    """The mean interval, overheads between cubes included, but not a pause."""
    intervals = np.diff(times)
    if len(intervals) == 0:
        return exposure
    return max(float(np.minimum(intervals, 3 * np.median(intervals) + 60).mean()), exposure)


def describe_timeline(timeline: Timeline, accumulator: Accumulator, channel: str) -> ForecastReport:
    forecasts, planned = timeline.forecasts[channel], timeline.at_planned_end
    separations, factor = forecasts[0].separation_px, flux_factor(accumulator)
    every = np.arange(len(separations))
    kept = (
        every
        if len(every) <= 2 * _MOST_SEPARATIONS
        else np.unique(np.geomspace(3, every[-1], _MOST_SEPARATIONS).round().astype(int))
    )

    def step(minutes: float, forecast: Forecast) -> ForecastStep:
        achievable, low, high = (
            (curve[kept] * factor).tolist() for curve in (forecast.achievable, forecast.low, forecast.high)
        )
        return ForecastStep(
            minutes=minutes, rotation_deg=forecast.rotation_deg, achievable=achievable, low=low, high=high
        )

    pairs = zip(timeline.minutes, forecasts, strict=True)
    return ForecastReport(
        angles_from=timeline.path.origin,
        ends_at=timeline.ends_at if 60 * timeline.minutes[-1] <= HORIZON_S else "horizon",
        separation_px=separations[kept].tolist(),
        separation_mas=(separations[kept] * accumulator.info.mas_per_px).tolist(),
        steps=[step(minutes, forecast) for minutes, forecast in pairs if 60 * minutes <= HORIZON_S],
        at_planned_end=planned and step(planned[0], planned[1][channel]),
    )
