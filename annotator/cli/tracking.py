"""`annotator track`, `jobs`, `work` and `cancel`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from annotator.cli import options
from annotator.cli.common import format_coverage, open_project, open_project_with_progress
from annotator.models.gcr.config import DEFAULT_CLICK_MODEL
from annotator.models.weights.hub import DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL
from annotator.storage.errors import AnnotatorError

if TYPE_CHECKING:
    from annotator.project import Project
    from annotator.storage.records import Job, Video


def track_object(
    context: typer.Context,
    video_path: Annotated[
        Path,
        typer.Argument(
            metavar="VIDEO", help="A file, a folder of frames, or an added video's name."
        ),
    ],
    category: Annotated[str, typer.Option(metavar="NAME", help="What the object is.")],
    frame: Annotated[int, typer.Option(metavar="N", help="The frame to start on, from 0.")] = 0,
    click: Annotated[str | None, typer.Option(metavar="X,Y", help="A point on it.")] = None,
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="Its corners.")] = None,
    mask_path: Annotated[
        Path | None, typer.Option("--mask", metavar="PNG", help="Its mask.")
    ] = None,
    tracker: options.TrackerOption = "sam2",
    quality: options.QualityOption = None,
    boxes_only: Annotated[
        bool, typer.Option("--boxes", help="Keep boxes alone, no masks.")
    ] = False,
    frames: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Track only these frames.")
    ] = None,
    queue_only: Annotated[
        bool, typer.Option("--queue", help="Leave the tracking to `work` or `serve`.")
    ] = False,
    model: options.ModelOption = DEFAULT_SAM_MODEL,
    word_model: options.WordModelOption = DEFAULT_WORD_MODEL,
    click_model: options.ClickModelOption = DEFAULT_CLICK_MODEL,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
    ray: options.RayOption = None,
) -> None:
    """Mark an object on one frame and track it through the video."""
    from annotator.inference.registry import validate_tracker_settings
    from annotator.review.labels import get_timeline
    from annotator.storage.masks import read_mask

    validate_tracker_settings(tracker, quality)
    if [click, box, mask_path].count(None) != 2:
        raise AnnotatorError("Give exactly one of --click, --box and --mask.")
    prompt: dict[str, Any] = {
        "click": _parse_coordinates(click, "--click", "X,Y"),
        "box": _parse_coordinates(box, "--box", "X0,Y0,X1,Y1"),
        "mask": None if mask_path is None else read_mask(mask_path),
    }
    frame_range = _parse_frame_range(frames, frame)
    with open_project_with_progress(
        project_directory,
        database,
        create=True,
        model_loader=context.obj,
        ray=ray,
        model=model,
        word_model=word_model,
        click_model=click_model,
    ) as project:
        with _add_video_with_rollback(project, video_path) as video:
            if not queue_only:
                project.load_tracker(tracker, quality)
            track = project.add_track(video, frame, category, boxes_only=boxes_only, **prompt)
        try:
            project.propagate(
                track, tracker=tracker, quality=quality, frames=frame_range, wait=not queue_only
            )
        except KeyboardInterrupt:
            coverage = format_coverage(get_timeline(project.context, track))
            print(f"Stopped with {coverage} saved. `annotator work` carries on.")
            raise
        outcome = "queued" if queue_only else format_coverage(get_timeline(project.context, track))
    print(f"{track.category} (object {track.id}) in {video.name}: {outcome}.")


def list_jobs(
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """List the tracking jobs that have work left, and the time they need."""
    with open_project(project_directory, database) as project:
        jobs = project.jobs()
        for job in jobs:
            tracks = map(project.context.get_track, job.track_ids)
            categories = ", ".join(track.category for track in tracks)
            video = project.context.get_video(job.video_id)
            print(
                f"Job {job.id}, {job.state}: {categories} in {video.name}, "
                f"{job.done} of {job.done + job.remaining} shapes, "
                + (job.error or _format_remaining_time([job]))
            )
    print(f"In all: {_format_remaining_time(jobs)}" if jobs else "No jobs.")


def run_jobs(
    context: typer.Context,
    model: options.ModelOption = DEFAULT_SAM_MODEL,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
    ray: options.RayOption = None,
) -> None:
    """Run the queued and failed jobs. If it is stopped, the next run carries on."""
    with open_project_with_progress(
        project_directory, database, model_loader=context.obj, ray=ray, model=model
    ) as project:
        queued_ids = {job.id for job in project.jobs()}
        project.run_queue()
        failed_ids = {job.id for job in project.jobs() if job.error}
    if failed_ids:
        raise AnnotatorError(
            f"{len(failed_ids)} of {len(queued_ids | failed_ids)} jobs failed. "
            "`annotator work` tries them again."
        )
    print("No jobs are left.")


def cancel_job(
    job_id: Annotated[
        int, typer.Argument(metavar="JOB", max=2**31 - 1, help="As listed by `jobs`.")
    ],
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Stop a job, keeping what it has tracked."""
    with open_project(project_directory, database) as project:
        project.cancel(project.context.get_job(job_id))
        print(f"Job {job_id} is {project.context.get_job(job_id).state}.")


@contextmanager
def _add_video_with_rollback(project: Project, path: Path) -> Iterator[Video]:
    """Yield the video at or named by `path`. On an error, remove it if this call added it."""
    existing_videos = {video.name: video for video in project.videos()}
    is_name = str(path) in existing_videos and not path.exists()
    video = existing_videos[str(path)] if is_name else project.add_video(path)
    try:
        yield video
    except AnnotatorError:
        is_new = all(existing.id != video.id for existing in existing_videos.values())
        if is_new and not project.tracks(video):
            project.remove_video(video)
        raise


def _parse_coordinates(text: str | None, option_name: str, metavar: str) -> list[float] | None:
    """Parse as many numbers as `metavar` has fields. Commas or spaces separate them."""
    if text is None:
        return None
    try:
        coordinates = [float(field) for field in text.strip("()[] ").replace(",", " ").split()]
    except ValueError:
        coordinates = []
    if len(coordinates) != len(metavar.split(",")):
        raise AnnotatorError(f"{option_name} takes {metavar}, not {text!r}.")
    return coordinates


def _parse_frame_range(text: str | None, start_frame: int) -> range | None:
    """Parse the inclusive range FIRST-LAST, which must contain `start_frame`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", text)):
        raise AnnotatorError(f"--frames takes FIRST-LAST, such as 100-250, not {text!r}.")
    frames = range(int(match[1]), int(match[2]) + 1)
    if start_frame not in frames:
        raise AnnotatorError(f"--frames {text} does not contain --frame {start_frame}.")
    return frames


def _format_remaining_time(jobs: Sequence[Job]) -> str:
    estimates = [job.seconds_left for job in jobs if job.seconds_left is not None]
    if len(estimates) < len(jobs):
        return "time not yet known"
    return f"{timedelta(seconds=round(sum(estimates)))} left"
