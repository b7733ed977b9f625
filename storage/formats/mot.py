"""MOTChallenge: rows of `frame,id,x,y,w,h,not_ignored,class,visibility`, all counted from 1.

The reader accepts the ground truth of 2015 to 2020, CVAT's variant of it, and trackers' results.
A sequence cannot skip frames, so the writer makes one per range of fully labelled frames.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..ignore_flags import CROWD_FLAG, IGNORED_FLAG, is_ignored
from ..records import AttributeValue, IdScheme, Shape, Track, Visibility
from ..video import MAX_FRAMES
from .common.export_plan import (
    ExportPlan,
    FrameFlags,
    VideoCoverage,
    flags_to_ranges,
    select_fully_labelled_frames,
)
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles, list_images, parse_relative_path
from .common.output_files import format_coordinate, format_image_stem, write_lines
from .common.parsers import (
    SourceLocation,
    count_lines,
    make_unexpected_line_error,
    parse_float,
    parse_int,
    read_class_names,
    read_first_row,
    read_rows,
    read_settings,
)
from .common.sidecar import SIDECAR_NAME, SidecarLoader, describe_sequence, write_sidecar
from .common.track_builder import (
    ImportStats,
    MatchSequences,
    SequenceInfo,
    ShapeMetadata,
    TrackBuilder,
    get_image_positions,
    map_numbers_to_images,
)
from .types import ExportSummary, format_count, format_names

_STANDARD_CLASSES = (
    "pedestrian",
    "person on vehicle",
    "car",
    "bicycle",
    "motorbike",
    "non motorized vehicle",
    "static person",
    "distractor",
    "occluder",
    "occluder on the ground",
    "occluder full",
    "reflection",
    "crowd",
)
# From "static person" on, the standard classes are never targets, whatever a row's flag says.
_IGNORED_CLASSES = frozenset(enumerate(_STANDARD_CLASSES[6:], 7))  # of (id, name)
_HEADER = re.compile(
    r"(#[ ,]?)?frame[\w ]*,[\w ]*id,(bb.)?(x|left),(bb.)?(y|top),(bb.)?w(idth)?,(bb.)?h(eight)?"
    r"(,(?!class|cls|label|cat).*)?",  # the seventh column must be a score
    re.IGNORECASE,
)
_REQUIRED_COLUMNS = 6
_RESULT_COLUMNS = 10  # the last three are world coordinates, or a class and two occlusion levels
_OCCLUSION_LEVELS = {-1, 0, 1, 2}
_ROW_START = re.compile(r"\d+(\.0*)?,-?\d+(\.0*)?(,-?[\d.]+){2}(,([2-9]|\d\d+)(\.\d*)?){2}(,|$)")
_SCORE, _CLASS, _VISIBILITY = range(3)  # indices of the columns after the box
_ROWS_PER_PROGRESS_REPORT = 64
_MISSING = -1  # the value of an unused column
_DEFAULT_PARTIAL_VISIBILITY = 0.5


# Import


class _Row(NamedTuple):
    line: int
    frame_number: int
    track_id: int
    bbox: tuple[float, ...]  # x, y, width, height
    extras: tuple[float, ...]  # the columns after the box
    has_float_style: bool  # whole numbers are written like 1.0

    def get_extra(self, index: int) -> float:
        return self.extras[index] if index < len(self.extras) else _MISSING


@dataclass(frozen=True, slots=True, kw_only=True)
class _Dialect:
    """What the columns of one file mean, which differs between the tools that write MOT."""

    is_predicted: bool
    score_range: tuple[float, float]  # which is mapped to confidences from 0 to 1
    class_names: Mapping[float, str | None]  # by the value of the class column
    has_visibility: bool
    first_pixel: int


def detect_mot(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return every `gt.txt`, or else every `det.txt`, or else the files of rows like MOT's."""
    if paths := input_files.find_by_name("gt.txt") or input_files.find_by_name("det.txt"):
        return paths
    if given_paths := input_files.match_input_file((".txt", ".csv")):
        return given_paths if is_named else list(filter(_has_mot_rows, given_paths))
    return list(filter(_has_mot_rows, input_files.find_by_suffix(".txt"))) if is_named else []


