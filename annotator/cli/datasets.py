"""`annotator export`, `import` and `masks`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli import options
from annotator.cli.common import find_video_by_name, open_project_with_progress
from annotator.models.weights.hub import DEFAULT_SAM_MODEL
from annotator.storage.errors import AnnotatorError

if TYPE_CHECKING:
    from annotator.project import Project
    from annotator.storage.records import Video

_IMPORT_AND_EXPORT_FORMATS = "coco, lasot, got10k, mot, davis, youtube-vis, yolo, yolo-seg, cvat"


def export_dataset(
    format_name: Annotated[
        str,
        typer.Argument(
            metavar="FORMAT", help=f"{_IMPORT_AND_EXPORT_FORMATS}, csv, mp4 or archive."
        ),
    ],
    output_directory: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    video_names: Annotated[
        list[str] | None,
        typer.Option("--video", metavar="NAME", help="Only this video. Repeat for more."),
    ] = None,
    categories: Annotated[
        list[str] | None,
        typer.Option("--category", metavar="NAME", help="Only this category. Repeat for more."),
    ] = None,
    others_as_background: Annotated[
        bool,
        typer.Option("--others-as-background", help="Keep frames that show other categories."),
    ] = False,
    step: Annotated[int, typer.Option(metavar="N", help="Every Nth frame, from frame 0.")] = 1,
    accepted_only: Annotated[
        bool, typer.Option("--accepted-only", help="Only keyframes and accepted shapes.")
    ] = False,
    complete_only: Annotated[
        bool, typer.Option("--complete-only", help="Only frames that are marked complete.")
    ] = False,
    include_images: Annotated[
        bool,
        typer.Option("--pictures/--no-pictures", help="Write the frames too, or labels alone."),
    ] = True,
    polygons: Annotated[bool, typer.Option("--polygons", help="For COCO, instead of RLE.")] = False,
    split: Annotated[
        str, typer.Option(metavar="80,10,10", help="Shares of train, validation and test.")
    ] = "",
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--group",
            metavar="GROUP=VIDEO",
            help="Keep a group's videos in one split. VIDEO can hold * and ?. Repeat for more.",
        ),
    ] = None,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Write the project's labels and frames as a dataset."""
    from annotator.storage.formats.types import parse_groups, parse_split

    with open_project_with_progress(project_directory, database) as project:
        videos = [find_video_by_name(project, name) for name in video_names or ()]
        summary = project.export(
            format_name,
            output_directory,
            videos=videos or None,
            categories=categories or None,
            others_as_background=others_as_background,
            step=step,
            accepted_only=accepted_only,
            complete_only=complete_only,
            pictures=include_images,
            polygons=polygons,
            split=parse_split(split),
            groups=parse_groups(groups or []),
        )
    print(summary.text)


def import_dataset(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[FORMAT] PATH",
            help="A folder, a file of labels or a ZIP file. "
            f"FORMAT is {_IMPORT_AND_EXPORT_FORMATS} or archive, and is recognised if left out.",
        ),
    ],
    video_name_or_path: Annotated[
        str | None,
        typer.Option(
            "--video",
            metavar="NAME|PATH",
            help="The video that the labels are of: one in the project, or a file to add.",
        ),
    ] = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="For objects that the dataset does not name.")
    ] = None,
    first_frame: Annotated[
        int | None,
        typer.Option(metavar="N", help="The number that the dataset gives to the first frame."),
    ] = None,
    predictions: Annotated[
        bool | None,
        typer.Option(
            "--predictions/--no-predictions",
            help="A model's output, to be reviewed. By default, labels with scores are.",
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Add objects even if the project has them already.")
    ] = False,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Add a dataset's labels to the project, with its pictures if the video is new."""
    if len(arguments) > 2:
        raise AnnotatorError("Give one PATH, with or without a FORMAT before it.")
    dataset_path = arguments[-1]
    format_name = arguments[0] if len(arguments) == 2 and arguments[0] != "auto" else None
    if not Path(dataset_path).expanduser().exists():  # checked before a project is created for it
        raise AnnotatorError(f"There is no file or directory {dataset_path}.")
    with open_project_with_progress(project_directory, database, create=True) as project:
        existing_ids = {video.id for video in project.videos()}
        video = _find_or_add_video(project, video_name_or_path) if video_name_or_path else None
        try:
            summary = project.import_labels(
                dataset_path,
                format_name,
                video=video,
                category=category,
                first_frame=first_frame,
                predictions=predictions,
                again=again,
            )
        except BaseException:
            if video and video.id not in existing_ids:
                project.remove_video(video)
            raise
    print(summary.text)


def convert_boxes_to_masks(
    context: typer.Context,
    video_name: Annotated[str, typer.Argument(metavar="VIDEO", help="As shown by `list`.")],
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only these objects.")
    ] = None,
    model: options.ModelOption = DEFAULT_SAM_MODEL,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Turn a video's tracks of boxes into tracks of masks."""
    from annotator.storage.formats.types import format_count

    with open_project_with_progress(
        project_directory, database, model_loader=context.obj, model=model
    ) as project:
        box_tracks = [
            track
            for track in project.tracks(find_video_by_name(project, video_name))
            if not track.has_masks
            and (not category or category.casefold() == track.category.casefold())
        ]
        if not box_tracks:
            raise AnnotatorError(f"{video_name} has no {category or 'object'} with boxes alone.")
        project.boxes_to_masks(box_tracks)
    print(f"Turned the boxes of {format_count(len(box_tracks), 'object')} into masks.")


def _find_or_add_video(project: Project, name_or_path: str) -> Video:
    """Return the video of that name, or else add the file at that path."""
    is_known_name = any(video.name == name_or_path for video in project.videos())
    if not is_known_name and Path(name_or_path).exists():
        return project.add_video(name_or_path)
    return find_video_by_name(project, name_or_path)
