"""Matches a dataset's sequences to the project's videos, or adds the videos that it brings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath

from ...errors import AnnotatorError, VideoError
from ...records import Video
from ...video.images import read_image_size
from ...video.source import is_image_source
from ..types import format_list, sanitize_name
from .frame_mapping import TEXT_ORDER_NOTE, FrameMapper, ImageLocations, ImageMismatchError
from .track_builder import FrameMapping, ImportStats, SequenceInfo, TrackBuilder
from .unreviewed import UNREVIEWED_FILE, UnreviewedFrames, read_unreviewed_file

# Adds a video from the dataset's own files: (name, video file or images, fps or None).
StageVideo = Callable[[SequenceInfo, Path | Sequence[Path]], Video]

type _Group = Sequence[SequenceInfo]  # the sequences of one video, which share its fingerprint
type _Builders = dict[SequenceInfo, TrackBuilder]

_MAX_LISTED_NAMES = 3  # in an error message
_UNREVIEWED_SEARCH_LEVELS = 3  # from MOT's <split>/<sequence>/seqinfo.ini up to the export's root
_DUPLICATE_NAME_SUFFIX = re.compile(r" \([0-9]+\)$")  # which the project appends to a name in use


class VideoMatcher:
    """Finds or adds the video of each sequence in one import. Implements `MatchSequences`.

    Attributes:
        stats: The import's options and shared counters.
        builders: The builder of each matched video, by fingerprint.
    """

    def __init__(
        self, videos: Sequence[Video], stage_video: StageVideo, stats: ImportStats
    ) -> None:
        """Match against `videos`, which the project has, and add others with `stage_video`."""
        self.stats = stats
        self.builders: dict[str, TrackBuilder] = {}
        self._videos = videos
        self._stage_video = stage_video
        self._mapper = FrameMapper(stats)
        self._read_unreviewed_file = cache(read_unreviewed_file)
        self._videos_by_fingerprint = {video.source.fingerprint: video for video in videos}
        self._videos_by_name_key: defaultdict[str, list[Video]] = defaultdict(list)
        for video in videos:
            for key in set(map(_make_name_key, _list_names(video))):
                self._videos_by_name_key[key].append(video)
        # Of the sequences without images: by video fingerprint, the one that labels each number.
        self._sequences_by_number: defaultdict[str, dict[int, SequenceInfo]] = defaultdict(dict)

    def __call__(self, sequences: Sequence[SequenceInfo]) -> _Builders:
        """Return a builder for each sequence to import."""
        groups_by_key: defaultdict[object, list[SequenceInfo]] = defaultdict(list)
        for sequence in sequences:
            paths = sequence.image_paths
            sequence.image_paths = {
                number: path for number, path in paths.items() if path.is_file()
            }
            groups_by_key[sequence.fingerprint or sequence].append(sequence)
        groups = list(groups_by_key.values())
        if selected_video := self.stats.options.video:
            return self._match_selected_video(groups, selected_video)
        has_images = any(sequence.image_paths for sequence in sequences)
        builders: _Builders = {}
        for group in groups:
            first = group[0]
            if video := self._videos_by_fingerprint.get(first.fingerprint or ""):
                builders |= self._bind_by_names(group, video)
            elif first.video_file or any(sequence.image_paths for sequence in group):
                builders |= self._bind_to_same_frames(group) or self._bind_to_new_video(group)
            elif has_images and first.file_stems and not self._find_named_videos(first):
                self._report_missing_images(first.file_stems.values())
            else:
                video = self._find_video_for_labels(first, is_only=len(groups) == 1)
                builders |= self._bind_by_names(group, video)
        return builders

    # Choosing the video

    def _match_selected_video(self, groups: Sequence[_Group], video: Video) -> _Builders:
        """Bind the groups that match `video` by fingerprint, name, file stems or content."""
        candidates = (
            [group for group in groups if group[0].fingerprint == video.source.fingerprint]
            or [group for group in groups if video in self._find_named_videos(group[0])]
            or [group for group in groups if self._mapper.has_file_stems(group[0], video)]
            or [group for group in groups if group[0].image_paths or len(groups) == 1]
        )
        builders: _Builders = {}
        errors: list[AnnotatorError] = []
        for group in candidates:
            try:
                builders |= self._bind_to_selected_video(group, video)
            except AnnotatorError as error:
                if not (isinstance(error, ImageMismatchError) or group[0].is_copy):
                    raise
                errors.append(error)
        if groups and not builders:
            raise errors[0] if errors else _make_selection_error(groups, video)
        for first, *_ in (group for group in groups if group[0] not in builders):
            if first.is_copy:
                template = "Left out {} without a matching frame in the video."
                for path in first.image_paths.values():
                    self.stats.add_warning(template, "image", example=path.name)
            else:
                template = "Left out the labels of {}."
                self.stats.add_warning(template, "other video", example=first.name)
        return builders

    def _find_video_for_labels(self, sequence: SequenceInfo, *, is_only: bool) -> Video:
        """Return the video of a sequence without images, or raise an error if it is uncertain."""
        description = "the labels" if is_only else f"the labels of {sequence.name!r}"
        same_name = self._find_named_videos(sequence)
        only_video = self._videos[0] if len(self._videos) == 1 else None
        if sequence.fingerprint:
            cause = f"the file that they were made on, {sequence.name}, is not in the project"
        elif len(same_name) == 1:
            return same_name[0]
        elif same_name:
            names = format_list([video.name for video in same_name[:_MAX_LISTED_NAMES]], "or")
            cause = f"{sequence.name!r} may mean {names}"
        elif only_video and self._mapper.has_file_stems(sequence, only_video):
            return only_video
        elif sequence.is_named_after_file and not _is_frame_directory_of(only_video, sequence.name):
            cause = f"the project has no video named {sequence.name}"
        elif only_video and is_only:
            self.stats.add_note("The labels name no video of the project, which has only this one.")
            return only_video
        else:
            cause = "it is not clear which of the project's videos they are of"
        raise sequence.location.make_error(
            f"{description} come without images, and {cause}. Add the video if it is new, and "
            "choose it (--video)"
        )

    def _find_named_videos(self, sequence: SequenceInfo) -> list[Video]:
        """Return the videos of the sequence's name. A similar name counts only with images."""
        similar_videos = self._videos_by_name_key.get(_make_name_key(sequence.name), [])
        if sequence.image_paths:
            return similar_videos

        def has_name(video: Video) -> bool:
            names = _list_names(video)
            if not sequence.is_named_after_file:
                names += [sanitize_name(name, None) for name in names]  # as in an export
            return _fold_name(sequence.name) in map(_fold_name, names)

        return list(filter(has_name, similar_videos))

    # Binding sequences to a video

    def _bind_to_selected_video(self, group: _Group, video: Video) -> _Builders:
        first = group[0]
        is_same_file = first.fingerprint == video.source.fingerprint
        if first.image_paths and not is_same_file:
            locations = [self._mapper.locate_images(sequence, video) for sequence in group]
            return self._bind_by_content(locations, video)
        if first.fingerprint and not is_same_file:
            template = "Check {} whose file differs from the one that the labels were made on."
            self.stats.add_warning(template, "video")
        elif first.is_named_after_file and video not in self._find_named_videos(first):
            self.stats.add_note(f"The labels were made on a file named {first.name}.")
        return self._bind_by_names(group, video)

    def _bind_to_same_frames(self, group: _Group) -> _Builders:
        """Bind to the video of the same name that has every image as a frame, if there is one."""
        first = group[0]
        if first.video_file or first.fingerprint or first.is_copy:
            return {}
        matches = []
        for video in self._find_named_videos(first):
            with suppress(ImageMismatchError, VideoError):  # the video's file may have moved
                if (locations := self._mapper.locate_images(first, video)).is_complete:
                    matches.append(locations)
        if len(matches) > 1:
            names = format_list([match.video.name for match in matches[:_MAX_LISTED_NAMES]])
            raise first.location.make_error(
                f"the images of {first.name!r} look like frames of {names}. Choose one (--video)"
            )
        return self._bind_by_content(matches, matches[0].video) if matches else {}

    def _bind_to_new_video(self, group: _Group) -> _Builders:
        """Stage a video from the dataset's own video file or images."""
        first = group[0]
        if first.video_file:
            video = self._stage_video(first, first.video_file)
            return self._bind_by_names(group, video)
        paths = dict(sorted(item for sequence in group for item in sequence.image_paths.items()))
        video = self._stage_video(first, list(paths.values()))
        _validate_frame_size(first, video)
        self._report_missing_images(
            stem for number, stem in first.file_stems.items() if number not in paths
        )
        if first.is_sorted_as_text:
            self.stats.add_note(TEXT_ORDER_NOTE)
        indices = {number: index for index, number in enumerate(paths)}
        return dict.fromkeys(group, self._make_builder(first, video, indices.get))

    def _bind_by_content(self, all_locations: Sequence[ImageLocations], video: Video) -> _Builders:
        builders = {}
        for locations in all_locations:
            sequence = locations.sequence
            locations.report_findings(self.stats)
            if sequence.is_sorted_as_text:
                self.stats.add_note(TEXT_ORDER_NOTE)
            builder = self._make_builder(sequence, video, locations.to_frame_index)
            if sequence.size not in (None, builder.size):
                _validate_orientation(sequence)
                self.stats.add_warning("Scaled the labels of {} of another size.", "sequence")
                builder.label_size = None if sequence.may_be_resized else sequence.size
            builders[sequence] = builder
        return builders

    def _bind_by_names(self, group: _Group, video: Video) -> _Builders:
        """Check that `group` fits `video`, and number its frames without comparing images."""
        for sequence in group:
            _validate_frame_size(sequence, video)
            _validate_frame_count(sequence, video)
        first = group[0]
        if not first.fingerprint:
            self._validate_no_overlap(first, video)
        builder = self._make_builder(first, video, self._mapper.map_by_names(first, video))
        return dict.fromkeys(group, builder)

    def _make_builder(
        self, sequence: SequenceInfo, video: Video, to_frame_index: FrameMapping
    ) -> TrackBuilder:
        """Return a copy of the video's builder, which shares its tracks but not its numbering."""
        builder = self.builders.setdefault(
            video.source.fingerprint, TrackBuilder(video, self.stats)
        )
        builder.may_have_cuts |= not sequence.fingerprint and is_image_source(video.source.path)
        # Sequences of single objects share their frames by design.
        if sequence.image_paths and not sequence.is_single_object:
            builder.image_sources.add(sequence)
        return replace(
            builder,
            to_frame_index=to_frame_index,
            source=sequence,
            unreviewed_frames=self._load_unreviewed_frames(sequence),
        )

    def _load_unreviewed_frames(self, sequence: SequenceInfo) -> UnreviewedFrames | None:
        """Read what this product's export says about review, from its root directory."""
        if not sequence.fingerprint:
            return None
        root = self.stats.options.within
        for directory in sequence.location.file.parents[:_UNREVIEWED_SEARCH_LEVELS]:
            path = directory / UNREVIEWED_FILE
            if path.is_file() and (root is None or directory not in root.parents):
                return self._read_unreviewed_file(path).get(sequence.fingerprint)
        return None

    def _validate_no_overlap(self, sequence: SequenceInfo, video: Video) -> None:
        """Reject two sequences without images that label one frame: one is of another video."""
        sequences_by_number = self._sequences_by_number[video.source.fingerprint]
        if not sequence.is_numbered:
            return
        for number in sequence.file_stems or sequence.frame_numbers:
            if (other := sequences_by_number.setdefault(number, sequence)) is not sequence:
                raise sequence.location.make_error(
                    f"it labels frame {number} of {video.name}, as does another sequence named "
                    f"{other.name!r} in {other.location.file.name}. Import one at a time"
                )

    def _report_missing_images(self, stems: Iterable[str]) -> None:
        for stem in stems:
            self.stats.add_warning("Left out the labels of {}.", "missing image", example=stem)


