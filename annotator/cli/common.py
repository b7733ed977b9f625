"""Project access and text formatting that several commands share."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from annotator.cli.terminal import show_progress
from annotator.storage.errors import AnnotatorError

if TYPE_CHECKING:
    from annotator.inference.registry import ModelLoader
    from annotator.project import Project
    from annotator.storage.records import Video
    from annotator.tracking.timeline import Span


class ModelOptions(TypedDict, total=False):
    """The keyword arguments of `Project.open` that select the models and where they run."""

    ray: str | None
    model: str
    word_model: str
    click_model: str


def open_project(directory: Path, database: str | None, *, create: bool = False) -> Project:
    """Open a project for a command that reports no progress."""
    from annotator.project import Project

    return Project.open(directory, database=database, create=create)


@contextmanager
def open_project_with_progress(
    directory: Path,
    database: str | None,
    *,
    create: bool = False,
    model_loader: ModelLoader | None = None,
    **model_options: Unpack[ModelOptions],
) -> Iterator[Project]:
    """Open a project that reports its progress on standard error.

    `model_loader`, if given, replaces the models that `model_options` select.
    """
    from annotator.inference.engine import LocalEngine
    from annotator.project import Project

    with (
        show_progress() as progress,
        Project.open(
            directory,
            database=database,
            create=create,
            progress=progress,
            start_engine=lambda config, report: LocalEngine(model_loader or config, report),
            **model_options,
        ) as project,
    ):
        yield project


def find_video_by_name(project: Project, name: str) -> Video:
    """Return the project's video called `name`, or raise `AnnotatorError`."""
    for video in project.videos():
        if video.name == name:
            return video
    raise AnnotatorError(f"There is no video named {name!r}. `annotator list` shows the names.")


def format_coverage(timeline: Iterable[Span]) -> str:
    """Describe how many frames of a track are labelled, as in "5 of 60 frames (absent on 2)"."""
    from annotator.tracking.timeline import ABSENT_STATUSES, FrameStatus

    frame_counts: Counter[FrameStatus] = Counter()
    for span in timeline:
        frame_counts[span.status] += span.stop - span.start
    labelled_count = frame_counts.total() - frame_counts[FrameStatus.UNTRACKED]
    absent_count = sum(frame_counts[status] for status in ABSENT_STATUSES)
    coverage = f"{labelled_count} of {frame_counts.total()} frames"
    counts = {"absent": absent_count, "lost": frame_counts[FrameStatus.LOST]}
    details = ", ".join(f"{state} on {count}" for state, count in counts.items() if count)
    return f"{coverage} ({details})" if details else coverage
