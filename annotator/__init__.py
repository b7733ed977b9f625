"""ClickTrack Annotator: click an object in a video, name it, and get its mask on every frame."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from annotator.editing.strokes import Stroke
    from annotator.project import Project
    from annotator.storage.errors import AnnotatorError
    from annotator.storage.records import AttributeSpec, Category, Job, Shape, Track, Video

__all__ = [
    "AnnotatorError",
    "AttributeSpec",
    "Category",
    "Job",
    "Project",
    "Shape",
    "Stroke",
    "Track",
    "Video",
]

_DEFINING_MODULES = {
    "AnnotatorError": "annotator.storage.errors",
    "AttributeSpec": "annotator.storage.records",
    "Category": "annotator.storage.records",
    "Job": "annotator.storage.records",
    "Project": "annotator.project",
    "Shape": "annotator.storage.records",
    "Stroke": "annotator.editing.strokes",
    "Track": "annotator.storage.records",
    "Video": "annotator.storage.records",
}

# Git without symlink support, as on Windows, checks out `models` and `storage` as text files. Their
# targets are in the checkout's root.
if Path(__file__).with_name("storage").is_file():
    __path__.append(str(Path(__file__).parents[1]))


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `annotator.models` works without the database and video libraries.
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_DEFINING_MODULES[name]), name)
