"""Searches of the current results. With `latest`, only that many rows are given, from the latest nights."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any

import sqlalchemy as sql

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.store import views
from paco_stream.store.database import reading
from paco_stream.store.filters import Filters, Quantity, mas
from paco_stream.store.tables import contrast_curves, detections, fluxes, frames, reductions, sequences, verdicts

Row = dict[str, Any]

_EVERYTHING = Filters()
_BY_TIME = (sequences.c.night, reductions.c.start_time, sequences.c.sequence_id)
_IDS_AT_ONCE = 10_000
_RECENT = timedelta(days=180)


@dataclass(frozen=True)
class Rows:
    columns: dict[str, type]
    rows: list[Row]


def plain(value: Any) -> Any:
    """As JSON and text files take it."""
    if isinstance(value, datetime):
        return f"{value.isoformat()}Z"
    return value.isoformat() if isinstance(value, date) else value


def find_detections(
    config: Config, filters: Filters = _EVERYTHING, latest: int | None = None, *, each_channel: bool = False
) -> Rows:
    query = views.current_detections(each_channel=each_channel).where(*_on_detections(filters))
    return _run(
        config, query, filters, latest, *_BY_TIME, -detections.c.snr, detections.c.detection_id, fluxes.c.channel
    )


def with_all_fluxes(config: Config, found: Rows) -> Rows:
    """Gives each detection the list of its `fluxes`, one for each channel."""
    ids, each = [row["detection_id"] for row in found.rows], defaultdict(list)
    with reading(config) as connection:
        for first in range(0, len(ids), _IDS_AT_ONCE):
            query = sql.select(fluxes).where(fluxes.c.detection_id.in_(set(ids[first : first + _IDS_AT_ONCE])))
            for flux in map(dict, connection.execute(query.order_by(fluxes.c.channel)).mappings()):
                each[flux.pop("detection_id")].append(flux)
    return Rows(found.columns | {"fluxes": list}, [row | {"fluxes": each[row["detection_id"]]} for row in found.rows])


def find_sequences(config: Config, filters: Filters = _EVERYTHING, latest: int | None = None) -> Rows:
    """Filters on S/N, separation or contrast ask for a detection that meets them."""
    return _run(config, views.current_sequences().where(*_has_a_detection(filters)), filters, latest, *_BY_TIME)


def find_nights(config: Config, filters: Filters = _EVERYTHING, latest: int | None = None) -> Rows:
    """Totals over the sequences that `find_sequences` gives."""
    query, night = views.nights().where(*_has_a_detection(filters)), sequences.c.night
    # A row takes a day or more, where other tables have several a night.
    return _run(config, query, filters, latest, night if latest else night.nulls_first(), recent=3 * _RECENT)


def find_curves(config: Config, filters: Filters = _EVERYTHING, latest: int | None = None) -> Rows:
    """Filters on separation and contrast apply to the curves' points."""
    points = contrast_curves.c
    query = views.current_limits().where(*_on_limits(filters, points.separation_mas, points.achievable))
    return _with_magnitudes(_run(config, query, filters, latest, *_BY_TIME, points.channel, points.separation_px))


def find_limits(
    config: Config, at: Sequence[Quantity], filters: Filters = _EVERYTHING, latest: int | None = None
) -> Rows:
    """Each sequence's and channel's limit at these separations. Filters on contrast apply to it."""
    if not at or filters.min_separation is not None or filters.max_separation is not None:
        raise InputError("limits are given either at separations (--at 500mas), or as curves between two (--curve)")
    tables = [_run(config, *_limit_at(mas(separation), filters, latest)) for separation in at]
    order = {
        key: place
        for place, key in enumerate(dict.fromkeys(row["sequence_id"] for each in tables for row in each.rows))
    }
    rows = sorted(
        (row for each in tables for row in each.rows), key=lambda row: (order[row["sequence_id"]], row["channel"])
    )
    return _with_magnitudes(Rows(tables[0].columns, rows[-(latest or 0) :]))


def find_verdicts(config: Config, filters: Filters) -> Rows:
    query = sql.select(verdicts).join(sequences)
    return _run(config, query, filters, None, verdicts.c.observed_at, verdicts.c.verdict_id)


def find_rejected_frames(config: Config, filters: Filters) -> Rows:
    query = sql.select(frames).join(sequences).where(~frames.c.accepted)
    return _run(config, query, filters, None, frames.c.mid_time, frames.c.file, frames.c.plane)


