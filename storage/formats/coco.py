"""COCO instances, with the usual video fields added.

This is the only COCO parser. Import (`read_coco`), evaluation and training
(`read_labelled_images`) and YouTube-VIS all stream the file through `read_tables` and
`iter_annotations`, and decode polygons and RLE with `parse_segmentation`. The `parse_*` functions
raise ValueError, to which the caller's `SourceLocation` adds the file and line.

An export is `annotations.json` beside `images/`, or one of each per split. Masks are uncompressed
RLE, the only exact form that `pycocotools.mask.frPyObjects` takes, and most loaders call that.
"""

import filecmp
import math
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np

from ..errors import AnnotatorError
from ..ignore_flags import CROWD_FLAG, is_ignored
from ..limits import MAX_SHAPES
from ..masks import Box, Rle, Size, counts_to_rle, decompress_counts, string_to_rle
from ..records import IdScheme, Track, Video, Visibility
from ..video import Image
from .attribute_declarations import parse_declarations
from .categories import parse_coco_category
from .common.export_plan import ExportPlan, FrameFlags, VideoCoverage, select_fully_labelled_frames
from .common.image_grouping import (
    DatasetImage,
    ImagesByNumber,
    assign_image_paths,
    group_images_into_sequences,
)
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles, parse_relative_path
from .common.output_files import JsonEntry, clip_box_to_frame, format_image_stem, write_json_lists
from .common.parsers import (
    JsonObject,
    SourceLocation,
    iter_json_list,
    iter_json_members,
    parse_float,
    parse_id,
    parse_int,
    quote_value,
    require_type,
)
from .common.polygons import Polygon, parse_polygon, rasterize_interior, trace_edge_polygons
from .common.rotated_boxes import RotatedBox, record_rotated_box
from .common.sidecar import SIDECAR_NAME, describe_video, parse_sequence_info
from .common.track_builder import (
    IMPORT_TOO_LARGE_MESSAGE,
    ImportStats,
    MatchSequences,
    ParsedTrack,
    SequenceInfo,
    TrackBuilder,
    normalize_attributes,
    parse_shape_metadata,
)
from .types import ExportSummary, format_count, format_tracks

type JsonTable = dict[str, tuple[JsonObject, SourceLocation]]  # a top-level list, by entry id
type Bbox = tuple[float, float, float, float]  # x, y, width, height

_SNIFF_BYTES = 4096
_MAX_IMAGE_SIDE = 16384
_LABEL_FILE = "annotations.json"
_LABEL_FILE_COPY = "annotations/instances_default.json"  # the only path that Datumaro and CVAT try
_BOX_ONLY_KEY = "box_only"  # marks an annotation whose segmentation only outlines its bbox
_MAX_FRACTION = 1.01  # of a coordinate that is normalised instead of in pixels
_GEOMETRY_KEYS = ("bbox", "segmentation", "bboxes", "segmentations")
_READ_ANNOTATION_KEYS = {
    *("id", "image_id", "video_id", "file_name", "category_id", "track_id", "instance_id"),
    *("bbox", "segmentation", _BOX_ONLY_KEY, "area", "keypoints", "num_keypoints", "attributes"),
    *("iscrowd", "ignore", "visibility", "origin", "confidence", "score", "accepted"),
}
_CVAT_RESERVED_ATTRIBUTES = ("track_id", "occluded", "keyframe", "rotation")
_TRAINING_LABEL_FILES = (
    _LABEL_FILE,
    "annotations/instances_train.json",
    "annotations/instances_train2017.json",
    _LABEL_FILE_COPY,
    "train.json",
)


# Parsing


def read_tables(path: Path, keys: Iterable[str]) -> dict[str, JsonTable]:
    """Read the top-level lists named by `keys`, and check the length of every list."""
    tables: dict[str, JsonTable] = {key: {} for key in keys}
    lengths: Counter[str] = Counter()
    for key, entry, location in iter_json_members(path):
        lengths[key] += 1
        if lengths[key] > MAX_SHAPES:
            raise location.make_error(IMPORT_TOO_LARGE_MESSAGE)
        if key in tables:
            with location:
                entry_id = parse_id(require_type(entry, dict, f"each of {key}").get("id"), "id")
                if entry_id in tables[key]:
                    raise ValueError(f"two of the {key} have the id {entry_id}")
            tables[key][entry_id] = entry, location
    return tables


