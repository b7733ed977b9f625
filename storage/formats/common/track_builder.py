"""Turns the shapes that a dataset reader parses into validated tracks.

A reader describes each sequence in a `SequenceInfo`, gets a `TrackBuilder` for it from
`MatchSequences`, and adds shapes to that. `build_tracks` then completes the tracks.

A frame *number* is the dataset's, and a frame *index* is the video's.
"""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol, TypedDict, Unpack

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ...ignore_flags import is_ignored
from ...limits import (
    MAX_MASK_BYTES,
    MAX_SHAPE_ATTRIBUTE_LENGTH,
    MAX_SHAPES,
    check_attributes,
    check_limit,
)
from ...masks import Box, Rle, Size, box_iou
from ...records import (
    Attributes,
    AttributeValue,
    Boundary,
    IdScheme,
    Origin,
    Shape,
    Video,
    Visibility,
)
from ...video.rendering import Rendering
from ...video.source import Progress
from ..categories import CategoryEntry, make_class_entries
from ..types import ImportOptions, format_count, format_list
from .image_names import parse_image_names
from .parsers import SourceLocation, parse_float, quote_value
from .thumbnails import CutDetector
from .unreviewed import UnreviewedFrames

# Converts a frame number to a frame index, or to None if its labels are left out. It raises
# ValueError if the number shows that the labels do not fit the video.
type FrameMapping = Callable[[int], int | None]

IMPORT_TOO_LARGE_MESSAGE = (
    f"the labels are past the limit of {MAX_SHAPES:,} shapes or {MAX_MASK_BYTES / 2**30:g} GiB of "
    "masks in one import. Import them in parts"
)
MIN_LINK_IOU = 0.3  # for a shape without an id to continue a track of the previous frame
NO_ATTRIBUTES: Attributes = MappingProxyType({})

_MAX_EXAMPLES = 3  # of one warning
_MAX_EXAMPLE_LENGTH = 200  # characters
_MIN_DUPLICATE_IOU = 0.5  # of two shapes that two copies of one image give to one object
_MAX_LINK_PAIRS = 1_000_000  # of shapes compared between two frames
# Real boxes extend past the frame's edge, and a few lie just outside it. Beyond these multiples of
# the frame's longer side, the labels are probably for another resolution.
_MAX_BOX_DISTANCE = 0.1
_MAX_BOX_SIDE = 10
_SHAPES_PER_PROGRESS_REPORT = 16  # small, because the server yields to requests at each report
_SURROGATE = re.compile("[\ud800-\udfff]")  # valid in a JSON escape, but not encodable as UTF-8
_ORIGINS = {origin.value: origin for origin in Origin}
_VISIBILITIES = {visibility.value: visibility for visibility in Visibility}


class ShapeMetadata(TypedDict, total=False):
    """The optional fields of a shape, which only some formats store."""

    visibility: Visibility
    origin: Origin
    confidence: float
    accepted: bool
    disputed: bool
    absence_source: Origin | None
    boundary: Boundary | None
    attributes: Attributes
    is_predicted: bool  # the file shows that it is a model's output


