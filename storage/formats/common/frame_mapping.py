"""Decides which frame of a video each frame number of a dataset is, for all formats.

The evidence, from the strongest: the content of the dataset's images; a numbering that the format,
the user or identical file names state; the range of the numbers. Without enough, it is an error.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from ...errors import AnnotatorError
from ...records import Video
from ...video.source import is_image_source, list_source_files
from .thumbnails import MAX_DIFFERENCE, FrameMatch, FrameSearch, Thumbnail, read_thumbnail
from .track_builder import FrameMapping, ImportStats, SequenceInfo

type _Numbering = Callable[[int], int | None]  # the result may lie outside the video

TEXT_ORDER_NOTE = (
    "Took the images in CVAT's default order, in which 10 comes before 2. If the task was sorted "
    "in another way, undo this and import it as COCO."
)

_MAX_PROBES = 64  # images that are compared with every frame
_MAX_STRIDE = 1000  # frames between two images with consecutive numbers
_NEIGHBOUR_FRAMES = 2  # on each side of an image's presumed frame, which must not match better
# An image is from elsewhere if it differs this much more than the median image of its sequence.
_OUTLIER_FACTOR, _OUTLIER_MARGIN = 3, 8
_MAX_LEFTOVER_FRACTION = 0.02  # of the label files, that may lie far past the video's end


class ImageMismatchError(AnnotatorError):
    """A sequence's images are not frames of the video that they were compared with."""


@dataclass(slots=True)
class FrameMapper:
    """Maps the sequences of one import to the frames of the project's videos."""

    stats: ImportStats
    _searches: dict[int, FrameSearch] = field(default_factory=dict)  # of the last video, by its id
    _indices_by_stem: dict[int, dict[str, int]] = field(default_factory=dict)  # by video id

    def map_by_names(self, sequence: SequenceInfo, video: Video) -> FrameMapping:
        """Map a sequence that has no images to compare, or raise an error if that is ambiguous."""
        stated_numbering = self._get_stated_numbering(sequence, video)
        numbering = stated_numbering or _infer_numbering(sequence, video)
        if numbering is None:
            raise _make_numbering_error(sequence, video)
        numbers = sequence.file_stems.keys()
        is_short_run = 1 < len(numbers) == max(numbers, default=0) + 1 <= video.frame_count / 2
        if is_short_run and not stated_numbering:
            self.stats.add_note(
                "Took the numbers in the file names as frame numbers. If they count sampled "
                "frames, undo this and import the labels with their images."
            )
        leftover_numbers = _find_leftover_numbers(sequence, video, numbering)
        for number in leftover_numbers:
            template = "Left out the labels of {} past the video's end."
            self.stats.add_warning(template, "frame", example=sequence.file_stems[number])

        def to_frame_index(number: int) -> int | None:
            if number in leftover_numbers:
                return None
            if (index := numbering(number)) is None or not 0 <= index < video.frame_count:
                raise ValueError(
                    f"this frame is outside {video.name}, which has {video.frame_count:,} frames"
                )
            return index

        return to_frame_index

    def locate_images(self, sequence: SequenceInfo, video: Video) -> ImageLocations:
        """Find the frames of `video` that the sequence's images show.

        Raises:
            ImageMismatchError: Most images look like no frame.
            AnnotatorError: It is ambiguous, or contradicts the option `first_frame`.
        """
        if video.id not in self._searches:
            self._searches = {video.id: FrameSearch(video, self.stats.progress)}
        locator = _ImageLocator(sequence, video, self._searches[video.id], self.stats)
        stated_numbering = self._get_stated_numbering(sequence, video)
        numbering = locator.select_numbering(stated_numbering)
        indices = locator.verify_numbering(numbering) if numbering else None
        if indices is None:
            numbering, indices = None, locator.search_each_image()
        named_numbering = stated_numbering or _infer_numbering(sequence, video)
        moved = [
            (number, index)
            for number, index in sorted(indices.items())
            if named_numbering is None or named_numbering(number) != index
        ]
        if moved and self._is_first_frame_given(sequence):
            number, index = moved[0]
            raise sequence.location.make_error(
                f"{sequence.image_paths[number].name} shows frame {index} of {video.name}, which "
                "contradicts the first frame's number. Leave that out (--first-frame)"
            )
        return ImageLocations(sequence, video, indices, numbering, moved)

    def has_file_stems(self, sequence: SequenceInfo, video: Video) -> bool:
        """Return whether `video` is a directory with an image of each of the sequence's stems."""
        indices = self._index_stems(video)
        return bool(sequence.file_stems) and all(
            map(indices.__contains__, sequence.file_stems.values())
        )

    def _get_stated_numbering(self, sequence: SequenceInfo, video: Video) -> _Numbering | None:
        """Return the numbering that needs no inference, if there is one."""
        if sequence.is_sorted_as_text and not sequence.image_paths:
            return self._get_text_order_numbering(video)
        if not sequence.file_stems:
            return _make_linear_numbering(0)
        if self._is_first_frame_given(sequence):
            return _make_linear_numbering(-(self.stats.use_first_frame() or 0))
        if self.has_file_stems(sequence, video):
            indices = self._index_stems(video)
            return {number: indices[stem] for number, stem in sequence.file_stems.items()}.get
        return None

    def _get_text_order_numbering(self, video: Video) -> _Numbering:
        names = [file.name for file in _list_frame_files(video)]
        order = sorted(range(len(names)), key=names.__getitem__)
        if order == sorted(order):
            return _make_linear_numbering(0)
        self.stats.add_note(TEXT_ORDER_NOTE)
        return dict(enumerate(order)).get

    def _index_stems(self, video: Video) -> Mapping[str, int]:
        """Return the frame index of each file stem of `video`, unless stems repeat."""
        if video.id not in self._indices_by_stem:
            indices = {file.stem: index for index, file in enumerate(_list_frame_files(video))}
            self._indices_by_stem[video.id] = indices if len(indices) == video.frame_count else {}
        return self._indices_by_stem[video.id]

    def _is_first_frame_given(self, sequence: SequenceInfo) -> bool:
        is_numbered = bool(sequence.file_stems) and sequence.is_numbered
        return is_numbered and self.stats.options.first_frame is not None


