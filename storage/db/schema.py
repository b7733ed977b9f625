"""The tables. Every change here needs a migration, and a test compares the two.

SQL names are a stored format and never change. Where one differs from the term in the code, the
table's variable or the column's `key` gives that term:

    SQL name            Name in the code
    leg                 segment_table
    leg.mends           is_correction
    leg.breaks          merge_state
    leg.agreed          consecutive_match_count
    touch               operation_track_table
    touch.edits         is_edit
    digest              timeline_cache_table
    digest.labelled     labelled_count
    digest.doubtful     low_confidence_count
    digest.accepted     accepted_count
    video_digest        video_totals_table
    shape.overrules     has_priority
    shape.regularity    shape_consistency
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

AnyRow = sa.Row[*tuple[Any, ...]]
AnyResult = sa.Result[*tuple[Any, ...]]
AnySelect = sa.Select[*tuple[Any, ...]]

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

# SQLite generates ids only for a primary key of type INTEGER, which has 64 bits there.
LargeId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

ZERO = sa.literal_column("0", sa.Integer)


def is_in(column: sa.ColumnElement[int], ids: Collection[int]) -> sa.ColumnElement[bool]:
    """Build `column IN ids` with SQL literals, since the number of bound parameters is limited."""
    return column.in_(sa.bindparam(None, list(ids), sa.Integer, literal_execute=True))


# One row. `uid` distinguishes this project's records and open pages from another project's.
project_table = sa.Table("project", metadata, sa.Column("uid", sa.Text, primary_key=True))

video_table = sa.Table(
    "video",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("path", sa.Text, nullable=False),  # Relative if inside the project directory.
    sa.Column("fingerprint", sa.Text, nullable=False, unique=True),
    sa.Column("frame_count", sa.Integer, nullable=False),
    sa.Column("width", sa.Integer, nullable=False),
    sa.Column("height", sa.Integer, nullable=False),
    sa.Column("fps", sa.Double, nullable=False),
    sa.Column("pixel_aspect", sa.Double, nullable=False),
    sa.Column("decord_exact", sa.Boolean, nullable=False),
    sa.Column("color_managed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("window_low", sa.Double),  # Both are null unless the video has an intensity window.
    sa.Column("window_high", sa.Double),
    # The import that added it, if any. Such a video is listed only while something refers to it.
    sa.Column("operation_id", sa.Integer),
    sqlite_autoincrement=True,
)

category_table = sa.Table(
    "category",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
)

# The unit of undo. Its rows in other tables are in effect only while its state is "active".
operation_table = sa.Table(
    "operation",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("video_id", sa.ForeignKey("video.id")),  # NULL for a project-wide operation.
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("switched_at", LargeId),  # The change id of its last activation, undo or redo.
    sa.Index(None, "video_id", "author", "state"),
)

# The videos that a project-wide operation affects. It appears in their histories.
operation_video_table = sa.Table(
    "operation_video",
    metadata,
    sa.Column("video_id", sa.ForeignKey("video.id"), primary_key=True),
    sa.Column("operation_id", sa.ForeignKey("operation.id"), primary_key=True, index=True),
)

# Versions of the category list, and of each video's complete ranges.
category_list_table = sa.Table(
    "category_list",
    metadata,
    sa.Column("operation_id", sa.ForeignKey("operation.id"), primary_key=True),
    sa.Column("locked", sa.Boolean, nullable=False),
    sa.Column("categories", sa.JSON, nullable=False),
    sa.Column("next_ids", sa.JSON(none_as_null=True)),  # By IdScheme; see CategoryList.
)

completion_table = sa.Table(
    "completion",
    metadata,
    sa.Column("video_id", sa.ForeignKey("video.id"), primary_key=True),
    sa.Column("operation_id", sa.ForeignKey("operation.id"), primary_key=True, index=True),
    sa.Column("ranges", sa.JSON, nullable=False),  # A list of [start, stop] pairs.
)

track_table = sa.Table(
    "track",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("video_id", sa.ForeignKey("video.id"), nullable=False, index=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sqlite_autoincrement=True,
)

track_version_table = sa.Table(
    "track_version",
    metadata,
    sa.Column("track_id", sa.ForeignKey("track.id"), primary_key=True),
    sa.Column("operation_id", sa.ForeignKey("operation.id"), primary_key=True, index=True),
    sa.Column("category_id", sa.ForeignKey("category.id"), nullable=False, index=True),
    sa.Column("deleted", sa.Boolean, nullable=False),
    sa.Column("has_masks", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("description", sa.Text, nullable=False, server_default=""),
    sa.Column("attributes", sa.JSON(none_as_null=True)),
    sa.Column("locked", sa.Boolean, nullable=False, server_default=sa.false()),
)

# The tracks that an operation affects, from which conflicts between authors are detected.
operation_track_table = sa.Table(
    "touch",
    metadata,
    sa.Column("track_id", sa.ForeignKey("track.id"), primary_key=True),
    sa.Column("operation_id", sa.ForeignKey("operation.id"), primary_key=True, index=True),
    sa.Column("edits", sa.Boolean, key="is_edit", nullable=False),  # False if it only queued a job.
    sa.Column("start", sa.Integer),  # The frames that the edit wrote, excluding its job's.
    sa.Column("stop", sa.Integer),
)

# A track's timeline as of `change_id`, which avoids reading every shape. Safe to delete, together
# with `video_totals_table`.
timeline_cache_table = sa.Table(
    "digest",
    metadata,
    sa.Column("track_id", sa.ForeignKey("track.id"), primary_key=True),
    sa.Column("change_id", LargeId, nullable=False),
    sa.Column("labelled", sa.Integer, key="labelled_count", nullable=False),
    sa.Column("doubtful", sa.Integer, key="low_confidence_count", nullable=False),
    sa.Column("accepted", sa.Integer, key="accepted_count", nullable=False),
    sa.Column("spans", sa.JSON, nullable=False),
    sa.Column("video_id", sa.Integer),  # NULL if the video's totals do not include this row yet.
)
HAS_LOW_CONFIDENCE = timeline_cache_table.c.low_confidence_count > ZERO
sa.Index(
    "ix_digest_low_confidence",
    *timeline_cache_table.c["video_id", "track_id"],
    sqlite_where=HAS_LOW_CONFIDENCE,
    postgresql_where=HAS_LOW_CONFIDENCE,
)

# The sums over a video's cached timelines, which include every change up to `change_id`.
video_totals_table = sa.Table(
    "video_digest",
    metadata,
    sa.Column("video_id", sa.ForeignKey("video.id"), primary_key=True),
    sa.Column("change_id", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("track_count", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("labelled_count", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("low_confidence_count", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("accepted_count", sa.BigInteger, nullable=False, server_default="0"),
)

# Versions. A frame's current shape is its last version in the newest active operation. A row
# without a box that is not a keyframe covers `range(frame, stop)`. Elsewhere `stop` is NULL.
shape_table = sa.Table(
    "shape",
    metadata,
    sa.Column("id", LargeId, primary_key=True),
    sa.Column("track_id", sa.ForeignKey("track.id"), nullable=False),
    sa.Column("frame", sa.Integer, nullable=False),
    sa.Column("operation_id", sa.ForeignKey("operation.id"), nullable=False, index=True),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("visibility", sa.Text, nullable=False),
    sa.Column("confidence", sa.Double, nullable=False),
    sa.Column("accepted", sa.Boolean, nullable=False),
    sa.Column("direction", sa.SmallInteger, nullable=False),
    sa.Column("overrules", sa.Boolean, key="has_priority", nullable=False),
    sa.Column("x0", sa.Double),
    sa.Column("y0", sa.Double),
    sa.Column("x1", sa.Double),
    sa.Column("y1", sa.Double),
    sa.Column("counts", sa.Text),
    sa.Column("prompt", sa.JSON(none_as_null=True)),  # The clicks or box that produced a keyframe.
    sa.Column("attributes", sa.JSON(none_as_null=True)),
    sa.Column("erased", sa.Boolean, nullable=False, server_default=sa.false()),  # A tombstone.
    sa.Column("regularity", sa.Double, key="shape_consistency", nullable=False, server_default="1"),
    sa.Column("disputed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("stop", sa.Integer),
    sa.Column("absence_source", sa.Text),
    sa.Column("boundary", sa.Text),
    sa.Index("ix_shape_versions", "track_id", "frame", "operation_id"),
)

# These conditions use SQL literals, because a query can use a partial index only if it repeats the
# index's condition without bound parameters.
IS_KEYFRAME = shape_table.c.origin.in_(
    [sa.literal_column("'person'"), sa.literal_column("'imported'")]
)
IS_INTERPOLATED_BOX = sa.and_(
    shape_table.c.origin == sa.literal_column("'interpolated'"), shape_table.c.x0.is_not(None)
)
IS_BOUNDARY = shape_table.c.boundary.is_not(None)
for _index_name, _column_keys, _condition in (
    ("ix_shape_keyframes", ("frame",), IS_KEYFRAME),
    ("ix_shape_accepted", ("frame",), sa.and_(shape_table.c.accepted)),
    ("ix_shape_interpolated", ("frame",), IS_INTERPOLATED_BOX),
    ("ix_shape_boundaries", ("frame",), IS_BOUNDARY),
    ("ix_shape_ranges", ("stop", "frame"), shape_table.c.stop.is_not(None)),
):
    sa.Index(
        _index_name,
        *shape_table.c["track_id", *_column_keys],
        sqlite_where=_condition,
        postgresql_where=_condition,
    )


def overlaps_frames(
    shapes: sa.FromClause, first_frame: sa.ColumnElement[Any], last_frame: sa.ColumnElement[Any]
) -> sa.ColumnElement[bool]:
    """Match the range rows of `shape_table`, or of an alias, that overlap the inclusive bounds."""
    # Without "+ 0", the query could scan all earlier shapes through `ix_shape_versions`.
    return (shapes.c.stop > first_frame) & (shapes.c.frame + ZERO <= last_frame)


job_table = sa.Table(
    "job",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("operation_id", sa.ForeignKey("operation.id"), nullable=False, unique=True),
    sa.Column("tracker", sa.Text, nullable=False),
    sa.Column("quality", sa.Text),
    sa.Column("cancelled", sa.Boolean, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("lease_owner", sa.Text),
    sa.Column("lease_until", sa.Double, nullable=False),
    sa.Column("timed_shapes", sa.Integer, nullable=False),
    sa.Column("timed_seconds", sa.Double, nullable=False),
)

segment_table = sa.Table(
    "leg",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("job_id", sa.ForeignKey("job.id"), nullable=False, index=True),
    sa.Column("track_id", sa.ForeignKey("track.id"), nullable=False, index=True),
    sa.Column("direction", sa.SmallInteger, nullable=False),
    sa.Column("start", sa.Integer, nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("stop", sa.Integer, nullable=False),
    sa.Column("mends", sa.Boolean, key="is_correction", nullable=False),
    sa.Column("breaks", sa.SmallInteger, key="merge_state", nullable=False),  # MergeState.to_bits()
    sa.Column("agreed", sa.Integer, key="consecutive_match_count", nullable=False),
    sa.Column("finished", sa.Boolean, nullable=False, index=True),  # Also true if superseded.
    sa.Column("superseded_by", sa.ForeignKey("operation.id"), index=True),
)

# The change log, from which pages learn what to reload. If `track_id` is NULL, no shape has changed
# but anything else may have. A track with an empty range has a new current version. The rows with
# a `frame_bin` cover every shape version, and are the index of the tracks on each frame.
change_table = sa.Table(
    "change",
    metadata,
    sa.Column("id", LargeId, primary_key=True),
    sa.Column("video_id", sa.ForeignKey("video.id")),
    sa.Column("track_id", sa.ForeignKey("track.id")),
    sa.Column("start", sa.Integer, nullable=False),
    sa.Column("stop", sa.Integer, nullable=False),
    sa.Column("operation_id", sa.Integer, index=True),  # The operation that wrote the shapes.
    sa.Column("frame_bin", sa.Integer),  # From `frame_bins.get_frame_bin`.
    # Whether the shapes are only range rows without attributes, which a page does not draw.
    sa.Column("is_blank", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index(None, "track_id", "id"),
    sa.Index(None, "video_id", "id"),
    sqlite_autoincrement=True,
)
sa.Index(
    "ix_change_frame_bins",
    *change_table.c["video_id", "frame_bin", "is_blank"],
    sqlite_where=change_table.c.frame_bin.is_not(None),
    postgresql_where=change_table.c.frame_bin.is_not(None),
)

# Tables marked "private" are omitted from copies that are made for sharing.
account_table = sa.Table(
    "account",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("password_hash", sa.Text, nullable=False),
    info={"private": True},
)

# A browser session or an API token.
credential_table = sa.Table(
    "credential",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("name", sa.ForeignKey("account.name"), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    info={"private": True},
)

assignment_table = sa.Table(
    "assignment",
    metadata,
    sa.Column("video_id", sa.ForeignKey("video.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("assignee", sa.Text),
    sa.Column("status", sa.Text, nullable=False),
)

comment_table = sa.Table(
    "comment",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column(
        "video_id", sa.ForeignKey("video.id", ondelete="CASCADE"), nullable=False, index=True
    ),
    sa.Column("frame", sa.Integer, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("resolved", sa.Boolean, nullable=False),
)