@dataclass(eq=False, slots=True)
class SequenceInfo:
    """A video, or a part of one, as a dataset describes it.

    Attributes:
        name: The sequence's name in the dataset.
        location: Where the dataset describes it.
        size: Width and height of its frames, if stated.
        frame_count: Length of the whole video, if stated.
        frame_count_location: Where `frame_count` is stated, if not at `location`.
        min_frame_count: A lower bound on the video's length, if only a part is described.
        fingerprint: The video's fingerprint, if the dataset records it.
        fps: The video's frame rate, if stated.
        image_paths: The dataset's own image of each frame, by frame number.
        video_file: The dataset's own copy of the video.
        rendering: The rendering of `video_file`, if the dataset records it.
        may_be_resized: Whether the labels may be for a scaled copy of the video.
        file_stems: If frame numbers come from file names, those names by frame number. Otherwise
            it is empty, and frame numbers start at 0.
        first_number: The number in the file name of frame 0, or None if the format leaves it open.
        is_numbered: False if the file names contain no numbers and are only enumerated from 0.
        frame_numbers: The frame numbers that no other sequence of the same video can have.
        is_named_after_file: Whether `name` is stated as the name of the video's file.
        is_sorted_as_text: Whether frame numbers enumerate images whose names sort differently as
            text and as numbers, or may do so if there are no `image_paths`.
        is_single_object: Whether it holds one object, and other sequences may hold the others.
        is_copy: Whether its images repeat the frame numbers of another sequence.
    """

    name: str
    location: SourceLocation
    size: Size | None = None
    frame_count: int | None = None
    _: KW_ONLY
    frame_count_location: SourceLocation | None = None
    min_frame_count: int = 0
    fingerprint: str | None = None
    fps: float | None = None
    image_paths: Mapping[int, Path] = field(default_factory=dict)
    video_file: Path | None = None
    rendering: Rendering | None = None
    may_be_resized: bool = False
    file_stems: Mapping[int, str] = field(default_factory=dict)
    first_number: int | None = 0
    is_numbered: bool = True
    frame_numbers: range = range(0)
    is_named_after_file: bool = False
    is_sorted_as_text: bool = False
    is_single_object: bool = False
    is_copy: bool = False


@dataclass(eq=False, slots=True)
class ParsedTrack:
    """A track that has been read but not yet stored."""

    category: str | None  # None if the dataset gives none
    location: SourceLocation
    _: KW_ONLY
    description: str = ""
    exported_id: str | None = None  # the track's id in this product's export
    is_predicted: bool = False  # it has predictions, so a frame without a shape is unknown
    attributes: Attributes = field(default_factory=dict)
    shapes: dict[int, Shape] = field(default_factory=dict)  # by frame index; `track_id` is 0
    # The number of frames that a shape without a box stands for, by its frame index, if not 1.
    run_lengths: dict[int, int] = field(default_factory=dict)

    def map_attributes(self, update_attributes: Callable[[Attributes], Attributes]) -> None:
        """Apply `update_attributes` to the attributes of the track and of each shape."""
        self.attributes = update_attributes(self.attributes)
        for index, shape in self.shapes.items():
            if (
                shape.attributes
                and (values := update_attributes(shape.attributes)) != shape.attributes
            ):
                self.shapes[index] = replace(shape, attributes=values)


