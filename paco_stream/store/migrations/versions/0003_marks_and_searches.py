"""People's marks, failures, and what makes searches quick."""

import sqlalchemy as sa
from alembic import op

from paco_stream.store.filters import unit_vector

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "marks",
        sa.Column("mark_id", sa.Integer(), nullable=False),
        sa.Column("sequence_id", sa.Text(), nullable=False),
        sa.Column("mark", sa.Text(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("marked_at", sa.DateTime(), nullable=False),
        sa.Column("separation_px", sa.Double(), nullable=False),
        sa.Column("position_angle_deg", sa.Double(), nullable=False),
        sa.Column("separation_mas", sa.Double()),
        sa.ForeignKeyConstraint(["sequence_id"], ["sequences.sequence_id"], name=op.f("fk_marks_sequence_id")),
        sa.PrimaryKeyConstraint("mark_id", name=op.f("pk_marks")),
    )
    op.create_index(op.f("ix_marks_sequence_id"), "marks", ["sequence_id"])
    op.add_column("detections", sa.Column("contrast", sa.Double()))
    op.add_column("detections", sa.Column("mark_id", sa.Integer()))
    op.execute(
        "UPDATE detections SET contrast = (SELECT contrast FROM fluxes"
        " WHERE detection_id = detections.detection_id AND channel = detections.channel)"
    )
    op.create_index("ix_detections_filters", "detections", ["reduction_id", "snr", "separation_mas", "contrast"])
    op.create_index("ix_contrast_curves_depth", "contrast_curves", ["separation_mas", "achievable", "reduction_id"])
    op.add_column("reductions", sa.Column("n_detections", sa.Integer(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE reductions SET n_detections ="
        " (SELECT count(*) FROM detections WHERE reduction_id = reductions.reduction_id)"
    )
    op.add_column("reductions", sa.Column("fingerprint", sa.Text()))
    op.add_column("sequences", sa.Column("failure", sa.Text()))
    for name in ("sky_x", "sky_y", "sky_z"):
        op.add_column("sequences", sa.Column(name, sa.Double()))
    op.create_index(op.f("ix_sequences_sky_z"), "sequences", ["sky_z"])
    connection = op.get_bind()
    update = sa.text("UPDATE sequences SET sky_x = :sky_x, sky_y = :sky_y, sky_z = :sky_z WHERE sequence_id = :id")
    for sequence_id, ra, dec in connection.execute(sa.text("SELECT sequence_id, ra_deg, dec_deg FROM sequences")).all():
        connection.execute(update, unit_vector(ra, dec) | {"id": sequence_id})