def iter_annotations(path: Path) -> Iterator[tuple[JsonObject, SourceLocation]]:
    """Yield the entries of `annotations`, or of a results file, one at a time."""
    if _get_first_character(path) == b"[":
        entries = iter_json_list(path)
    else:
        members = iter_json_members(path)
        entries = ((entry, location) for key, entry, location in members if key == "annotations")
    for entry, location in entries:
        with location:
            annotation = require_type(entry, dict, "annotations")
        yield annotation, location


def resolve_reference[T](table: Mapping[str, T], entry: JsonObject, key: str) -> T:
    """Return the value in `table` whose id is `entry[key]`."""
    referenced_id = parse_id(entry.get(key), key)
    if referenced_id not in table:
        raise ValueError(f"{key} is {quote_value(entry[key])}, which the file does not list")
    return table[referenced_id]


def parse_category_names(categories: JsonTable) -> dict[str, str]:
    """Return each category's name by id."""
    names = {}
    for category_id, (entry, location) in categories.items():
        with location:
            name = entry.get("name")
            names[category_id] = str(name) if type(name) is int else require_type(name, str, "name")
    return names


def declare_categories(
    path: Path, categories: JsonTable, scheme: IdScheme, stats: ImportStats
) -> None:
    """Record the definitions and ids of the `categories` of the file `path`, in order of id."""
    entries = {}
    for key, (fields, _) in categories.items():
        entries[key] = entry = parse_coco_category(fields, scheme)
        if not entry.dataset_ids:
            stats.add_warning("Replaced {} with a whole number, as exports require.", "category id")
        try:
            entries[key] = replace(
                entry, attributes=parse_declarations(fields.get("attributes") or ())
            )
        except AnnotatorError, AttributeError, KeyError, TypeError:  # another tool's notation
            template = "Left out the attribute definitions of {}, which are in an unknown notation."
            stats.add_warning(template, "label", example=entry.name)
    keys = sorted(entries, key=lambda key: entries[key].dataset_ids.get(scheme, math.inf))
    # A name keeps the first of its ids. Roboflow repeats one for an unused parent with id 0.
    if len({entry.name for entry in entries.values()}) < len(entries):
        used_keys = {str(item.get("category_id")) for item, _ in iter_annotations(path)}
        keys.sort(key=lambda key: key not in used_keys)
    stats.declare_categories([entries[key] for key in keys])


def is_crowd(annotation: JsonObject) -> bool:
    """Return whether `iscrowd` is set, or `ignore`, which converters from MOT and others write."""
    return any(annotation.get(key) in (1, "1") for key in ("iscrowd", "ignore"))


def parse_image_path(value: object) -> PurePosixPath:
    """Parse a file name. Of a path on the writer's own machine, keep only the last component."""
    name = require_type(value, str, "a file name")
    try:
        return parse_relative_path(name)
    except ValueError:
        return parse_relative_path(name.replace("\\", "/").rpartition("/")[2])


def parse_bbox(value: object) -> Bbox:
    """Parse a list of four finite numbers."""
    numbers = require_type(value, list, "bbox")
    if len(numbers) != 4:
        raise ValueError(f"bbox should be x, y, width, height, but is {quote_value(value)}")
    x, y, width, height = (parse_float(number, "each part of bbox") for number in numbers)
    return x, y, width, height


def parse_segmentation(segmentation: object, size: Size) -> Rle | None:
    """Parse polygons, compressed RLE or uncompressed RLE. A missing or empty mask gives None."""
    if not segmentation:
        return None
    if isinstance(segmentation, list):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        if all(isinstance(point, list) and len(point) == 2 for point in polygons):
            polygons = [polygons]  # one polygon, as a list of points
        return rasterize_interior(list(map(_parse_flat_or_paired_polygon, polygons)), size)
    rle = require_type(segmentation, dict, "segmentation")
    shape = [
        parse_int(side, "size") for side in require_type(rle.get("size"), list, "the mask's size")
    ]
    if shape[::-1] != list(size):
        raise ValueError(
            f"the mask's size is {quote_value(shape)}, but should be {list(size[::-1])}"
        )
    if isinstance(counts := rle.get("counts"), str):
        return string_to_rle(counts, size)
    try:
        run_lengths = np.fromiter(require_type(counts, list, "counts"), np.int64)
    except TypeError:
        raise ValueError("the mask's counts are not all numbers") from None
    return counts_to_rle(run_lengths, size)


def get_segmentation(annotation: JsonObject) -> object:
    """Return the annotation's segmentation, or None if that only stands in for a missing mask."""
    return None if annotation.get(_BOX_ONLY_KEY) is True else annotation.get("segmentation")