@dataclass(slots=True)
class ImportStats:
    """Options, counters, warnings and categories of one import, across all its videos."""

    progress: Progress
    options: ImportOptions
    _: KW_ONLY
    has_predictions: bool = False  # so a frame without shapes is not known to be background
    is_first_frame_used: bool = False
    shape_count: int = 0
    mask_bytes: int = 0
    attribute_length: int = 0  # characters
    warnings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by (template, noun)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set of sentences
    category_lists: list[Sequence[CategoryEntry]] = field(default_factory=list)
    unnamed_classes: dict[str, CategoryEntry] = field(default_factory=dict)  # by placeholder name
    _counted_examples: set[tuple[str, str]] = field(default_factory=set)

    def add_warning(
        self, template: str, noun: str, *, count: int = 1, example: str | None = None
    ) -> None:
        """Count a warning. In the summary, the count and `noun` replace `{}` in `template`."""
        self.warnings[template, noun] += count
        examples = self.examples.setdefault((template, noun), [])
        if example and len(examples) < _MAX_EXAMPLES:
            examples.append(example[:_MAX_EXAMPLE_LENGTH].encode(errors="replace").decode())

    def add_warning_once(self, template: str, noun: str, example: str) -> None:
        """Count a warning about `example`, unless it has been counted before."""
        if (template, example) not in self._counted_examples:
            self._counted_examples.add((template, example))
            self.add_warning(template, noun, example=example)

    def add_note(self, sentence: str) -> None:
        """Add a sentence to the summary, once."""
        self.notes[sentence] = None

    def format_warnings(self) -> list[str]:
        """Return the summary's sentences on what was left out or guessed."""
        sentences = []
        for (template, noun), count in self.warnings.items():
            sentence = template.format(format_count(count, noun))
            if examples := self.examples.get((template, noun)):
                others = [format_count(count - len(examples), "other")] * (count > len(examples))
                sentence = f"{sentence.removesuffix('.')}: {format_list([*examples, *others])}."
            sentences.append(sentence)
        return [*sentences, *self.notes]

    def use_first_frame(self) -> int | None:
        """Return the option `first_frame`, and record that it has applied."""
        self.is_first_frame_used = True
        return self.options.first_frame

    def declare_categories(self, entries: Sequence[CategoryEntry]) -> None:
        """Record the categories that one file lists, whether or not it uses them."""
        if [entries] != self.category_lists[-1:]:  # each sequence of a dataset may repeat the list
            self.category_lists.append(entries)

    def declare_classes(self, names: Mapping[int, str], scheme: IdScheme) -> None:
        """Record a list of class names by id."""
        self.declare_categories(make_class_entries(names, scheme))

    def register_unnamed_class(self, class_id: int, scheme: IdScheme) -> str:
        """Record and return the placeholder name of a class that has only an id."""
        if (name := f"class {class_id}") not in self.unnamed_classes:
            self.unnamed_classes[name] = CategoryEntry(name, dataset_ids={scheme: class_id})
        return name

    def check_capacity(self, new_shape_count: int) -> None:
        """Raise ValueError if `new_shape_count` more shapes would exceed the import's limits."""
        if self.shape_count + new_shape_count > MAX_SHAPES or self.mask_bytes > MAX_MASK_BYTES:
            raise ValueError(IMPORT_TOO_LARGE_MESSAGE)

    def record_shape(self, shape: Shape) -> Shape:
        """Count `shape` against the limits, report progress, and return it."""
        self.mask_bytes += len(shape.rle.counts) if shape.rle else 0
        self.check_capacity(1)
        if shape.attributes:
            self.attribute_length += check_attributes(shape.attributes)
            unit = "characters of attributes"
            check_limit(self.attribute_length, MAX_SHAPE_ATTRIBUTE_LENGTH, "One import", unit)
        self.shape_count += 1
        if self.shape_count % _SHAPES_PER_PROGRESS_REPORT == 0:
            self.progress("Reading labels", None)
        return shape


