"""The empty Bokeh figures. The views fill their models by name."""

from functools import cache
from typing import Any

from bokeh.embed import json_item
from bokeh.models import (
    ColorBar,
    ColumnDataSource,
    DatetimeTickFormatter,
    FixedTicker,
    HoverTool,
    LinearAxis,
    LinearColorMapper,
    LinearScale,
    PrintfTickFormatter,
    Range1d,
    WheelZoomTool,
)
from bokeh.plotting import figure
from bokeh.themes import Theme

# Okabe and Ito's colours, which the colour-blind can tell apart. style.css has them too, for the legends.
BLUE, ORANGE, GREEN, PINK, RED, GREY, WHITE = (
    "#56b4e9",
    "#e69f00",
    "#2fc79a",
    "#cc79a7",
    "#ff6e3a",
    "#8b949e",
    "#e6edf3",
)
SNR_RANGE = (-2, 7)

_TEXT = {"major_label_text_color": WHITE, "major_label_text_font_size": "1em"}
_THEME = Theme(
    json={
        "attrs": {
            "Plot": {
                "background_fill_color": "#0d1117",
                "border_fill_color": "#161b22",
                "outline_line_color": "#30363d",
                "min_border_top": 8,
            },
            "Grid": {"grid_line_color": "#262c34"},
            "Axis": _TEXT
            | {"axis_label_text_color": "#b1bac4", "axis_label_text_font_style": "normal"}
            | {"axis_label_text_font_size": "1em", "axis_label_standoff": 2, "minor_tick_line_color": None}
            | {"axis_line_color": None, "major_tick_line_color": GREY},
            "ColorBar": _TEXT
            | {"background_fill_alpha": 0, "title_text_color": "#b1bac4", "title_text_font_style": "normal"},
        }
    }
)


@cache
def embeddable(name: str) -> Any:
    return json_item({"growth": _growth, "curve": _curve, "map": _map, "quality": _quality}[name](), name, _THEME)


def _source(name: str, columns: str = "x y") -> ColumnDataSource:
    return ColumnDataSource({column: [] for column in columns.split()}, name=name)


def _figure(name: str, **options: Any) -> Any:
    ranges = {f"{axis}_range": Range1d(1, 10, name=f"{name}_{axis}") for axis in "xy"}
    return figure(**{"sizing_mode": "stretch_both", "toolbar_location": None, "tools": ""} | ranges | options)


def _contrast_figure(name: str, **options: Any) -> Any:
    plot = _figure(name, y_axis_type="log", y_axis_label="contrast", **options)
    ticker = FixedTicker(ticks=[], name=f"{name}_ticks")
    plot.yaxis.update(ticker=ticker, formatter=PrintfTickFormatter(format="%.0e"))
    plot.ygrid.ticker = ticker
    plot.extra_y_ranges = {"mag": Range1d(0, 1, name=f"{name}_mag")}
    plot.extra_y_scales = {"mag": LinearScale()}
    plot.add_layout(LinearAxis(y_range_name="mag", axis_label="Δmag"), "right")
    plot.varea(
        "x", "low", "high", source=(ahead := _source(f"{name}_forecast", "x y low high")), color=ORANGE, alpha=0.22
    )
    plot.line("x", "y", source=ahead, color=ORANGE, line_width=2, line_dash="dashed")
    return plot


def _on_the_clock(plot: Any) -> Any:
    units = ("minutes", "hourmin", "hours", "days")
    formats = dict.fromkeys(units, "%H:%M") | dict.fromkeys(("seconds", "minsec"), "%H:%M:%S")
    plot.xaxis.formatter = DatetimeTickFormatter(**formats, boundary_scaling=False)
    plot.xaxis.axis_label, plot.xaxis.ticker.desired_num_ticks = "time (UTC)", 4
    return plot


def _growth() -> Any:
    plot = _on_the_clock(_contrast_figure("growth", x_axis_type="datetime"))
    plot.hspan("y", source=_source("growth_goal", "y"), color=GREEN, line_width=2)
    plot.vspan("x", source=_source("growth_transit", "x"), color=PINK, line_width=2, line_dash="dotted")
    plot.line("x", "y", source=_source("growth_measured"), color=BLUE, line_width=3)
    plot.scatter("x", "y", source=_source("growth_now"), color=BLUE, size=9)
    return plot


def _curve() -> Any:
    plot = _contrast_figure("curve", x_axis_type="log")
    ticker = FixedTicker(ticks=[], name="curve_x_ticks")
    plot.xaxis.update(ticker=ticker, formatter=PrintfTickFormatter(format="%g"), name="curve_x_axis")
    plot.xgrid.ticker = ticker
    plot.multi_line("xs", "ys", source=_source("curve_earlier", "xs ys"), color=GREY, alpha=0.7)
    plot.line("x", "y", source=_source("curve_oracle"), color=PINK, line_width=2, line_dash="dotted")
    plot.line("x", "y", source=_source("curve_now"), color=BLUE, line_width=3)
    plot.scatter("x", "y", source=_source("curve_goal"), color=GREEN, marker="diamond", size=14)
    plot.scatter("x", "y", source=_source("curve_sources"), color=WHITE, fill_alpha=0, size=9, line_width=2)
    return plot


def _map() -> Any:
    zoom = WheelZoomTool(zoom_on_axis=False)
    plot = _figure("map", sizing_mode=None, frame_width=200, frame_height=200, tools=["pan", zoom], active_scroll=zoom)
    plot.grid.visible = False
    for axis, name in ((plot.xaxis, "map_x_axis"), (plot.yaxis, "map_y_axis")):
        axis.update(name=name)
        axis.ticker.desired_num_ticks = 4
    colours = LinearColorMapper(palette="Inferno256", low=SNR_RANGE[0], high=SNR_RANGE[1], nan_color="#21262d")
    plot.image("image", "x", "y", "dw", "dh", source=_source("map_image", "image x y dw dh"), color_mapper=colours)
    plot.add_layout(ColorBar(color_mapper=colours, title="S/N", width=10, padding=2), "right")
    plot.scatter([0], [0], marker="star", color=WHITE, size=10)
    sources = _source("map_sources", "x y label dash")
    plot.scatter("x", "y", source=sources, size=28, fill_alpha=0, line_color=BLUE, line_width=2, line_dash="dash")
    plot.text("x", "y", "label", source=sources, color=BLUE, x_offset=13, y_offset=-9, text_font_size="1.15em")
    return plot


def _quality() -> Any:
    plot = _on_the_clock(_figure("quality", x_axis_type="datetime", y_axis_label="× usual"))
    plot.yaxis.ticker.desired_num_ticks = 3
    accepted = _source("quality_accepted", "x halo throughput")
    plot.line("x", "throughput", source=accepted, color=ORANGE, line_width=2)
    plot.scatter("x", "halo", source=accepted, color=BLUE, size=5)
    crosses = plot.scatter(
        "x", "y", source=_source("quality_rejected", "x y reason"), color=RED, marker="x", size=10, line_width=2
    )
    plot.add_tools(HoverTool(renderers=[crosses], tooltips=[("rejected", "@reason")]))
    return plot
