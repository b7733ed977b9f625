"""Tracks, the versions of their properties, and their revisions for optimistic locking."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import sqlalchemy as sa

from ..errors import ConflictError, NotFoundError
from ..records import Track
from .frame_bins import list_overlapping_bins
from .operations import IS_ACTIVE, Operation, select_last_change_id
from .schema import (
    AnyRow,
    AnySelect,
    category_table,
    change_table,
    is_in,
    operation_table,
    operation_track_table,
    project_table,
    track_table,
    track_version_table,
)

_IS_TARGET_TRACK = track_table.c.id == sa.bindparam("track_id")


@cache
def select_project_uid() -> AnySelect:
    """Select the project's uid."""
    return sa.select(project_table.c.uid)


def get_project_uid(connection: sa.Connection) -> str:
    """Return the identifier that distinguishes this project from all others."""
    return str(connection.scalar(select_project_uid()))


@cache
def select_current_tracks() -> AnySelect:
    """Select each track's version from its newest active operation, omitting deleted tracks."""
    version = track_version_table.alias("version")
    newest_operation_id = (
        sa.select(sa.func.max(version.c.operation_id))
        .select_from(version.join(operation_table))
        .where(version.c.track_id == track_table.c.id, IS_ACTIVE)
        .correlate(track_table)
        .scalar_subquery()
    )
    return (
        sa.select(
            *track_table.c["id", "video_id"],
            category_table.c.name.label("category"),
            select_project_uid().scalar_subquery().label("project_uid"),
            *track_version_table.c["has_masks", "description", "attributes", "locked"],
        )
        .select_from(track_table.join(track_version_table).join(category_table))
        .where(
            track_version_table.c.operation_id == newest_operation_id,
            ~track_version_table.c.deleted,
        )
    )


@cache
def _select_video_tracks() -> AnySelect:
    is_in_video = track_table.c.video_id == sa.bindparam("video_id")
    return select_current_tracks().where(is_in_video).order_by(track_table.c.id)


def list_video_tracks(connection: sa.Connection, video_id: int) -> list[Track]:
    """Return the tracks of a video, ordered by id."""
    rows = connection.execute(_select_video_tracks(), {"video_id": video_id})
    return [_build_track(row) for row in rows]


def list_tracks_by_id(connection: sa.Connection, track_ids: Collection[int]) -> list[Track]:
    """Return those of `track_ids` that exist and have not been deleted, ordered by id."""
    query = select_current_tracks().where(is_in(track_table.c.id, track_ids))
    return [_build_track(row) for row in connection.execute(query.order_by(track_table.c.id))]


@cache
def _select_track_ids_on_frames(*, include_blank: bool) -> AnySelect:
    change = change_table
    written_ids = sa.select(change.c.track_id).where(
        change.c.video_id == sa.bindparam("video_id"),
        change.c.frame_bin.is_not(None),
        change.c.frame_bin.in_(sa.bindparam("bins", expanding=True, literal_execute=True)),
        change.c.start < sa.bindparam("stop"),
        change.c.stop > sa.bindparam("start"),
    )
    if not include_blank:
        written_ids = written_ids.where(change.c.is_blank == sa.false())
    track_ids = select_current_tracks().with_only_columns(track_table.c.id)
    return track_ids.where(track_table.c.id.in_(written_ids))


def find_track_ids_on_frames(
    connection: sa.Connection, video_id: int, frames: range, *, include_blank: bool = True
) -> Sequence[int]:
    """Return the ids of the current tracks that may have a shape on the ascending range `frames`.

    Without `include_blank`, a track is omitted if all its shapes there are `shapes.is_blank`.
    """
    if not frames:
        return []
    bins = list_overlapping_bins(frames)
    params = {"video_id": video_id, "bins": bins, "start": frames.start, "stop": frames.stop}
    return connection.scalars(
        _select_track_ids_on_frames(include_blank=include_blank), params
    ).all()


def select_category_tracks(name: str) -> AnySelect:
    """Select the current tracks of the category `name` in all videos."""
    return select_current_tracks().where(category_table.c.name == name)


def list_category_tracks(connection: sa.Connection, name: str) -> list[Track]:
    """Return the tracks of the category `name` in all videos, ordered by id."""
    query = select_category_tracks(name).order_by(track_table.c.id)
    return [_build_track(row) for row in connection.execute(query)]


@cache
def _select_track() -> AnySelect:
    return select_current_tracks().where(_IS_TARGET_TRACK)


