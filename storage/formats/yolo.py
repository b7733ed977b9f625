"""YOLO: a text file per image, with one box or polygon per row in normalised coordinates.

The reader accepts Ultralytics', Roboflow's and Darknet's layouts. A row's length tells whether it
is a polygon, and Ultralytics' predictions append a confidence, a track id or both. The writer
makes `images/<split>/` and `labels/<split>/` with matching stems, and `data.yaml`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice, product
from pathlib import Path, PurePosixPath

import numpy as np
import yaml
from numpy.typing import NDArray

from ..masks import Box, Rle
from ..records import IdScheme, Shape, Video
from .categories import CLASS_FILES, read_class_file
from .common.export_plan import (
    ExportPlan,
    FrameFlags,
    FrameSelection,
    VideoCoverage,
    select_fully_labelled_frames,
    select_fully_masked_frames,
)
from .common.image_grouping import DatasetImage, group_images_into_sequences
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles, list_images
from .common.output_files import clip_box_to_frame, create_text_file, format_image_stem, write_lines
from .common.parsers import (
    SourceLocation,
    make_unexpected_line_error,
    parse_float,
    parse_int,
    read_first_row,
    read_rows,
)
from .common.polygons import (
    parse_polygon,
    rasterize_interior,
    rasterize_with_boundary,
    trace_pixel_polygon,
)
from .common.sidecar import SidecarLoader, describe_sequence, write_sidecar
from .common.splits import get_split_ratios
from .common.track_builder import MatchSequences, TrackBuilder
from .types import ExportSummary, format_count

type _RowFormatter = Callable[[Shape], str]  # formats a row without its class

_HEADER = re.compile(
    r"(#[ ,]?)?(class[\w ]*|cls|label),(cx|xc|x.?center|x),(cy|yc|y.?center|y),w(idth)?,h(eight)?",
    re.IGNORECASE,
)
_LIST_FILE_NAME = re.compile(r"(classes|labels|train|val|valid|test)\.txt", re.IGNORECASE)
_DOCUMENT_FILE_NAME = re.compile(r"(readme.*|licen[cs]e)\.txt", re.IGNORECASE)
_SEARCH_LEVELS = 4  # from a label file up to the dataset's root
_BOX_FIELD_COUNT = 4
_SAMPLED_ROW_COUNT = 200
_BOX_SCALE = 10**7  # boxes are written with seven decimal places
_ROUNDING_TOLERANCE = 0.01  # tools round normalised coordinates to just outside 0 to 1
_MAX_OVERHANG = 0.5  # of a shape past the image's edge; beyond it, coordinates are not normalised
_MIN_KEYPOINTS = 3
_MIN_KEYPOINT_VISIBILITY = 0.5
_KEYPOINT_BOX_MARGIN = 1.25  # times the box's size, within which its keypoints lie
_PIXEL_OFFSET = 0.25  # gives the same pixel in loaders that round and in those that truncate


@dataclass(frozen=True, slots=True)
class _KeypointStyle:
    field_count: int = 0  # after the box of a pose
    has_scores: bool = False  # instead of visibility flags


@dataclass(frozen=True, slots=True, kw_only=True)
class _RowStyle:
    has_ids: bool
    has_polygons: bool
    keypoints: _KeypointStyle


# Import


def detect_yolo(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the label files, if the format is named or the first row is a box."""
    paths = _find_label_files(input_files, is_named=is_named)
    return paths if is_named or not _detect_row_style(paths).has_polygons else []


