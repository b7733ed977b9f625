"""A flag for disputed shapes, absences as ranges, and the rendering of videos."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

# Up to schema 0003, this exact confidence marks a model's shape as disputed. It is bound as a
# double, the column's type, so the comparison is exact on SQLite and on PostgreSQL.
_DISPUTED_CONFIDENCE = 0.6


def upgrade() -> None:
    """Apply each change of this schema version."""
    _add_disputed_flag()
    _store_absences_as_ranges()
    _add_video_rendering()
    _index_frames_and_totals()
    _add_video_operation()
    _add_next_category_ids()


def _add_disputed_flag() -> None:
    """Add `shape.disputed`, and set it on every version of a disputed shape."""
    # With a constant default, neither database rewrites the table to add the column.
    op.add_column(
        "shape", sa.Column("disputed", sa.Boolean, nullable=False, server_default=sa.false())
    )
    shape = sa.table(
        "shape",
        sa.column("origin", sa.Text),
        sa.column("confidence", sa.Double),
        sa.column("disputed", sa.Boolean),
    )
    op.execute(
        shape.update()
        .where(shape.c.origin == "model", shape.c.confidence == _DISPUTED_CONFIDENCE)
        .values(disputed=True)
    )


def _store_absences_as_ranges() -> None:
    """Join each operation's consecutive equal rows without a box, and record their source."""
    op.add_column("shape", sa.Column("stop", sa.Integer))
    op.add_column("shape", sa.Column("absence_source", sa.Text))
    op.add_column("shape", sa.Column("boundary", sa.Text))
    is_range = "x0 IS NULL AND origin NOT IN ('person', 'imported')"
    values = (
        "track_id, operation_id, origin, visibility, confidence, accepted, direction, overrules,"
        " erased, regularity, disputed"
    )
    # A row that its own operation has replaced is never current. Without such rows, a range can
    # take the highest id of its rows and still hide exactly what they hid.
    op.execute(
        f"""DELETE FROM shape WHERE {is_range} AND EXISTS (
            SELECT 1 FROM shape AS later
            WHERE later.track_id = shape.track_id AND later.frame = shape.frame
                AND later.operation_id = shape.operation_id AND later.id > shape.id)"""
    )
    # Among equal rows in frame order, frame minus row number is constant within a run.
    op.execute(
        f"""UPDATE shape SET frame = run.first_frame, stop = run.last_frame + 1
        FROM (
            SELECT max(id) AS last_id, min(frame) AS first_frame, max(frame) AS last_frame
            FROM (
                SELECT id, frame, {values}, CAST(attributes AS TEXT) AS attribute_text,
                    frame - row_number() OVER (
                        PARTITION BY {values}, CAST(attributes AS TEXT) ORDER BY frame
                    ) AS run_key
                FROM shape WHERE {is_range}
            ) AS numbered
            GROUP BY {values}, attribute_text, run_key
        ) AS run
        WHERE shape.id = run.last_id"""
    )
    op.execute(f"DELETE FROM shape WHERE {is_range} AND stop IS NULL")
    # A model's rows get no source: nothing recorded whether the object was seen to leave.
    op.execute(
        """UPDATE shape SET absence_source = coalesce((
            SELECT keyframe.origin FROM shape AS keyframe
            WHERE keyframe.track_id = shape.track_id AND keyframe.frame <= shape.frame
                AND keyframe.origin IN ('person', 'imported') AND keyframe.x0 IS NULL
                AND keyframe.operation_id <= shape.operation_id
            ORDER BY keyframe.frame DESC, keyframe.id DESC LIMIT 1), 'person')
        WHERE x0 IS NULL AND origin != 'model'"""
    )
    for name, columns, condition in (
        ("ix_shape_boundaries", ["track_id", "frame"], sa.text("boundary IS NOT NULL")),
        ("ix_shape_ranges", ["track_id", "stop", "frame"], sa.text("stop IS NOT NULL")),
    ):
        op.create_index(name, "shape", columns, sqlite_where=condition, postgresql_where=condition)


def _add_video_rendering() -> None:
    """Add the rendering settings. Stored videos get no colour management, so their pixels stay."""
    op.add_column(
        "video", sa.Column("color_managed", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("video", sa.Column("window_low", sa.Double))
    op.add_column("video", sa.Column("window_high", sa.Double))


def _index_frames_and_totals() -> None:
    """Bin the change log's frame ranges, and add the totals, which fill when first read."""
    op.add_column("change", sa.Column("frame_bin", sa.Integer))
    op.add_column(
        "change", sa.Column("is_blank", sa.Boolean, nullable=False, server_default=sa.false())
    )
    bins = " ".join(
        f"WHEN start >> {level} = (stop - 1) >> {level} THEN (start >> {level}) * 32 + {level}"
        for level in range(24)
    )
    op.execute(f"UPDATE change SET frame_bin = CASE {bins} END WHERE start < stop")
    op.create_index("ix_change_video_id", "change", ["video_id", "id"])
    op.add_column("digest", sa.Column("video_id", sa.Integer))
    for name, table, columns, condition in (
        ("frame_bins", "change", ["frame_bin", "is_blank"], sa.text("frame_bin IS NOT NULL")),
        ("low_confidence", "digest", ["track_id"], sa.text("doubtful > 0")),
    ):
        op.create_index(
            f"ix_{table}_{name}",
            table,
            ["video_id", *columns],
            sqlite_where=condition,
            postgresql_where=condition,
        )
    sums = ("change_id", "track_count", "labelled_count", "low_confidence_count", "accepted_count")
    op.create_table(
        "video_digest",
        sa.Column("video_id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in sums),
        sa.ForeignKeyConstraint(["video_id"], ["video.id"], name=op.f("fk_video_digest_video_id")),
        sa.PrimaryKeyConstraint("video_id", name=op.f("pk_video_digest")),
    )


def _add_video_operation() -> None:
    """Add `video.operation_id`. Videos of earlier imports get none, so undo leaves them."""
    op.add_column("video", sa.Column("operation_id", sa.Integer))


def _add_next_category_ids() -> None:
    """Add `category_list.next_ids`. Where it is NULL, exports number categories consecutively."""
    op.add_column("category_list", sa.Column("next_ids", sa.JSON(none_as_null=True)))
