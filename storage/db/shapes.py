"""Shape versions: reading the current ones and writing new ones."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from ..ignore_flags import get_ignore_flags
from ..masks import Rle
from ..records import KEYFRAME_ORIGINS, Boundary, Origin, Shape, Video, Visibility
from .backends import insert_rows
from .operations import Operation, log_shape_changes
from .schema import (
    IS_BOUNDARY,
    IS_INTERPOLATED_BOX,
    IS_KEYFRAME,
    ZERO,
    AnyRow,
    AnySelect,
    shape_table,
    track_table,
    video_table,
)
from .shape_versions import (
    VERSION_COLUMNS,
    is_active_range,
    is_current_point,
    is_newest_point,
    iter_current_runs,
)

type _AnyUnion = sa.CompoundSelect[*tuple[Any, ...]]
type _RowValues = dict[str, Any]

_FRAMES_PER_QUERY = 256
_TRACKS_PER_QUERY = 5000  # SQLite allows 32,766 bound parameters, and each id is bound twice.
_MAX_FRAME_INDEX = 2**31 - 1  # The limit of an INTEGER column on PostgreSQL.

# The columns that `_build_shape` unpacks, in order.
_SHAPE_COLUMNS = shape_table.c[
    *("track_id", "frame", "x0", "y0", "x1", "y1", "counts", "visibility", "origin", "confidence"),
    *("accepted", "direction", "has_priority", "attributes", "shape_consistency", "disputed"),
    *("absence_source", "boundary"),
]
# Supplies the required columns of a row that erases a shape.
_TOMBSTONE = Shape(0, 0, None, None, Visibility.OUT_OF_VIEW, Origin.MODEL)

_IS_OF_TRACK = shape_table.c.track_id == sa.bindparam("track_id")
_IS_IN_FRAMES = shape_table.c.frame.between(sa.bindparam("first_frame"), sa.bindparam("last_frame"))
_IS_VISIBLE = shape_table.c.x0.is_not(None)
_IS_CONFIDENT = shape_table.c.accepted | (shape_table.c.confidence >= sa.bindparam("threshold"))
_IS_VISIBLE_KEYFRAME = IS_KEYFRAME & _IS_VISIBLE


class ShapeEntry(NamedTuple):
    """The contents of `frame_count` frames of a track. Writing a `shape` of None erases them.

    A visible shape or a keyframe has one frame.
    """

    track_id: int
    frame: int
    shape: Shape | None
    prompt: Mapping[str, Any] | None = None
    frame_count: int = 1

    @classmethod
    def from_shape(cls, shape: Shape, prompt: Mapping[str, Any] | None = None) -> Self:
        """Create the entry for the track and frame of `shape`."""
        return cls(shape.track_id, shape.frame, shape, prompt)

    @property
    def frames(self) -> range:
        """The frames that the entry covers."""
        return range(self.frame, self.frame + self.frame_count)

    def with_frames(self, frames: range) -> Self:
        """Return the same contents on the ascending range `frames`."""
        shape = self.shape and replace(self.shape, frame=frames.start)
        return self._replace(frame=frames.start, shape=shape, frame_count=len(frames))


def is_blank(shape: Shape | None) -> bool:
    """Return whether `shape` has no box or attribute and is no keyframe, so a page ignores it."""
    return not (shape and (shape.box or shape.is_keyframe or shape.attributes))


def make_absent_entries(
    track_id: int, frames: range, visibility: Visibility, source: Origin
) -> list[ShapeEntry]:
    """Return the absence that a person or an import states: a keyframe, then a propagated range."""
    keyframe = Shape(track_id, frames.start, None, None, visibility, source, absence_source=source)
    propagated = ShapeEntry.from_shape(replace(keyframe, origin=Origin.INTERPOLATED))
    entries = [ShapeEntry.from_shape(keyframe), propagated.with_frames(frames[1:])]
    return entries[: len(frames)]


# Selecting versions


def _select_versions(
    columns: Iterable[sa.ColumnElement[Any]],
    is_of_tracks: sa.ColumnElement[bool],
    before_operation_id: sa.BindParameter[int] | None = None,
) -> _AnyUnion:
    """Select the input of `iter_current_runs` for the parameters from `_make_frame_params`."""
    rows = sa.select(*columns, *VERSION_COLUMNS).where(is_of_tracks)
    return sa.union_all(
        rows.where(_IS_IN_FRAMES, is_newest_point(before_operation_id)),
        rows.where(is_active_range(before_operation_id)),
    ).order_by("version_frame")


def _is_current_in_track_range() -> sa.ColumnElement[bool]:
    """Match the current point rows that the parameters from `_make_range_params` select."""
    return sa.and_(_IS_OF_TRACK, _IS_IN_FRAMES, is_current_point())


def _select_shapes() -> AnySelect:
    return sa.select(*_SHAPE_COLUMNS)


# Reading


@cache
def _select_shapes_of_tracks() -> _AnyUnion:
    is_of_tracks = shape_table.c.track_id.in_(sa.bindparam("track_ids", expanding=True))
    return _select_versions(_SHAPE_COLUMNS, is_of_tracks)


def iter_shapes(
    connection: sa.Connection,
    video: Video,
    track_ids: Sequence[int],
    frames: range,
    *,
    visible_only: bool = False,
) -> Iterator[Shape]:
    """Stream the current shapes on the ascending range `frames`, by frame and then by track id.

    With `visible_only`, an absence or a loss costs one row, instead of one shape for each frame.
    """
    for offset in range(0, len(frames), _FRAMES_PER_QUERY):
        chunk = frames[offset : offset + _FRAMES_PER_QUERY]
        rows: list[AnyRow] = []
        for id_batch in batched(track_ids, _TRACKS_PER_QUERY, strict=False):
            params = _make_frame_params(chunk) | {"track_ids": id_batch}
            rows += connection.execute(_select_shapes_of_tracks(), params).all()
        yield from _expand_rows(rows, video, chunk, visible_only=visible_only)


def find_shape(connection: sa.Connection, video: Video, track_id: int, frame: int) -> Shape | None:
    """Return the track's current shape on `frame`, if it has one."""
    return next(iter_shapes(connection, video, [track_id], range(frame, frame + 1)), None)


