"""Datasets, options, summaries and clips: the types that cross the package's boundary.

Also the helpers that format summaries and derive portable file names.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..errors import AnnotatorError
from ..masks import Box
from ..records import Category, Shape, ShapeState, Track, Video
from ..video import MAX_FRAMES

MAX_ITEMS_NAMED = 3  # in a summary; the rest are counted
MAX_NAME_BYTES = 48  # LaSOT repeats the name in a path, and Windows allows paths of 260 characters

_WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


class TrackSpan(NamedTuple):
    """Consecutive frames on which a track's shapes have the same status."""

    track_id: int
    start: int
    stop: int
    state: ShapeState
    is_verified: bool  # made or accepted by a person
    is_low_confidence: bool  # visible, from a model, and under the review threshold


@dataclass(frozen=True, slots=True)
class LabelledVideo:
    """A video with streaming access to its labels.

    Attributes:
        video: The video.
        tracks: All its tracks.
        iter_shapes: Yields the given tracks' shapes in a frame range, by frame and then by track.
            A frame without a shape is untracked, which differs from the object being absent.
        iter_visible_shapes: The same, without those that have no box.
        iter_track_runs: Yields a track's shapes in frame order, each with the frames on which it
            repeats. An absence of any length costs the same.
        iter_spans: Yields the spans of its shapes, each track's in frame order. A shape outside
            every span is not exported.
        complete_ranges: Frames that a person has marked as fully labelled.
        predicted_track_ids: The tracks of imported predictions, which have no keyframe.
        find_flagged_frames: Returns, by track id, a range that covers its shapes with ignore flags.
    """

    video: Video
    tracks: Sequence[Track]
    iter_shapes: Callable[[Sequence[Track], range], Iterator[Shape]]
    iter_visible_shapes: Callable[[Sequence[Track], range], Iterator[Shape]]
    iter_track_runs: Callable[[Track], Iterator[tuple[Shape, range]]]
    iter_spans: Callable[[], Iterable[TrackSpan]]
    complete_ranges: Sequence[range] = ()
    predicted_track_ids: Collection[int] = ()
    find_flagged_frames: Callable[[], Mapping[int, range]] = dict


@dataclass(frozen=True, slots=True)
class Dataset:
    """A consistent snapshot of a project's labels: the input of an export."""

    categories: Sequence[Category]
    videos: Sequence[LabelledVideo]


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportOptions:
    """The options of `Project.export`, validated on construction."""

    categories: Collection[str] | None = None
    others_as_background: bool = False  # keep frames that show objects of unselected categories
    step: int = 1  # export frames 0, step, 2 * step, ...
    accepted_only: bool = False
    complete_only: bool = False
    pictures: bool = True
    polygons: bool = False  # for COCO, instead of RLE
    split: Sequence[float] | None = None  # proportions of train, validation and optionally test
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # video names or patterns

    def __post_init__(self) -> None:
        """Reject an invalid `step` or `split`, and `groups` without `split`."""
        if not isinstance(self.step, int) or not 1 <= self.step <= MAX_FRAMES:
            raise AnnotatorError(
                f"The frame step must be a whole number from 1 to {MAX_FRAMES:,}, "
                f"got {self.step!r}."
            )
        if self.split is not None and not (
            len(self.split) in (2, 3) and min(self.split) >= 0 and 0 < sum(self.split) < math.inf
        ):
            raise _make_split_error(self.split)
        if self.groups and self.split is None:
            raise AnnotatorError("Groups keep videos together in a split. Give the split too.")


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    """The options of `Project.import_labels`."""

    video: Video | None = None  # the video that the labels belong to
    category: str | None = None  # for objects that the dataset does not name
    first_frame: int | None = None  # the number that file names give to the video's first frame
    predictions: bool | None = None  # whether the labels are a model's; None if the files decide
    again: bool = False  # add objects that the project has already
    within: Path | None = None  # no images or settings are read outside this directory


@dataclass(frozen=True, slots=True)
class ExportSummary:
    """The result of an export.

    Attributes:
        text: What was written and what was omitted, for display.
        frames: The number of distinct frames written.
        shapes: The number of boxes or masks written.
        videos: The videos that contributed frames or shapes.
        unfinished: The tracks whose lost or untracked frames caused omissions.
        lacks_frames: Whether any labelled frame was omitted.
        unreviewed_shapes: The number of boxes or masks written that no person made or accepted.
        low_confidence_shapes: The number of those whose confidence is under the review threshold.
        unknown_frames: The number of frames on which an object is lost or not tracked yet. The
            export omits that object there or, where that would make it background, the frame.
    """

    text: str
    frames: int
    shapes: int
    videos: tuple[Video, ...]
    unfinished: tuple[Track, ...] = ()
    lacks_frames: bool = False
    unreviewed_shapes: int = 0
    low_confidence_shapes: int = 0
    unknown_frames: int = 0


@dataclass(frozen=True, slots=True)
class ImportSummary:
    """The result of an import.

    Attributes:
        text: What was read and what was omitted, for display.
        format: The name of the format that was given or detected.
        videos: The videos that the labels belong to.
        tracks: The tracks that were added.
        shapes: The number of boxes or masks read.
    """

    text: str
    format: str
    videos: tuple[Video, ...]
    tracks: tuple[Track, ...]
    shapes: int


@dataclass(frozen=True, slots=True)
class _Clip:
    name: str
    video_path: Path  # a video file or a directory of frames
    label_path: Path  # the file or directory that the labels were read from


