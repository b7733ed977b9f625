"""The state that every operation on an open project receives, and the resolution of records."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from annotator.inference.cluster import Cluster
from annotator.inference.engine import Engine
from annotator.storage.db import jobs, tracks
from annotator.storage.db.database import Database
from annotator.storage.db.videos import VideoTable
from annotator.storage.errors import NotFoundError
from annotator.storage.records import Job, Track, Video
from annotator.storage.video import Progress, ReaderPool
from annotator.storage.video.proxy import ProxyManager
from annotator.tracking.runner import JobRunner

LOCAL_AUTHOR = "local"  # the author of edits by whoever opened the project


@dataclass(frozen=True, slots=True, kw_only=True)
class ProjectContext:
    """The resources of an open project, and the author on whose behalf they are used.

    `Project.acting_as` copies the context with another author; the copies share the resources.
    A function that receives a video, track or job from its caller passes it through a `resolve_`
    method first, because ids are unique only within one project.

    Attributes:
        seen_change: The id of the last change that the author has seen. An edit of a track that
            another author has edited since is rejected. None disables the check.
        is_bound: Whether assignment and review status restrict the author's edits.
        pinned_video: A record that `resolve_video` accepts without a query. See `pin_video`.
    """

    directory: Path
    uid: str
    database: Database
    video_table: VideoTable
    reader_pool: ReaderPool
    proxy_frames: ProxyManager
    engine: Engine
    job_runner: JobRunner
    progress: Progress
    author: str = LOCAL_AUTHOR
    seen_change: int | None = None
    is_bound: bool = False
    pinned_video: Video | None = None

    @classmethod
    def from_resources(
        cls,
        *,
        directory: Path,
        database: Database,
        engine: Engine,
        cluster: Cluster | None,
        reader_pool: ReaderPool,
        progress: Progress,
    ) -> Self:
        """Build the context of the local author. It owns the resources from then on."""
        video_table = VideoTable(directory, reader_pool)
        return cls(
            directory=directory,
            uid=database.query_autocommit(tracks.get_project_uid),
            database=database,
            video_table=video_table,
            reader_pool=reader_pool,
            proxy_frames=ProxyManager(),
            engine=engine,
            job_runner=JobRunner(database, video_table, engine, cluster),
            progress=progress,
        )

    def close(self) -> None:
        """Stop the job runner and release the models, video readers and database connections."""
        self.job_runner.stop()
        self.engine.close()
        self.reader_pool.close()
        self.proxy_frames.close()
        self.database.close()

    def get_video(self, video_id: int) -> Video:
        """Return the video with this id, or raise NotFoundError."""
        return self.database.query_autocommit(self.video_table.get_video, video_id)

    def get_track(self, track_id: int) -> Track:
        """Return the current version of the track with this id, or raise NotFoundError."""
        return self.database.query_autocommit(tracks.get_track, track_id)

    def get_job(self, job_id: int) -> Job:
        """Return the current state of the job with this id, or raise NotFoundError."""
        with self.database.read() as connection:
            return jobs.get_job(connection, job_id)

    def pin_video(self, video_id: int) -> tuple[Self, Video]:
        """Return a copy of the context for one read of a video, and that video.

        The copy resolves the returned record without querying it again, so it must not outlive
        the read. Repeated resolution would be nearly a third of a read of the editor's state.
        """
        video = self.get_video(video_id)
        return replace(self, pinned_video=video), video

    def resolve_video(self, video: Video) -> Video:
        """Return the stored record of `video`, or raise NotFoundError if it is not this project's.

        Videos are compared by id and content, so a record stays valid after its file has moved.
        """
        if video is self.pinned_video:
            return video
        stored_video = self.get_video(video.id)
        if stored_video.source.fingerprint != video.source.fingerprint:
            raise NotFoundError(f"{video.name} is not a video of this project.")
        return stored_video

    def resolve_video_id(self, video: Video | None) -> int | None:
        """Return the id of `video` after resolving it. None stands for the whole project."""
        return None if video is None else self.resolve_video(video).id

    def resolve_track(self, track: Track) -> Track:
        """Return `track`, or raise NotFoundError if it is another project's. Runs no query."""
        if track.project_uid != self.uid:
            raise NotFoundError(f"This {track.category} is an object of another project.")
        return track

    def resolve_track_video(self, track: Track) -> Video:
        """Resolve `track` and return its video."""
        return self.get_video(self.resolve_track(track).video_id)

    def resolve_track_groups(self, tracks: Track | Iterable[Track]) -> list[list[Track]]:
        """Resolve `tracks` and group them by video, in the order given and without duplicates."""
        tracks_by_video: dict[int, dict[int, Track]] = {}
        for track in [tracks] if isinstance(tracks, Track) else tracks:
            tracks_by_video.setdefault(track.video_id, {})[track.id] = self.resolve_track(track)
        return [list(tracks_by_id.values()) for tracks_by_id in tracks_by_video.values()]

    def resolve_job(self, job: Job) -> Job:
        """Return `job`, or raise NotFoundError if it is another project's. Runs no query."""
        if job.project_uid != self.uid:
            raise NotFoundError(f"Job {job.id} is a job of another project.")
        return job
