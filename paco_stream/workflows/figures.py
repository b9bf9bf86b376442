"""Pictures of a reduction, from its rows in the database."""

from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from paco_stream.phrases import counted, separation
from paco_stream.store.queries import Row
from paco_stream.values import Floats, brightest_in_blocks, magnitudes

_SNR_STYLE: dict[str, Any] = {"origin": "lower", "vmin": -3, "vmax": 7, "cmap": "viridis", "interpolation": "nearest"}
_MAP_PIXELS = 480


def new_figure(title: str, panels: int, height: float = 5.2) -> tuple[Figure, list[Axes]]:
    figure = Figure((6 * panels, height), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def draw_summary(sequence: Row, snr: Floats | None, curves: list[Row], detections: list[Row]) -> Figure:
    night = f", {sequence['night']}" if sequence["night"] else ""
    frames = counted(sequence["n_frames"], "frame")
    title = f"{sequence['target']}{night}: {frames}, {sequence['rotation_deg']:.1f}° of rotation"
    figure, (sky, limits) = new_figure(title.encode("ascii", "backslashreplace").decode().replace(r"\xb0", "°"), 2)
    scale, unit = (sequence["pixel_scale_mas"], "mas") if sequence["pixel_scale_mas"] else (1.0, "px")
    if snr is None:
        _excuse(sky, "The map is not in this data_dir.")
    else:
        _draw_map(sky, sequence, snr, detections, scale, unit)
    if any(point["contrast"] for point in curves):
        _draw_limits(limits, curves, detections, scale, unit)
    else:
        _excuse(limits, "No contrast limit.")
    return figure


def draw_cutout(snr: Floats, detection: Row) -> Figure:
    figure, reach = Figure((1, 1), dpi=96), 3 * detection["fwhm_px"]
    axes = figure.add_axes((0, 0, 1, 1))
    left, bottom = (max(int(detection[axis] - reach), 0) for axis in "xy")
    axes.imshow(snr[bottom : int(detection["y"] + reach) + 2, left : int(detection["x"] + reach) + 2], **_SNR_STYLE)
    axes.set_axis_off()
    return figure


def draw_growth(verdicts: list[Row]) -> Figure | None:
    """The limit at each separation that a goal followed. None if there never was one."""
    points = [
        (limit, verdict["observed_at"]) for verdict in verdicts for limit in verdict["limits"] if limit["achieved"]
    ]
    if not points:
        return None
    figure = Figure((8, 3.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    for _, same in groupby(
        sorted(points, key=lambda each: each[0]["separation_px"]), lambda each: each[0]["separation_px"]
    ):
        limits, times = zip(*same, strict=True)
        last = limits[-1]
        place = separation(last["separation_px"], last["separation_mas"])
        (line,) = axes.plot(times, [limit["achieved"] for limit in limits], ".-", label=f"limit at {place}")
        if last["wanted"]:
            axes.axhline(last["wanted"], color=line.get_color(), linestyle="--", label=f"goal at {place}")
    axes.xaxis.set_major_formatter(DateFormatter("%H:%M"))  # type: ignore[no-untyped-call]
    axes.set(xlabel="time (UTC)", ylabel="contrast")
    _finish_contrast_axes(axes)
    return figure


def _excuse(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center")
    axes.set_axis_off()


def _draw_map(axes: Axes, sequence: Row, snr: Floats, detections: list[Row], scale: float, unit: str) -> None:
    x, y, factor = sequence["center_x"], sequence["center_y"], -(-max(snr.shape) // _MAP_PIXELS)
    image = brightest_in_blocks(snr, factor)
    height, width = factor * np.array(image.shape)
    extent = ((x + 0.5) * scale, (x + 0.5 - width) * scale, (-y - 0.5) * scale, (height - 0.5 - y) * scale)
    axes.figure.colorbar(axes.imshow(image, extent=extent, **_SNR_STYLE), label="calibrated S/N", extend="both")
    axes.plot(0, 0, "*", color="tab:orange")
    axes.set(xlabel=f"east of the star ({unit})", ylabel=f"north of the star ({unit})", facecolor="0.85")
    radius = max(1.3 * sequence["fwhm_px"], width / 70) * scale
    for found in detections:
        east, north = (x - found["x"]) * scale, (found["y"] - y) * scale
        axes.add_patch(Circle((east, north), radius, fill=False, color="white"))
        axes.text(east - 1.1 * radius, north + 0.6 * radius, str(found["detection_id"]), color="white")


def _draw_limits(axes: Axes, curves: list[Row], detections: list[Row], scale: float, unit: str) -> None:
    channels = [list(points) for _, points in groupby(curves, lambda point: point["channel"])]
    for points in channels:
        keys, first = ("separation_px", "contrast", "best", "worst", "oracle"), points[0]
        pixels, achievable, best, worst, oracle = np.array([[point[key] for point in points] for key in keys], float)
        name = first["channel"] if channels[1:] else "achievable"
        axes.plot(
            pixels * scale, achievable, label=f"{name} ({first['threshold']:g}σ, {first['probability']:.0%} found)"
        )
        if points is channels[0]:
            axes.fill_between(pixels * scale, best, worst, alpha=0.25, label="spread with position angle")
            axes.plot(pixels * scale, oracle + 0 * achievable, ":", color="0.4", label="oracle (not reachable)")
    for found in (found for found in detections if found["contrast"]):
        place = (found["separation_px"] * scale, found["contrast"])
        axes.plot(*place, "o", color="tab:red")
        axes.annotate(str(found["detection_id"]), place, (5, 3), textcoords="offset points")
    label = "contrast" if curves[0]["corrected"] else "contrast (uncorrected for a coronagraph)"
    axes.set(xlabel=f"separation ({unit})", ylabel=label, xlim=(0, None))
    _finish_contrast_axes(axes)


def _finish_contrast_axes(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.grid(alpha=0.3)
    axes.legend()
    beside = axes.twinx()
    beside.set(ylim=magnitudes(axes.get_ylim()), ylabel="Δmag")