def _list_names(video: Video) -> list[str]:
    """Return the video's name, and its name before it was made unique, with and without suffix."""
    original_name = _DUPLICATE_NAME_SUFFIX.sub("", video.name)
    return [video.name, original_name, PurePath(original_name).stem]


def _is_frame_directory_of(video: Video | None, file_name: str) -> bool:
    """Return whether `video` is a directory of frames that is named after the video file."""
    return bool(video and video.name == PurePath(file_name).stem and video.source.path.is_dir())


def _make_name_key(name: str) -> str:
    return sanitize_name(name, None).casefold()


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _make_selection_error(groups: Sequence[_Group], video: Video) -> AnnotatorError:
    names = [repr(group[0].name) for group in groups[:_MAX_LISTED_NAMES]]
    return groups[0][0].location.make_error(
        f"the dataset has labels for {len(groups):,} videos, such as {format_list(names)}, and "
        f"none is named like {video.name}. Give the labels of one"
    )


def _validate_frame_count(sequence: SequenceInfo, video: Video) -> None:
    if (
        sequence.frame_count not in (None, video.frame_count)
        or sequence.min_frame_count > video.frame_count
    ):
        raise (sequence.frame_count_location or sequence.location).make_error(
            f"the labels are for {sequence.frame_count or sequence.min_frame_count:,} frames, but "
            f"{video.name} has {video.frame_count:,}"
        )


def _validate_frame_size(sequence: SequenceInfo, video: Video) -> None:
    if sequence.size is None or sequence.size == (video.width, video.height):
        return
    _validate_orientation(sequence)
    width, height = sequence.size
    # Resizing rounds each side, often to an even number, which changes the aspect ratio slightly.
    aspect_error = abs(width * video.height - height * video.width)
    tolerance = 2 * max(width, height, video.width, video.height)
    if not sequence.may_be_resized or aspect_error > tolerance:
        raise sequence.location.make_error(
            f"the labels are for {width}x{height} images, but {video.name} is "
            f"{video.width}x{video.height}"
        )


def _validate_orientation(sequence: SequenceInfo) -> None:
    """Reject a stated size that ignores the EXIF rotation of the sequence's first image."""
    path = next(iter(sequence.image_paths.values()), None)
    if path and sequence.size and sequence.size[0] != sequence.size[1]:
        width, height = sequence.size
        if read_image_size(path) == (height, width):
            raise sequence.location.make_error(
                f"the labels are for {width}x{height} images, but {path.name} is "
                f"{height}x{width} after its EXIF rotation, if it has one. Remove the rotation if "
                "the labels ignore it, or else swap their width and height"
            )
