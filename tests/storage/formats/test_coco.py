"""COCO export, read back with pycocotools."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.coco import read_labelled_images
from tests.storage.formats.fake_datasets import (
    make_ring_mask,
    make_single_box_dataset,
    make_single_video_dataset,
    parse_dataset,
    read_frame_index,
    run_export,
)


def export_and_read(dataset, output_directory):
    summary = run_export("coco", dataset, output_directory)
    return summary, COCO(output_directory / "annotations.json")


def list_frame_ids(coco):
    return [image["frame_id"] for image in coco.imgs.values()]


def test_pycocotools_reads_each_mask_on_its_image(tmp_path):
    dataset = parse_dataset({"a.mp4": [("dog", "###"), ("cat", "#o#")], "b.mp4": [("dog", ".##")]})
    summary, coco = export_and_read(dataset, tmp_path)

    assert summary.text == (
        "Wrote 5 images with 7 annotations. Left out 1 frame without labels. The export has 7 "
        "unreviewed shapes, 0 with low confidence."
    )
    assert (list(coco.imgs), list(coco.anns)) == ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6, 7])
    assert list(coco.cats) == [1, 2]
    for annotation in coco.anns.values():
        image, track_id = coco.imgs[annotation["image_id"]], annotation["track_id"]
        frame = read_frame_index(tmp_path / "images" / image["file_name"])
        assert (image["frame_id"], image["video_id"]) == (frame, 2 if track_id == 3 else 1)
        assert np.array_equal(coco.annToMask(annotation), make_ring_mask(track_id, frame))
        assert (annotation["bbox"], annotation["area"]) == ([frame, track_id, 7, 5], 34)
        assert coco.cats[annotation["category_id"]]["name"] == ("cat" if track_id == 2 else "dog")
        assert annotation["iscrowd"] == 0


def test_cocoeval_scores_export_perfectly_against_itself(tmp_path):
    _, coco = export_and_read(make_single_video_dataset(dog="###", cat="#x#"), tmp_path)
    results = coco.loadRes([annotation | {"score": 1.0} for annotation in coco.anns.values()])
    evaluation = COCOeval(coco, results, "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_image_names_sort_by_frame(tmp_path):
    run_export("coco", make_single_video_dataset(dog="#" * 12), tmp_path)
    assert [read_frame_index(path) for path in sorted(tmp_path.glob("images/*"))] == list(range(12))


def test_box_only_annotation_keeps_fractional_coordinates(tmp_path):
    summary, coco = export_and_read(make_single_box_dataset((1.5, 2, 11.5, 6.25)), tmp_path)
    annotation = coco.anns[1]
    assert annotation["bbox"] == [1.5, 2, 10, 4.25]
    assert annotation["area"] == 42.5
    assert annotation["segmentation"] == [[1.5, 2, 11.5, 2, 11.5, 6.25, 1.5, 6.25]]
    assert "segmentation of 'dog' (object 1 in clip.mp4) is only its box" in summary.text
    (image,) = read_labelled_images(tmp_path)
    assert image.objects[0].rle is None


def test_frame_with_only_absent_objects_is_exported(tmp_path):
    _, coco = export_and_read(make_single_video_dataset(dog="#ox."), tmp_path)
    assert list_frame_ids(coco) == [0, 1, 2]
    assert [annotation["image_id"] for annotation in coco.anns.values()] == [1]


def test_summary_names_untracked_object_and_remedy(tmp_path):
    summary, coco = export_and_read(make_single_video_dataset(dog="#####", cat="..#.."), tmp_path)
    assert list_frame_ids(coco) == [2]
    assert [track.category for track in summary.unfinished] == ["cat"]
    assert summary.text == (
        "Wrote 1 image with 2 annotations. Left out 4 labelled frames where 'cat' (object 2 in "
        "clip.mp4) is not tracked yet and would count as background: track it, or mark it absent, "
        "and export again. The export has 2 unreviewed shapes, 0 with low confidence."
    )


@pytest.mark.parametrize(
    ("cat", "expected_frames"),
    [
        (".x#x...", [0, 1, 2, 3, 4, 5, 6]),
        ("..##x..", [2, 3, 4, 5, 6]),
        ("..##o..", [2, 3, 4]),
        ("#.....x", [0, 6]),
        ("#x...x#", [0, 1, 2, 3, 4, 5, 6]),
        ("#x.?.x#", [0, 1, 5, 6]),
        ("#?.....", [0]),
        (".......", [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_untracked_frame_is_background_only_next_to_out_of_view_shapes(
    tmp_path, cat, expected_frames
):
    _, coco = export_and_read(make_single_video_dataset(dog="#######", cat=cat), tmp_path)
    assert list_frame_ids(coco) == expected_frames


def test_export_without_fully_labelled_frame_raises_and_names_objects(tmp_path):
    dataset = make_single_video_dataset(a="#....", b=".#...", c="..#..", d="...#.", e="....#")
    with pytest.raises(AnnotatorError, match=r"nothing to export.*'a'.*'c'.* and 2 other objects"):
        run_export("coco", dataset, tmp_path)
    assert not list(tmp_path.iterdir())
