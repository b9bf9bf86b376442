"""The live page's content."""

from dataclasses import asdict
from pathlib import PurePath

import numpy as np

from paco_stream.dashboard.images import SkyMap
from paco_stream.dashboard.series import (
    ChannelChoice,
    Data,
    Models,
    Scale,
    columns,
    contrast_axes,
    curve_models,
    map_models,
    span,
)
from paco_stream.phrases import describe_detection, separation
from paco_stream.values import limit_at
from paco_stream.wire.board import Board, timestamp
from paco_stream.wire.captions import ages_of, facts_of, headline_of

_MOST_REJECTIONS, _MOST_EARLIER = 20, 3
_USUAL_AHEAD_MIN, _LEAST_AHEAD_MIN = 30, 15
_HIGHEST_HALO = 3.0


def vital_signs(board: Board) -> Data:
    """What changes with the clock, and is quick to work out."""
    return {
        "headline": asdict(headline_of(board)),
        "facts": facts_of(board),
        "ages": ages_of(board),
        "problems": board.problems,
        "is_connected": board.is_connected,
        "sequence_id": board.open_id,
    }


def sky_map(board: Board, channel: str) -> SkyMap | None:
    if (latest := board.last("map", channel)) is None:
        return None
    return SkyMap(latest.arrays["snr"], latest.data["center"], Scale(latest.data["pixel_scale_mas"]))


def content(board: Board, channel: str | None, *, oracle: bool) -> Data:
    choice, report = ChannelChoice.of(board.sequence["channels"] if board.sequence else (), channel), board.detections
    channel, measured = choice.shown, choice.measured
    curves = [each.data for each in board.all("contrast") if each.data["channel"] == measured]
    verdicts, found = [each.data for each in board.all("verdict")], report["detections"] if report else []
    shown, preview = board.last("map", channel), board.last("preview")
    scale, sky = Scale(shown.data["pixel_scale_mas"] if shown else 1000 / 80), sky_map(board, channel)
    step = _step_ahead(curves[-1], verdicts[-1]) if curves and verdicts and board.open_id else None
    goals = verdicts[-1]["limits"] if verdicts else []
    rows = [describe_detection(each) for each in found]
    frames = [each.data for each in board.all("frame")]
    models = (
        curve_models(
            scale,
            curves[-1] if curves else None,
            [each for each in found if each["channel"] == measured],
            oracle=oracle,
            earlier=curves[-1 - _MOST_EARLIER : -1],
            ahead=step,
            goals=goals,
        )
        | map_models(scale, found, [row["id"] for row in rows])
        | _growth_models(board, verdicts, is_over=step is None)
        | _quality_models(frames)
    )
    return {
        "models": models,
        "channels": choice.offered,
        "channel": channel,
        "map": sky
        and shown
        and sky.offer(shown.data["sequence_id"], {"channel": channel}, [shown.data["run_id"], shown.data["counter"]]),
        "preview": preview and f"{preview.data['run_id']}-{preview.data['counter']}",
        "goal": verdicts[-1]["goal"] if verdicts else None,
        "sources": [
            {"cells": row, "history": each.get("snr_history", [])} for row, each in zip(rows, found, strict=True)
        ],
        "rejections": [frame["reason"] for frame in frames if not frame["accepted"]][: -1 - _MOST_REJECTIONS : -1],
        "texts": {
            "growth-title": f"Contrast at {_place(goals[0])}" if goals else "Contrast at the goal",
            "curve-title": choice.curve_title,
            "ahead": f"in {step['minutes']:.0f} min" if step else "forecast",
            "curve-note": ""
            if curves and any(curves[-1]["achievable"])
            else (curves and curves[-1]["reason"]) or "No limit yet",
            "map-note": "" if sky and np.isfinite(sky.snr).any() else (shown and shown.data["reason"]) or "No map yet",
            "sources-title": "Final detections" if report and report["final"] else "Candidates",
            "preview-note": f"{'' if preview.data['accepted'] else 'Rejected: '}{PurePath(preview.data['file']).name}"
            if preview
            else "",
        },
    }


def _place(limit: Data) -> str:
    place = separation(limit["separation_px"], limit["separation_mas"])
    return place if limit["position_angle_deg"] is None else f"{place}, PA {limit['position_angle_deg']:g}°"


