"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("sequence_id", sa.Text(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("path", name=op.f("pk_files")),
    )
    op.create_index(op.f("ix_files_sequence_id"), "files", ["sequence_id"], unique=False)
    op.create_table(
        "sequences",
        sa.Column("sequence_id", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("target_key", sa.Text(), nullable=False),
        sa.Column("night", sa.Date(), nullable=True),
        sa.Column("instrument", sa.Text(), nullable=False),
        sa.Column("channels", sa.JSON(), nullable=False),
        sa.Column("filter", sa.Text(), nullable=True),
        sa.Column("exposure_s", sa.Double(), nullable=True),
        sa.Column("ra_deg", sa.Double(), nullable=True),
        sa.Column("dec_deg", sa.Double(), nullable=True),
        sa.Column("latitude_deg", sa.Double(), nullable=True),
        sa.Column("longitude_deg", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("sequence_id", name=op.f("pk_sequences")),
    )
    op.create_index(op.f("ix_sequences_night"), "sequences", ["night"], unique=False)
    op.create_index(op.f("ix_sequences_target_key"), "sequences", ["target_key"], unique=False)
    op.create_table(
        "frames",
        sa.Column("sequence_id", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("plane", sa.Integer(), nullable=False),
        sa.Column("mid_time", sa.DateTime(), nullable=True),
        sa.Column("angle_deg", sa.Double(), nullable=True),
        sa.Column("halo", sa.Double(), nullable=True),
        sa.Column("similarity", sa.Double(), nullable=True),
        sa.Column("accepted", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["sequence_id"], ["sequences.sequence_id"], name=op.f("fk_frames_sequence_id")),
        sa.PrimaryKeyConstraint("sequence_id", "file", "plane", name=op.f("pk_frames")),
    )
    op.create_table(
        "reductions",
        sa.Column("reduction_id", sa.Integer(), nullable=False),
        sa.Column("sequence_id", sa.Text(), nullable=False),
        sa.Column("is_current", sa.Boolean(), nullable=False),
        sa.Column("reduced_at", sa.DateTime(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("n_frames", sa.Integer(), nullable=False),
        sa.Column("n_rejected", sa.Integer(), nullable=False),
        sa.Column("start_time", sa.DateTime(), nullable=True),
        sa.Column("end_time", sa.DateTime(), nullable=True),
        sa.Column("patch_radius", sa.Integer(), nullable=False),
        sa.Column("model_psf", sa.Boolean(), nullable=False),
        sa.Column("corrected", sa.Boolean(), nullable=False),
        sa.Column("rotation_deg", sa.Double(), nullable=False),
        sa.Column("fwhm_px", sa.Double(), nullable=False),
        sa.Column("center_x", sa.Double(), nullable=False),
        sa.Column("center_y", sa.Double(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=False),
        sa.Column("probability", sa.Double(), nullable=False),
        sa.Column("mjd", sa.Double(), nullable=True),
        sa.Column("pixel_scale_mas", sa.Double(), nullable=True),
        sa.Column("center_error_mas", sa.Double(), nullable=True),
        sa.Column("pixel_scale_error_mas", sa.Double(), nullable=True),
        sa.Column("true_north_error_deg", sa.Double(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("products", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["sequence_id"], ["sequences.sequence_id"], name=op.f("fk_reductions_sequence_id")),
        sa.PrimaryKeyConstraint("reduction_id", name=op.f("pk_reductions")),
    )
    op.create_index(
        "ix_one_current_reduction",
        "reductions",
        ["sequence_id"],
        unique=True,
        sqlite_where=sa.text("is_current"),
        postgresql_where=sa.text("is_current"),
    )
    op.create_index(op.f("ix_reductions_sequence_id"), "reductions", ["sequence_id"], unique=False)
    op.create_table(
        "verdicts",
        sa.Column("verdict_id", sa.Integer(), nullable=False),
        sa.Column("sequence_id", sa.Text(), nullable=False),
        sa.Column("observed_at", sa.DateTime(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("limited_by", sa.Text(), nullable=True),
        sa.Column("n_frames", sa.Integer(), nullable=False),
        sa.Column("rotation_deg", sa.Double(), nullable=True),
        sa.Column("minutes_to_go", sa.Double(), nullable=True),
        sa.Column("minutes_low", sa.Double(), nullable=True),
        sa.Column("minutes_high", sa.Double(), nullable=True),
        sa.Column("minutes_to_transit", sa.Double(), nullable=True),
        sa.Column("goal", sa.JSON(), nullable=False),
        sa.Column("limits", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["sequence_id"], ["sequences.sequence_id"], name=op.f("fk_verdicts_sequence_id")),
        sa.PrimaryKeyConstraint("verdict_id", name=op.f("pk_verdicts")),
    )
    op.create_index(op.f("ix_verdicts_sequence_id"), "verdicts", ["sequence_id"], unique=False)
    op.create_table(
        "contrast_curves",
        sa.Column("reduction_id", sa.Integer(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("separation_px", sa.Double(), nullable=False),
        sa.Column("separation_mas", sa.Double(), nullable=True),
        sa.Column("achievable", sa.Double(), nullable=True),
        sa.Column("best", sa.Double(), nullable=True),
        sa.Column("worst", sa.Double(), nullable=True),
        sa.Column("oracle", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["reduction_id"], ["reductions.reduction_id"], name=op.f("fk_contrast_curves_reduction_id")
        ),
        sa.PrimaryKeyConstraint("reduction_id", "channel", "separation_px", name=op.f("pk_contrast_curves")),
    )
    op.create_table(
        "detections",
        sa.Column("detection_id", sa.Integer(), nullable=False),
        sa.Column("reduction_id", sa.Integer(), nullable=False),
        sa.Column("search", sa.Text(), nullable=False),
        sa.Column("snr", sa.Double(), nullable=False),
        sa.Column("false_alarm_probability", sa.Double(), nullable=False),
        sa.Column("x", sa.Double(), nullable=False),
        sa.Column("y", sa.Double(), nullable=False),
        sa.Column("separation_px", sa.Double(), nullable=False),
        sa.Column("position_angle_deg", sa.Double(), nullable=False),
        sa.Column("separation_mas", sa.Double(), nullable=True),
        sa.Column("separation_err_mas", sa.Double(), nullable=True),
        sa.Column("position_angle_err_deg", sa.Double(), nullable=True),
        sa.Column("separation_angle_correlation", sa.Double(), nullable=True),
        sa.Column("x_err", sa.Double(), nullable=True),
        sa.Column("y_err", sa.Double(), nullable=True),
        sa.Column("x_y_correlation", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["reduction_id"], ["reductions.reduction_id"], name=op.f("fk_detections_reduction_id")),
        sa.PrimaryKeyConstraint("detection_id", name=op.f("pk_detections")),
    )
    op.create_index(op.f("ix_detections_reduction_id"), "detections", ["reduction_id"], unique=False)
    op.create_table(
        "fluxes",
        sa.Column("detection_id", sa.Integer(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("contrast", sa.Double(), nullable=True),
        sa.Column("contrast_err", sa.Double(), nullable=True),
        sa.Column("delta_mag", sa.Double(), nullable=True),
        sa.Column("delta_mag_err", sa.Double(), nullable=True),
        sa.Column("contrast_x_correlation", sa.Double(), nullable=True),
        sa.Column("contrast_y_correlation", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["detection_id"], ["detections.detection_id"], name=op.f("fk_fluxes_detection_id")),
        sa.PrimaryKeyConstraint("detection_id", "channel", name=op.f("pk_fluxes")),
    )
