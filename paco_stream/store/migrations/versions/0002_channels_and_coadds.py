"""Several channels, co-added frames, and their throughput."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("frames", sa.Column("throughput", sa.Double()))
    op.add_column("frames", sa.Column("integrations", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("detections", sa.Column("channel", sa.Text(), nullable=False, server_default="main"))
    op.add_column("fluxes", sa.Column("snr", sa.Double()))
    op.execute("UPDATE fluxes SET snr = (SELECT snr FROM detections WHERE detection_id = fluxes.detection_id)")