@dataclass(eq=False, slots=True)
class TrackBuilder:
    """Collects and validates the shapes of one video.

    Attributes:
        video: The video that the labels belong to.
        stats: The import's shared counters.
        tracks: The tracks that have an id, by (id, category).
        unlinked_tracks: One track for each shape without an id, until `build_tracks` links them.
        covered_frames: Indices of the frames on which a track without a shape is absent.
        complete_ranges: The frame ranges to mark complete.
        may_have_cuts: Whether consecutive frames may be unrelated photos.
        image_sources: The sequences whose images show this video's frames.
        boxes_by_frame: The (sequence, category, box) of each shape, if `image_sources` has several.
        source: The sequence that this copy of the builder reads.
        to_frame_index: The frame numbering of `source`.
        label_size: The size of the images of `source`, if its labels must be scaled.
        unreviewed_frames: The frame numbers on which this product exported unreviewed shapes.
    """

    video: Video
    stats: ImportStats
    _: KW_ONLY
    tracks: dict[Hashable, ParsedTrack] = field(default_factory=dict)
    unlinked_tracks: list[ParsedTrack] = field(default_factory=list)
    covered_frames: set[int] = field(default_factory=set)
    complete_ranges: list[range] = field(default_factory=list)
    may_have_cuts: bool = False
    image_sources: set[SequenceInfo] = field(default_factory=set)
    boxes_by_frame: dict[int, list[tuple[object, str | None, Box]]] = field(default_factory=dict)
    source: SequenceInfo | None = None
    to_frame_index: FrameMapping = int
    label_size: Size | None = None
    unreviewed_frames: UnreviewedFrames | None = None

    @property
    def size(self) -> Size:
        """The width and height of the pixel grid in which shapes are added."""
        return self.label_size or (self.video.width, self.video.height)

    def get_or_create_track(
        self, key: Hashable | None, category: str | None, location: SourceLocation
    ) -> ParsedTrack:
        """Return the track with this `key` and `category`. A `key` of None always creates one."""
        if key is None:
            self.unlinked_tracks.append(ParsedTrack(category, location))
            return self.unlinked_tracks[-1]
        if (key, category) not in self.tracks:
            self.tracks[key, category] = ParsedTrack(category, location)
        return self.tracks[key, category]

    def mark_covered(self, frame_numbers: Iterable[int]) -> None:
        """Record that the dataset labels every visible object on these frames."""
        indices = map(self.to_frame_index, frame_numbers)
        self.covered_frames.update(index for index in indices if index is not None)

    def add_warning(self, template: str, noun: str) -> None:
        """Count a warning. In the summary, the count and `noun` replace `{}` in `template`."""
        self.stats.add_warning(template, noun)

    def add_shape(
        self,
        track: ParsedTrack,
        frame_number: int,
        geometry: Box | Rle | None,
        **metadata: Unpack[ShapeMetadata],
    ) -> None:
        """Add a shape to `track`, or raise ValueError. A `geometry` of None means absent."""
        if (frame_index := self.to_frame_index(frame_number)) is None:
            if geometry:
                self.add_warning("Left out {} on frames without an image in the video.", "shape")
            return
        rle, box = (geometry, geometry.box) if isinstance(geometry, Rle) else (None, geometry)
        if box and not rle and not self._is_in_view(box):
            self.add_warning("Read {} outside the frame or without area as absent.", "shape")
            box = None
        if box and self.label_size:
            box, rle = self._scale_to_video(box, rle)
        if box and self._is_duplicate(track, frame_index, box):
            self.add_warning("Left out {} that another copy of the same image has too.", "shape")
            return
        if frame_index in track.shapes:
            if box is None and len(self.image_sources) > 1:
                return
            raise ValueError("this object has a shape on this frame already")
        if self._is_predicted(track, frame_number, metadata):
            # This product's export has unreviewed shapes too, but omits the unknown frames.
            track.is_predicted |= self.stats.has_predictions
            metadata["origin"], metadata["accepted"] = Origin.MODEL, False
            if box is None and self.stats.has_predictions:  # a gap in predictions is unknown
                return
        visibility = metadata.get("visibility", Visibility.VISIBLE)
        if visibility.is_absent != (box is None):
            visibility = Visibility.VISIBLE if box else Visibility.OUT_OF_VIEW
        origin = metadata.get("origin") or infer_origin(track, frame_index, visibility)
        absence_source = metadata.get("absence_source")
        if not (box or absence_source or origin is Origin.MODEL):
            previous_shape = track.shapes.get(frame_index - 1)
            if origin is Origin.INTERPOLATED and (not previous_shape or previous_shape.box):
                origin = Origin.IMPORTED  # an absence begins with a keyframe
            absence_source = Origin.IMPORTED
        shape = Shape(
            track_id=0,
            frame=frame_index,
            box=box,
            rle=rle,
            visibility=visibility,
            origin=origin,
            confidence=metadata.get("confidence", 1.0),
            accepted=metadata.get("accepted", False),
            attributes=metadata.get("attributes") or NO_ATTRIBUTES,
            disputed=metadata.get("disputed", False),
            absence_source=absence_source,
            boundary=metadata.get("boundary"),
        )
        track.shapes[frame_index] = self.stats.record_shape(shape)

    def _is_predicted(self, track: ParsedTrack, frame_number: int, metadata: ShapeMetadata) -> bool:
        if self.stats.options.predictions is False:
            return False
        if self.stats.options.predictions or metadata.get("is_predicted"):
            self.stats.has_predictions = True
            return True
        unreviewed = self.unreviewed_frames
        return unreviewed is not None and unreviewed.contains_frame(track.exported_id, frame_number)

    def _is_duplicate(self, track: ParsedTrack, frame_index: int, box: Box) -> bool:
        """Return whether another sequence has this object on the same image, or else record it."""
        if len(self.image_sources) < 2 or self.source not in self.image_sources:
            return False
        boxes = self.boxes_by_frame.setdefault(frame_index, [])
        for source, category, other_box in boxes:
            is_comparable = source is not self.source and category == track.category
            if is_comparable and box_iou(box, other_box) >= _MIN_DUPLICATE_IOU:
                return True
        boxes.append((self.source, track.category, box))
        return False

    def _scale_to_video(self, box: Box, rle: Rle | None) -> tuple[Box, Rle | None]:
        width, height = self.video.width, self.video.height
        if rle:
            pixels = rle.decode().view(np.uint8)
            mask = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0
            if mask.any():
                return (rle := Rle.encode(mask)).box, rle
        x_scale, y_scale = width / self.size[0], height / self.size[1]
        return (box[0] * x_scale, box[1] * y_scale, box[2] * x_scale, box[3] * y_scale), None

    def _is_in_view(self, box: Box) -> bool:
        """Return whether `box` covers part of the frame. Raise ValueError if it is implausible."""
        (x0, y0, x1, y1), (width, height) = box, self.size
        if x1 < x0 or y1 < y0:
            raise ValueError(f"the box has a negative width or height, {x1 - x0:g}x{y1 - y0:g}")
        distance, frame_side = max(x0 - width, -x1, y0 - height, -y1), max(self.size)
        if not (
            distance < _MAX_BOX_DISTANCE * frame_side
            and max(x1 - x0, y1 - y0) < _MAX_BOX_SIDE * frame_side
        ):
            raise ValueError(
                f"the box lies far outside {self.video.name}, which is {width}x{height}. "
                "Are the labels for a video of another size?"
            )
        return distance < 0 and x0 < x1 and y0 < y1