def _step_ahead(curve: Data, verdict: Data) -> Data | None:
    """The forecast for when the goal should be reached."""
    if not (forecast := curve["forecast"]):
        return None
    minutes = verdict["minutes_to_go"] or _USUAL_AHEAD_MIN
    step = next((step for step in forecast["steps"] if step["minutes"] >= minutes), forecast["steps"][-1])
    return dict(step, separation_px=forecast["separation_px"])


def _growth_models(board: Board, verdicts: list[Data], *, is_over: bool) -> Models:
    measured: dict[float, float | None] = {}
    ahead: dict[str, list[float]] = {key: [] for key in ("x", "y", "low", "high")}
    wanted = transit = None
    start, end = 0.0, 3600.0
    if verdicts and board.sequence:
        latest, aim = verdicts[-1], verdicts[-1]["limits"][0]
        now, wanted, at = timestamp(latest["observed_at"]), aim["wanted"], aim["separation_px"]
        channel = latest["goal"]["channel"] or board.sequence["channels"][0]
        curves = [each.data for each in board.all("contrast") if each.data["channel"] == channel]
        by_count = {each["n_frames"]: limit_at(at, each["separation_px"], each["achievable"]) for each in curves}
        for verdict in verdicts:
            # From before the goal moved here, only the curves that were kept can tell.
            same = [each["achieved"] for each in verdict["limits"] if _place(each) == _place(aim)]
            measured[timestamp(verdict["observed_at"])] = same[0] if same else by_count.get(verdict["n_frames"])
        if latest["minutes_to_transit"] is not None:
            transit = now + 60 * latest["minutes_to_transit"]
        minutes = max(1.3 * (latest["minutes_high"] or latest["minutes_to_go"] or _USUAL_AHEAD_MIN), _LEAST_AHEAD_MIN)
        start, end = min(board.began or now, now - 60), now + 60 * (1 if is_over else minutes)
        if forecast := curves and not is_over and curves[-1]["forecast"]:
            # One position angle is better or worse than its ring by a factor that is taken to last.
            local = np.nan_to_num(np.array(aim["achieved"], float) / by_count[curves[-1]["n_frames"]], nan=1.0)
            end = min(end, now + 60 * max(forecast["steps"][-1]["minutes"], 1))
            for step in forecast["steps"]:
                if not (ahead["x"] and ahead["x"][-1] >= 1000 * end):
                    ahead["x"].append(1000 * (now + 60 * step["minutes"]))
                    for key, name in (("y", "achievable"), ("low", "low"), ("high", "high")):
                        ahead[key].append(local * limit_at(at, forecast["separation_px"], step[name]))
    so_far, to_come = columns(x=1000 * np.array(list(measured)), y=list(measured.values())), columns(**ahead)
    return contrast_axes("growth", [so_far["data"]["y"], to_come["data"]["low"], to_come["data"]["y"], [wanted]]) | {
        "growth_x": span(1000 * start, 1000 * end),
        "growth_measured": so_far,
        "growth_now": {"data": {key: values[-1:] for key, values in so_far["data"].items()}},
        "growth_forecast": to_come,
        "growth_goal": columns(y=[wanted]),
        "growth_transit": columns(x=[transit and 1000 * transit]),
    }


def _quality_models(frames: list[Data]) -> Models:
    # A frame that was judged again counts as it was judged last.
    timed = {(each["file"], each["plane"]): each for each in frames if each["mid_time"]}.values()
    rows = sorted(((1000 * timestamp(each["mid_time"]), each) for each in timed), key=lambda row: row[0])
    good = [(time, each["halo"], each["throughput"] or 1) for time, each in rows if each["accepted"]]
    bad = [(time, min(each["halo"] or 0, _HIGHEST_HALO), each["reason"]) for time, each in rows if not each["accepted"]]
    first, last = (rows[0][0], rows[-1][0]) if rows else (0, 3.6e6)
    margin = max(0.03 * (last - first), 3e4)
    top = max([1.3, *(min(height or 0, _HIGHEST_HALO) for _, height, _ in good + bad)])
    return {
        "quality_accepted": columns(
            **{key: [row[n] for row in good] for n, key in enumerate(("x", "halo", "throughput"))}
        ),
        "quality_rejected": {"data": {key: [row[n] for row in bad] for n, key in enumerate(("x", "y", "reason"))}},
        "quality_x": span(first - margin * bool(rows), last + margin),
        "quality_y": span(-0.1 * top, 1.1 * top),
    }