@dataclass(frozen=True, slots=True)
class BoxClip(_Clip):
    """A clip of a single-object tracking dataset."""

    boxes: Sequence[Box | None]  # one per frame; None where the object is absent

    @property
    def frame_count(self) -> int:
        """The number of labelled frames."""
        return len(self.boxes)


@dataclass(frozen=True, slots=True)
class MaskClip(_Clip):
    """A clip of a video object segmentation dataset."""

    mask_files: Sequence[Path]  # one per frame, for `read_label_image`

    @property
    def frame_count(self) -> int:
        """The number of labelled frames."""
        return len(self.mask_files)


@dataclass(frozen=True, slots=True)
class ClipLayout[ClipT: (BoxClip, MaskClip)]:
    """A directory layout of clips. A clip is named after its directory.

    Attributes:
        description: The layout's name in error messages.
        find_clips: Returns the evaluation clips' directories; none if the root has another layout.
        read_clip: Reads the clip in one of those directories.
        find_training_clips: Returns the training clips' directories, where those differ.
    """

    description: str
    find_clips: Callable[[Path], list[Path]]
    read_clip: Callable[[Path], ClipT]
    find_training_clips: Callable[[Path], list[Path]] | None = None


def find_directories_containing(root: Path, *patterns: str) -> list[Path]:
    """Return the sorted parent directories of the paths that match any glob pattern."""
    return sorted({path.parent for pattern in patterns for path in root.glob(pattern)})


def parse_split(text: str) -> list[float] | None:
    """Parse proportions such as `80,10,10` or `80/20`. Blank text gives None."""
    parts = text.translate(str.maketrans(",/:;%", "     ")).split()
    try:
        return [float(part) for part in parts] or None
    except ValueError:
        raise _make_split_error(text) from None


def parse_groups(lines: Sequence[str]) -> dict[str, list[str]]:
    """Parse `NAME=VIDEO` lines into the video names or patterns of each group."""
    groups: dict[str, list[str]] = {}
    for line in filter(str.strip, lines):
        name, _, pattern = map(str.strip, line.partition("="))
        if not (name and pattern):
            raise AnnotatorError(f"A group is written like monday=cam1-*.mp4, not {line!r}.")
        groups.setdefault(name, []).append(pattern)
    return groups


def add_review_counts(
    summary: ExportSummary, unreviewed_count: int, low_confidence_count: int
) -> ExportSummary:
    """Return `summary` with these counts of shapes, in its fields and at the end of its text."""
    sentence = (
        f"The export has {format_count(unreviewed_count, 'unreviewed shape')}, "
        f"{low_confidence_count:,} with low confidence."
    )
    return replace(
        summary,
        text=join_sentences(summary.text, sentence if unreviewed_count else ""),
        unreviewed_shapes=unreviewed_count,
        low_confidence_shapes=low_confidence_count,
    )


def join_sentences(*sentences: str) -> str:
    """Join the non-empty sentences with spaces."""
    return " ".join(filter(None, sentences))


def format_list(items: Sequence[str], conjunction: str = "and") -> str:
    """Format a non-empty sequence as `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_count(number: int, noun: str) -> str:
    """Format a count with its singular or plural noun, as in `1,200 frames`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_names(names: Sequence[str], noun: str = "other") -> str:
    """List the first `MAX_ITEMS_NAMED` of the non-empty `names`, and count the rest as `noun`."""
    items = list(names[:MAX_ITEMS_NAMED])
    if len(names) > MAX_ITEMS_NAMED:
        items.append(format_count(len(names) - MAX_ITEMS_NAMED, noun))
    return format_list(items)


def format_tracks(tracks: Sequence[tuple[Track, Video]]) -> str:
    """Name the first few tracks with their videos, and count the rest."""
    names = [f"{track.category!r} (object {track.id} in {video.name})" for track, video in tracks]
    return format_names(names, "other object")


def assign_file_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a sanitized file name that is unique even where case is ignored."""
    file_names: dict[str, str] = {}
    used_keys: set[str] = set()
    suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))
    # Names that need no sanitizing go first, so that they are the ones kept without a suffix.
    for name in sorted(dict.fromkeys(names), key=lambda name: sanitize_name(name) != name):
        stem = sanitize_name(name)
        candidates = (stem if suffix == 1 else f"{stem}_{suffix}" for suffix in suffixes[stem])
        file_names[name] = next(
            candidate for candidate in candidates if _fold_case(candidate) not in used_keys
        )
        used_keys.add(_fold_case(file_names[name]))
    return file_names


def sanitize_name(name: str, limit: int | None = MAX_NAME_BYTES) -> str:
    """Reduce `name` to letters, digits and underscores, in at most `limit` bytes of UTF-8."""
    words = "".join(
        character if unicodedata.category(character)[0] in "LMN" else " "
        for character in unicodedata.normalize("NFKC", name)
    ).split()
    stem = "_".join(words).encode()[:limit].decode(errors="ignore") or "unnamed"
    return f"{stem}_" if _WINDOWS_DEVICE_NAME.fullmatch(stem) else stem


def _fold_case(name: str) -> str:
    # Windows compares names in upper case and macOS case-folded, which differ for a few letters.
    return unicodedata.normalize("NFD", name.upper().casefold())


def _make_split_error(split: object) -> AnnotatorError:
    return AnnotatorError(
        f"A split is the proportions of train, validation and test, like 80,10,10, not {split!r}."
    )