@dataclass(frozen=True, slots=True)
class ImageLocations:
    """The frames of a video that a sequence's images show.

    Attributes:
        sequence: The sequence.
        video: The video.
        indices: The frame index of each image that shows one, by frame number.
        numbering: The rule that `indices` follow, if any. It extends to numbers without an image.
        moved: The (number, index) of the images whose names alone give no index, or another.
    """

    sequence: SequenceInfo
    video: Video
    indices: Mapping[int, int]
    numbering: _Numbering | None
    moved: Sequence[tuple[int, int]]

    @property
    def is_complete(self) -> bool:
        """Whether every image shows a frame."""
        return len(self.indices) == len(self.sequence.image_paths)

    def to_frame_index(self, number: int) -> int | None:
        """Implement `FrameMapping`."""
        if number in self.sequence.image_paths or self.numbering is None:
            return self.indices.get(number)
        index = self.numbering(number)
        return index if index is not None and 0 <= index < self.video.frame_count else None

    def report_findings(self, stats: ImportStats) -> None:
        """Add the images that were moved or left out to the import's summary."""
        paths = self.sequence.image_paths
        for number, index in self.moved:
            example = f"{paths[number].name} is frame {index}"
            stats.add_warning("Found the frame of {} by content.", "image", example=example)
        for number in sorted(paths.keys() - self.indices.keys()):
            template = "Left out {} without a matching frame in the video."
            stats.add_warning(template, "image", example=paths[number].name)


