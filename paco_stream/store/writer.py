"""Writes records to the database. Each call is one transaction, and repeating it doubles no sequence, file or frame."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql

from paco_stream.config import target_key
from paco_stream.records import (
    FileReport,
    FrameReport,
    Reduction,
    Report,
    SequenceInfo,
    Verdict,
)
from paco_stream.store import tables
from paco_stream.store.database import explained
from paco_stream.store.filters import unit_vector
from paco_stream.store.marks import inherited_marks


def store_reports(engine: sql.Engine, reports: Iterable[Report]) -> None:
    """Reports that have no table are left out."""
    with explained(), engine.begin() as connection:
        for report in reports:
            match report:
                case SequenceInfo():
                    _put_sequence(connection, report)
                case FileReport():
                    _put(connection, tables.files, dict(report, seen_at=datetime.now(UTC)))
                case FrameReport(plane=int()):
                    _put(connection, tables.frames, dict(report))
                case Verdict():
                    values = dict(report) | report.model_dump(mode="json", include={"goal", "limits"})
                    _insert(connection, tables.verdicts, [values])


def store_reduction(engine: sql.Engine, reduction: Reduction) -> int:
    """Supersedes the sequence's earlier reductions, unless it is the current one again. Returns its id."""
    info, curve = reduction.sequence, reduction.curve
    summary = (
        dict(reduction)
        | dict(curve)
        | {
            "sequence_id": info.sequence_id,
            "is_current": True,
            "reduced_at": datetime.now(UTC),
            "n_rejected": sum(frame.integrations for frame in reduction.frames if not frame.accepted),
            "n_detections": len(reduction.detections),
            "center_x": info.center[0],
            "center_y": info.center[1],
            "pixel_scale_mas": info.pixel_scale_mas,
        }
    )
    with explained(), engine.begin() as connection:
        _put_sequence(connection, info, failure=None)
        current = sql.select(*tables.reductions.c["reduction_id", "fingerprint"]).filter_by(
            sequence_id=info.sequence_id, is_current=True
        )
        if (
            reduction.fingerprint
            and (same := connection.execute(current).first())
            and same.fingerprint == reduction.fingerprint
        ):
            return int(same.reduction_id)
        _supersede(connection, info.sequence_id)
        key = {"reduction_id": _insert_one(connection, tables.reductions, summary)}
        _insert(connection, tables.frames, [dict(frame) for frame in reduction.frames])
        for channel, each in reduction.curves.items():
            columns = {name: values for name, values in each if isinstance(values, list)}
            points = (dict(zip(columns, point, strict=True)) for point in zip(*columns.values(), strict=True))
            _insert(connection, tables.contrast_curves, [point | key | {"channel": channel} for point in points])
        for detection, mark_id in zip(reduction.detections, inherited_marks(connection, reduction), strict=True):
            number = _insert_one(connection, tables.detections, dict(detection, mark_id=mark_id) | key)
            _insert(connection, tables.fluxes, [dict(flux, detection_id=number) for flux in detection.fluxes])
        return int(key["reduction_id"])


def store_failure(engine: sql.Engine, info: SequenceInfo, reason: str) -> None:
    """An earlier reduction stays the current one."""
    with explained(), engine.begin() as connection:
        _put_sequence(connection, info, failure=reason)


def withdraw_reduction(engine: sql.Engine, sequence_id: str) -> None:
    """For a sequence whose frames all turned out to belong to another."""
    with explained(), engine.begin() as connection:
        _supersede(connection, sequence_id)


def _supersede(connection: sql.Connection, sequence_id: str) -> None:
    reductions, frames = tables.reductions, tables.frames
    connection.execute(reductions.update().where(reductions.c.sequence_id == sequence_id).values(is_current=False))
    connection.execute(frames.delete().where(frames.c.sequence_id == sequence_id))


def _row(table: sql.Table, values: Mapping[str, Any]) -> dict[str, Any]:
    """The table's own columns. Times are stored in UTC, without a zone."""
    return {
        name: value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value
        for name, value in values.items()
        if name in table.c
    }


def _insert(connection: sql.Connection, table: sql.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), [_row(table, values) for values in rows])


def _insert_one(connection: sql.Connection, table: sql.Table, values: Mapping[str, Any]) -> Any:
    return connection.scalar(table.insert().values(_row(table, values)).returning(*table.primary_key))


def _put(connection: sql.Connection, table: sql.Table, values: dict[str, Any]) -> None:
    row = _row(table, values)
    same = [column == row[column.name] for column in table.primary_key]
    if connection.execute(table.update().where(*same).values(row)).rowcount == 0:
        connection.execute(table.insert().values(row))


def _put_sequence(connection: sql.Connection, info: SequenceInfo, **more: Any) -> None:
    _put(
        connection,
        tables.sequences,
        dict(info, target_key=target_key(info.target), **more) | unit_vector(info.ra_deg, info.dec_deg),
    )