@cache
def _select_shape_entry() -> _AnyUnion:
    is_of_video = track_table.c.id == shape_table.c.track_id
    frame_size = [
        sa.select(column).join_from(video_table, track_table).where(is_of_video).label(column.name)
        for column in video_table.c["height", "width"]
    ]
    return _select_versions([*_SHAPE_COLUMNS, *frame_size, shape_table.c.prompt], _IS_OF_TRACK)


def get_shape_entry(connection: sa.Connection, track_id: int, frame: int) -> ShapeEntry:
    """Return the track's shape on `frame`, with its prompt if a keyframe, in one statement."""
    frames = range(frame, frame + 1)
    rows = connection.execute(_select_shape_entry(), _make_range_params(track_id, frames)).all()
    for _, row in iter_current_runs(rows, frames):
        return _build_entry(row, row, frames)
    return ShapeEntry(track_id, frame, None)


@cache
def _select_entry_rows(*, ranges: bool) -> AnySelect:
    rows = sa.select(*_SHAPE_COLUMNS, shape_table.c.prompt, *VERSION_COLUMNS).where(_IS_OF_TRACK)
    if ranges:
        return rows.where(is_active_range()).order_by(shape_table.c.frame + ZERO)
    points = rows.where(_IS_IN_FRAMES, is_newest_point())
    return points.order_by(shape_table.c.frame).limit(_FRAMES_PER_QUERY)