class _ImageLocator:
    """Compares a sample of a sequence's images with all frames, and the others with a few."""

    def __init__(
        self, sequence: SequenceInfo, video: Video, search: FrameSearch, stats: ImportStats
    ) -> None:
        self._sequence, self._video, self._search = sequence, video, search
        self._numbers = sorted(sequence.image_paths)

        @cache
        def get_thumbnail(number: int) -> Thumbnail:
            stats.progress(f"Finding images in {video.name}", None)
            return read_thumbnail(sequence.image_paths[number], video.source.rendering)

        self._get_thumbnail = get_thumbnail
        positions = np.linspace(0, len(self._numbers) - 1, min(len(self._numbers), _MAX_PROBES))
        probes = [self._numbers[position] for position in positions.round().astype(int)]
        results = {number: search.find_frames(get_thumbnail(number)) for number in probes}
        matches = {number: match for number, match in results.items() if match}
        if 2 * len(matches) < len(probes):
            name = sequence.image_paths[
                next(number for number in probes if not results[number])
            ].name
            raise ImageMismatchError(
                f"{sequence.location}: images such as {name} look like no frame of {video.name}. "
                "Choose another video, or none to add the images as a new one (--video)."
            )
        typical_difference = median(match.difference for match in matches.values())
        self._max_difference = min(
            _OUTLIER_FACTOR * typical_difference + _OUTLIER_MARGIN, MAX_DIFFERENCE
        )
        self._probe_frames = {
            number: match.frame_indices
            for number, match in matches.items()
            if match.difference <= self._max_difference
        }

    def select_numbering(self, stated_numbering: _Numbering | None) -> _Numbering | None:
        """Return the one numbering that the sampled images support, if there is one."""
        if stated_numbering and self._fits_probes(stated_numbering):
            return stated_numbering
        if len(self._numbers) == self._video.frame_count:
            in_order = {number: index for index, number in enumerate(self._numbers)}.get
            if self._fits_probes(in_order):
                return in_order
        inferred_numbering = _infer_numbering(self._sequence, self._video)
        if inferred_numbering and self._fits_probes(inferred_numbering):
            # Consecutive numbers may count samples, such as one for each second, and not frames.
            may_count_samples = self._numbers[-1] <= 2 * len(self._numbers)
            if not (may_count_samples and next(self._iter_linear_fits(min_stride=2), None)):
                return inferred_numbering
        fits = list(islice(self._iter_linear_fits(min_stride=1), 2))
        return fits[0] if len(fits) == 1 else None

    def verify_numbering(self, numbering: _Numbering) -> dict[int, int] | None:
        """Return the index of each image that shows its frame, or None if one shows another."""
        indices = {}
        for number in self._numbers:
            index = numbering(number) or 0
            neighbours = range(index - _NEIGHBOUR_FRAMES, index + _NEIGHBOUR_FRAMES + 1)
            if match := self._find_frames(number, neighbours):
                if index not in match.frame_indices:
                    return None
                indices[number] = index
        return indices

    def search_each_image(self) -> dict[int, int]:
        """Return the index of each image that shows one frame. Raise an error if it is several.

        Bisection keeps the cost near the video's length: an image usually lies between the frames
        of the images with a lower and a higher number.
        """
        matches: dict[int, FrameMatch] = {}
        pending = [(self._numbers, range(self._video.frame_count))]
        while pending:
            numbers, frames = pending.pop()
            middle = len(numbers) // 2
            earlier_frames = later_frames = frames
            if match := self._find_frames(numbers[middle], frames):
                if len(match.frame_indices) > 1:
                    raise self._make_ambiguity_error(numbers[middle], match)
                matches[numbers[middle]] = match
                if (index := int(match.frame_indices[0])) in frames:
                    earlier_frames = range(frames.start, index + 1)
                    later_frames = range(index, frames.stop)
            halves = (numbers[:middle], earlier_frames), (numbers[middle + 1 :], later_frames)
            pending += [half for half in halves if half[0]]
        # Of several images that show one frame, the closest is kept.
        worst_first = sorted(matches, key=lambda number: (-matches[number].difference, -number))
        numbers_by_index = {int(matches[number].frame_indices[0]): number for number in worst_first}
        return {number: index for index, number in numbers_by_index.items()}

    def _find_frames(self, number: int, likely_frames: range) -> FrameMatch | None:
        """Search `likely_frames`, unless the image was found elsewhere, and then all frames."""
        thumbnail, limit = self._get_thumbnail(number), self._max_difference
        probe_frames = self._probe_frames.get(number)
        is_likely = probe_frames is None or (
            ((probe_frames >= likely_frames.start) & (probe_frames < likely_frames.stop)).any()
        )
        match = self._search.find_frames(thumbnail, likely_frames, limit) if is_likely else None
        return match or self._search.find_frames(thumbnail, None, limit)

    def _fits_probes(self, numbering: _Numbering) -> bool:
        return all(numbering(number) in frames for number, frames in self._probe_frames.items())

    def _iter_linear_fits(self, min_stride: int) -> Iterator[_Numbering]:
        """Yield each numbering with a constant stride that fits the sampled images."""
        (first, first_frames), *others = self._probe_frames.items()
        if not others:
            if len(first_frames) > 1 or min_stride == 1:
                yield from (_make_linear_numbering(int(index) - first) for index in first_frames)
            return
        max_stride = min((self._video.frame_count - 1) // (others[-1][0] - first), _MAX_STRIDE)
        for stride in range(min_stride, max_stride + 1):
            starts = first_frames
            for number, frames in reversed(others):
                starts = starts[np.isin(starts + stride * (number - first), frames)]
                if not len(starts):
                    break
            for start in starts:
                yield _make_linear_numbering(int(start) - stride * first, stride)

    def _make_ambiguity_error(self, number: int, match: FrameMatch) -> AnnotatorError:
        frames = match.frame_indices
        remedy = "end each name with its frame's number"
        if self._sequence.file_stems and self._sequence.is_numbered:
            remedy = "if the names hold frame numbers, give the first frame's (--first-frame)"
        return self._sequence.location.make_error(
            f"it is ambiguous which frame {self._sequence.image_paths[number].name} is: it looks "
            f"like {len(frames):,} frames of {self._video.name}, from {frames[0]} to {frames[-1]}. "
            f"Remove such images, or {remedy}"
        )


def _make_linear_numbering(offset: int, stride: int = 1) -> _Numbering:
    return lambda number: offset + stride * number


def _infer_numbering(sequence: SequenceInfo, video: Video) -> _Numbering | None:
    """Return the numbering that the range of the file names' numbers, or the format, implies."""
    stems = sequence.file_stems
    if not stems or not sequence.is_numbered:
        return _make_linear_numbering(0) if len(stems) in (0, video.frame_count) else None
    if 0 in stems:
        return _make_linear_numbering(0)
    if 1 in stems and video.frame_count in stems:
        return _make_linear_numbering(-1)
    return None if sequence.first_number is None else _make_linear_numbering(-sequence.first_number)


def _find_leftover_numbers(sequence: SequenceInfo, video: Video, numbering: _Numbering) -> set[int]:
    """Return the numbers of a few files past the video's end, unless they continue the others."""
    indices = {number: numbering(number) or 0 for number in sequence.file_stems}
    numbers = {number for number, index in indices.items() if index >= video.frame_count}
    is_few = 2 * len(numbers) < len(indices) and len(numbers) <= max(
        1, _MAX_LEFTOVER_FRACTION * len(indices)
    )
    return numbers if is_few and video.frame_count not in indices.values() else set()


def _make_numbering_error(sequence: SequenceInfo, video: Video) -> AnnotatorError:
    stem = sequence.file_stems[min(sequence.file_stems)]
    if sequence.is_numbered:
        return sequence.location.make_error(
            f"names such as {stem!r} do not show whether frames are counted from 0 or from 1. "
            "Give the first frame's number (--first-frame)"
        )
    return sequence.location.make_error(
        f"names such as {stem!r} do not show which frames of {video.name} are meant. End each "
        "name with its frame's number"
    )


def _list_frame_files(video: Video) -> list[Path]:
    path = video.source.path
    return list_source_files(path) if is_image_source(path) else []