class MatchSequences(Protocol):
    """Gives a reader the builders of its sequences."""

    stats: ImportStats

    def __call__(self, sequences: Sequence[SequenceInfo], /) -> Mapping[SequenceInfo, TrackBuilder]:
        """Match all sequences of an import at once. The result omits those that are left out."""


def build_tracks(builder: TrackBuilder) -> list[ParsedTrack]:
    """Return the final tracks: each has only masks or only boxes, and its implied absences."""
    covered_frames = sorted(builder.covered_frames)
    tracks = [
        part for track in builder.tracks.values() for part in _split_by_geometry(track, builder)
    ]
    tracks += _link_by_overlap(builder, covered_frames)
    if builder.stats.options.predictions:
        builder.complete_ranges.clear()
        return tracks
    covered_ranges = _group_consecutive(covered_frames)
    for track in (track for track in tracks if not track.is_predicted):
        # One absent frame on each side is enough. Marking every covered frame would be quadratic.
        frame_indices = sorted(track.shapes)
        first = bisect_left(covered_frames, frame_indices[0])
        last = bisect_left(covered_frames, frame_indices[-1] + 1)
        ends = [*covered_frames[max(first - 1, 0) : first], *covered_frames[last : last + 1]]
        gaps = [range(before + 1, after) for before, after in pairwise(frame_indices)]
        for gap in filter(None, [*gaps, *(range(index, index + 1) for index in ends)]):
            _mark_absent(builder, track, gap, covered_ranges)
    if builder.stats.has_predictions or any(track.is_predicted for track in tracks):
        return tracks
    empty_frames = sorted(builder.covered_frames.difference(*(track.shapes for track in tracks)))
    builder.complete_ranges += _group_consecutive(empty_frames)  # or they would be unlabelled
    return tracks


def infer_origin(track: ParsedTrack, frame_index: int, visibility: Visibility) -> Origin:
    """Return the default origin. As in the editor, an absence is one keyframe, then propagated."""
    previous_shape = track.shapes.get(frame_index - 1) if visibility.is_absent else None
    is_propagated = previous_shape and previous_shape.visibility is visibility
    return Origin.INTERPOLATED if is_propagated else Origin.IMPORTED


