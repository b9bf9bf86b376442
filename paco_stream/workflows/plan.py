"""The field rotation that a target offers during one night."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

import numpy as np

from paco_stream.config import Site
from paco_stream.errors import InputError
from paco_stream.sky import Pointing, local_midnight
from paco_stream.values import Doubles, Integers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    observable = dark & (altitudes >= site.min_altitude_deg) & (altitudes <= site.max_altitude_deg)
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


def draw_plan(plan: Plan, title: str, wanted_deg: float, best: Window | None) -> "Figure":
    from matplotlib import dates

    from paco_stream.workflows.figures import new_figure

    figure, (gains, height) = new_figure(title, 2)
    clock = dates.date2num(plan.times.astype("datetime64[s]"))  # type: ignore[no-untyped-call]
    starts, minutes = (
        np.arange(0, len(clock), 4),
        np.arange(0, max(181, 1.2 * best.minutes if best else 0), 4).astype(int),
    )
    rotation = plan.rotation_deg(starts, minutes).T
    figure.colorbar(gains.pcolormesh(clock[starts], minutes, rotation, shading="nearest"), label="rotation gained (°)")
    if best and len(starts) > 1:
        gains.contour(clock[starts], minutes, rotation, [wanted_deg], colors="white")
        start = best.start.timestamp()
        first, last = np.interp([start, start + 60 * best.minutes], plan.times, clock)
        gains.plot(first, best.minutes, "o", color="tab:red", label=f"shortest window for {wanted_deg:.0f}°")
        gains.legend(loc="upper left")
        height.axvspan(first, last, color="tab:red", alpha=0.2)
    gains.set(xlabel="start (UTC)", ylabel="duration (min)", facecolor="0.85")
    height.plot(clock, plan.altitudes_deg)
    height.set(xlabel="time (UTC)", ylabel="altitude (°)", ylim=(0, 90))
    height.grid(alpha=0.3)
    for axes in (gains, height):
        axes.xaxis.set_major_formatter(dates.DateFormatter("%H:%M", tz=UTC))  # type: ignore[no-untyped-call]
    return figure