def get_track(connection: sa.Connection, track_id: int) -> Track:
    """Return a track, or raise NotFoundError if it does not exist or has been deleted."""
    row = connection.execute(_select_track(), {"track_id": track_id}).first()
    if row is None:
        raise NotFoundError(
            f"There is no object {track_id} in this project. It may have been deleted."
        )
    return _build_track(row)


def add_track(connection: sa.Connection, operation: Operation, track: Track) -> Track:
    """Insert `track`, and return it with its new `id` and `project_uid`.

    `track.category` must be a result of `categories.resolve_category_name`.
    """
    return add_tracks(connection, operation, [track])[0]


def add_tracks(
    connection: sa.Connection, operation: Operation, tracks: Sequence[Track]
) -> list[Track]:
    """Insert the non-empty `tracks` as `add_track` does, with fewer statements."""
    statement = track_table.insert().returning(track_table.c.id, sort_by_parameter_order=True)
    rows = [{"video_id": track.video_id, "revision": 0} for track in tracks]
    track_ids, project_uid = connection.scalars(statement, rows).all(), get_project_uid(connection)
    added_tracks = [
        replace(track, id=track_id, project_uid=project_uid)
        for track, track_id in zip(tracks, track_ids, strict=True)
    ]
    write_track_versions(connection, operation, *added_tracks)
    return added_tracks


def is_created_from(connection: sa.Connection, track_id: int, source_track_id: int) -> bool:
    """Return whether the operation that created a track also edited the source, as a split does."""
    versions, links = track_version_table.c, operation_track_table.c
    creation_id = sa.select(sa.func.min(versions.operation_id)).where(versions.track_id == track_id)
    link_exists = sa.exists().where(
        links.track_id == source_track_id, links.operation_id == creation_id.scalar_subquery()
    )
    return bool(connection.scalar(sa.select(link_exists)))


def write_track_versions(
    connection: sa.Connection, operation: Operation, *tracks: Track, deleted: bool = False
) -> None:
    """Add a version of the properties of each of `tracks`."""
    category_names = {track.category for track in tracks}
    category_ids = {name: get_or_create_category_id(connection, name) for name in category_names}
    rows = [
        {
            "track_id": track.id,
            "operation_id": operation.id,
            "category_id": category_ids[track.category],
            "deleted": deleted,
            "has_masks": track.has_masks,
            "description": track.description,
            "attributes": dict(track.attributes) or None,
            "locked": track.locked,
        }
        for track in tracks
    ]
    connection.execute(track_version_table.insert(), rows)


def get_or_create_category_id(connection: sa.Connection, name: str) -> int:
    """Return the id of the category `name`, which is assigned on first use and never changes."""
    query = sa.select(category_table.c.id).where(category_table.c.name == name)
    if category_id := connection.scalar(query):
        return int(category_id)
    statement = category_table.insert().values(name=name).returning(category_table.c.id)
    return int(connection.execute(statement).scalar_one())


@cache
def _select_revision_and_last_change_id() -> AnySelect:
    revision = sa.select(track_table.c.revision).where(_IS_TARGET_TRACK)
    return sa.select(revision.scalar_subquery(), select_last_change_id().scalar_subquery())


def get_revision(connection: sa.Connection, track_id: int) -> tuple[int, int]:
    """Return the track's revision and the project's last change id, in one statement."""
    result = connection.execute(_select_revision_and_last_change_id(), {"track_id": track_id})
    revision, change_id = result.one()
    return revision or 0, change_id or 0


@cache
def _increment_revision() -> sa.Update:
    return track_table.update().where(_IS_TARGET_TRACK).values(revision=track_table.c.revision + 1)


def advance_revisions(connection: sa.Connection, track_ids: Sequence[int]) -> None:
    """Increment the revisions of `track_ids`, so that their edits in progress are rejected."""
    connection.execute(_increment_revision(), [{"track_id": track_id} for track_id in track_ids])


@cache
def _increment_expected_revision() -> sa.Update:
    return _increment_revision().where(track_table.c.revision == sa.bindparam("expected_revision"))


def advance_revision(connection: sa.Connection, track_id: int, expected_revision: int) -> None:
    """Increment the track's revision, or raise ConflictError if it is not `expected_revision`."""
    params = {"track_id": track_id, "expected_revision": expected_revision}
    if not connection.execute(_increment_expected_revision(), params).rowcount:
        raise ConflictError("The object was changed elsewhere during this edit. Try again.")


def _build_track(row: AnyRow) -> Track:
    track_id, video_id, category, project_uid, has_masks, description, attributes, locked = row
    return Track(
        id=track_id,
        video_id=video_id,
        category=category,
        has_masks=has_masks,
        project_uid=project_uid,
        description=description,
        attributes=attributes or {},
        locked=locked,
    )
