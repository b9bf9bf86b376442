"""The angles that a sequence has still to pass through, and how long it can go on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import least_squares

from paco_stream.config import Site
from paco_stream.sky import EARTH_RAD_PER_S, Pointing
from paco_stream.values import Doubles

HORIZON_S = 7200
# Coordinates that miss the angles seen by more than this, in degrees plus a share of the rotation, are wrong.
_MISMATCH_DEG, _MISMATCH_SHARE = 0.5, 0.1
_MOST_FITTED = 40

End = Literal["horizon", "twilight", "pointing limit", "end time"]


@dataclass(frozen=True)
class Path:
    """The derotation angle in degrees against POSIX time."""

    angles: Callable[[Doubles], Doubles]
    transit: float | None
    origin: Literal["coordinates", "fit"]


def find_path(times: Doubles, angles_deg: Doubles, pointing: Pointing | None) -> Path:
    """From the coordinates if they explain the angles seen, which are in order of time. Else from those alone."""
    seen = np.unwrap(angles_deg, period=360)
    if pointing:
        model = np.unwrap(pointing.parallactic_angle_deg(times), period=360)
        sign = min((1, -1), key=lambda sign: np.ptp(seen - sign * model))
        if np.ptp(seen - sign * model) <= _MISMATCH_DEG + _MISMATCH_SHARE * np.ptp(seen):
            offset = seen[-1] - sign * model[-1]
            transit = pointing.nearest_transit(times[-1])
            return Path(lambda at: offset + sign * pointing.parallactic_angle_deg(at), transit, "coordinates")
    return _fit_path(times, seen)


def _fit_path(times: Doubles, seen: Doubles) -> Path:
    """Fits the parallactic angle's own form, atan2(sin H, tan φ cos δ − sin δ cos H), to the angles seen."""
    if np.ptp(seen) < 1e-6 or np.ptp(times) == 0:
        return Path(lambda at: np.full(len(at), seen[-1]), None, "fit")
    picked = np.linspace(0, len(times) - 1, min(len(times), _MOST_FITTED)).round().astype(int)
    now, sign = times[-1], np.sign(seen[-1] - seen[0]) or 1.0

    def curve(at: Doubles, hour_angle: Doubles, log_distance: Doubles, sin_dec: Doubles) -> Doubles:
        """The target passes exp(log_distance) × cos φ radians from the zenith, and is now at `hour_angle`."""
        hours = hour_angle + EARTH_RAD_PER_S * (at - now)
        return np.asarray(
            sign * np.degrees(np.arctan2(np.sin(hours), np.exp(log_distance) + sin_dec * (1 - np.cos(hours))))
        )

    def misses(*parameters: Doubles) -> Doubles:
        difference = curve(times[picked], *parameters) - seen[picked]
        return np.asarray(difference - difference.mean(axis=-1, keepdims=True))

    # Real angles are noisy. Their roughness says how far to trust them over the weak priors below.
    noise = max(float(np.median(np.abs(np.diff(seen, 3)))) / 3 if len(seen) > 4 else 0.1, 1e-4)
    centre, width = np.array([0, -1.2, 0]), np.array([0.5, 1.2, 0.5])

    def residuals(parameters: Doubles) -> Doubles:
        return np.concatenate([misses(*parameters) / noise, (parameters - centre) / width])

    grid = np.array(np.meshgrid(np.linspace(-1.2, 1.2, 49), np.linspace(-4.5, 1, 23), 0)).reshape(3, -1)
    start = grid[:, np.argmin((misses(*grid[..., None]) ** 2).sum(axis=-1))]
    best = least_squares(residuals, start, bounds=([-2, -9, -1], [2, 12, 1]), max_nfev=60).x
    offset = float(np.mean((seen[picked] - curve(times[picked], *best))[-5:]))
    return Path(lambda at: offset + curve(at, *best), now - best[0] / EARTH_RAD_PER_S, "fit")


def time_left(
    now: float, pointing: Pointing | None, site: Site, end_time: float | None, horizon_s: float
) -> tuple[float, End]:
    """The seconds for which observing can go on, and what ends it.

    A limit that the frames already lie beyond is not this telescope's limit, and is passed over.
    """
    ends: list[tuple[float, End]] = [(horizon_s, "horizon")]
    if end_time is not None:
        ends.append((max(end_time - now, 0), "end time"))
    if pointing:
        ahead = np.arange(0, horizon_s + 1, 30.0)
        barred: dict[End, np.ndarray] = {
            "twilight": pointing.sun_altitude_deg(now + ahead) > site.twilight_deg,
            "pointing limit": ~site.can_point_at(pointing.altitude_deg(now + ahead)),
        }
        for name, blocked in barred.items():
            if (begins := np.flatnonzero(blocked[1:] & ~blocked[:-1])).size:
                ends.append((float(ahead[begins[0]]), name))
    return min(ends, key=lambda end: end[0])
