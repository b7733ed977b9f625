"""Exported images of edge-case videos are the frames that were labelled."""

import json
from contextlib import closing

import numpy as np
import PIL.Image
from pycocotools.coco import COCO

from annotator.storage.records import Origin, Shape, Track, Video, Visibility
from annotator.storage.video import ReaderPool, probe
from annotator.storage.video.source import ignore_progress
from tests.storage.formats.fake_datasets import make_dataset, make_labelled_video, run_export
from tests.support.edge_case_videos import load_corpus_subset, read_test_pattern


def select_frames(frame_count):
    """Return both ends and short ranges with gaps between them, which force the reader to seek."""
    return [frame for frame in range(frame_count) if frame % 40 < 6 or frame == frame_count - 1]


def label_video(video):
    track = Track(video.id, video.id, "card", has_masks=False)
    shapes = [
        Shape(track.id, frame, (1, 1, 9, 9), None, Visibility.VISIBLE, Origin.MODEL)
        for frame in select_frames(video.frame_count)
    ]
    return make_labelled_video(video, [track], shapes)


def read_exported_index(path, spec):
    with PIL.Image.open(path) as image:
        assert image.size == (spec.width, spec.height), spec.file
        pattern = read_test_pattern(np.array(image))
    assert pattern and pattern.rotation == 0, spec.file
    return pattern.index - spec.first_index


def test_export_writes_labelled_frames_of_edge_case_videos(tmp_path):
    directory, specs = load_corpus_subset()
    with closing(ReaderPool()) as pool:
        videos = [
            Video(
                video_id, spec.file, probe(directory / spec.file, tmp_path, ignore_progress), pool
            )
            for video_id, spec in enumerate(specs, 1)
        ]
        dataset = make_dataset([label_video(video) for video in videos])
        run_export("coco", dataset, tmp_path / "coco")
        run_export("lasot", dataset, tmp_path / "lasot")

    images = COCO(tmp_path / "coco/annotations.json").imgs.values()
    image_directory = tmp_path / "coco/images"
    sidecar = json.loads((tmp_path / "lasot/sequences.json").read_bytes())
    for video, spec in zip(videos, specs, strict=True):
        expected = [(frame, frame) for frame in select_frames(spec.frames)]
        coco_frames = [
            (image["frame_id"], read_exported_index(image_directory / image["file_name"], spec))
            for image in images
            if image["video_id"] == video.id
        ]
        lasot_frames = [
            (entry["first_frame"] + int(path.stem) - 1, read_exported_index(path, spec))
            for name, entry in sidecar.items()
            if entry["video"] == spec.file
            for path in sorted((tmp_path / "lasot/card" / name).glob("img/*"))
        ]
        assert coco_frames == lasot_frames == expected, spec.file