def parse_geometry(segmentation: object, bbox: object, size: Size) -> Rle | Box | None:
    """Return the mask, or the box if the mask is missing or empty."""
    if rle := parse_segmentation(segmentation, size):
        return rle
    if not bbox:
        return None
    x, y, width, height = parse_bbox(bbox)
    if 0 < min(width, height) < 1 and min(x, y) >= 0 and max(x, y, width, height) <= _MAX_FRACTION:
        raise ValueError(
            f"bbox is {quote_value(bbox)}, which is normalised from 0 to 1. COCO's are in pixels"
        )
    return x, y, x + width, y + height


def _parse_flat_or_paired_polygon(values: Any) -> Polygon:
    if isinstance(values, list) and values and isinstance(values[0], list):
        if not all(isinstance(point, list) and len(point) == 2 for point in values):
            raise ValueError("a polygon is not a list of finite x, y pairs")
        values = [coordinate for point in values for coordinate in point]
    return parse_polygon(values)


# Import


@dataclass(frozen=True, slots=True)
class _CocoFile:
    path: Path
    categories: JsonTable
    category_names: Mapping[str, str]
    tracks: JsonTable
    images: Mapping[str, DatasetImage]  # by image id
    is_results: bool = False  # a model's list of annotations


def detect_coco(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the JSON files whose annotations each describe one image, or else results files."""
    paths = find_annotation_files(input_files, per_video=False)
    results_paths = list(filter(_is_results_file, input_files.find_by_suffix(".json")))
    return results_paths if results_paths and not any(map(_has_geometry, paths)) else paths


def read_coco(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read COCO files, whose images may or may not carry video, frame and track ids."""
    sequences: dict[SequenceInfo, ImagesByNumber] = {}
    ungrouped_images: dict[object, DatasetImage] = {}  # several files may label one image
    paths, stats = _drop_exported_copies(paths), match_sequences.stats
    files = [
        _read_results_file(path, input_files, sequences, ungrouped_images, stats)
        if _is_results_file(path)
        else _read_coco_file(path, input_files, sequences, ungrouped_images)
        for path in paths
    ]
    sequences |= group_images_into_sequences(
        ungrouped_images.values(), {}, input_files.title, stats
    )
    targets: dict[DatasetImage, tuple[TrackBuilder, int]] = {}
    for sequence, builder in match_sequences(list(sequences)).items():
        for frame_number, image in sequences[sequence].items():
            with image.location:
                if image.size not in (None, builder.size):
                    raise ValueError(f"the image's size is not that of {builder.video.name}")
                builder.mark_covered([frame_number])
            targets[image] = builder, frame_number
    for file in files:
        declare_categories(file.path, file.categories, IdScheme.COCO, stats)
        for annotation, location in iter_annotations(file.path):
            with location:
                image = resolve_reference(file.images, annotation, "image_id")
                if image in targets:
                    _add_annotation(annotation, file, location, *targets[image])


def find_annotation_files(input_files: InputFiles, *, per_video: bool) -> list[Path]:
    """Return the JSON files whose annotations each describe a video, or each an image."""
    paths = [path for path in input_files.find_by_suffix(".json") if path.name != SIDECAR_NAME]
    paths = [path for path in paths if _has_video_annotations(path) is per_video]
    if len(paths) < 2:
        return paths
    # COCO repeats a split's objects in the files of its other tasks, beside instances_<split>.
    instance_paths = {path for path in paths if path.name.startswith("instances_")}
    paths = [
        path
        for path in paths
        if path in instance_paths
        or path.with_name(f"instances_{path.name.rpartition('_')[2]}") not in instance_paths
        or "_" not in path.name
    ]
    return [path for path in paths if _has_geometry(path) is not False] or paths


def find_image_directory(
    input_files: InputFiles, label_path: Path, names: Iterable[PurePosixPath]
) -> Path | None:
    """Return the first conventional directory within the import that holds any of `names`."""
    split = label_path.stem.removeprefix("instances_")
    layouts = ("images", f"images/{split}", split, "JPEGImages", f"{split}/JPEGImages", "data", "")
    ancestors = input_files.list_ancestors(label_path, 2)
    candidates = [ancestor / layout for ancestor in ancestors for layout in layouts]
    candidates = [path for path in candidates if ".." not in path.parts[-2:] and path.is_dir()]
    with SourceLocation(label_path):
        matches = (path for name in names for path in candidates if (path / name).is_file())
        return next(matches, None)


def _drop_exported_copies(paths: Sequence[Path]) -> list[Path]:
    originals = {path.parent / _LABEL_FILE_COPY: path for path in paths if path.name == _LABEL_FILE}
    return [
        path
        for path in paths
        if path not in originals or not filecmp.cmp(path, originals[path], shallow=False)
    ]


def _get_first_character(path: Path) -> bytes:
    with SourceLocation(path), path.open("rb") as file:
        # Ignore any BOM and UTF-16's zero bytes, so that the parser reports a wrong encoding.
        prefix = file.read(_SNIFF_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return prefix.lstrip()[:1]


def _has_geometry(path: Path) -> bool | None:
    """Return whether the first annotation has a box or a mask, or None if there is none."""
    first = next((annotation for annotation, _ in iter_annotations(path)), None)
    return None if first is None else any(first.get(key) for key in _GEOMETRY_KEYS)


def _is_results_file(path: Path) -> bool:
    if _get_first_character(path) != b"[":
        return False
    first = next((entry for entry, _ in iter_json_list(path)), None)
    return isinstance(first, dict) and first.keys() >= {"image_id", "category_id"}


def _has_video_annotations(path: Path) -> bool | None:
    """Return True for YouTube-VIS, False for COCO and None for any other file."""
    if _get_first_character(path) != b"{":
        return None
    for key, entry, _ in iter_json_members(path):
        if isinstance(entry, dict) and key in ("images", "videos", "annotations"):
            if entry.keys() & {"file_names", "segmentations"}:
                return True
            if key != "videos":
                return False
    return None


def _read_coco_file(
    path: Path,
    input_files: InputFiles,
    sequences: dict[SequenceInfo, ImagesByNumber],
    ungrouped_images: dict[object, DatasetImage],
) -> _CocoFile:
    """Read all but the annotations, adding each image to `sequences` or `ungrouped_images`."""
    tables = read_tables(path, ("categories", "videos", "tracks", "images"))
    images = {image_id: _parse_image(*row) for image_id, row in tables["images"].items()}
    directory = find_image_directory(input_files, path, (image.name for image in images.values()))
    videos: dict[str, ImagesByNumber] = {}
    for image_id, (entry, location) in tables["images"].items():
        image = images[image_id]
        if directory and (directory / image.name).is_file():
            image.path = directory / image.name
        frame_id = entry.get("frame_id", entry.get("frame_index"))
        if frame_id is None or entry.get("video_id") is None:
            images[image_id] = ungrouped_images.setdefault(image.path or image.name, image)
            continue
        with location:
            if tables["videos"]:
                resolve_reference(tables["videos"], entry, "video_id")
            frames = videos.setdefault(parse_id(entry["video_id"], "video_id"), {})
            if frames.setdefault(parse_int(frame_id, "frame_id"), image) is not image:
                raise ValueError(f"two images are frame {frame_id} of one video")
    # The converters that come with many trackers count frame_id from 1.
    first_number = 0 if any(0 in frames for frames in videos.values()) else None
    for video_id, frames in videos.items():
        entry, location = tables["videos"].get(video_id, ({}, SourceLocation(path)))
        sequence = _parse_video(video_id, entry, location, frames)
        sequence.first_number = first_number
        sequences[sequence] = frames
    return _CocoFile(
        path,
        tables["categories"],
        parse_category_names(tables["categories"]),
        tables["tracks"],
        images,
    )


def _read_results_file(
    path: Path,
    input_files: InputFiles,
    sequences: dict[SequenceInfo, ImagesByNumber],
    ungrouped_images: dict[object, DatasetImage],
    stats: ImportStats,
) -> _CocoFile:
    """Find the images and categories that a results file refers to, since it lists neither."""
    siblings = InputFiles(path.parent, sorted(path.parent.glob("*.json")), input_files.root)
    dataset_paths = find_annotation_files(siblings, per_video=False)
    if len(dataset_paths) == 1 and stats.options.first_frame is None:
        stats.add_note(f"Took the images and categories from {dataset_paths[0].name}.")
        dataset = _read_coco_file(dataset_paths[0], input_files, sequences, ungrouped_images)
        return replace(dataset, path=path, tracks={}, is_results=True)
    images: dict[str, DatasetImage] = {}
    category_names = {}
    for annotation, location in iter_annotations(path):
        with location:
            image_id = parse_id(annotation.get("image_id"), "image_id")
            class_id = parse_int(annotation.get("category_id"), "category_id")
            category_names[str(class_id)] = stats.register_unnamed_class(class_id, IdScheme.COCO)
            if image_id in images:
                continue
            name = annotation.get("file_name") or f"{image_id}.jpg"
            if (
                image_id.isdecimal()
                and name == f"{image_id}.jpg"
                and stats.options.first_frame is None
            ):
                raise ValueError(
                    "this is a COCO results file, which does not say which image each image_id is. "
                    "Put the dataset's one JSON file beside it or, if the ids are frame numbers, "
                    "give the first frame's (--first-frame)"
                )
            image = DatasetImage(parse_image_path(name), location, None)
        images[image_id] = ungrouped_images.setdefault(image.name, image)
    return _CocoFile(path, {}, category_names, {}, images, is_results=True)


def _parse_image(entry: JsonObject, location: SourceLocation) -> DatasetImage:
    with location:
        name = parse_image_path(entry.get("file_name") or entry.get("coco_url"))
    return DatasetImage(name, location, None, parse_sequence_info("", entry, location).size)


def _parse_video(
    video_id: str, entry: JsonObject, location: SourceLocation, frames: ImagesByNumber
) -> SequenceInfo:
    name = entry.get("name") or entry.get("file_name") or f"video {video_id}"
    sequence = parse_sequence_info(str(name), entry, location)
    sequence.size = sequence.size or next(iter(frames.values())).size
    if "length" in entry:
        with location:
            sequence.frame_count = parse_int(entry["length"], "length")
    if not sequence.fingerprint:
        sequence.file_stems = {number: image.name.stem for number, image in frames.items()}
    return assign_image_paths(sequence, frames)


def _add_annotation(
    annotation: JsonObject,
    file: _CocoFile,
    location: SourceLocation,
    builder: TrackBuilder,
    frame_number: int,
) -> None:
    segmentation = get_segmentation(annotation)
    geometry = parse_geometry(segmentation, annotation.get("bbox"), builder.size)
    if geometry is None and not segmentation:
        raise ValueError("the annotation has neither a bbox nor a segmentation")
    for key in sorted(annotation.keys() - _READ_ANNOTATION_KEYS):
        if annotation[key]:
            builder.stats.add_warning_once("Left out {} of the annotations.", "field", key)
    if annotation.get("keypoints"):
        builder.add_warning("Left out the keypoints of {}.", "shape")
    raw_attributes = annotation.get("attributes")
    attributes = normalize_attributes(raw_attributes) if isinstance(raw_attributes, dict) else {}
    metadata = parse_shape_metadata(annotation)
    if file.is_results:
        metadata["is_predicted"] = True
    if "is_predicted" in metadata and "confidence" not in metadata and "score" in annotation:
        builder.add_warning("Left out the score of {}, which is not from 0 to 1.", "shape")
    if segmentation and geometry and not isinstance(geometry, Rle):
        builder.add_warning("Took the box of {} whose mask is empty.", "shape")
    raw_id = annotation.get("track_id", annotation.get("instance_id", attributes.get("track_id")))
    if "origin" not in metadata:  # written by another tool
        if attributes.get("occluded") is True:
            metadata["visibility"] = Visibility.PARTLY_OCCLUDED
        degrees = parse_float(attributes.get("rotation", 0), "rotation")
        for name in _CVAT_RESERVED_ATTRIBUTES:
            attributes.pop(name, None)
        if degrees and isinstance(geometry, tuple):
            rotated_box = RotatedBox.from_box(geometry, degrees)
            geometry = rotated_box.get_enclosing_box()
            attributes |= record_rotated_box(rotated_box, builder)
    if is_crowd(annotation) and not is_ignored(attributes):
        attributes[CROWD_FLAG] = True
    track = _get_track(annotation, raw_id, file, location, builder)
    metadata["attributes"] = {
        name: value for name, value in attributes.items() if track.attributes.get(name) != value
    }
    builder.add_shape(track, frame_number, geometry, **metadata)


def _get_track(
    annotation: JsonObject,
    raw_id: object,
    file: _CocoFile,
    location: SourceLocation,
    builder: TrackBuilder,
) -> ParsedTrack:
    category = resolve_reference(file.category_names, annotation, "category_id")
    track_id = None if raw_id in (None, -1) else parse_id(raw_id, "track_id")
    track = builder.get_or_create_track(track_id, category, location)
    if not track.shapes and track_id is not None and track_id in file.tracks:
        entry, _ = file.tracks[track_id]
        track.description = str(entry.get("description") or "")
        attributes = require_type(entry.get("attributes", {}), dict, "attributes")
        track.attributes = normalize_attributes(attributes)
    return track


# Labelled images, for evaluation and training


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledObject:
    """One annotation that is not a crowd and has some area inside its image."""

    text_prompt: str  # the category's name as plain words
    box: Box  # clipped to the image
    bbox: Bbox  # as in the file
    rle: Rle | None
    area: float
    click: tuple[int, int] | None  # x, y, if the dataset fixes the click
    track_id: str | None
    annotation_index: int  # in the file's `annotations`


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledImage:
    """An image file with its objects, in annotation order."""

    path: Path
    width: int
    height: int
    video_id: str | None  # frames of one video are too similar to be held out from each other
    frame_index: int | None
    objects: tuple[LabelledObject, ...]

    def load_pixels(self) -> Image:
        """Decode the file as RGB, shape (height, width, 3)."""
        return load_labelled_pixels(self.path, (self.width, self.height))


def find_training_labels(path: Path) -> Path | None:
    """Return `path` if it is a file, or else the directory's conventional training label file."""
    candidates = (path / name for name in ("", *_TRAINING_LABEL_FILES))
    return next(filter(Path.is_file, candidates), None)


def read_labelled_images(
    path: Path, image_directory: Path | None = None, *, load_masks: bool = True
) -> list[LabelledImage]:
    """Read the images that hold at least one object, in the file's order. Crowds are skipped.

    Args:
        path: A COCO JSON file, or an export's directory.
        image_directory: Where the images are. By default, it is searched for near the file.
        load_masks: If False, segmentations are not parsed and each object's `rle` is None.

    Raises:
        AnnotatorError: The file is invalid or has no object, or an image is missing.
    """
    label_path = path / "annotations.json" if path.is_dir() else path
    if path.is_dir() and not label_path.exists():
        raise AnnotatorError(f"{path} has no annotations.json. Name the dataset's JSON file.")
    tables = read_tables(label_path, ("categories", "images"))
    if not tables["images"]:
        raise AnnotatorError(f"{label_path} is not a COCO instances file: it lists no images.")
    objects_by_image = _read_objects(label_path, tables, load_masks=load_masks)
    if not objects_by_image:
        raise AnnotatorError(f"{label_path} labels no object.")
    images = []
    for image_id, (entry, location) in tables["images"].items():
        if image_id not in objects_by_image:
            continue
        with location:
            name = require_type(entry.get("file_name"), str, "file_name")
            frame_id = entry.get("frame_id")
            frame_index = None if frame_id is None else parse_int(frame_id, "frame_id")
        image_directory = image_directory or _search_image_directory(label_path, name)
        if not (image_directory / name).is_file():
            raise AnnotatorError(f"{label_path} labels {name}, which is not in {image_directory}.")
        width, height = _parse_image_size(entry, location)
        images.append(
            LabelledImage(
                path=image_directory / name,
                width=width,
                height=height,
                video_id=str(entry["video_id"]) if "video_id" in entry else None,
                frame_index=frame_index,
                objects=tuple(objects_by_image[image_id]),
            )
        )
    return images


def load_labelled_pixels(path: Path, size: Size) -> Image:
    """Decode an image as RGB, in the orientation that has the labels' (width, height)."""
    try:
        content = np.fromfile(path, np.uint8)
    except OSError as error:
        raise AnnotatorError(f"Cannot read {path}: {error.strerror}.") from error
    width, height = size
    # COCO's labels ignore the EXIF orientation; some tools' labels follow it.
    for flag in (cv2.IMREAD_IGNORE_ORIENTATION, 0):
        image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB | flag) if content.size else None
        if image is not None and image.shape[:2] == (height, width):
            return np.asarray(image)
    raise AnnotatorError(f"{path} is not an image of {width}x{height} pixels.")


def _read_objects(
    path: Path, tables: Mapping[str, JsonTable], *, load_masks: bool
) -> dict[str, list[LabelledObject]]:
    """Return the objects by image id."""
    names = parse_category_names(tables["categories"])
    text_prompts = {category_id: _to_text_prompt(name) for category_id, name in names.items()}
    objects_by_image = defaultdict(list)
    for index, (annotation, location) in enumerate(iter_annotations(path)):
        with location:
            size = _parse_image_size(*resolve_reference(tables["images"], annotation, "image_id"))
            text_prompt = resolve_reference(text_prompts, annotation, "category_id")
            if target := _parse_object(annotation, index, text_prompt, size, load_mask=load_masks):
                objects_by_image[parse_id(annotation["image_id"], "image_id")].append(target)
    return objects_by_image


def _parse_object(
    annotation: JsonObject, index: int, text_prompt: str, size: Size, *, load_mask: bool
) -> LabelledObject | None:
    if annotation.get("iscrowd"):
        return None
    x, y, width, height = bbox = parse_bbox(annotation.get("bbox"))
    # A clipped coordinate stays an int: training checkpoints hold a checksum of these reprs.
    box = (max(x, 0), max(y, 0), min(x + width, size[0]), min(y + height, size[1]))
    if box[0] >= box[2] or box[1] >= box[3]:
        return None
    track_id = annotation.get("track_id")
    return LabelledObject(
        text_prompt=text_prompt,
        box=box,
        bbox=bbox,
        rle=parse_segmentation(get_segmentation(annotation), size) if load_mask else None,
        area=parse_float(annotation.get("area", width * height), "area"),
        click=_parse_click(annotation["click"], size) if "click" in annotation else None,
        track_id=None if track_id is None else parse_id(track_id, "track_id"),
        annotation_index=index,
    )


def _parse_click(value: object, size: Size) -> tuple[int, int]:
    numbers = require_type(value, list, "click")
    if len(numbers) != 2:
        raise ValueError(f"click should be x, y, but is {quote_value(value)}")
    x, y = (int(parse_float(number, "each part of click")) for number in numbers)
    if not (0 <= x < size[0] and 0 <= y < size[1]):
        raise ValueError(f"click is {numbers}, which is outside its {size[0]}x{size[1]} image")
    return x, y


def _parse_image_size(entry: JsonObject, location: SourceLocation) -> Size:
    with location:
        width, height = (parse_int(entry.get(key), key) for key in ("width", "height"))
        if not (0 < width <= _MAX_IMAGE_SIDE and 0 < height <= _MAX_IMAGE_SIDE):
            raise ValueError(
                f"width and height should be from 1 to {_MAX_IMAGE_SIDE}, but are {width}x{height}"
            )
    return width, height


def _to_text_prompt(category: str) -> str:
    """Turn LVIS's `bow_(weapon)` and `street_sign` into plain words."""
    return re.sub(r"_\(.*\)$", "", category).replace("_", " ")


def _search_image_directory(label_path: Path, name: str) -> Path:
    """Return the directory that holds the image `name`.

    Unlike an import, which may come without images, this also tries every sibling directory.
    """
    parent, split = label_path.absolute().parent, label_path.stem.rpartition("_")[2]
    layouts = (label_path.stem, f"images/{split}", split, "images")
    candidates = [
        *(parent / layout for layout in layouts),
        parent,
        *(parent.parent / layout for layout in layouts),
        *([parent.parent] if parent.name == "annotations" else []),
    ]
    matches = [directory for directory in candidates if (directory / name).is_file()][:1]
    matches = matches or [sibling for sibling in parent.iterdir() if (sibling / name).is_file()]
    if len(matches) != 1:
        raise AnnotatorError(
            f"Cannot tell which directory holds {name} of {label_path}. Put the images in images/."
        )
    return matches[0]


# Export


@dataclass(frozen=True, slots=True)
class _ExportedVideo:
    coverage: VideoCoverage
    frame_flags: FrameFlags
    first_image_id: int

    @property
    def video(self) -> Video:
        return self.coverage.video

    def get_image_ids(self) -> dict[int, int]:
        frames = np.flatnonzero(self.frame_flags).tolist()
        return {frame: image_id for image_id, frame in enumerate(frames, self.first_image_id)}

    def get_file_name(self, frame: int) -> str:
        return f"{format_image_stem(self.coverage.stem, self.video, frame)}.jpg"

    def make_image_export(self, root: Path) -> ImageExport:
        directory = root / "images" / self.coverage.split
        return ImageExport(
            self.video, self.frame_flags, lambda frame: [directory / self.get_file_name(frame)]
        )


def encode_uncompressed_rle(rle: Rle) -> JsonEntry:
    """Return `rle` with its counts as numbers, which TrackEval and `frPyObjects` require."""
    return {"size": [rle.height, rle.width], "counts": decompress_counts(rle.counts)}


def write_coco(plan: ExportPlan) -> ExportSummary:
    """Write the fully labelled frames as images, with one annotation per visible shape."""
    selection = select_fully_labelled_frames(plan)
    exports, next_image_id = [], 1
    for coverage, frame_flags in selection.by_video:
        exports.append(_ExportedVideo(coverage, frame_flags, next_image_id))
        next_image_id += int(frame_flags.sum())
    annotation_count = 0
    for split in dict.fromkeys(export.coverage.split for export in exports):
        name = f"annotations/instances_{split}.json" if split else _LABEL_FILE
        members = [export for export in exports if export.coverage.split == split]
        annotation_count += _write_annotation_file(plan, name, members)
    root = plan.output_directory
    if plan.options.pictures and not plan.options.split:
        (root / _LABEL_FILE_COPY).parent.mkdir()
        shutil.copyfile(root / _LABEL_FILE, root / _LABEL_FILE_COPY)
    write_images(plan, [export.make_image_export(root) for export in exports])
    text = (
        f"Wrote {format_count(selection.frame_count, 'image')} with "
        f"{format_count(annotation_count, 'annotation')}."
    )
    if box_tracks := {
        (track, export.video): None
        for export in exports
        for track in export.coverage.list_visible_tracks(export.frame_flags)
        if not track.has_masks
    }:
        text += (
            f" Each segmentation of {format_tracks(list(box_tracks))} is only its box: turn boxes "
            "into masks before you train on masks."
        )
    return selection.build_summary(text, annotation_count)


def _write_annotation_file(plan: ExportPlan, name: str, exports: Sequence[_ExportedVideo]) -> int:
    """Write one JSON file and return its number of annotations."""
    category_ids = plan.get_category_ids(IdScheme.COCO)
    tracks = (track for export in exports for track in export.coverage.runs)
    lists = {
        "categories": plan.get_category_entries(IdScheme.COCO),
        "videos": (_make_video_entry(export.video) for export in exports),
        "tracks": (_make_track_entry(track, category_ids) for track in tracks),
        "images": (entry for export in exports for entry in _iter_image_entries(export)),
        "annotations": _iter_annotation_entries(
            exports, category_ids, as_polygons=plan.options.polygons
        ),
    }
    return write_json_lists(plan.output_directory / name, lists)["annotations"]


def _make_video_entry(video: Video) -> JsonEntry:
    return {"id": video.id, "name": video.name} | describe_video(video)


def _make_track_entry(track: Track, category_ids: Mapping[str, int]) -> JsonEntry:
    return {
        "id": track.id,
        "video_id": track.video_id,
        "category_id": category_ids[track.category],
        "description": track.description,
        "attributes": dict(track.attributes),
    }


def _iter_image_entries(export: _ExportedVideo) -> Iterator[JsonEntry]:
    for frame, image_id in export.get_image_ids().items():
        yield {
            "id": image_id,
            "file_name": export.get_file_name(frame),
            "width": export.video.width,
            "height": export.video.height,
            "video_id": export.video.id,
            "frame_id": frame,
        }


def _iter_annotation_entries(
    exports: Sequence[_ExportedVideo], category_ids: Mapping[str, int], *, as_polygons: bool
) -> Iterator[JsonEntry]:
    annotation_id = 0
    for export in exports:
        image_ids = export.get_image_ids()
        tracks = {track.id: track for track in export.coverage.runs}
        for shape in export.coverage.iter_shapes(export.frame_flags):
            if shape.box is None:
                continue
            annotation_id += 1
            track, rle = tracks[shape.track_id], shape.rle
            x0, y0, x1, y1 = shape.box if rle else clip_box_to_frame(shape.box, export.video)
            attributes = {**track.attributes, **shape.attributes}
            segmentation = (
                {"segmentation": _encode_segmentation(rle, as_polygons=as_polygons)}
                if rle
                else {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]], _BOX_ONLY_KEY: True}
            )
            yield {
                "id": annotation_id,
                "image_id": image_ids[shape.frame],
                "category_id": category_ids[track.category],
                "track_id": track.id,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": rle.area if rle else (x1 - x0) * (y1 - y0),
                **segmentation,
                "iscrowd": int(is_ignored(attributes)),
                "visibility": shape.visibility,
                "origin": shape.origin,
                "confidence": shape.confidence,
                "accepted": shape.accepted,
                "attributes": attributes,
            }


def _encode_segmentation(rle: Rle, *, as_polygons: bool) -> object:
    if as_polygons:
        return [polygon.ravel().tolist() for polygon in trace_edge_polygons(rle, joined=False)]
    return encode_uncompressed_rle(rle)