def iter_entries(
    connection: sa.Connection, video: Video, track_id: int, frames: range
) -> Iterator[ShapeEntry]:
    """Stream the track's current shapes on the ascending range `frames`, with their prompts.

    An absence or a loss is one entry for a whole range, so the cost is independent of `frames`.
    """
    for run, row in _iter_entry_runs(connection, track_id, frames):
        yield _build_entry(row, video, run)


def _iter_entry_runs(
    connection: sa.Connection, track_id: int, frames: range
) -> Iterator[tuple[range, AnyRow]]:
    params = _make_range_params(track_id, frames)

    def iter_point_rows() -> Iterator[AnyRow]:
        query, page_params = _select_entry_rows(ranges=False), dict(params)
        while rows := connection.execute(query, page_params).all():
            yield from rows
            if len(rows) < _FRAMES_PER_QUERY:
                return
            page_params["first_frame"] = rows[-1].frame + 1

    range_rows = connection.execute(_select_entry_rows(ranges=True), params).all()
    rows = heapq.merge(range_rows, iter_point_rows(), key=attrgetter("frame"))
    return iter_current_runs(rows, frames)


@cache
def _select_keyframe_prompts() -> AnySelect:
    return sa.select(*shape_table.c["frame", "prompt"]).where(
        IS_KEYFRAME, shape_table.c.prompt.is_not(None), _is_current_in_track_range()
    )


def get_keyframe_prompts(
    connection: sa.Connection, track_id: int, frames: range
) -> dict[int, dict[str, Any]]:
    """Return the stored prompts of the track's current keyframes on `frames`, by frame."""
    rows = connection.execute(_select_keyframe_prompts(), _make_range_params(track_id, frames))
    return {row.frame: row.prompt for row in rows if row.prompt}


@cache
def _select_shape_metadata() -> _AnyUnion:
    is_below_threshold = shape_table.c.confidence < sa.bindparam("threshold")
    columns = shape_table.c["origin", "visibility", "accepted", "absence_source", "boundary"]
    return _select_versions([*columns, is_below_threshold], _IS_OF_TRACK)


def iter_shape_metadata(
    connection: sa.Connection, track_id: int, frames: range, confidence_threshold: float
) -> Iterator[tuple[range, tuple[Any, ...]]]:
    """Iterate over the track's current shapes on `frames` without reading their geometry.

    Returns:
        Each run of frames in ascending order, with its (origin, visibility, accepted,
        absence_source, boundary, confidence < `confidence_threshold`).
    """
    params = _make_range_params(track_id, frames) | {"threshold": confidence_threshold}
    rows = connection.execute(_select_shape_metadata(), params).all()
    return ((run, row[: -len(VERSION_COLUMNS)]) for run, row in iter_current_runs(rows, frames))


@cache
def _select_shapes_before_operation() -> _AnyUnion:
    return _select_versions(_SHAPE_COLUMNS, _IS_OF_TRACK, sa.bindparam("operation_id"))


def iter_shapes_before_operation(
    connection: sa.Connection, video: Video, track_id: int, frames: range, operation_id: int
) -> Iterator[Shape]:
    """Stream the track's shapes on `frames`, ignoring `operation_id` and all later operations."""
    params = _make_range_params(track_id, frames) | {"operation_id": operation_id}
    rows = connection.execute(_select_shapes_before_operation(), params).all()
    return _expand_rows(rows, video, frames)


@cache
def _select_any_interpolated_box() -> AnySelect:
    conditions = (_IS_OF_TRACK, IS_INTERPOLATED_BOX, is_current_point())
    return sa.select(shape_table.c.id).where(*conditions).limit(1)


def has_interpolated_boxes(connection: sa.Connection, track_id: int) -> bool:
    """Return whether any current shape of the track is an interpolated box."""
    return connection.scalar(_select_any_interpolated_box(), {"track_id": track_id}) is not None


