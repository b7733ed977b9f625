"""Reads LaSOT, GOT-10k, COCO and video datasets into one sequence for each object."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from annotator.models.mcitrack.crops import Rectangle
from annotator.models.types import Image, Progress
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_box_clips
from annotator.storage.formats.coco import (
    find_training_labels,
    load_labelled_pixels,
    read_labelled_images,
)
from annotator.storage.formats.types import BoxClip
from annotator.storage.video import encode_jpeg, open_reader, probe
from annotator.storage.video.source import list_source_files

MIN_FRAME_COUNT = 20
MIN_VISIBLE_FRAME_COUNT = 15
_JPEG_QUALITY = 95

# A video id and a track id, or the index of an annotation that has no track.
type _TrackKey = tuple[str | None, str | None] | int


@dataclass(frozen=True, slots=True, kw_only=True)
class ObjectSequence:
    """The N frames that show one object, in order, as arrays compact enough to hold millions.

    An object in a still image has one frame.
    """

    directory: Path
    file_names: NDArray[np.str_]  # (N,), relative to `directory`
    frame_indices: NDArray[np.int64]  # (N,)
    boxes: NDArray[np.float64]  # (N, 4) as x, y, width, height
    image_size: tuple[int, int] | None = None  # width and height, if the labels give them

    def read_frame(self, index: int) -> tuple[Image, Rectangle]:
        """Return the image and the box in row `index`."""
        path, box = self.directory / self.file_names[index], Rectangle(*self.boxes[index].tolist())
        if self.image_size:
            return load_labelled_pixels(path, self.image_size), box
        try:
            image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
        except OSError, cv2.error:
            image = None
        if image is None:
            raise AnnotatorError(f"Cannot read {path}: it is missing, damaged or not an image.")
        return np.asarray(image), box


class _FrameBox(NamedTuple):
    """One COCO annotation, in a form that sorts by frame."""

    frame_index: int
    file_name: str
    box: tuple[float, float, float, float]
    image_size: tuple[int, int]


def read_dataset(path: Path, temporary_directory: Path, progress: Progress) -> list[ObjectSequence]:
    """Read a dataset in any supported layout.

    Video files are decoded to JPEG files in `temporary_directory`, for random access.
    """
    progress(f"Reading {path}", None)
    if labels_path := find_training_labels(path):
        return _read_coco_sequences(labels_path)
    clips = [
        clip
        for clip in read_box_clips(path, training=True)
        if _is_long_enough(clip.frame_count, sum(map(bool, clip.boxes)))
    ]
    if not clips:
        raise AnnotatorError(
            f"No clip in {path} has {MIN_FRAME_COUNT} frames, with its object on "
            f"{MIN_VISIBLE_FRAME_COUNT}."
        )
    return [
        _make_clip_sequence(clip, _list_frame_files(clip, temporary_directory, progress))
        for clip in clips
    ]


def _is_long_enough(frame_count: int, visible_frame_count: int) -> bool:
    return frame_count >= MIN_FRAME_COUNT and visible_frame_count >= MIN_VISIBLE_FRAME_COUNT


def _read_coco_sequences(labels_path: Path) -> list[ObjectSequence]:
    """Return a sequence for each long track, and a still for every other annotation."""
    images = read_labelled_images(labels_path, load_masks=False)
    directory = Path(os.path.commonpath({image.path.parent for image in images}))
    annotations: list[tuple[int, _TrackKey, _FrameBox]] = []
    for image in images:
        file_name, image_size = str(image.path.relative_to(directory)), (image.width, image.height)
        for target in image.objects:
            is_tracked = target.track_id is not None and image.frame_index is not None
            track_key: _TrackKey = (
                (image.video_id, target.track_id) if is_tracked else target.annotation_index
            )
            frame_box = _FrameBox(image.frame_index or 0, file_name, target.bbox, image_size)
            annotations.append((target.annotation_index, track_key, frame_box))
    # Samples are drawn by sequence index, so resuming a run depends on this order.
    tracks: dict[_TrackKey, list[_FrameBox]] = defaultdict(list)
    for _, track_key, frame_box in sorted(annotations):
        tracks[track_key].append(frame_box)
    sequences = []
    for track in map(sorted, tracks.values()):
        if _is_long_enough(track[-1].frame_index - track[0].frame_index + 1, len(track)):
            sequences.append(_make_coco_sequence(directory, track))
        else:
            sequences += [_make_coco_sequence(directory, [frame_box]) for frame_box in track]
    return sequences


def _make_coco_sequence(directory: Path, track: Sequence[_FrameBox]) -> ObjectSequence:
    return ObjectSequence(
        directory=directory,
        file_names=np.array([frame_box.file_name for frame_box in track]),
        frame_indices=np.array([frame_box.frame_index for frame_box in track]),
        boxes=np.array([frame_box.box for frame_box in track]),
        image_size=track[0].image_size,
    )


def _list_frame_files(clip: BoxClip, temporary_directory: Path, progress: Progress) -> list[Path]:
    if clip.video_path.is_dir():
        return list_source_files(clip.video_path)
    directory = Path(mkdtemp(dir=temporary_directory))
    source = probe(clip.video_path, directory / "index", progress)
    with closing(open_reader(source)) as reader:
        for frame_index, image in enumerate(reader.frames(range(source.frame_count))):
            progress(f"Unpacking {clip.name}", frame_index / source.frame_count)
            (directory / f"{frame_index}.jpg").write_bytes(encode_jpeg(image, _JPEG_QUALITY))
    return list_source_files(directory)


def _make_clip_sequence(clip: BoxClip, frame_files: Sequence[Path]) -> ObjectSequence:
    if len(frame_files) != clip.frame_count:
        raise AnnotatorError(
            f"{clip.label_path} labels {clip.frame_count} frames, but {clip.video_path} has "
            f"{len(frame_files)}."
        )
    boxes = {index: Rectangle.from_corners(box) for index, box in enumerate(clip.boxes) if box}
    return ObjectSequence(
        directory=frame_files[0].parent,
        file_names=np.array([frame_files[index].name for index in boxes]),
        frame_indices=np.array(list(boxes)),
        boxes=np.array(list(boxes.values())),
    )
