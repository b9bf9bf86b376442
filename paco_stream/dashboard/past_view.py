"""The content of the page of past nights."""

from paco_stream.config import Config
from paco_stream.dashboard.images import SkyMap
from paco_stream.dashboard.series import ChannelChoice, Data, Scale, curve_models, map_models
from paco_stream.errors import InputError
from paco_stream.phrases import describe_detection
from paco_stream.records import COMBINED
from paco_stream.store import queries
from paco_stream.store.filters import Filters
from paco_stream.store.products import read_snr

_MOST_LISTED = 300
_DEPTH_AT_MAS = 500


def listing(config: Config, night: str | None, target: str | None) -> Data:
    """The latest sequences that match, newest first."""
    filters = Filters(night=night or None, target=target or None)
    limits = queries.find_limits(config, [_DEPTH_AT_MAS], filters, 4 * _MOST_LISTED).rows
    depths = {row["sequence_id"]: row["delta_mag"] for row in reversed(limits)}

    def cells(row: Data) -> dict[str, str]:
        depth, count = depths.get(row["sequence_id"]), row["n_detections"]
        return {
            "night": str(row["night"] or "undated"),
            "target": row["target"],
            "set-up": " ".join(filter(None, (row["instrument"], row["filter"]))),
            f"at {_DEPTH_AT_MAS} mas": f"{depth:.1f} mag" if depth else "–",
            "found": "–" if count is None else str(count),
        }

    rows = queries.find_sequences(config, filters, _MOST_LISTED).rows
    return {"sequences": [{"id": row["sequence_id"], "cells": cells(row)} for row in reversed(rows)]}


def sky_map(config: Config, sequence_id: str, channel: str) -> SkyMap | None:
    row = _sequence(config, sequence_id)
    snr = read_snr(config.data_dir, row["products"], None if channel == COMBINED else channel)
    return None if snr is None else SkyMap(snr, (row["center_x"], row["center_y"]), Scale(row["pixel_scale_mas"]))


def content(config: Config, sequence_id: str, channel: str | None, *, oracle: bool) -> Data:
    row, own = _sequence(config, sequence_id), Filters(sequence_id=sequence_id)
    points, found = queries.find_curves(config, own).rows, queries.find_detections(config, own).rows
    choice = ChannelChoice.of(list(dict.fromkeys(point["channel"] for point in points)), channel)
    channel, measured = choice.shown, choice.measured
    keys = {"separation_px": "separation_px", "achievable": "contrast", "oracle": "oracle"}
    curve = {name: [point[key] for point in points if point["channel"] == measured] for name, key in keys.items()}
    scale, sky, cells = (
        Scale(row["pixel_scale_mas"]),
        sky_map(config, sequence_id, channel),
        [*map(describe_detection, found)],
    )
    facts = {"target": row["target"], "night": str(row["night"] or "undated")}
    if row["reduction_id"]:
        facts |= {
            "frames used": str(row["n_frames"]),
            "rejected": str(row["n_rejected"]),
            "rotation": f"{row['rotation_deg']:.1f}°",
        }
    return {
        "models": curve_models(scale, curve, [each for each in found if each["channel"] == measured], oracle=oracle)
        | map_models(scale, found, [each["id"] for each in cells]),
        "channels": choice.offered,
        "channel": channel,
        "map": sky and sky.offer(sequence_id, {"sequence": sequence_id, "channel": channel}, row["reduction_id"]),
        "facts": facts,
        "sources": [{"cells": each, "history": []} for each in cells],
        "texts": {
            "curve-title": choice.curve_title,
            "curve-note": "" if any(curve["achievable"]) else "No limit",
            "map-note": "" if sky else "The map is not in this data_dir" if row["reduction_id"] else "Not reduced yet",
            "sequence-note": row["failure"] or row["reason"] or "",
        },
    }


def _sequence(config: Config, sequence_id: str) -> Data:
    for row in queries.find_sequences(config, Filters(sequence_id=sequence_id)).rows:
        return row
    raise InputError(f"there is no sequence {sequence_id}")
