"""LaSOT: a directory of images, boxes and flags per sequence. Pixels are counted from 1."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..masks import Box
from ..records import Video, Visibility
from .common.export_plan import ExportPlan
from .common.input_files import InputFiles
from .common.output_files import write_lines
from .common.parsers import read_boxes_with_lines, read_levels, read_lines
from .common.track_builder import MatchSequences
from .sot import (
    BOX_FILE,
    ExportedSequence,
    ParsedSequence,
    find_box_files,
    finish_sequences,
    import_sequences,
    plan_sequences,
)
from .types import BoxClip, ClipLayout, ExportSummary, find_directories_containing

_FIRST_PIXEL = 1
_FLAG_FILES = {
    "full_occlusion.txt": Visibility.FULLY_OCCLUDED,
    "out_of_view.txt": Visibility.OUT_OF_VIEW,
}
_TOOLKIT_FLAG_FILES = {"absent.txt": Visibility.OUT_OF_VIEW}  # which does not distinguish the two
_SPLIT_LISTS = {"train": "training_set.txt", "val": "validation_set.txt", "test": "testing_set.txt"}


# Import


def detect_lasot(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the box files, if flag files or the format's name show that they are LaSOT's."""
    paths = [
        path
        for path in find_box_files(input_files, is_named=is_named)
        if has_lasot_flags(path) or not path.with_name("cover.label").exists()
    ]
    return paths if is_named or any(map(has_lasot_flags, paths)) else []


def read_lasot(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read each box file, with its flags and description, as one sequence."""
    import_sequences(map(_read_sequence, paths), input_files, match_sequences)


def has_lasot_flags(box_path: Path) -> bool:
    """Return whether any of LaSOT's flag files is beside `box_path`."""
    return any(box_path.with_name(name).is_file() for name in _FLAG_FILES | _TOOLKIT_FLAG_FILES)


def _read_sequence(path: Path) -> ParsedSequence:
    boxes = read_boxes_with_lines(path, _FIRST_PIXEL)
    visibilities = [Visibility.VISIBLE] * len(boxes)
    # Both files of the pair are required: most absent frames of the published set have a box.
    for flag_files in (_TOOLKIT_FLAG_FILES, _FLAG_FILES):
        if any(path.with_name(name).exists() for name in flag_files):
            for name, visibility in flag_files.items():
                for frame, flag in enumerate(read_levels(path.with_name(name), len(boxes))):
                    if flag:
                        visibilities[frame] = visibility
    description_path = path.with_name("nlp.txt")
    description_lines = read_lines(description_path) if description_path.is_file() else {}
    name_match = re.fullmatch(r"(.+)-\d+", path.parent.name)
    return ParsedSequence(
        path=path,
        boxes=boxes,
        visibilities=visibilities,
        image_directory=path.with_name("img"),
        category=name_match[1] if name_match else None,
        description=" ".join(description_lines.values()),
    )


# Export


def write_lasot(plan: ExportPlan) -> ExportSummary:
    """Write one sequence per gapless range of each track, and the lists of the splits."""

    def get_directory(sequence: ExportedSequence) -> Path:
        return plan.output_directory / sequence.category_stem / sequence.name

    sequences = plan_sequences(plan)
    shape_count = sum(_write_labels(sequence, get_directory(sequence)) for sequence in sequences)
    for split, list_name in _SPLIT_LISTS.items():
        names = [
            sequence.name for sequence in sequences if (sequence.coverage.split or "train") == split
        ]
        if names or split != "val":
            write_lines(plan.output_directory / list_name, names)
    return finish_sequences(
        plan, sequences, lambda sequence: get_directory(sequence) / "img", shape_count
    )


def _write_labels(sequence: ExportedSequence, directory: Path) -> int:
    """Write one sequence's text files, and return its number of visible boxes."""
    shapes, video = sequence.read_shapes(), sequence.coverage.video
    lines = (_format_box(shape.box, video) if shape.box else "0,0,0,0" for shape in shapes)
    write_lines(directory / BOX_FILE, lines)
    for name, visibility in _FLAG_FILES.items():
        flags = ("1" if shape.visibility is visibility else "0" for shape in shapes)
        write_lines(directory / name, [",".join(flags)])
    description = " ".join(sequence.track.description.split())
    write_lines(directory / "nlp.txt", [description or sequence.track.category])
    return sum(shape.box is not None for shape in shapes)


def _format_box(box: Box, video: Video) -> str:
    x, width = _round_interval(box[0], box[2], video.width)
    y, height = _round_interval(box[1], box[3], video.height)
    return f"{x + _FIRST_PIXEL},{y + _FIRST_PIXEL},{width},{height}"


def _round_interval(start: float, stop: float, limit: int) -> tuple[int, int]:
    """Return a start and a length within `limit`. LaSOT scores a zero length as a miss."""
    rounded_start = min(max(round(start), 0), limit - 1)
    return rounded_start, max(min(round(stop), limit) - rounded_start, 1)


# Clips for evaluation and training


def _find_sequence_directories(root: Path) -> list[Path]:
    patterns = (f"{prefix}out_of_view.txt" for prefix in ("", "*/", "*/*/"))
    return find_directories_containing(root, *patterns)


def _filter_by_split(root: Path, split: str, directories: list[Path]) -> list[Path]:
    # Users often download a few of the 70 classes, so a list may name missing sequences.
    list_path = root / _SPLIT_LISTS[split]
    names = set(read_lines(list_path).values()) if list_path.is_file() else set()
    return [directory for directory in directories if directory.name in names]


def _find_clips(root: Path) -> list[Path]:
    directories = _find_sequence_directories(root)
    return _filter_by_split(root, "test", directories) or directories


def _find_training_clips(root: Path) -> list[Path]:
    directories = _find_sequence_directories(root)
    held_out = {
        *_filter_by_split(root, "val", directories),
        *_filter_by_split(root, "test", directories),
    }
    return _filter_by_split(root, "train", directories) or [
        directory for directory in directories if directory not in held_out
    ]


def _read_clip(directory: Path) -> BoxClip:
    return _read_sequence(directory / BOX_FILE).to_clip()


LASOT_LAYOUT = ClipLayout("LaSOT", _find_clips, _read_clip, _find_training_clips)
