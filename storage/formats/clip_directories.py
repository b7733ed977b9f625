"""The simplest evaluation layout: a directory per clip, with its video file and its labels."""

from functools import partial
from pathlib import Path

from ..errors import AnnotatorError
from .common.parsers import read_boxes
from .label_images import list_label_images
from .types import BoxClip, ClipLayout, MaskClip, find_directories_containing


def _find_clips(root: Path, label_name: str) -> list[Path]:
    directories = find_directories_containing(root, "video.*", "*/video.*")
    # One labelled directory identifies the layout; reading the others then reports what is missing.
    has_labels = any((directory / label_name).exists() for directory in directories)
    return directories if has_labels else []


def _get_video_file(directory: Path) -> Path:
    path, *duplicates = sorted(directory.glob("video.*"))
    if duplicates:
        raise AnnotatorError(
            f"{directory} holds both {path.name} and {duplicates[0].name}. Keep one."
        )
    return path


def _read_mask_clip(directory: Path) -> MaskClip:
    label_path = directory / "masks"
    video_path = _get_video_file(directory)
    return MaskClip(directory.name, video_path, label_path, list_label_images(label_path))


def _read_box_clip(directory: Path) -> BoxClip:
    label_path = directory / "groundtruth.txt"
    return BoxClip(directory.name, _get_video_file(directory), label_path, read_boxes(label_path))


MASK_DIRECTORY_LAYOUT = ClipLayout(
    "directories that hold video.mp4 and masks/",
    partial(_find_clips, label_name="masks"),
    _read_mask_clip,
)
BOX_DIRECTORY_LAYOUT = ClipLayout(
    "directories that hold video.mp4 and groundtruth.txt",
    partial(_find_clips, label_name="groundtruth.txt"),
    _read_box_clip,
)
