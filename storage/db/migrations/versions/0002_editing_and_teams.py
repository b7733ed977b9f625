"""Attributes, locks, erasure, the category list, complete ranges, digests, accounts and reviews."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_LARGE_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    with op.batch_alter_table("operation") as operation:
        operation.alter_column("video_id", nullable=True)
        operation.add_column(sa.Column("switched_at", _LARGE_ID))
    op.create_table(
        "operation_video",
        *_keys("operation_video", "video", "operation"),
    )
    op.create_table(
        "category_list",
        *_keys("category_list", "operation"),
        sa.Column("locked", sa.Boolean, nullable=False),
        sa.Column("categories", sa.JSON, nullable=False),
    )
    op.create_table(
        "completion",
        *_keys("completion", "video", "operation"),
        sa.Column("ranges", sa.JSON, nullable=False),
    )
    op.create_table(
        "digest",
        *_keys("digest", "track"),
        sa.Column("change_id", _LARGE_ID, nullable=False),
        sa.Column("labelled", sa.Integer, nullable=False),
        sa.Column("doubtful", sa.Integer, nullable=False),
        sa.Column("accepted", sa.Integer, nullable=False),
        sa.Column("spans", sa.JSON, nullable=False),
    )

    op.add_column("track_version", _flag("has_masks", True))
    op.add_column(
        "track_version", sa.Column("description", sa.Text, nullable=False, server_default="")
    )
    op.add_column("track_version", sa.Column("attributes", sa.JSON))
    op.add_column("track_version", _flag("locked", False))
    op.execute(
        "UPDATE track_version SET has_masks = (SELECT has_masks FROM track WHERE id = track_id)"
    )
    op.drop_column("track", "has_masks")

    op.add_column("shape", sa.Column("attributes", sa.JSON))
    op.add_column("shape", _flag("erased", False))

    with op.batch_alter_table("change", table_kwargs={"sqlite_autoincrement": True}) as change:
        change.alter_column("video_id", nullable=True)
        change.add_column(sa.Column("operation_id", sa.Integer))
    op.create_index("ix_change_track_id", "change", ["track_id", "id"])
    op.execute(
        "INSERT INTO change (video_id, track_id, start, stop, operation_id) "
        "SELECT video_id, track_id, min(frame), max(frame) + 1, operation_id "
        "FROM shape JOIN track ON track.id = track_id GROUP BY video_id, track_id, operation_id"
    )

    _add_touches()
    for table in ("operation_video", "completion", "track_version", "shape", "change", "touch"):
        op.create_index(f"ix_{table}_operation_id", table, ["operation_id"])
    op.create_index("ix_leg_superseded_by", "leg", ["superseded_by"])
    op.create_index("ix_track_version_category_id", "track_version", ["category_id"])
    _index_rare_shapes()
    _add_teams()
    op.execute(
        "UPDATE leg SET finished = true "
        "WHERE superseded_by IN (SELECT id FROM operation WHERE state = 'active')"
    )


def _index_rare_shapes() -> None:
    op.drop_index("ix_shape_origins")
    for name, condition in (
        ("keyframes", sa.text("origin IN ('person', 'imported')")),
        ("accepted", sa.and_(sa.column("accepted", sa.Boolean))),
        ("interpolated", sa.text("origin = 'interpolated' AND x0 IS NOT NULL")),
    ):
        op.create_index(
            f"ix_shape_{name}",
            "shape",
            ["track_id", "frame"],
            sqlite_where=condition,
            postgresql_where=condition,
        )


def _add_touches() -> None:
    op.create_table(
        "touch",
        *_keys("touch", "track", "operation"),
        sa.Column("edits", sa.Boolean, nullable=False),
        sa.Column("start", sa.Integer),
        sa.Column("stop", sa.Integer),
    )
    op.execute(
        "INSERT INTO touch (track_id, operation_id, edits, start, stop) "
        "SELECT track_id, operation_id, max(edits) = 1, min(frame), max(frame) + 1 FROM ("
        "SELECT track_id, operation_id, 1 AS edits, frame FROM shape WHERE origin != 'model' "
        "UNION ALL SELECT track_id, operation_id, 1, NULL FROM track_version "
        "UNION ALL SELECT track_id, operation_id, 0, NULL FROM leg JOIN job ON job.id = job_id"
        ") AS found GROUP BY track_id, operation_id"
    )
    op.execute("UPDATE operation SET switched_at = 0 WHERE state != 'pending'")


def _add_teams() -> None:
    op.create_table(
        "account",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_account"),
    )
    holder = sa.ForeignKey("account.name", name="fk_credential_name")
    op.create_table(
        "credential",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("name", sa.Text, holder, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_credential"),
    )
    op.create_table(
        "assignment",
        _video_id("assignment"),
        sa.Column("assignee", sa.Text),
        sa.Column("status", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("video_id", name="pk_assignment"),
    )
    op.create_table(
        "comment",
        sa.Column("id", sa.Integer, nullable=False),
        _video_id("comment"),
        sa.Column("frame", sa.Integer, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("resolved", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_comment"),
    )
    op.create_index("ix_comment_video_id", "comment", ["video_id"])


def _video_id(table: str) -> sa.Column[int]:
    video = sa.ForeignKey("video.id", name=f"fk_{table}_video_id", ondelete="CASCADE")
    return sa.Column("video_id", sa.Integer, video, nullable=False)


def _flag(name: str, default: bool) -> sa.Column[bool]:
    value = sa.true() if default else sa.false()
    return sa.Column(name, sa.Boolean, nullable=False, server_default=value)


def _keys(table: str, *others: str) -> list[sa.schema.SchemaItem]:
    """A primary key made of the ids of other tables."""
    columns = [
        sa.Column(
            f"{other}_id",
            sa.Integer,
            sa.ForeignKey(f"{other}.id", name=f"fk_{table}_{other}_id"),
            nullable=False,
        )
        for other in others
    ]
    return [*columns, sa.PrimaryKeyConstraint(*(c.name for c in columns), name=f"pk_{table}")]
