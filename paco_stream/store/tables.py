"""The database's tables. A change here needs a migration, and `make schemas`."""

from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Date,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

# Named constraints can be altered by later migrations, also in SQLite.
metadata = MetaData(
    naming_convention={
        "ix": "ix_%(column_0_label)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _numbers(names: str, nullable: bool = True) -> list[Column[Any]]:
    return [Column(name, Double, nullable=nullable) for name in names.split()]


sequences = Table(
    "sequences",
    metadata,
    Column("sequence_id", Text, primary_key=True),
    Column("target", Text, nullable=False),
    Column("target_key", Text, nullable=False, index=True),
    Column("night", Date, index=True),
    Column("instrument", Text, nullable=False),
    Column("channels", JSON, nullable=False),
    Column("filter", Text),
    *_numbers("exposure_s ra_deg dec_deg latitude_deg longitude_deg"),
    # The target's unit vector, for cone searches in SQL that has no trigonometry.
    *_numbers("sky_x sky_y"),
    Column("sky_z", Double, index=True),
    # Why its latest final pass failed.
    Column("failure", Text),
)

reductions = Table(
    "reductions",
    metadata,
    Column("reduction_id", Integer, primary_key=True),
    Column("sequence_id", ForeignKey(sequences.c.sequence_id), nullable=False, index=True),
    Column("is_current", Boolean, nullable=False),
    Column("reduced_at", DateTime, nullable=False),
    Column("version", Text, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("n_frames", Integer, nullable=False),
    Column("n_rejected", Integer, nullable=False),
    Column("start_time", DateTime),
    Column("end_time", DateTime),
    Column("patch_radius", Integer, nullable=False),
    Column("model_psf", Boolean, nullable=False),
    Column("corrected", Boolean, nullable=False),
    *_numbers("rotation_deg fwhm_px center_x center_y threshold probability", nullable=False),
    *_numbers("mjd pixel_scale_mas center_error_mas pixel_scale_error_mas true_north_error_deg"),
    Column("reason", Text),
    Column("products", Text),
    # Of the daemon's results, so that a restart does not store the same reduction twice.
    Column("fingerprint", Text),
    Column("n_detections", Integer, nullable=False, server_default="0"),
    Index(
        "ix_one_current_reduction",
        "sequence_id",
        unique=True,
        sqlite_where=text("is_current"),
        postgresql_where=text("is_current"),
    ),
)

files = Table(
    "files",
    metadata,
    Column("path", Text, primary_key=True),
    Column("sequence_id", Text, index=True),
    Column("kind", Text),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("seen_at", DateTime, nullable=False),
)

frames = Table(
    "frames",
    metadata,
    Column("sequence_id", ForeignKey(sequences.c.sequence_id), primary_key=True),
    Column("file", Text, primary_key=True),
    Column("plane", Integer, primary_key=True),
    Column("mid_time", DateTime),
    *_numbers("angle_deg halo similarity throughput"),
    Column("integrations", Integer, nullable=False, server_default="1"),
    Column("accepted", Boolean, nullable=False),
    Column("reason", Text),
)

contrast_curves = Table(
    "contrast_curves",
    metadata,
    Column("reduction_id", ForeignKey(reductions.c.reduction_id), primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("separation_px", Double, primary_key=True),
    *_numbers("separation_mas achievable best worst oracle"),
    Index("ix_contrast_curves_depth", "separation_mas", "achievable", "reduction_id"),
)

marks = Table(
    "marks",
    metadata,
    Column("mark_id", Integer, primary_key=True),
    Column("sequence_id", ForeignKey(sequences.c.sequence_id), nullable=False, index=True),
    Column("mark", Text, nullable=False),
    Column("note", Text),
    Column("marked_at", DateTime, nullable=False),
    *_numbers("separation_px position_angle_deg", nullable=False),
    *_numbers("separation_mas"),
)

detections = Table(
    "detections",
    metadata,
    Column("detection_id", Integer, primary_key=True),
    Column("reduction_id", ForeignKey(reductions.c.reduction_id), nullable=False, index=True),
    Column("search", Text, nullable=False),
    *_numbers("snr false_alarm_probability x y separation_px position_angle_deg", nullable=False),
    *_numbers("separation_mas separation_err_mas position_angle_err_deg separation_angle_correlation"),
    *_numbers("x_err y_err x_y_correlation"),
    Column("channel", Text, nullable=False, server_default="main"),
    # That channel's, repeated here so that one index serves every filter.
    Column("contrast", Double),
    Column("mark_id", Integer),
    Index("ix_detections_filters", "reduction_id", "snr", "separation_mas", "contrast"),
)

fluxes = Table(
    "fluxes",
    metadata,
    Column("detection_id", ForeignKey(detections.c.detection_id), primary_key=True),
    Column("channel", Text, primary_key=True),
    *_numbers("contrast contrast_err delta_mag delta_mag_err contrast_x_correlation contrast_y_correlation snr"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("verdict_id", Integer, primary_key=True),
    Column("sequence_id", ForeignKey(sequences.c.sequence_id), nullable=False, index=True),
    Column("observed_at", DateTime, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("limited_by", Text),
    Column("n_frames", Integer, nullable=False),
    *_numbers("rotation_deg minutes_to_go minutes_low minutes_high minutes_to_transit"),
    Column("goal", JSON, nullable=False),
    Column("limits", JSON, nullable=False),
)