@cache
def _select_keyframes_by_creation() -> AnySelect:
    version = shape_table.alias("version")
    first_version_id = (
        sa.select(sa.func.min(version.c.id))
        .where(version.c.track_id == shape_table.c.track_id, version.c.frame == shape_table.c.frame)
        .where(version.c.origin.in_(KEYFRAME_ORIGINS), version.c.x0.is_not(None))
        .scalar_subquery()
    )
    return (
        sa.select(shape_table.c.frame)
        .where(_IS_OF_TRACK, _IS_VISIBLE_KEYFRAME, is_newest_point())
        .order_by(first_version_id)
    )


def find_first_keyframe(connection: sa.Connection, video: Video, track_id: int) -> Shape | None:
    """Return the current version of the track's visible keyframe that was created first."""
    # Checking every candidate against the track's ranges in SQL would take quadratic time.
    for frame in connection.scalars(_select_keyframes_by_creation(), {"track_id": track_id}).all():
        if (shape := find_shape(connection, video, track_id, frame)) and shape.box:
            return shape
    return None


# Searching along a frame range, which may ascend or descend


@cache
def _select_nearest_shapes(*conditions: sa.ColumnElement[bool], forward: bool) -> AnySelect:
    """Select the first shapes that match. The cache compares `conditions` by identity."""
    return (
        _select_shapes()
        .where(_is_current_in_track_range(), *conditions)
        .order_by(shape_table.c.frame.asc() if forward else shape_table.c.frame.desc())
        .limit(sa.bindparam("limit"))
    )


def find_nearest_keyframes(
    connection: sa.Connection,
    video: Video,
    track_id: int,
    frames: range,
    limit: int,
    *,
    visible_only: bool,
) -> list[Shape]:
    """Return the track's first `limit` keyframes in the order of `frames`."""
    condition = _IS_VISIBLE_KEYFRAME if visible_only else IS_KEYFRAME
    query = _select_nearest_shapes(condition, forward=frames.step > 0)
    params = _make_range_params(track_id, frames) | {"limit": limit}
    return [_build_shape(row, video) for row in connection.execute(query, params)]


def find_nearest_confident_shapes(
    connection: sa.Connection,
    video: Video,
    track_id: int,
    frames: range,
    limit: int,
    min_confidence: float,
) -> list[Shape]:
    """Return the first `limit` visible shapes along `frames` that are accepted or confident."""
    query = _select_nearest_shapes(_IS_VISIBLE, _IS_CONFIDENT, forward=frames.step > 0)
    params = _make_range_params(track_id, frames) | {"limit": limit, "threshold": min_confidence}
    return [_build_shape(row, video) for row in connection.execute(query, params)]


@cache
def _select_nearest_of_each(*conditions: sa.ColumnElement[bool], forward: bool) -> _AnyUnion:
    # Each branch of the union uses its own partial index.
    return sa.union_all(
        *(
            _select_nearest_shapes(condition, forward=forward).subquery().select()
            for condition in conditions
        )
    )


def _find_nearest_of_any(
    connection: sa.Connection,
    video: Video,
    track_id: int,
    frames: range,
    limit: int,
    *conditions: sa.ColumnElement[bool],
) -> list[Shape]:
    """Return the first `limit` point shapes along `frames` that match one of `conditions`."""
    query = _select_nearest_of_each(*conditions, forward=frames.step > 0)
    rows = connection.execute(query, _make_range_params(track_id, frames) | {"limit": limit})
    rows_by_position = {row.frame * frames.step: row for row in rows}
    return [_build_shape(rows_by_position[key], video) for key in sorted(rows_by_position)[:limit]]


def find_nearest_anchors(
    connection: sa.Connection, video: Video, track_id: int, frames: range, limit: int
) -> list[Shape]:
    """Return the track's first `limit` shapes along `frames` for which `is_anchor` holds."""
    conditions = (_IS_VISIBLE_KEYFRAME, IS_BOUNDARY)
    return _find_nearest_of_any(connection, video, track_id, frames, limit, *conditions)


@cache
def _select_accepted_ranges() -> AnySelect:
    return sa.select(*shape_table.c["frame", "stop"]).where(
        _IS_OF_TRACK, is_active_range(), shape_table.c.accepted == sa.bindparam("accepted")
    )


