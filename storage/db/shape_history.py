"""The boxes that a video's tracks have, or had before later edits."""

from collections.abc import Iterator

import sqlalchemy as sa

from ..masks import Box
from .operations import IS_ACTIVE
from .schema import category_table, operation_table, shape_table, track_table, track_version_table
from .tracks import select_current_tracks


def iter_box_versions(
    connection: sa.Connection, video_id: int
) -> Iterator[tuple[str, int, Box, float]]:
    """Yield the (category, frame, box, confidence) of each visible version that is not undone.

    Deleted tracks are omitted. A renamed track's boxes are yielded under each of its categories.
    """
    tracks = select_current_tracks().where(track_table.c.video_id == video_id).subquery()
    names = (
        sa.select(track_version_table.c.track_id, category_table.c.name)
        .select_from(track_version_table.join(category_table).join(operation_table))
        .where(IS_ACTIVE, track_version_table.c.track_id.in_(sa.select(tracks.c.id)))
        .distinct()
        .subquery()
    )
    query = (
        sa.select(names.c.name, *shape_table.c["frame", "x0", "y0", "x1", "y1", "confidence"])
        .select_from(names.join(shape_table, shape_table.c.track_id == names.c.track_id))
        .join(operation_table, operation_table.c.id == shape_table.c.operation_id)
        .where(IS_ACTIVE, shape_table.c.x0.is_not(None))
    )
    for name, frame, x0, y0, x1, y1, confidence in connection.execute(query):
        yield name, frame, (x0, y0, x1, y1), confidence
