"""Finding the shapes that have certain attribute values, without reading their geometry."""

import json
from collections.abc import Callable

import sqlalchemy as sa

from ..records import Attributes
from .schema import AnySelect, shape_table, track_table
from .tracks import select_category_tracks

type AttributePredicate = Callable[[Attributes], bool]


def find_video_frames(
    connection: sa.Connection, video_id: int, predicate: AttributePredicate
) -> dict[int, range]:
    """Return, by track id, a range that covers the video's shapes that satisfy `predicate`.

    Every version of a shape is searched, so a range may hold no current match.
    """
    track_ids = sa.select(track_table.c.id).where(track_table.c.video_id == video_id)
    return _find_frames(connection, track_ids, predicate)


def find_category_frames(
    connection: sa.Connection, name: str, predicate: AttributePredicate
) -> dict[int, range]:
    """Return the same as `find_video_frames`, for the tracks of the category `name`."""
    track_ids = select_category_tracks(name).with_only_columns(track_table.c.id)
    return _find_frames(connection, track_ids, predicate)


def _find_frames(
    connection: sa.Connection, track_ids: AnySelect, predicate: AttributePredicate
) -> dict[int, range]:
    shape = shape_table.c
    attribute_text = sa.cast(shape.attributes, sa.Text)  # PostgreSQL cannot group by JSON
    query = (
        sa.select(
            shape.track_id,
            attribute_text,
            sa.func.min(shape.frame),
            sa.func.max(sa.func.coalesce(shape.stop, shape.frame + 1)),
        )
        .where(shape.track_id.in_(track_ids), shape.attributes.is_not(None))
        .group_by(shape.track_id, attribute_text)
    )
    ranges: dict[int, range] = {}
    for track_id, text, start, stop in connection.execute(query):
        if predicate(json.loads(text)):
            frames = ranges.get(track_id, range(start, stop))
            ranges[track_id] = range(min(frames.start, start), max(frames.stop, stop))
    return ranges