def find_next_verified_frame(
    connection: sa.Connection, video: Video, track_id: int, frames: range
) -> int | None:
    """Return the first of `frames` with a keyframe, an anchor or an accepted shape."""
    conditions = (IS_KEYFRAME, IS_BOUNDARY, shape_table.c.accepted)
    points = _find_nearest_of_any(connection, video, track_id, frames, 1, *conditions)
    candidates = [shape.frame for shape in points]
    params = _make_range_params(track_id, frames) | {"accepted": True}
    for start, stop in connection.execute(_select_accepted_ranges(), params).all():
        overlap = range(max(start, params["first_frame"]), min(stop, params["last_frame"] + 1))
        runs = _iter_entry_runs(connection, track_id, overlap)
        candidates += [run[:: frames.step][0] for run, row in runs if row.accepted]
    return min(candidates, key=lambda frame: frame * frames.step, default=None)


# Writing


def write_shapes(
    connection: sa.Connection,
    operation: Operation,
    video: Video,
    shapes: Sequence[Shape],
    prompt: Mapping[str, Any] | None = None,
) -> None:
    """Add versions, skipping any non-keyframe that would replace what a person made or accepted.

    A new version inherits the attributes and the partial occlusion of the shape that it replaces.
    If it replaces no visible shape, it inherits ignore flags as in `inherit_ignore_flags`.
    """
    for track_id, frames in _compute_frame_ranges(map(ShapeEntry.from_shape, shapes)).items():
        adjacent_frames = range(max(frames.start - 1, 0), frames.stop + 1)
        runs = _iter_entry_runs(connection, track_id, adjacent_frames)
        stored_rows = {frame: row for run, row in runs for frame in run}
        entries = []
        visible_shapes: dict[int, Shape] = {}  # of this call, by frame
        for shape in (shape for shape in shapes if shape.track_id == track_id):
            stored = None
            if row := stored_rows.get(shape.frame):
                stored = _build_shape(row, video, shape.frame)
                if not shape.is_keyframe and _is_protected(connection, video, stored):
                    continue
                shape = _inherit_annotations(shape, stored)
            if shape.box and not (stored and stored.box):
                previous = visible_shapes.get(shape.frame - shape.direction)
                shape = inherit_ignore_flags(connection, video, shape, previous)
            if shape.box:
                visible_shapes[shape.frame] = shape
            entries.append(ShapeEntry.from_shape(shape, prompt))
        rows = _build_rows(entries, operation)
        rows = [row for row in rows if not _extend_range(connection, video, row, stored_rows)]
        _insert_versions(connection, operation, rows, entries)


def inherit_ignore_flags(
    connection: sa.Connection, video: Video, shape: Shape, source: Shape | None = None
) -> Shape:
    """Return `shape` with the ignore flags of `source`, so that a tracked crowd stays a crowd.

    By default `source` is the track's nearest visible shape in the direction that `shape` was
    tracked from, or else in the other.
    """
    earlier_frames, later_frames = range(shape.frame, -1, -1), range(shape.frame, video.frame_count)
    nearest_shapes = (
        nearest
        for frames in (earlier_frames, later_frames)[:: shape.direction or 1]
        for nearest in find_nearest_confident_shapes(
            connection, video, shape.track_id, frames, 1, 0
        )
    )
    source = source or next(nearest_shapes, None)
    flags = get_ignore_flags(source.attributes) if source else {}
    return replace(shape, attributes={**flags, **shape.attributes}) if flags else shape


def overwrite_shapes(
    connection: sa.Connection, operation: Operation, entries: Sequence[ShapeEntry]
) -> None:
    """Add versions unconditionally. Use it only for frames that a person has explicitly edited."""
    _insert_versions(connection, operation, _build_rows(entries, operation), entries)


