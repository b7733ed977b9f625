"""Track snapshots, and the transaction in which an edit writes its operation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.storage.db import conflicts, jobs, operations, shapes, tracks
from annotator.storage.db.operations import Operation
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import ConflictError
from annotator.storage.records import Track, Video
from annotator.team.permissions import check_video_editable

_ROWS_PER_TRANSACTION = 2000


@dataclass(frozen=True, slots=True)
class TrackSnapshot:
    """A track, its video and its revision at the start of an edit."""

    video: Video
    track: Track
    revision: int
    change_id: int  # the project's last change at that time


class EditTransaction:
    """One operation, written in several database transactions. It takes effect on `commit`."""

    def __init__(
        self,
        context: ProjectContext,
        label: str,
        *snapshots: TrackSnapshot,
        video: Video | None = None,
    ) -> None:
        """Start an edit of the tracks in `snapshots` or, if there are none, of `video`.

        `label` is the operation's name in the history.
        """
        self._context = context
        self._label = label
        self._snapshots = snapshots
        self._video_id = (video or snapshots[0].video).id
        self._operation: Operation | None = None
        self._pending_entries: list[ShapeEntry] = []

    def add_entries(self, entries: Iterable[ShapeEntry]) -> int:
        """Write `entries` in batches, which keeps the write lock short, and return their count."""
        entry_count = 0
        for entry in entries:
            entry_count += 1
            self._pending_entries.append(entry)
            if len(self._pending_entries) == _ROWS_PER_TRANSACTION:
                with self.flush_entries():
                    pass
        return entry_count

    @contextmanager
    def flush_entries(self) -> Iterator[tuple[sa.Connection, Operation]]:
        """Write the pending entries, and yield that transaction. The operation stays inactive."""
        context = self._context
        try:
            with context.database.write() as connection:
                if self._operation is None:
                    self._operation = operations.begin_operation(
                        connection, self._video_id, context.author, self._label
                    )
                shapes.overwrite_shapes(connection, self._operation, self._pending_entries)
                self._pending_entries = []
                yield connection, self._operation
        except sa.exc.IntegrityError:
            context.get_video(self._video_id)  # raises NotFoundError if removed concurrently
            raise

    @contextmanager
    def commit(self) -> Iterator[tuple[sa.Connection, Operation]]:
        """Check permissions and revisions, and yield the transaction that activates the edit."""
        with self.flush_entries() as (connection, operation):
            if self._context.is_bound:
                check_video_editable(connection, self._video_id, operation.author)
            for snapshot in self._snapshots:
                track_id = snapshot.track.id
                try:
                    tracks.advance_revision(connection, track_id, snapshot.revision)
                except ConflictError:
                    # Prefer the error that names the other author and their operation.
                    conflicts.check_track_unchanged(
                        connection, track_id, operation.author, snapshot.change_id
                    )
                    raise
            with operations.preactivate_operation(connection, operation):
                yield connection, operation


def load_snapshot(
    context: ProjectContext, track: Track, *, allow_locked: bool = False
) -> TrackSnapshot:
    """Resolve `track` and read its current state, to start an edit.

    Raises:
        ConflictError: The track is locked, or another author has edited it since
            `context.seen_change`.
    """
    track_id, query = context.resolve_track(track).id, context.database.query_autocommit
    # The revision is read first, so that the commit detects an edit during any later read.
    revision, change_id = query(tracks.get_revision, track_id)
    if context.seen_change is not None:
        query(conflicts.check_track_unchanged, track_id, context.author, context.seen_change)
    track = context.get_track(track_id)
    if track.locked and not allow_locked:
        raise ConflictError(f"{format_track(track)} is locked. Unlock it to change it.")
    return TrackSnapshot(context.get_video(track.video_id), track, revision, change_id)


def load_idle_snapshots(context: ProjectContext, *edited_tracks: Track) -> list[TrackSnapshot]:
    """Load snapshots for an edit that a running job would invalidate, such as a change of identity.

    Raises:
        ConflictError: One of the tracks has a queued or running job.
    """
    snapshots = [load_snapshot(context, track) for track in edited_tracks]
    with context.database.read() as connection:
        for snapshot in snapshots:
            if jobs.is_being_tracked(connection, snapshot.track.id):
                raise ConflictError(
                    f"{format_track(snapshot.track)} is being tracked. Wait, or cancel first."
                )
    return snapshots


def iter_entries(
    context: ProjectContext, snapshot: TrackSnapshot, frames: range
) -> Iterator[ShapeEntry]:
    """Yield the track's shapes on `frames` with their prompts, and each absence as a range."""
    with context.database.read() as connection:
        yield from shapes.iter_entries(connection, snapshot.video, snapshot.track.id, frames)


def format_track(track: Track) -> str:
    """Return the name of `track` in messages and operation labels, such as "dog 3"."""
    return f"{track.category} {track.id}"


def format_frames(frames: range) -> str:
    """Return "frame 3" or "frames 3 to 9"."""
    return f"frame {frames[0]}" if len(frames) == 1 else f"frames {frames[0]} to {frames[-1]}"
