"""The part of a shape's confidence that comes from its box."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("shape", sa.Column("regularity", sa.Double, nullable=False, server_default="1"))