def _is_protected(connection: sa.Connection, video: Video, stored: Shape) -> bool:
    """Return whether `stored` is a keyframe, accepted, a boundary, or a marked absence."""
    if stored.is_keyframe or stored.accepted or stored.boundary:
        return True
    if not stored.is_propagated_absence:
        return False
    # An absence ends at a visible keyframe, even if its range continues.
    frames = range(stored.frame, -1, -1)
    keyframes = find_nearest_keyframes(
        connection, video, stored.track_id, frames, 1, visible_only=False
    )
    return not (keyframes and keyframes[0].box)


def _inherit_annotations(shape: Shape, stored: Shape) -> Shape:
    if stored.attributes:
        shape = replace(shape, attributes={**stored.attributes, **shape.attributes})
    if stored.visibility is Visibility.PARTLY_OCCLUDED and shape.box:
        shape = replace(shape, visibility=Visibility.PARTLY_OCCLUDED)
    return shape


@cache
def _update_range_bounds() -> sa.Update:
    return shape_table.update().where(shape_table.c.id == sa.bindparam("range_id"))


def _extend_range(
    connection: sa.Connection, video: Video, values: _RowValues, stored_rows: Mapping[int, AnyRow]
) -> bool:
    """Extend the operation's equal, adjacent range over the frames of `values`, if there is one.

    A job writes a few frames at a time, and this keeps a long loss in one row.
    """
    if not values["stop"]:
        return False
    frames = range(values["frame"], values["stop"])
    for row in filter(None, map(stored_rows.get, (frames.start - 1, frames.stop))):
        is_newest_range = row.version_stop and all(
            (replaced.version_operation_id, replaced.version_id)
            < (row.version_operation_id, row.version_id)
            for replaced in filter(None, map(stored_rows.get, frames))
        )
        entry = _build_entry(row, video, frames)
        if is_newest_range and _build_row(entry, row.version_operation_id) == values:
            bound = {"frame": frames.start} if frames.start < row.frame else {}
            bound |= {"stop": frames.stop} if frames.stop > row.version_stop else {}
            connection.execute(_update_range_bounds(), {"range_id": row.version_id, **bound})
            return True
    return False


@cache
def _insert_shape() -> sa.Insert:
    return shape_table.insert().inline()


def _insert_versions(
    connection: sa.Connection,
    operation: Operation,
    rows: Sequence[_RowValues],
    entries: Sequence[ShapeEntry],
) -> None:
    """Insert `rows`, and log the frames of `entries` as changed."""
    if rows:
        insert_rows(connection, _insert_shape(), rows)
    for are_blank in (False, True):
        selected_entries = (entry for entry in entries if is_blank(entry.shape) == are_blank)
        if frame_ranges := _compute_frame_ranges(selected_entries):
            log_shape_changes(connection, operation, frame_ranges, is_blank=are_blank)


# Parameters and row conversion


def _make_frame_params(frames: range) -> dict[str, Any]:
    first, last = sorted((frames[0], frames[-1])) if frames else (0, -1)
    return {"first_frame": max(first, 0), "last_frame": min(last, _MAX_FRAME_INDEX)}


def _make_range_params(track_id: int, frames: range) -> dict[str, Any]:
    return _make_frame_params(frames) | {"track_id": track_id}


def _compute_frame_ranges(entries: Iterable[ShapeEntry]) -> dict[int, range]:
    """Map each track id to the smallest range that covers its frames in `entries`."""
    bounds_by_track_id: defaultdict[int, list[int]] = defaultdict(list)
    for entry in entries:
        bounds_by_track_id[entry.track_id] += (entry.frame, entry.frame + entry.frame_count)
    return {
        track_id: range(min(bounds), max(bounds)) for track_id, bounds in bounds_by_track_id.items()
    }


