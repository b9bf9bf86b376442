"""The numbers for the figures, as {model's name: {attribute: value}}."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paco_stream.records import COMBINED
from paco_stream.values import Doubles, magnitudes

Data = dict[str, Any]
Models = dict[str, Data]

_MOST_DECADES = 4


class Scale:
    """Arcseconds if the pixel scale is known, and else pixels."""

    def __init__(self, pixel_scale_mas: float | None) -> None:
        self.per_px, self.unit = (pixel_scale_mas / 1000, "arcsec") if pixel_scale_mas else (1.0, "px")

    def of(self, pixels: Any) -> Doubles:
        return np.asarray(np.asarray(pixels, float) * self.per_px)


def columns(**values: Any) -> Data:
    """Rows with a gap are left out, since a band cannot be drawn across one."""
    table = np.array(list(values.values()), float).reshape(len(values), -1)
    return {"data": dict(zip(values, table[:, np.isfinite(table).all(axis=0)].tolist(), strict=True))}


def span(start: float, end: float) -> Data:
    return {"start": start, "end": end}


def contrast_axes(name: str, shown: Iterable[Sequence[float | None]]) -> Models:
    """The steep rise towards the star is cut off, so that it does not flatten the rest."""
    values = [value for each in shown for value in each if value and value > 0] or [1e-6, 1e-3]
    low = min(values) / 1.25
    high = min(max(max(values) * 1.25, 3 * low), low * 10**_MOST_DECADES)
    start, end = magnitudes([low, high]).tolist()
    return {f"{name}_y": span(low, high), f"{name}_mag": span(start, end), f"{name}_ticks": _ticks(low, high)}


def curve_models(
    scale: Scale,
    now: Data | None,
    sources: list[Data],
    *,
    oracle: bool,
    earlier: Sequence[Data] = (),
    ahead: Data | None = None,
    goals: Sequence[Data] = (),
) -> Models:
    """Each curve has `separation_px` and `achievable`."""

    def line(curve: Data | None, key: str = "achievable", **more: str) -> Data:
        fields: Data = {name: curve[each] if curve else [] for name, each in ({"y": key} | more).items()}
        return columns(x=scale.of(curve["separation_px"] if curve else []), **fields)

    def points(rows: Sequence[Data], key: str) -> Data:
        return columns(x=scale.of([row["separation_px"] for row in rows]), y=[row[key] for row in rows])

    models = {
        "curve_now": line(now),
        "curve_oracle": line(now if oracle else None, "oracle"),
        "curve_forecast": line(ahead, low="low", high="high"),
        "curve_goal": points(goals, "wanted"),
        "curve_sources": points(sources, "contrast"),
    }
    before = [line(curve)["data"] for curve in earlier]
    places = [x for name in ("curve_now", "curve_forecast", "curve_goal") for x in models[name]["data"]["x"]]
    if now and not models["curve_now"]["data"]["x"]:
        places += scale.of(now["separation_px"][3:]).tolist()
    inner, outer = (min(places) / 1.1, max(places) * 1.1) if places else scale.of([4, 60]).tolist()
    heights = [*(each["data"]["y"] for each in models.values()), models["curve_forecast"]["data"]["low"]]
    return (
        models
        | contrast_axes("curve", heights)
        | {"curve_earlier": {"data": {"xs": [each["x"] for each in before], "ys": [each["y"] for each in before]}}}
        | {"curve_x": span(inner, outer), "curve_x_ticks": _ticks(inner, outer)}
        | {"curve_x_axis": {"axis_label": f"separation ({scale.unit})"}}
    )


def map_models(scale: Scale, sources: list[Data], labels: list[str]) -> Models:
    radii, angles = (
        scale.of([row["separation_px"] for row in sources]),
        np.radians([row["position_angle_deg"] for row in sources]),
    )
    dashes = ["dashed" if row.get("provisional") else "solid" for row in sources]
    places = {"x": (radii * np.sin(angles)).tolist(), "y": (radii * np.cos(angles)).tolist()}
    return {
        "map_sources": {"data": places | {"label": labels, "dash": dashes}},
        "map_x_axis": {"axis_label": f"east ({scale.unit})"},
        "map_y_axis": {"axis_label": f"north ({scale.unit})"},
    }


def _ticks(low: float, high: float) -> Data:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (
        (1,) if high > 300 * low else (1, 3) if high > 40 * low else (1, 2, 5) if high > 6 * low else (1, 2, 3, 5, 7)
    )
    return {
        "ticks": [tick for decade in decades for step in steps if low <= (tick := float(f"{step}e{decade}")) <= high]
    }


@dataclass(frozen=True)
class ChannelChoice:
    offered: list[str]
    shown: str
    measured: str
    """Whose contrast curve goes with it, since the sum has none of its own."""

    @classmethod
    def of(cls, own: Sequence[str], wanted: str | None) -> "ChannelChoice":
        offered = [COMBINED, *own] if own[1:] else list(own)
        shown = wanted if wanted and wanted in offered else next(iter(offered), "")
        return cls(offered, shown, own[0] if shown == COMBINED else shown)

    @property
    def curve_title(self) -> str:
        return f"Contrast curve in {self.measured}" if self.offered[1:] else "Contrast curve"
