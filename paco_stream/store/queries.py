"""The current results, as rows."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import sqlalchemy as sql

from paco_stream.config import Config, target_key
from paco_stream.store.database import reading
from paco_stream.store.tables import detections, fluxes, reductions, sequences

_CURRENT = (reductions.c.sequence_id == sequences.c.sequence_id) & reductions.c.is_current


@dataclass(frozen=True)
class Rows:
    columns: dict[str, type]
    rows: list[dict[str, Any]]


def find_detections(config: Config, *, night: date | None = None, target: str | None = None) -> Rows:
    query = (
        sql.select(
            *sequences.c["target", "night", "instrument", "filter", "sequence_id"],
            *detections.c,
            *(column for column in fluxes.c if column.name not in detections.c),
            *reductions.c["mjd", "corrected", "center_error_mas", "pixel_scale_error_mas", "true_north_error_deg"],
        )
        .select_from(sequences.join(reductions, _CURRENT).join(detections).join(fluxes))
        .where(fluxes.c.channel == detections.c.channel)
        .order_by(sequences.c.night, reductions.c.start_time, sequences.c.sequence_id, detections.c.snr.desc())
    )
    return _run(config, query, night, target)


def find_sequences(config: Config, *, night: date | None = None, target: str | None = None) -> Rows:
    """A sequence that has no reduction yet is listed with its results empty."""
    count = sql.select(sql.func.count()).where(detections.c.reduction_id == reductions.c.reduction_id).scalar_subquery()
    query = (
        sql.select(
            *(column for column in sequences.c if column.name not in ("target_key", "channels")),
            sql.case((reductions.c.is_current, count)).label("n_detections"),
            *(column for column in reductions.c if column.name not in ("sequence_id", "is_current", "settings")),
        )
        .select_from(sequences.outerjoin(reductions, _CURRENT))
        .order_by(sequences.c.night, reductions.c.start_time, sequences.c.sequence_id)
    )
    return _run(config, query, night, target)


def _run(config: Config, query: sql.Select[Any], night: date | None, target: str | None) -> Rows:
    if night is not None:
        query = query.where(sequences.c.night == night)
    if target is not None:
        query = query.where(sequences.c.target_key == target_key(target))
    with reading(config) as connection:
        rows = [dict(row) for row in connection.execute(query).mappings()]
    return Rows({column.name: column.type.python_type for column in query.selected_columns}, rows)
