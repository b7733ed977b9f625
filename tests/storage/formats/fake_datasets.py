"""Builds small datasets from strings with one character for each frame of a track.

`#` is a model's visible shape, `l` one with low confidence and `A` an accepted one. `?` is lost,
`x` seen to leave the image, `o` a model's occlusion that has been accepted, and `.` untracked.
"""

from dataclasses import replace
from itertools import count, groupby
from pathlib import Path

import cv2
import numpy as np

from annotator.review.uncertainty import is_low_confidence
from annotator.storage.formats import ExportOptions, export_dataset
from annotator.storage.formats.types import Dataset, LabelledVideo, TrackSpan
from annotator.storage.masks import Rle
from annotator.storage.records import Category, Origin, Shape, ShapeState, Track, Video, Visibility
from annotator.storage.video.source import VideoSource, ignore_progress

WIDTH, HEIGHT = 40, 24
GREY_STEP = 8
BOXLESS_FIELDS = {
    "o": {"visibility": Visibility.FULLY_OCCLUDED, "accepted": True},
    "x": {"visibility": Visibility.OUT_OF_VIEW, "absence_source": Origin.MODEL},
    "?": {"visibility": Visibility.OUT_OF_VIEW, "confidence": 0.0},
}


class GreyReader:
    """A reader whose frame `i` is uniformly grey at level `i * GREY_STEP`."""

    def frames(self, indices):
        return (np.full((HEIGHT, WIDTH, 3), index * GREY_STEP, np.uint8) for index in indices)


def read_frame_index(path):
    """Return the index of the `GreyReader` frame that was exported to `path`."""
    return round(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR).mean() / GREY_STEP)


def make_grey_video(video_id, name, frame_count):
    source = VideoSource(
        path=Path(name),
        index_directory=Path(),
        fingerprint=name,
        frame_count=frame_count,
        width=WIDTH,
        height=HEIGHT,
        fps=25.0,
        pixel_aspect=1.0,
        decord_exact=False,
    )
    return Video(video_id, name, source, lambda _: GreyReader())


def make_ring_mask(track_id, frame):
    """Return a 7x5 mask with a hole, at x = `frame` and y = `track_id`."""
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[track_id : track_id + 5, frame : frame + 7] = True
    mask[track_id + 2, frame + 3] = False
    return mask


def make_shape(track, frame, symbol="#"):
    if symbol in BOXLESS_FIELDS:
        return Shape(track.id, frame, None, None, origin=Origin.MODEL, **BOXLESS_FIELDS[symbol])
    rle = Rle.encode(make_ring_mask(track.id, frame))
    fields = {"confidence": 0.5 if symbol == "l" else 1.0, "accepted": symbol == "A"}
    return Shape(track.id, frame, rle.box, rle, Visibility.VISIBLE, Origin.MODEL, **fields)


def make_labelled_video(video, tracks, shapes):
    def iter_shapes(selected_tracks, frames):
        track_ids = {track.id for track in selected_tracks}
        matches = (
            shape for shape in shapes if shape.track_id in track_ids and shape.frame in frames
        )
        return iter(sorted(matches, key=lambda shape: (shape.frame, shape.track_id)))

    def iter_spans():
        for shape in iter_shapes(tracks, range(video.frame_count)):
            yield TrackSpan(
                track_id=shape.track_id,
                start=shape.frame,
                stop=shape.frame + 1,
                state=shape.state,
                is_verified=shape.accepted or shape.is_keyframe,
                is_low_confidence=shape.state is ShapeState.VISIBLE and is_low_confidence(shape),
            )

    def iter_visible_shapes(selected_tracks, frames):
        return (shape for shape in iter_shapes(selected_tracks, frames) if shape.box)

    def iter_track_runs(track):
        track_shapes = iter_shapes([track], range(video.frame_count))
        for _, group in groupby(enumerate(track_shapes), get_run_key):
            run = [shape for _, shape in group]
            yield run[0], range(run[0].frame, run[-1].frame + 1)

    def get_run_key(item):
        index, shape = item
        return shape.frame - index, shape if shape.box else replace(shape, frame=0)

    return LabelledVideo(
        video=video,
        tracks=tracks,
        iter_shapes=iter_shapes,
        iter_visible_shapes=iter_visible_shapes,
        iter_track_runs=iter_track_runs,
        iter_spans=iter_spans,
    )


def make_dataset(videos):
    names = dict.fromkeys(track.category for video in videos for track in video.tracks)
    # The ids have gaps, as after categories have been deleted.
    return Dataset([Category(3 * index, name) for index, name in enumerate(names, 1)], videos)


def parse_dataset(videos):
    """Build a dataset from `{video name: [(category, pattern), ...]}`. Track ids count from 1."""
    track_ids, labelled_videos = count(1), []
    for video_id, (name, rows) in enumerate(videos.items(), 1):
        tracks = [
            Track(next(track_ids), video_id, category, has_masks=True) for category, _ in rows
        ]
        shapes = [
            make_shape(track, frame, symbol)
            for track, (_, pattern) in zip(tracks, rows, strict=True)
            for frame, symbol in enumerate(pattern)
            if symbol != "."
        ]
        video = make_grey_video(video_id, name, len(rows[0][1]))
        labelled_videos.append(make_labelled_video(video, tracks, shapes))
    return make_dataset(labelled_videos)


def make_single_video_dataset(**patterns_by_category):
    return parse_dataset({"clip.mp4": list(patterns_by_category.items())})


def make_single_box_dataset(box):
    track = Track(1, 1, "dog", has_masks=False)
    shapes = [Shape(1, 0, box, None, Visibility.VISIBLE, Origin.PERSON)]
    return make_dataset([make_labelled_video(make_grey_video(1, "clip.mp4", 1), [track], shapes)])


def run_export(format, dataset, output_directory, progress=ignore_progress, **options):
    return export_dataset(format, dataset, output_directory, progress, ExportOptions(**options))
