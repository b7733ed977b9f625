"""`annotator add`, `list`, `remove`, `relink` and `rendering`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli import options
from annotator.cli.common import (
    find_video_by_name,
    format_coverage,
    open_project,
    open_project_with_progress,
)
from annotator.cli.terminal import report_error
from annotator.storage.errors import AnnotatorError

if TYPE_CHECKING:
    from annotator.storage.records import Video


def add_videos(
    video_paths: Annotated[
        list[Path], typer.Argument(metavar="VIDEO...", help="Files, or folders of frames.")
    ],
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Add videos to a project. They stay where they are."""
    has_failed = False
    with open_project_with_progress(project_directory, database, create=True) as project:
        for path in video_paths:
            try:
                print(_format_video(project.add_video(path)))
            except AnnotatorError as error:
                report_error(error)
                has_failed = True
    raise typer.Exit(has_failed)


def list_videos(
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """List a project's videos and their objects."""
    from annotator.review.labels import iter_timelines

    with open_project(project_directory, database) as project:
        for video in project.videos():
            print(_format_video(video))
            if problem := project.video_problem(video):
                print(f"  {problem} `annotator relink` finds a video that has moved.")
            for track, timeline in iter_timelines(project.context, video):
                print(f"  {track.category} (object {track.id}): {format_coverage(timeline)}")


def remove_video(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As shown by `list`.")],
    skip_confirmation: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Remove a video and its labels for good. A file that was added by path stays."""
    with open_project(project_directory, database) as project:
        video = find_video_by_name(project, name)
        if not skip_confirmation:
            track_count = len(project.tracks(video))
            typer.confirm(
                f"Remove {name} and its objects ({track_count}), with no undo?", abort=True
            )
        project.remove_video(video)


def relink_videos(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="The video's new place, or a folder to search.")
    ],
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Find videos that have moved. They are recognised by their content."""
    from annotator.storage.formats.types import format_list

    with open_project_with_progress(project_directory, database) as project:
        relinked_videos = project.find_moved(path)
        for video in relinked_videos:
            print(f"{video.name}: now at {video.source.path}")
        missing_names = [video.name for video in project.videos() if project.video_problem(video)]
    if not missing_names:
        print("Every video is in its place.")
    elif relinked_videos:
        print(f"Still missing or changed: {format_list(missing_names)}.")
    else:
        names = format_list(missing_names, "or")
        raise AnnotatorError(f"{path} does not hold {names} as it was added.")


def configure_rendering(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As shown by `list`.")],
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The sample values to show as black and as white."),
    ] = None,
    is_automatic: Annotated[
        bool, typer.Option("--auto", help="Choose the window and colours as for a new video.")
    ] = False,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Show or set the intensity window of a high bit depth video."""
    from annotator.storage.video.factory import lacks_color_management

    if window and is_automatic:
        raise AnnotatorError("Give only one of --window and --auto.")
    with open_project(project_directory, database) as project:
        video = find_video_by_name(project, name)
        if window:
            video = project.set_intensity_window(video, *window)
        elif is_automatic:
            video = project.reset_rendering(video)
    if video.intensity_window:
        low, high = video.intensity_window
        print(f"{video.name}: intensity window {low:.10g} to {high:.10g}")
    elif lacks_color_management(video.source):
        print(f"{video.name}: no colour management, which it needs. --auto turns it on.")
    else:
        print(f"{video.name}: no intensity window")


def _format_video(video: Video) -> str:
    return f"{video.name}: {video.frame_count} frames of {video.width}x{video.height}"
