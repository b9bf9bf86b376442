"""The current results. Queries start from these, and the database has them as views for other clients."""

from typing import Any, TypeAlias

import sqlalchemy as sql

from paco_stream.store.tables import contrast_curves, detections, fluxes, marks, reductions, sequences

Query: TypeAlias = sql.Select[*tuple[Any, ...]]

CURRENT = (reductions.c.sequence_id == sequences.c.sequence_id) & reductions.c.is_current
SETUP = sequences.c["target", "night", "instrument", "filter", "sequence_id"]


def current_detections(*, each_channel: bool = False) -> Query:
    """One row for each detection, or for each detection and channel."""
    own = fluxes.c.detection_id == detections.c.detection_id
    return sql.select(
        *SETUP,
        *(column for column in detections.c if column.name not in ("channel", "contrast", "mark_id")),
        *(column for column in fluxes.c if column.name not in ("detection_id", "snr")),
        fluxes.c.snr.label("channel_snr"),
        *reductions.c["mjd", "corrected", "pixel_scale_mas", "fwhm_px"],
        *reductions.c["center_error_mas", "pixel_scale_error_mas", "true_north_error_deg"],
        *marks.c["mark", "note"],
    ).select_from(
        sequences.join(reductions, CURRENT)
        .join(detections)
        .join(fluxes, own if each_channel else own & (fluxes.c.channel == detections.c.channel))
        .outerjoin(marks, marks.c.mark_id == detections.c.mark_id)
    )


def current_sequences() -> Query:
    """A sequence that has no reduction yet is listed with its results empty."""
    return sql.select(
        *(column for column in sequences.c if column.name not in ("target_key", "channels", "sky_x", "sky_y", "sky_z")),
        *(
            column
            for column in reductions.c
            if column.name not in ("sequence_id", "is_current", "settings", "fingerprint")
        ),
    ).select_from(sequences.outerjoin(reductions, CURRENT))


def current_limits() -> Query:
    """One row for each sequence, channel and pixel of separation."""
    return sql.select(
        *SETUP,
        *contrast_curves.c["reduction_id", "channel", "separation_px", "separation_mas"],
        contrast_curves.c.achievable.label("contrast"),
        *contrast_curves.c["best", "worst", "oracle"],
        *reductions.c["threshold", "probability", "corrected", "n_detections"],
    ).select_from(sequences.join(reductions, CURRENT).join(contrast_curves))


def nights() -> Query:
    def total(column: Any, kind: type[sql.types.TypeEngine[Any]] = sql.Integer) -> Any:
        return sql.cast(sql.func.coalesce(sql.func.sum(column), 0), kind)

    return (
        sql.select(
            sequences.c.night,
            sql.func.count().label("n_sequences"),
            sql.func.count(sequences.c.target_key.distinct()).label("n_targets"),
            *(total(reductions.c[name]).label(name) for name in ("n_frames", "n_rejected", "n_detections")),
            total(reductions.c.n_frames * sequences.c.exposure_s, sql.Double).label("exposure_s"),
        )
        .select_from(sequences.outerjoin(reductions, CURRENT))
        .group_by(sequences.c.night)
    )


VIEWS = {view.__name__: view for view in (current_detections, current_sequences, current_limits, nights)}


def view_definitions(dialect: sql.Dialect) -> list[str]:
    options = {"literal_binds": True}
    texts = {name: str(view().compile(dialect=dialect, compile_kwargs=options)) for name, view in VIEWS.items()}
    return [f"CREATE VIEW {name} AS\n{text}".replace(" \n", "\n") for name, text in texts.items()]