def detect_yolo_seg(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the label files, if the format is named or the first row is a polygon."""
    paths = _find_label_files(input_files, is_named=is_named)
    return paths if is_named or _detect_row_style(paths).has_polygons else []


def read_yolo(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read rows of boxes, poses or polygons."""
    _read_dataset(paths, input_files, match_sequences, _detect_row_style(paths))


def read_yolo_seg(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read rows of polygons or boxes, even if they look like poses."""
    _read_dataset(paths, input_files, match_sequences, _detect_row_style(paths, allow_poses=False))


def _read_dataset(
    paths: Sequence[Path],
    input_files: InputFiles,
    match_sequences: MatchSequences,
    style: _RowStyle,
) -> None:
    @cache
    def load_classes(directory: Path) -> dict[int, str] | None:
        path = input_files.find_in_ancestors(directory / "_", _SEARCH_LEVELS, *CLASS_FILES)
        path = path or next(iter(input_files.find_by_suffix((".yaml", ".yml", ".names"))), None)
        return read_class_file(path) if path else None

    images, label_paths = _list_dataset_images(paths, input_files), set(paths)
    stats = match_sequences.stats
    sidecar = SidecarLoader(input_files).load_nearest(paths[0])
    groups = group_images_into_sequences(images, sidecar, input_files.title, stats)
    sequences = {
        sequence: frames
        for sequence, frames in groups.items()
        if any(image.location.file in label_paths for image in frames.values())
    }
    for sequence in sequences:
        sequence.may_be_resized = bool(sequence.image_paths)  # its coordinates are normalised
    builders = match_sequences(list(sequences))
    for sequence, builder in builders.items():
        for frame_number, image in sequences[sequence].items():
            if (path := image.location.file) in label_paths:
                with image.location:
                    builder.mark_covered([frame_number])
                _read_label_file(path, frame_number, builder, load_classes(path.parent), style)
    for directory in dict.fromkeys(path.parent for path in paths):
        stats.declare_classes(load_classes(directory) or {}, IdScheme.YOLO)
    if unlabelled_count := len(images) - len(paths):
        template = "Did not take {} without a file of labels as background."
        stats.add_warning(template, "image", count=unlabelled_count)


def _find_label_files(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    if input_files.path.name in CLASS_FILES:
        input_files = input_files.widen_to_parent()
    text_files = input_files.find_by_suffix(".txt")
    conventional = [
        path
        for path in text_files
        if "labels" in path.parts[-_SEARCH_LEVELS:] and _is_label_file(path)
    ]
    if conventional or not (is_named or input_files.find_by_name(*CLASS_FILES)):
        return conventional
    return list(filter(_is_label_file, text_files))


def _is_label_file(path: Path) -> bool:
    if _LIST_FILE_NAME.fullmatch(path.name):  # train.txt may also be the labels of train.jpg
        return len(read_first_row(path)) > _BOX_FIELD_COUNT
    return not _DOCUMENT_FILE_NAME.fullmatch(path.name)


def _list_dataset_images(paths: Sequence[Path], input_files: InputFiles) -> list[DatasetImage]:
    """Pair label files with images. Unlabelled images are included: they are frames too."""
    image_paths: dict[Path, Path] = {}  # by the label file's path without its suffix
    for directory in dict.fromkeys(path.parent for path in paths):
        image_directories = [directory]
        ancestors = input_files.list_ancestors(directory / "_", _SEARCH_LEVELS)
        if label_root := next((path for path in ancestors if path.name == "labels"), None):
            image_directories += [
                label_root.with_name("images") / directory.relative_to(label_root)
            ]
        for image_directory in image_directories:
            image_paths |= {directory / path.stem: path for path in list_images(image_directory)}
    root = input_files.path if input_files.path.is_dir() else input_files.path.parent

    def make_image(label_path: Path, source_path: Path, image_path: Path | None) -> DatasetImage:
        name = PurePosixPath(*label_path.relative_to(root).parts)
        return DatasetImage(name, SourceLocation(source_path), image_path)

    images = [make_image(path, path, image_paths.pop(path.with_suffix(""), None)) for path in paths]
    images += [make_image(Path(f"{stem}.txt"), path, path) for stem, path in image_paths.items()]
    return images


def _detect_row_style(paths: Sequence[Path], *, allow_poses: bool = True) -> _RowStyle:
    """Sample the rows: a trailing 1 may be a track id, a confidence or the frame's edge."""
    all_rows = (
        (path, fields[1:])
        for path in paths
        for _, fields in read_rows(path, _HEADER)
        if len(fields) > _BOX_FIELD_COUNT
    )
    rows = list(islice(all_rows, _SAMPLED_ROW_COUNT))
    keypoints = _detect_keypoints([row for _, row in rows] if allow_poses else [])
    rows = [(path, _remove_keypoints(row, keypoints.field_count)) for path, row in rows]
    ids = [
        (path, row[-1]) for path, row in rows if len(row) > _BOX_FIELD_COUNT and row[-1].isdecimal()
    ]
    unpaired_fields = {row[-1] for _, row in rows if len(row) % 2}  # which are no coordinates
    has_ids = (
        any(track_id.lstrip("0") not in ("", "1") for _, track_id in ids)
        or (len(set(ids)) == len(rows) > 1 and any(row[-1] not in row[:-1] for _, row in rows))
        or ("0" in unpaired_fields and all(map(str.isdecimal, unpaired_fields)))
    )
    first_coordinates = _split_fields(rows[0][1], has_ids=has_ids)[0] if rows else []
    return _RowStyle(
        has_ids=has_ids,
        has_polygons=len(first_coordinates) > _BOX_FIELD_COUNT,
        keypoints=keypoints,
    )


def _detect_keypoints(rows: Sequence[Sequence[str]]) -> _KeypointStyle:
    """Find the fields that are keypoints after a box. There are none unless the rows are poses."""
    if len(set(map(len, rows))) != 1:
        return _KeypointStyle()
    try:
        values = np.array(rows, np.float64)
    except ValueError:  # reported with its line when the row is read
        return _KeypointStyle()
    extra_count = values.shape[1] - _BOX_FIELD_COUNT
    for dimension, trailing_count in product((3, 2), (0, 1, 2)):  # a confidence and a track id
        keypoint_count, remainder = divmod(extra_count - trailing_count, dimension)
        if keypoint_count >= _MIN_KEYPOINTS and not remainder:
            fields = values[:, _BOX_FIELD_COUNT : _BOX_FIELD_COUNT + keypoint_count * dimension]
            keypoints = fields.reshape(len(rows), -1, dimension)
            if _are_poses(values[:, :_BOX_FIELD_COUNT], keypoints):
                return _KeypointStyle(fields.shape[1], bool((keypoints[..., 2:] % 1).any()))
    return _KeypointStyle()


def _are_poses(boxes: NDArray[np.float64], keypoints: NDArray[np.float64]) -> bool:
    """Return whether the keypoints lie in their boxes, and the rows are unlikely as polygons.

    Read as a polygon, a pose jumps to its box's size and its visibilities, which lie elsewhere.
    """

    def is_in_box(points: NDArray[np.float64]) -> NDArray[np.bool_]:
        limits = boxes[:, None, 2:] * _KEYPOINT_BOX_MARGIN / 2
        return np.asarray((np.abs(points - boxes[:, None, :2]) <= limits).all(axis=2))

    is_visible = keypoints[..., :2].any(axis=2)
    if keypoints.shape[2] == 3:
        is_visible &= keypoints[..., 2] >= _MIN_KEYPOINT_VISIBILITY
    if is_visible.sum() < _MIN_KEYPOINTS or is_in_box(keypoints[..., :2])[is_visible].mean() < 0.9:
        return False
    fields = np.hstack((boxes, keypoints.reshape(len(boxes), -1)))
    vertices = fields[:, : fields.shape[1] // 2 * 2].reshape(len(boxes), -1, 2)
    if keypoints.shape[2] == 2:
        return bool(is_in_box(vertices[:, 1:2]).mean() < 0.5)
    has_flags = np.isin(keypoints[..., 2], (0, 1, 2)).all()
    return bool(has_flags or is_in_box(vertices).mean() < 0.5)


def _remove_keypoints(fields: Sequence[str], keypoint_field_count: int) -> list[str]:
    return [*fields[:_BOX_FIELD_COUNT], *fields[_BOX_FIELD_COUNT + keypoint_field_count :]]


def _read_label_file(
    path: Path,
    frame_number: int,
    builder: TrackBuilder,
    classes: Mapping[int, str] | None,
    style: _RowStyle,
) -> None:
    for line, (class_field, *fields) in read_rows(path, _HEADER):
        if len(fields) < _BOX_FIELD_COUNT:
            expected = "a class and four fractions, or a class and a polygon"
            raise make_unexpected_line_error(path, line, expected)
        location = SourceLocation(path, line)
        with location:
            class_id = parse_int(class_field, "the class")
            if class_id < 0 or (classes is not None and class_id not in classes):
                raise ValueError(
                    f"the class is {class_id}, which the list of classes does not have"
                )
            if style.keypoints.field_count:
                builder.add_warning("Left out the keypoints of {}.", "shape")
                fields = _remove_keypoints(fields, style.keypoints.field_count)
            coordinates, score, track_id = _split_fields(fields, has_ids=style.has_ids)
            if not 0 <= (confidence := parse_float(score or 1, "the confidence")) <= 1:
                raise ValueError(f"the confidence should be from 0 to 1, but is {score}")
            category = (
                classes[class_id]
                if classes
                else builder.stats.register_unnamed_class(class_id, IdScheme.YOLO)
            )
            track = builder.get_or_create_track(track_id, category, location)
            geometry = _parse_geometry(coordinates, builder)
            builder.add_shape(
                track,
                frame_number,
                geometry,
                confidence=confidence,
                is_predicted=bool(score) or style.keypoints.has_scores,
            )


def _split_fields(
    fields: Sequence[str], *, has_ids: bool
) -> tuple[list[str], str | None, str | None]:
    """Split the fields after the class into coordinates, confidence and track id."""
    coordinates = list(fields)
    has_id = has_ids and len(coordinates) > _BOX_FIELD_COUNT and coordinates[-1].isdecimal()
    track_id = coordinates.pop() if has_id else None
    score = coordinates.pop() if len(coordinates) % 2 else None
    return coordinates, score, track_id


def _parse_geometry(fields: Sequence[str], builder: TrackBuilder) -> Box | Rle | None:
    size = builder.size
    if len(fields) > _BOX_FIELD_COUNT:
        polygon = parse_polygon(fields)
        _validate_normalised(polygon.min(), polygon.max())
        if polygon.min() < -_ROUNDING_TOLERANCE or polygon.max() > 1 + _ROUNDING_TOLERANCE:
            builder.add_warning("Clipped {} to the image.", "polygon")
            return rasterize_interior([polygon * size], size)
        return rasterize_with_boundary(polygon * size, size)
    x, y, width, height = numbers = [parse_float(text, "each part of the box") for text in fields]
    _validate_normalised(min(numbers), max(numbers))
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    x0, y0, x1, y1 = (round(value * side, 2) for value, side in zip(corners, size * 2, strict=True))
    return x0, y0, x1, y1


def _validate_normalised(minimum: float, maximum: float) -> None:
    if minimum < -_MAX_OVERHANG or maximum > 1 + _MAX_OVERHANG:
        outlier = minimum if minimum < -_MAX_OVERHANG else maximum
        raise ValueError(f"coordinates should be fractions from 0 to 1, but one is {outlier:g}")


# Export


def write_yolo(plan: ExportPlan) -> ExportSummary:
    """Write the fully labelled frames, with a box per row."""
    return _write_dataset(plan, select_fully_labelled_frames(plan), _make_box_formatter)


def write_yolo_seg(plan: ExportPlan) -> ExportSummary:
    """Write the fully labelled frames, with a polygon per row."""
    return _write_dataset(plan, select_fully_masked_frames(plan), _make_polygon_formatter)


def _make_box_formatter(video: Video) -> _RowFormatter:
    def format_box(shape: Shape) -> str:
        x0, y0, x1, y1 = clip_box_to_frame(shape.box or (0, 0, 0, 0), video)
        x, width = _normalize_interval(x0, x1, video.width)
        y, height = _normalize_interval(y0, y1, video.height)
        return f"{x:.7f} {y:.7f} {width:.7f} {height:.7f}"

    return format_box


def _normalize_interval(start: float, stop: float, side: int) -> tuple[float, float]:
    """Return the centre and the length, rounded such that both ends stay within 0 to 1."""
    scale = _BOX_SCALE / side / 2
    centre = min(max(round((start + stop) * scale), 1), _BOX_SCALE - 1)
    half_length = min(max(round((stop - start) * scale), 1), centre, _BOX_SCALE - centre)
    return centre / _BOX_SCALE, 2 * half_length / _BOX_SCALE


def _make_polygon_formatter(video: Video) -> _RowFormatter:
    # Every possible coordinate is formatted once: all columns, then all rows.
    sides = video.width, video.height
    texts = [f"{(pixel + _PIXEL_OFFSET) / side:.6f}" for side in sides for pixel in range(side)]
    lookup_table, offsets = np.array(texts, object), np.array([0, video.width])

    def format_polygon(shape: Shape) -> str:
        assert shape.rle
        return " ".join(lookup_table[(trace_pixel_polygon(shape.rle) + offsets).ravel()].tolist())

    return format_polygon


def _write_dataset(
    plan: ExportPlan, selection: FrameSelection, make_formatter: Callable[[Video], _RowFormatter]
) -> ExportSummary:
    root, videos = plan.output_directory, selection.by_video
    row_count = sum(
        _write_labels(plan, coverage, frame_flags, make_formatter(coverage.video))
        for coverage, frame_flags in videos
    )
    directories = _get_split_directories(plan, {coverage.split for coverage, _ in videos})
    _write_data_yaml(plan, directories)
    entries = {coverage.stem: describe_sequence(coverage.video) for coverage, _ in videos}
    write_sidecar(root, entries)
    write_images(plan, [_make_image_export(root, *video) for video in videos])
    text = (
        f"Wrote {format_count(selection.frame_count, 'image')} with "
        f"{format_count(row_count, 'row')}."
    )
    if directories["val"] == directories["train"]:
        text += " The split gives val no share, so data.yaml validates on the training images."
    elif all(coverage.split != "val" for coverage, _ in videos):
        text += (
            " Ultralytics cannot train without val: a split of 100,0 reuses the training images."
        )
    return selection.build_summary(text, row_count)


def _get_split_directories(plan: ExportPlan, used_splits: set[str]) -> dict[str, str]:
    """Return each split's relative image directory. Ultralytics requires both train and val."""
    has_validation = "val" in get_split_ratios(plan.options)
    directories = {"train": "images/train", "val": f"images/{'val' if has_validation else 'train'}"}
    return directories | ({"test": "images/test"} if "test" in used_splits else {})


def _write_data_yaml(plan: ExportPlan, directories: Mapping[str, str]) -> None:
    for directory in directories.values():
        (plan.output_directory / directory).mkdir(parents=True, exist_ok=True)
    # Without a `path` key, Ultralytics looks beside the file.
    classes = plan.get_class_names(IdScheme.YOLO)
    with create_text_file(plan.output_directory / "data.yaml") as file:
        yaml.safe_dump({**directories, "names": classes}, file, allow_unicode=True, sort_keys=False)


def _write_labels(
    plan: ExportPlan, coverage: VideoCoverage, frame_flags: FrameFlags, format_row: _RowFormatter
) -> int:
    """Write a file for each selected frame, even if empty, and return the row count."""

    def write_frame(frame: int, rows: list[str]) -> None:
        stem = format_image_stem(coverage.stem, coverage.video, frame)
        write_lines(plan.output_directory / f"labels/{coverage.split}/{stem}.txt", rows)

    category_ids = plan.get_category_ids(IdScheme.YOLO)
    class_ids = {track.id: category_ids[track.category] for track in coverage.runs}
    unwritten_flags, row_count = frame_flags.copy(), 0
    for frame, shapes in groupby(coverage.iter_shapes(frame_flags), key=lambda shape: shape.frame):
        rows = [f"{class_ids[shape.track_id]} {format_row(shape)}" for shape in shapes]
        write_frame(frame, rows)
        unwritten_flags[frame] = False
        row_count += len(rows)
    for frame in np.flatnonzero(unwritten_flags).tolist():
        write_frame(frame, [])
    return row_count


def _make_image_export(root: Path, coverage: VideoCoverage, frame_flags: FrameFlags) -> ImageExport:
    directory, video = root / "images" / coverage.split, coverage.video
    return ImageExport(
        video,
        frame_flags,
        lambda frame: [directory / f"{format_image_stem(coverage.stem, video, frame)}.jpg"],
    )
