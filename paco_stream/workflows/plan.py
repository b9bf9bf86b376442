"""The field rotation that a target offers during one night."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np

from paco_stream.config import Site
from paco_stream.errors import InputError
from paco_stream.sky import Pointing, local_midnight
from paco_stream.values import Doubles, Integers


@dataclass(frozen=True)
class Window:
    start: datetime
    minutes: int
    rotation_deg: float


@dataclass(frozen=True)
class Plan:
    """One sample a minute, from the first at which the target can be observed to the last."""

    times: Doubles
    angles_deg: Doubles
    altitudes_deg: Doubles
    observable: np.ndarray
    transit: datetime

    def rotation_deg(self, starts: Integers, minutes: Integers) -> Doubles:
        """[start, duration]; NaN where the window leaves the dark hours or the pointing limits."""
        ends = starts[:, None] + minutes
        last, barred = ends.clip(max=len(self.times) - 1), np.cumsum(~self.observable)
        clear = (ends == last) & self.observable[starts, None] & (barred[last] == barred[starts, None])
        # The angle turns back at a target's greatest elongation, so rotation is its range and not its net change.
        spans = np.array(
            [[np.ptp(self.angles_deg[start : end + 1]) for end in row] for start, row in zip(starts, last, strict=True)]
        )
        return np.where(clear, spans, np.nan)

    def best_window(self, wanted_deg: float) -> Window | None:
        """The shortest that gives this rotation. Of equally short ones, that with the most."""
        windows = []
        for start in np.flatnonzero(self.observable):
            angles = self.angles_deg[start : start + np.argmin(np.append(self.observable[start:], False))]
            gained = np.maximum.accumulate(angles) - np.minimum.accumulate(angles)
            if gained[-1] >= wanted_deg:
                minutes = int(np.argmax(gained >= wanted_deg))
                windows.append(Window(datetime.fromtimestamp(self.times[start], UTC), minutes, float(gained[minutes])))
        return min(windows, key=lambda window: (window.minutes, -window.rotation_deg), default=None)


def plan_night(pointing: Pointing, night: date, site: Site) -> Plan:
    """Raises InputError if the target is never up in the dark."""
    times = 60 * (round(local_midnight(night, pointing.longitude_deg) / 60) + np.arange(-720.0, 720))
    altitudes, dark = pointing.altitude_deg(times), pointing.sun_altitude_deg(times) <= site.twilight_deg
    observable = dark & site.can_point_at(altitudes)
    if not dark.any():
        raise InputError(f"the Sun stays above {site.twilight_deg:g}° on the night of {night}")
    if np.count_nonzero(observable) < 2:
        raise InputError(
            f"the target is not observable on the night of {night}: in the dark it rises to "
            f"{altitudes[dark].max():.0f}°, and site.min_altitude_deg is {site.min_altitude_deg:g}"
        )
    span = slice(np.argmax(observable), len(times) - np.argmax(observable[::-1]))
    angles = np.unwrap(pointing.parallactic_angle_deg(times[span]), period=360)
    transit = datetime.fromtimestamp(pointing.nearest_transit(float(times[span].mean())), UTC)
    return Plan(times[span], angles, altitudes[span], observable[span], transit)