def read_mot(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read each file as one sequence, with its `seqinfo.ini` and `labels.txt` if present."""
    sidecars = SidecarLoader(input_files)
    sequences = {}
    for path in paths:
        sequence, frames = _read_sequence_info(path, input_files, sidecars)
        sequences[sequence] = path, frames
    for sequence, builder in match_sequences(list(sequences)).items():
        path, frames = sequences[sequence]
        is_exported = sequence.fingerprint is not None
        rows = _parse_rows(path, builder.stats)
        dialect = _detect_dialect(path, rows, builder.stats, is_exported=is_exported)
        first_number = None if is_exported else builder.stats.use_first_frame()
        positions = []
        for row in rows:
            location = SourceLocation(path, row.line)
            with location:
                positions.append(_get_position(row.frame_number, first_number, len(frames)))
                id_scope = sequence.fingerprint or path
                _add_row(row, frames[positions[-1]], dialect, builder, id_scope, location)
        if not is_exported:
            # Frames before the first row or after the last may be unlabelled rather than empty.
            frames = frames[min(positions, default=0) : max(positions, default=-1) + 1]
        with SourceLocation(path):
            builder.mark_covered(frames)


def _has_mot_rows(path: Path) -> bool:
    return bool(_ROW_START.match(",".join(read_first_row(path))))


def _read_sequence_info(
    path: Path, input_files: InputFiles, sidecars: SidecarLoader
) -> tuple[SequenceInfo, range]:
    """Return the sequence and its frames."""
    is_in_sequence = path.parent.name.lower() in ("gt", "det")
    directory = input_files.list_ancestors(path, 2 if is_in_sequence else 1)[-1]
    seqinfo_path = directory / "seqinfo.ini"
    settings = read_settings(seqinfo_path) if seqinfo_path.is_file() else {}

    def parse_setting(key: str) -> float | None:
        if key.lower() not in settings:
            return None
        text, location = settings[key.lower()]
        with location:
            if not 0 < (value := parse_float(text, key)) <= MAX_FRAMES:
                raise ValueError(
                    f"{key} should be above 0 and at most {MAX_FRAMES:,}, but is {value:g}"
                )
        return value

    with SourceLocation(seqinfo_path):
        image_directory = parse_relative_path(settings.get("imdir", ("img1",))[0])
        image_files = list_images(directory / image_directory)
    if entry := sidecars.load_nearest(path).get(directory.name):
        sequence, frames = entry.get_sequence_info(), entry.get_frame_range()
        if parse_setting("seqLength") not in (None, len(frames)):
            raise settings["seqlength"][1].make_error(f"seqLength should be {len(frames)}")
    else:
        is_unnamed = is_in_sequence or path.stem.lower() in ("gt", "det")
        image_count = max(get_image_positions(image_files), default=-1) + 1
        sequence = SequenceInfo(
            name=directory.name if is_unnamed else path.stem,
            location=SourceLocation(path),
            fps=parse_setting("frameRate"),
            frame_count=int(parse_setting("seqLength") or image_count) or None,
            frame_count_location=settings.get("seqlength", ("", None))[1],
        )
        frames = range(sequence.frame_count or MAX_FRAMES)
    if (width := parse_setting("imWidth")) and (height := parse_setting("imHeight")):
        sequence.size, sequence.location = (int(width), int(height)), settings["imwidth"][1]
    length_location = sequence.frame_count_location or SourceLocation(path)
    sequence.image_paths = map_numbers_to_images(image_files, frames, length_location)
    return sequence, frames


def _parse_rows(path: Path, stats: ImportStats) -> list[_Row]:
    with SourceLocation(path):
        stats.check_capacity(count_lines(path))
    rows: list[_Row] = []
    column_count = 0
    for line, fields in read_rows(path, _HEADER):
        column_count = column_count or len(fields)
        if len(fields) != column_count or not _REQUIRED_COLUMNS <= column_count <= _RESULT_COLUMNS:
            expected = "frame,id,x,y,w,h and up to four more, alike on each line"
            raise make_unexpected_line_error(path, line, expected)
        with SourceLocation(path, line):
            frame_number, track_id = (
                parse_int(fields[0], "the frame"),
                parse_int(fields[1], "the id"),
            )
            box_fields, extra_fields = fields[2:_REQUIRED_COLUMNS], fields[_REQUIRED_COLUMNS:]
            bbox = tuple(parse_float(text, "each part of the box") for text in box_fields)
            extras = tuple(parse_float(text, "each value after the box") for text in extra_fields)
        rows.append(_Row(line, frame_number, track_id, bbox, extras, fields[-1].endswith(".0")))
        if len(rows) % _ROWS_PER_PROGRESS_REPORT == 0:
            stats.progress("Reading labels", None)
    return rows


def _detect_dialect(
    path: Path, rows: Sequence[_Row], stats: ImportStats, *, is_exported: bool
) -> _Dialect:
    """Decide what the columns mean from all rows, and report what is guessed or left out."""
    scores = {row.get_extra(_SCORE) for row in rows} if rows and rows[0].extras else set()
    is_ground_truth = "gt" in (path.stem.lower(), path.parent.name.lower())
    is_predicted = (
        "det" in (path.stem.lower(), path.parent.name.lower())
        or not scores <= {0, 1, _MISSING}
        or (
            not is_ground_truth
            and bool(scores)
            and (scores == {_MISSING} or all(row.track_id < 0 for row in rows))
        )
    )
    score_range = min([0, *scores - {_MISSING}]), max([1, *scores])
    if score_range != (0, 1):
        stats.add_warning("Scaled the scores of {} to lie from 0 to 1.", "file", example=path.name)
    has_ten_columns = bool(rows) and len(rows[0].extras) == _RESULT_COLUMNS - _REQUIRED_COLUMNS
    has_classes = not has_ten_columns or all(
        row.extras[_CLASS].is_integer()
        and row.extras[_CLASS] >= _MISSING
        and _OCCLUSION_LEVELS.issuperset(row.extras[_VISIBILITY:])
        for row in rows
    )
    has_visibility = not (has_ten_columns or is_predicted)
    first_unread = _VISIBILITY if has_classes else _CLASS
    if not has_visibility and any(set(row.extras[first_unread:]) - {_MISSING} for row in rows):
        columns = f"the columns after the {'class' if has_classes else 'score'}"
        stats.add_warning(f"Left out {columns} in {{}}.", "file", example=path.name)
    if has_ten_columns and not (is_predicted or is_ground_truth or stats.options.predictions):
        stats.add_note("Took the rows as a person's. If a tracker wrote them, import predictions.")
    class_path = path.with_name("labels.txt")
    listed_names = read_class_names(class_path) if class_path.is_file() else []
    # CVAT, which brought labels.txt to the format, counts pixels from 0.
    is_from_cvat = (
        bool(listed_names)
        and not is_exported
        and (
            any(row.has_float_style for row in rows)
            or not (path.parents[1] / "seqinfo.ini").is_file()
        )
    )
    if is_from_cvat:
        stats.add_note("Counted pixels from 0, as CVAT does in the MOT files that it writes.")
    class_names: Mapping[float, str | None] = {}
    if has_classes:
        class_names = _name_classes(path, rows, listed_names, stats, is_mot17=has_visibility)
    return _Dialect(
        is_predicted=is_predicted,
        score_range=score_range,
        class_names=class_names,
        has_visibility=has_visibility,
        first_pixel=0 if is_from_cvat else 1,
    )


def _name_classes(
    path: Path,
    rows: Sequence[_Row],
    listed_names: Sequence[str],
    stats: ImportStats,
    *,
    is_mot17: bool,
) -> dict[float, str | None]:
    """Return each class's name: from `labels.txt`, from MOT17, or else made from its number."""
    lines_by_class = {row.get_extra(_CLASS): row.line for row in reversed(rows)}
    lines_by_class.pop(_MISSING, None)
    first_id = 0 if 0 in lines_by_class else 1
    takes_option = bool(stats.options.category) and len(lines_by_class) == 1
    is_standard = bool(lines_by_class) and is_mot17 and first_id == 1 and not takes_option
    names = listed_names or (_STANDARD_CLASSES if is_standard else ())
    names_by_class: dict[float, str | None] = {}
    for value, line in sorted(lines_by_class.items(), key=lambda item: item[1]):
        with SourceLocation(path, line):
            class_id = parse_int(value, "the class")
            if names and not 0 <= class_id - first_id < len(names):
                raise ValueError(
                    f"the class is {class_id}, but classes run from {first_id} to "
                    f"{len(names) - 1 + first_id}. Their names go in labels.txt, beside this file"
                )
        names_by_class[value] = (
            names[class_id - first_id]
            if names
            else stats.register_unnamed_class(class_id, IdScheme.MOT)
        )
    if listed_names and first_id == 0:
        stats.add_note("Counted the classes of labels.txt from 0, since a row has the class 0.")
    if is_standard and not listed_names:
        stats.add_note("Took the class names from MOT17. Others go in labels.txt, beside the rows.")
        names = names[: int(max(lines_by_class))]
    stats.declare_classes(dict(enumerate(names, first_id)), IdScheme.MOT)
    return names_by_class


def _get_position(frame_number: int, first_number: int | None, frame_count: int) -> int:
    """Return a row's position in its sequence, or raise ValueError if it lies outside."""
    if first_number is None and frame_number < 1:
        raise ValueError(
            f"the frame is {frame_number}, but MOT counts frames from 1. Give the first frame's "
            "number (--first-frame)"
        )
    position = frame_number - (1 if first_number is None else first_number)
    if position < 0:
        raise ValueError(f"the frame is {frame_number:,}, but the first is {first_number:,}")
    if position >= frame_count:
        raise ValueError(f"the frame is {frame_number:,}, of a sequence of {frame_count:,}")
    return position


def _add_row(
    row: _Row,
    frame_number: int,
    dialect: _Dialect,
    builder: TrackBuilder,
    id_scope: object,
    location: SourceLocation,
) -> None:
    category = dialect.class_names.get(row.get_extra(_CLASS))
    track_key = None if row.track_id < 0 else (id_scope, row.track_id)
    track = builder.get_or_create_track(track_key, category, location)
    track.exported_id = str(row.track_id)
    x, y = row.bbox[0] - dialect.first_pixel, row.bbox[1] - dialect.first_pixel
    box = x, y, x + row.bbox[2], y + row.bbox[3]
    builder.add_shape(track, frame_number, box, **_make_shape_metadata(row, dialect))


def _make_shape_metadata(row: _Row, dialect: _Dialect) -> ShapeMetadata:
    score, visibility = row.get_extra(_SCORE), row.get_extra(_VISIBILITY)
    if dialect.is_predicted:
        low, high = dialect.score_range
        confidence = 1.0 if score == _MISSING else (score - low) / (high - low)
        return ShapeMetadata(is_predicted=True, confidence=confidence)
    attributes: dict[str, AttributeValue] = {IGNORED_FLAG: True} if score == 0 else {}
    class_id = row.get_extra(_CLASS)
    if score != 0 and (class_id, dialect.class_names.get(class_id)) in _IGNORED_CLASSES:
        attributes[CROWD_FLAG] = True
    metadata = ShapeMetadata(attributes=attributes)
    if dialect.has_visibility and 0 <= visibility < 1:
        metadata["visibility"], attributes["visibility"] = Visibility.PARTLY_OCCLUDED, visibility
    return metadata


# Export


@dataclass(frozen=True, slots=True)
class _Sequence:
    directory: Path
    coverage: VideoCoverage
    frames: range


def write_mot(plan: ExportPlan) -> ExportSummary:
    """Write one sequence per range of fully labelled frames, and a `seqmap.txt` per split."""
    selection = select_fully_labelled_frames(plan)
    sequences: list[_Sequence] = []
    image_exports, row_count = [], 0
    for coverage, frame_flags in selection.by_video:
        video_sequences = list(_iter_sequences(plan, coverage, frame_flags))
        row_count += _write_labels(plan, coverage, frame_flags, video_sequences)
        image_exports.append(_make_image_export(coverage, frame_flags, video_sequences))
        sequences += video_sequences
    directories = [sequence.directory for sequence in sequences]
    for split_directory in {directory.parent for directory in directories}:
        names = (directory.name for directory in directories if directory.parent == split_directory)
        write_lines(split_directory / "seqmap.txt", ["name", *names])
    entries = {
        sequence.directory.name: describe_sequence(sequence.coverage.video, sequence.frames)
        for sequence in sequences
    }
    write_sidecar(plan.output_directory, entries)
    write_images(plan, image_exports)
    text = (
        f"Wrote {format_count(len(sequences), 'sequence')} with {format_count(row_count, 'row')}, "
        f"on {format_count(selection.frame_count, 'frame')}."
    )
    if any(sequence.frames.start or sequence.frames.step > 1 for sequence in sequences):
        text += f" Each sequence numbers its own images from 1: {SIDECAR_NAME} gives their frames."
    category_ids = plan.get_category_ids(IdScheme.MOT)
    if unscored_names := {
        repr(track.category): None
        for coverage, frame_flags in selection.by_video
        for track in coverage.list_visible_tracks(frame_flags)
        if category_ids[track.category] != 1
    }:
        text += (
            f" TrackEval scores only class 1, which omits {format_names(list(unscored_names))}: "
            "export one category at a time, with others as background, and set TrackEval's "
            "DO_PREPROC to False if its class is still not 1."
        )
    return selection.build_summary(text, row_count)


def _iter_sequences(
    plan: ExportPlan, coverage: VideoCoverage, frame_flags: FrameFlags
) -> Iterator[_Sequence]:
    for frames in flags_to_ranges(frame_flags, plan.options.step):
        name = coverage.stem
        if frames.start:
            name = format_image_stem(coverage.stem, coverage.video, frames.start)
        yield _Sequence(plan.output_directory / coverage.split / name, coverage, frames)


def _write_labels(
    plan: ExportPlan,
    coverage: VideoCoverage,
    frame_flags: FrameFlags,
    sequences: Sequence[_Sequence],
) -> int:
    """Write one video's sequences from a single pass over its shapes, and return the row count."""
    category_ids = plan.get_category_ids(IdScheme.MOT)
    class_names = plan.get_class_names(IdScheme.MOT).values()
    tracks = {track.id: track for track in coverage.runs}
    shapes = coverage.iter_shapes(frame_flags)
    next_shape, row_count = next(shapes, None), 0

    def iter_rows(frames: range) -> Iterator[str]:
        nonlocal next_shape, row_count
        while next_shape and next_shape.frame in frames:
            track, frame_number = tracks[next_shape.track_id], frames.index(next_shape.frame) + 1
            yield _format_row(next_shape, track, frame_number, category_ids[track.category])
            next_shape, row_count = next(shapes, None), row_count + 1

    for sequence in sequences:
        write_lines(sequence.directory / "gt/gt.txt", iter_rows(sequence.frames))
        write_lines(sequence.directory / "gt/labels.txt", class_names)
        write_lines(sequence.directory / "seqinfo.ini", _format_seqinfo(sequence))
    return row_count


def _format_row(shape: Shape, track: Track, frame_number: int, class_id: int) -> str:
    x0, y0, x1, y1 = shape.box or (0, 0, 0, 0)
    box = ",".join(map(format_coordinate, (x0 + 1, y0 + 1, x1 - x0, y1 - y0)))
    attributes = {**track.attributes, **shape.attributes}
    if (class_id, track.category) in _IGNORED_CLASSES:
        attributes.pop(CROWD_FLAG, None)  # the class says so already
    not_ignored = int(not is_ignored(attributes))
    visibility = shape.attributes.get("visibility")
    if shape.visibility is Visibility.VISIBLE:
        visibility = 1
    elif not isinstance(visibility, int | float) or not 0 <= visibility < 1:
        visibility = _DEFAULT_PARTIAL_VISIBILITY
    return f"{frame_number},{shape.track_id},{box},{not_ignored},{class_id},{visibility:g}"


def _format_seqinfo(sequence: _Sequence) -> list[str]:
    video = sequence.coverage.video
    return [
        "[Sequence]",
        f"name={sequence.directory.name}",
        "imDir=img1",
        f"frameRate={max(1, round(video.source.fps / sequence.frames.step))}",
        f"seqLength={len(sequence.frames)}",
        f"imWidth={video.width}",
        f"imHeight={video.height}",
        "imExt=.jpg",
    ]


def _make_image_export(
    coverage: VideoCoverage, frame_flags: FrameFlags, sequences: Sequence[_Sequence]
) -> ImageExport:
    sequence_by_frame = {frame: sequence for sequence in sequences for frame in sequence.frames}

    def get_paths(frame: int) -> list[Path]:
        sequence = sequence_by_frame[frame]
        return [sequence.directory / f"img1/{sequence.frames.index(frame) + 1:06}.jpg"]

    return ImageExport(coverage.video, frame_flags, get_paths)