def _build_rows(entries: Iterable[ShapeEntry], operation: Operation) -> list[_RowValues]:
    """Convert `entries`, joining consecutive ones that are adjacent ranges with equal values."""
    rows: list[_RowValues] = []
    for entry in entries:
        row = _build_row(entry, operation.id)
        if rows and row["stop"] and rows[-1]["stop"]:
            first, second = sorted((rows[-1], row), key=itemgetter("frame"))
            bounds = {"frame": first["frame"], "stop": second["stop"]}
            if first["stop"] == second["frame"] and first | bounds == second | bounds:
                rows[-1] |= bounds
                continue
        rows.append(row)
    return rows


def _build_row(entry: ShapeEntry, operation_id: int) -> _RowValues:
    shape = entry.shape or _TOMBSTONE
    x0, y0, x1, y1 = shape.box or (None,) * 4
    is_range = not (shape.box or shape.is_keyframe)
    assert is_range or entry.frame_count == 1, "a visible shape or a keyframe has one frame"
    is_absent_keyframe = shape.is_keyframe and not shape.box
    return {
        "operation_id": operation_id,
        "track_id": entry.track_id,
        "frame": entry.frame,
        "origin": shape.origin,
        "visibility": shape.visibility,
        "confidence": shape.confidence,
        "accepted": shape.accepted,
        "direction": shape.direction,
        "has_priority": shape.has_priority,
        "x0": x0,
        "y0": y0,
        "x1": x1,
        "y1": y1,
        "counts": shape.rle.counts if shape.rle else None,
        "attributes": dict(shape.attributes) or None,
        "prompt": entry.prompt,
        "erased": entry.shape is None,
        "shape_consistency": shape.shape_consistency,
        "disputed": shape.disputed,
        "stop": entry.frame + entry.frame_count if is_range else None,
        "absence_source": shape.origin if is_absent_keyframe else shape.absence_source,
        "boundary": shape.boundary,
    }


def _expand_rows(
    rows: Iterable[AnyRow], video: Video, frames: range, *, visible_only: bool = False
) -> Iterator[Shape]:
    """Yield the current shape of each track in `rows` on each of `frames`, by frame and track."""
    rows_by_track_id = defaultdict(list)
    for row in rows:
        rows_by_track_id[row[0]].append(row)
    rows_by_frame = defaultdict(list)
    for _, track_rows in sorted(rows_by_track_id.items()):
        for run, row in iter_current_runs(track_rows, frames):
            for frame in () if visible_only and row.x0 is None else run:
                rows_by_frame[frame].append(row)
    for frame in frames:
        yield from (_build_shape(row, video, frame) for row in rows_by_frame.get(frame, ()))


def _build_entry(row: AnyRow, frame_size: Video | AnyRow, frames: range) -> ShapeEntry:
    shape = _build_shape(row, frame_size, frames.start)
    prompt = row.prompt if shape.is_keyframe else None
    return ShapeEntry(shape.track_id, shape.frame, shape, prompt, len(frames))


def _build_shape(row: AnyRow, frame_size: Video | AnyRow, frame: int | None = None) -> Shape:
    """Convert a row that starts with `_SHAPE_COLUMNS`. `frame_size` has height and width.

    `frame` selects one frame of a range row.
    """
    # Unpacking is faster than a row's attribute lookups, and exports convert millions of rows.
    track_id, start, x0, y0, x1, y1, counts, visibility, origin, confidence = row[:10]
    accepted, direction, has_priority, attributes, shape_consistency, disputed = row[10:16]
    absence_source, boundary = row[16:18]
    return Shape(
        track_id=track_id,
        frame=start if frame is None else frame,
        box=None if x0 is None else (x0, y0, x1, y1),
        rle=None if counts is None else Rle(frame_size.height, frame_size.width, counts),
        visibility=Visibility(visibility),
        origin=Origin(origin),
        confidence=confidence,
        accepted=accepted,
        direction=direction,
        has_priority=has_priority,
        attributes=attributes or {},
        shape_consistency=shape_consistency,
        disputed=disputed,
        absence_source=absence_source and Origin(absence_source),
        boundary=boundary and Boundary(boundary),
    )
