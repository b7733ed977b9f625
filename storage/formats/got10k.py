"""GOT-10k: a directory per split, whose sequences hold frames and labels side by side."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..masks import Box
from ..records import Shape, Video, Visibility
from .common.export_plan import ExportPlan
from .common.input_files import InputFiles
from .common.output_files import format_coordinate, write_lines
from .common.parsers import read_boxes_with_lines, read_levels, read_lines, read_settings
from .common.track_builder import MatchSequences, find_sibling_video
from .lasot import has_lasot_flags
from .sot import (
    BOX_FILE,
    ExportedSequence,
    ParsedSequence,
    find_box_files,
    finish_sequences,
    import_sequences,
    plan_sequences,
)
from .types import (
    BoxClip,
    ClipLayout,
    ExportSummary,
    find_directories_containing,
    format_count,
    join_sentences,
)

_FULL_COVER = 8  # `cover.label` runs from 0, fully occluded, to 8, fully visible
_COVER_LEVELS = {Visibility.VISIBLE: _FULL_COVER, Visibility.PARTLY_OCCLUDED: 4}


# Import


def detect_got10k(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the box files. A bare one needs the format named: LaSOT's differ only in origin."""
    paths = [
        path for path in find_box_files(input_files, is_named=is_named) if not has_lasot_flags(path)
    ]
    is_identified = is_named or any(
        path.with_name("absence.label").is_file()
        or input_files.find_in_ancestors(path, 2, "list.txt")
        or find_sibling_video(path)
        for path in paths
    )
    return paths if is_identified else []


def read_got10k(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read each box file, with its flags and class, as one sequence."""
    import_sequences(map(_read_sequence, paths), input_files, match_sequences)


def _read_sequence(path: Path) -> ParsedSequence:
    boxes = read_boxes_with_lines(path, first_pixel=0)

    def read_label_file(name: str, default: int) -> list[int]:
        label_path = path.with_name(f"{name}.label")
        if not label_path.exists():
            return [default] * len(boxes)
        return read_levels(label_path, len(boxes))

    levels = (
        read_label_file("absence", 0),
        read_label_file("cover", _FULL_COVER),
        read_label_file("cut_by_image", 0),
    )
    meta_path = path.with_name("meta_info.ini")
    object_class = read_settings(meta_path).get("object_class") if meta_path.is_file() else None
    return ParsedSequence(
        path=path,
        boxes=boxes,
        visibilities=list(map(_decode_visibility, *levels, strict=True)),
        image_directory=path.parent,
        category=object_class[0] if object_class else None,
        is_start_only=len(boxes) == 1 and not path.with_name("absence.label").exists(),
    )


def _decode_visibility(absence: int, cover: int, cut_by_image: int) -> Visibility:
    if absence or not cover:
        return Visibility.OUT_OF_VIEW if cut_by_image else Visibility.FULLY_OCCLUDED
    return Visibility.VISIBLE if cover >= _FULL_COVER else Visibility.PARTLY_OCCLUDED


# Export


def write_got10k(plan: ExportPlan) -> ExportSummary:
    """Write one sequence per gapless range of each track, and a `list.txt` per split."""

    def get_directory(sequence: ExportedSequence) -> Path:
        return plan.output_directory / (sequence.coverage.split or "train") / sequence.name

    planned = plan_sequences(plan)
    # A single frame gives nothing to track, and the toolkit's loader fails on it.
    sequences = [sequence for sequence in planned if len(sequence.frames) > 1] or planned
    shape_count = sum(_write_labels(sequence, get_directory(sequence)) for sequence in sequences)
    directories = list(map(get_directory, sequences))
    for split_directory in {directory.parent for directory in directories}:
        names = (directory.name for directory in directories if directory.parent == split_directory)
        write_lines(split_directory / "list.txt", names)
    summary = finish_sequences(plan, sequences, get_directory, shape_count)
    if omitted_count := len(planned) - len(sequences):
        warning = f"Left out {format_count(omitted_count, 'sequence')} of one frame."
        return replace(summary, text=join_sentences(summary.text, warning), lacks_frames=True)
    return summary


def _write_labels(sequence: ExportedSequence, directory: Path) -> int:
    """Write one sequence's text files, and return its number of visible boxes."""
    shapes, video = sequence.read_shapes(), sequence.coverage.video
    files: dict[str, Sequence[object]] = {
        BOX_FILE: [_format_box(shape.box) for shape in shapes],
        "absence.label": [int(shape.box is None) for shape in shapes],
        "cover.label": [_COVER_LEVELS.get(shape.visibility, 0) for shape in shapes],
        "cut_by_image.label": [int(_is_cut_by_image(shape, video)) for shape in shapes],
        "meta_info.ini": [
            "[METAINFO]",
            f"anno_fps: {format_coordinate(video.source.fps / sequence.frames.step)}Hz",
            f"object_class: {sequence.category_stem}",
            f"resolution: ({video.width}, {video.height})",
        ],
    }
    for name, lines in files.items():
        write_lines(directory / name, lines)
    return sum(shape.box is not None for shape in shapes)


def _format_box(box: Box | None) -> str:
    x0, y0, x1, y1 = box or (0, 0, 0, 0)
    return ",".join(map(format_coordinate, (x0, y0, x1 - x0, y1 - y0)))


def _is_cut_by_image(shape: Shape, video: Video) -> bool:
    if shape.box is None:
        return shape.visibility is Visibility.OUT_OF_VIEW
    x0, y0, x1, y1 = shape.box
    return min(x0, y0, video.width - x1, video.height - y1) <= 0


# Clips for evaluation and training


def _find_clips(root: Path, splits: Sequence[str] = ("", "val", "train")) -> list[Path]:
    for directory in (root / split for split in splits):
        if (directory / "list.txt").is_file() and any(directory.glob("*/*.jpg")):
            return [directory / name for name in read_lines(directory / "list.txt").values()]
    return find_directories_containing(root, "absence.label", "*/absence.label")


def _read_clip(directory: Path) -> BoxClip:
    return _read_sequence(directory / BOX_FILE).to_clip()


GOT10K_LAYOUT = ClipLayout(
    "GOT-10k", _find_clips, _read_clip, partial(_find_clips, splits=("", "train"))
)
