"""The picture of a reduction."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from paco_stream.records import Reduction
from paco_stream.values import Floats


def new_figure(title: str, panels: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((6 * panels, 5.2), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def draw_reduction(reduction: Reduction, snr: Floats) -> Figure:
    info = reduction.sequence
    night = f", {info.night}" if info.night else ""
    title = f"{info.target}{night}: {reduction.n_frames} frames, {reduction.rotation_deg:.1f}° of rotation"
    figure, (sky, limits) = new_figure(title, 2)
    scale, unit = (info.pixel_scale_mas, "mas") if info.pixel_scale_mas else (1.0, "px")
    (x, y), (height, width) = info.center, info.shape
    extent = ((x + 0.5) * scale, (x + 0.5 - width) * scale, (-y - 0.5) * scale, (height - 0.5 - y) * scale)
    shown = sky.imshow(snr, origin="lower", extent=extent, vmin=-3, vmax=7, cmap="viridis")
    figure.colorbar(shown, label="calibrated S/N", extend="both")
    sky.plot(0, 0, "*", color="tab:orange")
    sky.set(xlabel=f"east of the star ({unit})", ylabel=f"north of the star ({unit})", facecolor="0.85")
    radius = max(1.3 * reduction.fwhm_px, width / 70) * scale
    for found in reduction.detections:
        east, north = (x - found.x) * scale, (found.y - y) * scale
        sky.add_patch(Circle((east, north), radius, fill=False, color="white"))
        sky.text(east - 1.1 * radius, north + 0.6 * radius, str(found.id), color="white")
    _draw_limits(limits, reduction, scale, unit)
    return figure


def _draw_limits(axes: Axes, reduction: Reduction, scale: float, unit: str) -> None:
    curve = reduction.curve
    if not any(curve.achievable):
        axes.text(0.5, 0.5, f"No contrast limit:\n{curve.reason}", ha="center", wrap=True)
        axes.set_axis_off()
        return
    separation = np.array(curve.separation_px) * scale
    achievable, best, worst, oracle = np.array([curve.achievable, curve.best, curve.worst, curve.oracle], float)
    for name, each in reduction.curves.items():
        label = name if len(reduction.curves) > 1 else "achievable"
        axes.plot(
            separation,
            np.array(each.achievable, float),
            label=f"{label} ({each.threshold:g}σ, {each.probability:.0%} found)",
        )
    axes.fill_between(separation, best, worst, alpha=0.25, label="spread with position angle")
    axes.plot(
        separation, np.where(np.isfinite(achievable), oracle, np.nan), ":", color="0.4", label="oracle (not reachable)"
    )
    for found in reduction.detections:
        place = (found.separation_px * scale, found.contrast or np.nan)
        axes.plot(*place, "o", color="tab:red")
        axes.annotate(str(found.id), place, (5, 3), textcoords="offset points")
    label = "contrast" if curve.corrected else "contrast (uncorrected for a coronagraph)"
    axes.set(yscale="log", xlabel=f"separation ({unit})", ylabel=label, xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