def files_of(config: Config, sequence_id: str) -> set[str]:
    """Those that its frames come from."""
    with reading(config) as connection:
        return set(connection.scalars(sql.select(frames.c.file).filter_by(sequence_id=sequence_id)))


def _limit_at(separation_mas: float, filters: Filters, latest: int | None) -> tuple[Any, ...]:
    """The arguments of `_run`. Curves have a point at each whole pixel from 1, so that two look-ups interpolate one."""
    first, inner, outer = (contrast_curves.alias(name) for name in ("first_point", "inner_point", "outer_point"))
    pixels = separation_mas / reductions.c.pixel_scale_mas
    # SQLite truncates and PostgreSQL rounds, and the floor is one less than either if that lies above.
    whole = sql.cast(sql.case((pixels < 1e6, pixels)), sql.Integer)
    floor = whole - sql.case((whole > pixels, 1), else_=0)

    def point(curve: Any, separation_px: Any) -> Any:
        same = (curve.c.reduction_id == first.c.reduction_id) & (curve.c.channel == first.c.channel)
        return same & (curve.c.separation_px == separation_px)

    step = sql.case((pixels == floor, 0.0), else_=(outer.c.achievable - inner.c.achievable) * (pixels - floor))
    contrast = inner.c.achievable + step
    query = sql.select(
        *views.SETUP,
        first.c.channel,
        sql.literal(separation_mas, sql.Double).label("separation_mas"),
        contrast.label("contrast"),
        *reductions.c["threshold", "probability", "corrected", "n_frames", "rotation_deg", "n_detections", "mjd"],
    ).select_from(
        sequences.join(reductions, views.CURRENT)
        .join(first, (first.c.reduction_id == reductions.c.reduction_id) & (first.c.separation_px == 1))
        .outerjoin(inner, point(inner, floor))
        .outerjoin(outer, point(outer, floor + 1))
    )
    conditions = _on_limits(filters, None, contrast)
    if near := replace(filters, min_snr=None, min_contrast=None).on_sources(None, None, contrast_curves.c.achievable):
        # A limit is never deeper than both points beside it, and an index finds those that are deep enough.
        pixel = sql.select(sql.func.max(reductions.alias().c.pixel_scale_mas)).scalar_subquery()
        near.append(contrast_curves.c.separation_mas.between(separation_mas - pixel, separation_mas + pixel))
        conditions.append(reductions.c.reduction_id.in_(sql.select(contrast_curves.c.reduction_id).where(*near)))
    return query.where(*conditions), filters, latest, *_BY_TIME, first.c.channel


def _on_detections(filters: Filters) -> list[Any]:
    return filters.on_sources(*detections.c["snr", "separation_mas", "contrast"])


def _has_a_detection(filters: Filters) -> list[Any]:
    wanted = _on_detections(filters)
    return [reductions.c.reduction_id.in_(sql.select(detections.c.reduction_id).where(*wanted))] if wanted else []


def _on_limits(filters: Filters, separation_mas: Any, contrast: Any) -> list[Any]:
    """A least S/N asks for a detection."""
    on_curve = replace(filters, min_snr=None).on_sources(None, separation_mas, contrast)
    return on_curve + _has_a_detection(Filters(min_snr=filters.min_snr))


def _with_magnitudes(found: Rows) -> Rows:
    rows = [row | {"delta_mag": row["contrast"] and -2.5 * math.log10(row["contrast"])} for row in found.rows]
    return Rows(found.columns | {"delta_mag": float}, rows)


def _run(
    config: Config, query: views.Query, filters: Filters, latest: int | None, *order: Any, recent: timedelta = _RECENT
) -> Rows:
    with reading(config) as connection:
        if wanted := filters.on_sequences(connection, config.site):
            # As a list, or SQLite would start from the largest table.
            chosen = sql.select(sequences.c.sequence_id).where(*wanted).correlate(None)
            query = query.where(sequences.c.sequence_id.in_(chosen))
        query, found = query.order_by(*(key.desc().nulls_last() if latest else key for key in order)).limit(latest), []
        # The last months usually fill the table, and then ten years need not be sorted.
        if latest and (last := connection.scalar(sql.select(sql.func.max(sequences.c.night)))):
            found = list(connection.execute(query.where(sequences.c.night.between(last - recent, last))))
        if len(found) != latest:
            found = list(connection.execute(query))
    names = query.selected_columns.keys()
    rows = [dict(zip(names, row, strict=True)) for row in found]
    return Rows(
        {column.name: column.type.python_type for column in query.selected_columns}, rows[:: -1 if latest else 1]
    )
