"""The picture of a night's plan."""

from datetime import UTC

import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure

from paco_stream.workflows.figures import new_figure
from paco_stream.workflows.plan import Plan, Window


def draw_plan(plan: Plan, title: str, wanted_deg: float, best: Window | None) -> Figure:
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
        axes.xaxis.set_major_locator(dates.AutoDateLocator(UTC, minticks=3))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(dates.DateFormatter("%H:%M", tz=UTC))  # type: ignore[no-untyped-call]
    return figure