def parse_shape_metadata(fields: Mapping[str, object]) -> ShapeMetadata:
    """Parse the origin, acceptance, visibility and confidence in a COCO or CVAT shape's fields.

    Other tools use some of these keys with other meanings, so unknown values are ignored.
    """
    metadata = ShapeMetadata()
    if origin := _ORIGINS.get(str(fields.get("origin"))):
        metadata["origin"] = origin
        metadata["accepted"] = fields.get("accepted") in (True, "true")
    if visibility := _VISIBILITIES.get(str(fields.get("visibility"))):
        metadata["visibility"] = visibility
    if (value := fields.get("confidence", fields.get("score"))) is not None:
        confidence = parse_float(value, "the confidence")
        metadata["is_predicted"] = origin is None
        if 0 <= confidence <= 1:
            metadata["confidence"] = confidence
        elif origin:
            raise ValueError(f"the confidence should be from 0 to 1, but is {quote_value(value)}")
    return metadata


def normalize_attributes(values: Mapping[str, Any]) -> dict[str, AttributeValue]:
    """Drop null values, and convert lists, objects and non-finite numbers to strings."""
    attributes = {
        name: value if _is_scalar(value) else str(value)
        for name, value in values.items()
        if value is not None
    }
    if any(_SURROGATE.search(f"{name}{value}") for name, value in attributes.items()):
        raise ValueError("an attribute holds an unpaired surrogate, which is not text")
    return attributes


def map_numbers_to_images(
    image_paths: Sequence[Path], frame_numbers: Sequence[int], location: SourceLocation
) -> dict[int, Path]:
    """Pair each frame number with its image. Only numbered images may be fewer than the frames."""
    if len(image_paths) in (0, len(frame_numbers)):
        return dict(zip(frame_numbers, image_paths, strict=False))
    positions = get_image_positions(image_paths)
    if positions[-1] + 1 != len(frame_numbers):
        raise location.make_error(
            f"it is for {len(frame_numbers):,} frames, but {image_paths[0].parent} has "
            f"{len(image_paths):,}"
        )
    pairs = zip(positions, image_paths, strict=True)
    return {frame_numbers[position]: path for position, path in pairs}


def get_image_positions(image_paths: Sequence[Path]) -> Sequence[int]:
    """Return each sorted image's position in its sequence, skipping those of deleted images."""
    names = parse_image_names([path.stem for path in image_paths])
    numbers = [names[path.stem].number or 0 for path in image_paths]
    is_ascending = bool(numbers) and numbers == sorted(set(numbers))
    first_number = min(numbers[0], 1) if is_ascending else 0
    # Numbers with more gaps, or that start later, are those of the video that they were cut from.
    if is_ascending and numbers[0] <= 2 and numbers[-1] - first_number < 1.5 * len(numbers):
        return [number - first_number for number in numbers]
    return range(len(image_paths))


def find_sibling_video(file: Path) -> Path | None:
    """Return the first file named `video.*` in the directory of `file`."""
    return next((path for path in sorted(file.parent.glob("video.*")) if path.is_file()), None)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _split_by_geometry(track: ParsedTrack, builder: TrackBuilder) -> Iterator[ParsedTrack]:
    """Yield `track`, its mask and box parts if it mixes them, or nothing if it is never visible."""
    masks = {index: shape for index, shape in track.shapes.items() if shape.rle or not shape.box}
    boxes = {index: shape for index, shape in track.shapes.items() if index not in masks}
    if boxes and any(shape.rle for shape in masks.values()):
        builder.add_warning("Split {} in two, for having masks on some frames only.", "object")
        yield from (replace(track, shapes=masks), replace(track, shapes=boxes))
    elif any(shape.box for shape in track.shapes.values()):
        yield track


