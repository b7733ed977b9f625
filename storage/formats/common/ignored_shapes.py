"""Removes ignored shapes from a dataset, for the formats that cannot mark them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import groupby

from ...ignore_flags import is_ignored
from ...records import Shape, ShapeState, Track
from ..types import Dataset, ExportOptions, LabelledVideo, TrackSpan, format_count

type IgnoredFrames = Mapping[int, Sequence[int]]  # ascending frame indices, by track id


class IgnoredShapePolicy(Enum):
    """What takes the place of an ignored shape in a format's export plan."""

    WRITE = auto()  # the shape itself, since the format can mark it
    ABSENT = auto()  # an absence, so that the frame is exported with its other objects
    UNTRACKED = auto()  # nothing, where an absence would state that the object is hidden


def filter_ignored_shapes(
    dataset: Dataset, options: ExportOptions, policy: IgnoredShapePolicy
) -> tuple[Dataset, str]:
    """Return `dataset` after applying `policy`, and a sentence that counts the omitted shapes."""
    if policy is IgnoredShapePolicy.WRITE:
        return dataset, ""
    selected_names = {name.casefold() for name in options.categories or ()}
    videos, shape_count = [], 0
    for labelled_video in dataset.videos:
        ignored_frames = _find_ignored_frames(labelled_video)
        shape_count += sum(
            frame % options.step == 0
            for track in labelled_video.tracks
            if not selected_names or track.category.casefold() in selected_names
            for frame in ignored_frames.get(track.id, ())
        )
        mark_absent = policy is IgnoredShapePolicy.ABSENT
        videos.append(
            _remove_ignored_shapes(labelled_video, ignored_frames, mark_absent=mark_absent)
        )
    text = (
        f"Left out {format_count(shape_count, 'ignored shape')}, such as crowds, which this format "
        "cannot mark."
    )
    return replace(dataset, videos=videos), text if shape_count else ""


def _find_ignored_frames(labelled_video: LabelledVideo) -> IgnoredFrames:
    """Return the frames of the visible shapes that are ignored, omitting tracks without any."""
    flagged_ranges = labelled_video.find_flagged_frames()
    ignored_frames = {}
    for track in labelled_video.tracks:
        frames = flagged_ranges.get(track.id, range(0))
        if is_ignored(track.attributes):
            frames = range(labelled_video.video.frame_count)
        shapes = labelled_video.iter_visible_shapes([track], frames) if frames else ()
        if indices := [shape.frame for shape in shapes if _is_shape_ignored(track, shape)]:
            ignored_frames[track.id] = indices
    return ignored_frames


def _remove_ignored_shapes(
    labelled_video: LabelledVideo, ignored_frames: IgnoredFrames, *, mark_absent: bool
) -> LabelledVideo:
    """Return a view of `labelled_video` without its shapes on `ignored_frames`.

    Without `mark_absent`, a track that has no other visible shape is dropped.
    """
    if not ignored_frames:
        return labelled_video

    spans = [
        part
        for span in labelled_video.iter_spans()
        for part in _split_span(
            span, ignored_frames.get(span.track_id, ()), mark_absent=mark_absent
        )
    ]
    visible_ids = {span.track_id for span in spans if span.state is ShapeState.VISIBLE}
    tracks = [
        track
        for track in labelled_video.tracks
        if mark_absent or track.id in visible_ids or track.id not in ignored_frames
    ]
    return replace(
        labelled_video,
        tracks=tracks,
        iter_shapes=partial(_iter_ordinary_shapes, labelled_video.iter_shapes),
        iter_visible_shapes=partial(_iter_ordinary_shapes, labelled_video.iter_visible_shapes),
        iter_track_runs=lambda track: (
            (shape, frames)
            for shape, frames in labelled_video.iter_track_runs(track)
            if not _is_shape_ignored(track, shape)
        ),
        iter_spans=lambda: spans,
    )


def _iter_ordinary_shapes(
    iter_shapes: Callable[[Sequence[Track], range], Iterator[Shape]],
    tracks: Sequence[Track],
    frames: range,
) -> Iterator[Shape]:
    tracks_by_id = {track.id: track for track in tracks}
    for shape in iter_shapes(tracks, frames):
        if not _is_shape_ignored(tracks_by_id[shape.track_id], shape):
            yield shape


def _is_shape_ignored(track: Track, shape: Shape) -> bool:
    return shape.box is not None and is_ignored(track.attributes, shape.attributes)


def _split_span(
    span: TrackSpan, frames: Sequence[int], *, mark_absent: bool
) -> Iterator[TrackSpan]:
    """Yield the parts of `span` outside `frames` and, with `mark_absent`, absences on `frames`."""
    frames_in_span = set(frames[bisect_left(frames, span.start) : bisect_left(frames, span.stop)])
    if not frames_in_span:
        yield span
        return
    for is_removed, group in groupby(range(span.start, span.stop), frames_in_span.__contains__):
        indices = list(group)
        part = span._replace(start=indices[0], stop=indices[-1] + 1)
        if not is_removed:
            yield part
        elif mark_absent:
            yield part._replace(state=ShapeState.ABSENT, is_verified=True, is_low_confidence=False)
