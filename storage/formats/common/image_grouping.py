"""Groups the images of an image dataset (COCO, YOLO) into sequences.

File names propose the sequences, and the images' content confirms them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath
from statistics import fmean

from ...masks import Size
from ...video.images import read_image_size
from .image_names import ImageName, parse_image_names
from .parsers import SourceLocation
from .sidecar import Sidecar
from .thumbnails import (
    MIN_CONTINUITY,
    Thumbnail,
    find_most_similar,
    measure_continuity,
    read_thumbnail,
)
from .track_builder import ImportStats, SequenceInfo

_GENERIC_DIRECTORY_NAME = re.compile(
    r"(obj_)?(train|val|valid|validation|test)(_data|[0-9]*)|images|labels|data", re.IGNORECASE
)
_GENERIC_PREFIXES = ("", "frame", "img")
_MAX_SAMPLED_PAIRS = 32  # of consecutive images, to tell a video from photos
# Frames sampled from a moving camera differ much, but less from their neighbours than from others.
_MIN_PAIRS_FOR_RANKING = 12
_MIN_CLOSER_FRACTION = 0.85
_MAX_COPIES = 16  # of one frame; more images with one number are not copies


@dataclass(eq=False, slots=True)
class DatasetImage:
    """One image of an image dataset."""

    name: PurePosixPath  # relative to the dataset
    location: SourceLocation
    path: Path | None  # None if the dataset has only its labels
    size: Size | None = None


ImagesByNumber = dict[int, DatasetImage]


def group_images_into_sequences(
    images: Iterable[DatasetImage], sidecar: Sidecar, dataset_name: str, stats: ImportStats
) -> dict[SequenceInfo, ImagesByNumber]:
    """Return a sequence for each video that the images are frames of, and for each photo."""
    exported: defaultdict[str, ImagesByNumber] = defaultdict(dict)
    other_images = []
    for image in images:
        prefix, _, number = image.name.stem.rpartition("-")
        if prefix not in sidecar or not number.isdecimal():
            other_images.append(image)
        elif (first := exported[prefix].setdefault(int(number), image)) is not image:
            raise image.location.make_error(f"it is of the same frame as {first.location}")
    sequences = {
        assign_image_paths(sidecar[prefix].get_sequence_info(), frames): frames
        for prefix, frames in exported.items()
    }
    names = parse_image_names([image.name.stem for image in other_images])
    groups: defaultdict[tuple[str, ...], list[DatasetImage]] = defaultdict(list)
    for image in other_images:
        parts, name = image.name.parts[:-1], names[image.name.stem]
        directories = [part for part in parts if not _GENERIC_DIRECTORY_NAME.fullmatch(part)]
        prefix = image.name.stem if name.number is None else name.prefix
        groups[*directories, prefix, name.suffix].append(image)
    for (*directories, prefix, _), group in groups.items():
        is_generic = prefix.lower() in _GENERIC_PREFIXES
        group_name = [dataset_name, *directories][-1] if is_generic else prefix
        splitter = _GroupSplitter(group_name, names, stats, cache(read_thumbnail))
        sequences.update(splitter.split_group(group))
    return sequences


def assign_image_paths(sequence: SequenceInfo, images: ImagesByNumber) -> SequenceInfo:
    """Set `sequence.image_paths` from the images that have a file, and return `sequence`."""
    sequence.image_paths = {number: image.path for number, image in images.items() if image.path}
    return sequence


@dataclass(frozen=True, slots=True)
class _GroupSplitter:
    """Splits images whose names differ only in the frame number into videos and photos."""

    group_name: str
    names: Mapping[str, ImageName]  # by stem
    stats: ImportStats
    read_thumbnail: Callable[[Path], Thumbnail]

    def split_group(
        self, images: Sequence[DatasetImage]
    ) -> Iterator[tuple[SequenceInfo, ImagesByNumber]]:
        copies_by_number: defaultdict[int, list[DatasetImage]] = defaultdict(list)
        images_by_directory = defaultdict(list)
        for image in images:
            image.size = image.size or (read_image_size(image.path) if image.path else None)
            copies_by_number[self._get_number(image)].append(image)
            images_by_directory[image.name.parent].append(image)
        all_copies = [copies for _, copies in sorted(copies_by_number.items())]
        if any(len({image.name.parent for image in copies}) > 1 for copies in all_copies):
            for directory_images in images_by_directory.values():
                yield from self.split_group(directory_images)
            return
        has_one_size = len({image.size for image in images} - {None}) <= 1
        has_few_copies = max(map(len, all_copies)) <= (_MAX_COPIES if len(all_copies) > 1 else 1)
        if has_one_size and has_few_copies:
            frames, *copy_layers = self._split_into_layers(all_copies)
            # The images are compared with a video that the user has named instead.
            if self.stats.options.video or self._is_continuous(frames):
                yield self._make_sequence(self.group_name, frames)
                yield from self._iter_copy_sequences(copy_layers)
                return
            template = "Took {} as separate photos, which do not look like frames of one video."
            self.stats.add_warning(template, "numbered image", count=len(images))
        for image in images:
            yield self._make_sequence((image.path or image.name).name, [image])

    def _split_into_layers(
        self, all_copies: Sequence[Sequence[DatasetImage]]
    ) -> list[list[DatasetImage]]:
        """Distribute images with the same number over sequences, the smoothest one first."""
        remaining, layers = [list(copies) for copies in all_copies], []
        while remaining:
            layer: list[DatasetImage] = []
            for index, copies in enumerate(remaining):
                neighbours = layer[-1:] or (remaining[index + 1] if len(remaining) > 1 else copies)
                layer.append(copies.pop(self._select_copy(copies, neighbours)))
            layers.append(layer)
            remaining = list(filter(None, remaining))
        return layers

    def _select_copy(
        self, copies: Sequence[DatasetImage], neighbours: Sequence[DatasetImage]
    ) -> int:
        """Return the index of the copy that is most like a neighbouring frame."""
        if len(copies) == 1:
            return 0
        indices = [index for index, image in enumerate(copies) if image.path]
        if not indices:
            raise copies[1].location.make_error(
                f"{copies[0].name.stem!r} and {copies[1].name.stem!r} have the same frame number, "
                "and no image shows which of them is the video's frame. Add the images"
            )
        self.stats.progress("Comparing images", None)
        thumbnails = self._read_thumbnails(copies)
        return indices[
            find_most_similar(thumbnails, self._read_thumbnails(neighbours) or thumbnails)
        ]

    def _iter_copy_sequences(
        self, layers: Sequence[Sequence[DatasetImage]]
    ) -> Iterator[tuple[SequenceInfo, ImagesByNumber]]:
        """Yield the layers that may be videos of their own, or frames of the named video."""
        for layer in layers:
            has_images = any(image.path for image in layer)
            is_video = len(layer) > 1 and self._is_continuous(layer)
            if has_images and (self.stats.options.video or is_video):
                sequence, frames = self._make_sequence(self.group_name, layer)
                sequence.is_copy = True
                yield sequence, frames
                continue
            for image in layer:
                template = "Left out {} with the frame number of another, as augmented copies have."
                self.stats.add_warning(template, "image", example=(image.path or image.name).name)

    def _is_continuous(self, images: Sequence[DatasetImage]) -> bool:
        """Return whether consecutive images look like frames of one video."""
        paths = [image.path for image in images if image.path]
        if len(paths) < 2:
            return True
        self.stats.progress("Comparing images", None)

        def compare_image_pair(a: Path, b: Path) -> float:
            return measure_continuity(self.read_thumbnail(a), self.read_thumbnail(b))

        pairs = list(pairwise(paths))[:: -(-(len(paths) - 1) // _MAX_SAMPLED_PAIRS)]
        scores = [compare_image_pair(*pair) for pair in pairs]
        if fmean(score >= MIN_CONTINUITY for score in scores) >= 1 / 2:
            return True
        distant_scores = (
            compare_image_pair(first, pairs[index - len(pairs) // 2][0])
            for index, (first, _) in enumerate(pairs)
        )
        is_closer = (near > far for near, far in zip(scores, distant_scores, strict=True))
        return len(pairs) >= _MIN_PAIRS_FOR_RANKING and fmean(is_closer) >= _MIN_CLOSER_FRACTION

    def _make_sequence(
        self, name: str, images: Sequence[DatasetImage]
    ) -> tuple[SequenceInfo, ImagesByNumber]:
        frames, first = {self._get_number(image): image for image in images}, images[0]
        first_name = self.names[first.name.stem]
        sequence = SequenceInfo(
            name,
            first.location,
            next((image.size for image in images if image.size), None),
            file_stems={number: image.name.stem for number, image in frames.items()},
            first_number=None,
            is_numbered=first_name.number is not None and not first_name.is_rank,
        )
        return assign_image_paths(sequence, frames), frames

    def _get_number(self, image: DatasetImage) -> int:
        return self.names[image.name.stem].number or 0

    def _read_thumbnails(self, images: Sequence[DatasetImage]) -> list[Thumbnail]:
        return [self.read_thumbnail(image.path) for image in images if image.path]