def _link_by_overlap(builder: TrackBuilder, covered_frames: Sequence[int]) -> list[ParsedTrack]:
    """Append each shape without an id to the track it overlaps most on the previous frame."""
    detections_by_frame: defaultdict[int, list[tuple[ParsedTrack, Shape]]] = defaultdict(list)
    for track in builder.unlinked_tracks:
        for frame_index, shape in track.shapes.items():
            if shape.box:
                detections_by_frame[frame_index].append((track, shape))
    tracks = []
    previous: list[tuple[ParsedTrack, Shape]] = []
    cut_detector = CutDetector(builder.video, builder.stats.progress)
    for frame_index in covered_frames:
        current = detections_by_frame.get(frame_index, [])
        matches = _match_greedily(previous, current)
        if (
            matches
            and builder.may_have_cuts
            and cut_detector.is_cut(previous[0][1].frame, frame_index)
        ):
            matches = {}
        for index, (track, shape) in enumerate(current):
            if index in matches:
                matches[index].shapes[frame_index] = shape
                matches[index].is_predicted |= track.is_predicted
                current[index] = matches[index], shape
                builder.add_warning("Joined {} without an id into objects, by overlap.", "shape")
            else:
                tracks.append(track)
        previous = current
    return tracks


def _match_greedily(
    previous: Sequence[tuple[ParsedTrack, Shape]], current: Sequence[tuple[ParsedTrack, Shape]]
) -> dict[int, ParsedTrack]:
    """Map indices of `current` to tracks of `previous`, one to one, by descending box IoU."""
    if not 0 < len(previous) * len(current) <= _MAX_LINK_PAIRS:
        return {}
    box_arrays: Any = [
        np.array([shape.box for _, shape in detections], np.float64)
        for detections in (previous, current)
    ]
    for boxes in box_arrays:
        boxes[:, 2:] -= boxes[:, :2]  # pycocotools takes x, y, width, height
    ious: Any = coco_mask.iou(box_arrays[0], box_arrays[1], [False] * len(current))
    pairs = np.argwhere(ious >= MIN_LINK_IOU).tolist()
    matches: dict[int, ParsedTrack] = {}
    matched_previous = set()
    for previous_index, index in sorted(pairs, key=lambda pair: -ious[pair[0], pair[1]]):
        (previous_track, previous_shape), (track, shape) = previous[previous_index], current[index]
        has_same_geometry = (previous_shape.rle is None) == (shape.rle is None)
        has_same_flag = is_ignored(previous_shape.attributes) == is_ignored(shape.attributes)
        has_same_category = previous_track.category == track.category
        is_compatible = has_same_category and has_same_geometry and has_same_flag
        if is_compatible and previous_index not in matched_previous and index not in matches:
            matches[index] = previous_track
            matched_previous.add(previous_index)
    return matches


def _group_consecutive(indices: Sequence[int]) -> list[range]:
    """Return the maximal ranges of the ascending `indices`."""
    ranges: list[range] = []
    for index in indices:
        start = ranges.pop().start if ranges and ranges[-1].stop == index else index
        ranges.append(range(start, index + 1))
    return ranges


def _mark_absent(
    builder: TrackBuilder, track: ParsedTrack, gap: range, covered_ranges: Sequence[range]
) -> None:
    """Mark `track` out of view on the parts of `gap` that lie in the sorted `covered_ranges`."""
    first = bisect_left(covered_ranges, gap.start + 1, key=attrgetter("stop"))
    last = bisect_left(covered_ranges, gap.stop, key=attrgetter("start"))
    with track.location:
        for covered in covered_ranges[first:last]:
            frames = range(max(covered.start, gap.start), min(covered.stop, gap.stop))
            for frame_index in frames[:2]:  # a keyframe, then the propagated range
                shape = Shape(
                    track_id=0,
                    frame=frame_index,
                    box=None,
                    rle=None,
                    visibility=Visibility.OUT_OF_VIEW,
                    origin=infer_origin(track, frame_index, Visibility.OUT_OF_VIEW),
                    attributes=NO_ATTRIBUTES,
                    absence_source=Origin.IMPORTED,
                )
                track.shapes[frame_index] = builder.stats.record_shape(shape)
            if len(frames) > 2:
                track.run_lengths[frames[1]] = len(frames) - 1
