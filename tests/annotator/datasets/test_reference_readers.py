"""Third-party readers load from each export exactly what the project holds."""

import numpy as np
import pytest
from pycocotools.coco import COCO

from annotator.review.labels import list_video_shapes
from tests.annotator.datasets.builders import RED_STEP, list_visible_shapes
from tests.annotator.datasets.conftest import CATEGORY_NAMES
from tests.support.reference_implementations import run_reference_code

# One process runs them all, since they take seconds to import.
REFERENCE_READER_CODE = """
    import shutil
    from pathlib import Path

    import datumaro, motmetrics, numpy, supervision, trackeval
    from got10k.datasets import GOT10k
    from pycocotools import mask as coco_mask
    from vos_benchmark.benchmark import benchmark

    root, answer = Path(given), {}

    directories = {"cvat": "cvat", "mot_seq": "mot/my_clip-000002", "coco_instances": "split"}
    directories |= {"coco": "coco", "yolo": "yolo"}
    for format, directory in directories.items():
        dataset = datumaro.Dataset.import_from(str(root / directory), format)
        names = dataset.categories()[datumaro.AnnotationType.label]
        answer[f"datumaro-{format}"] = [
            {
                "item": item.id,
                "red": float(item.media.data[..., 2].mean()),
                "label": names[annotation.label].name,
                "box": list(map(float, annotation.get_bbox())),
                "mask": annotation.image if annotation.type.name == "mask" else None,
                "attributes": annotation.attributes,
            }
            for item in dataset
            for annotation in item.annotations
        ]

    for format in ("yolo", "yolo-seg"):
        answer[format] = []
        for split in ("train", "val"):
            names = f"images/{split}", f"labels/{split}", "data.yaml"
            paths = (str(root / format / name) for name in names)
            dataset = supervision.DetectionDataset.from_yolo(*paths)
            answer[format] += [
                (Path(path).stem, dataset.classes[class_id], box, mask)
                for path, _, detections in dataset
                for box, mask, _, class_id, _, _ in detections
            ]

    table = motmetrics.io.loadtxt(root / "mot/my_clip-000002/gt/gt.txt", min_confidence=1)
    answer["motmetrics"] = table.reset_index()[["FrameId", "X", "Y", "Width", "Height"]].values

    files, boxes, meta = GOT10k(str(root / "got10k"), "train", return_meta=True)[1]
    answer["got10k"] = [Path(files[0]).name, boxes, meta]

    masks = str(root / "davis/Annotations/480p")
    copy = shutil.copytree(masks, f"{root}/copy")
    scores = benchmark([masks], [copy], num_processes=1, verbose=False)
    answer["davis"] = [scores[0], sorted(map(int, scores[3][0]["my_clip"][0]))]

    results = root / "results"
    (results / "youtube_vis_val").mkdir(parents=True)
    shutil.copytree(root / "youtube-vis", root / "youtube_vis_val")
    config = {"GT_FOLDER": f"{root}/", "TRACKERS_FOLDER": f"{results}/", "SPLIT_TO_EVAL": "val"}
    raw = trackeval.datasets.YouTubeVIS(config)._load_raw_file(None, "my_clip", is_gt=True)
    answer["youtube-vis"] = [[coco_mask.decode(rle) for rle in frame] for frame in raw["gt_dets"]]

    config = {"GT_FOLDER": root / "mot", "SEQMAP_FILE": root / "mot/seqmap.txt"}
    config |= {"TRACKERS_TO_EVAL": [], "SKIP_SPLIT_FOL": True}
    mot = trackeval.datasets.MotChallenge2DBox(config)
    answer["trackeval"] = mot._load_raw_file(None, "my_clip-000002", is_gt=True)["gt_dets"]

    answer["trackeval-scores"] = []
    for name in ("mot", "mot-second-category"):
        # The ground truth of one category is the tracker's result.
        result_path = root / "trackers/perfect/data/my_clip-000002.txt"
        result_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / "mot-second-category/my_clip-000002/gt/gt.txt", result_path)
        config |= {"GT_FOLDER": root / name, "TRACKERS_FOLDER": root / "trackers"}
        mot = trackeval.datasets.MotChallenge2DBox(config)
        raw = mot.get_raw_seq_data("perfect", "my_clip-000002")
        data = mot.get_preprocessed_seq_data(raw, "pedestrian")
        answer["trackeval-scores"].append(trackeval.metrics.CLEAR().eval_sequence(data)["CLR_Re"])
"""


@pytest.fixture(scope="module")
def reader_results(labelled_project, tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    for format in ("coco", "cvat", "mot", "yolo", "yolo-seg", "got10k", "davis", "youtube-vis"):
        labelled_project.export(format, root / format)
    labelled_project.export("coco", root / "split", split=(1, 0))
    filters = {"categories": CATEGORY_NAMES[1:], "others_as_background": True}
    labelled_project.export("mot", root / "mot-second-category", **filters)
    return run_reference_code(REFERENCE_READER_CODE, root)


@pytest.fixture
def expected_shapes(labelled_project):
    """Visible shapes by frame and category."""
    (video,) = labelled_project.videos()
    shapes = list_video_shapes(labelled_project.context, video, range(12))
    return {
        (shape.frame, CATEGORY_NAMES[shape.track_id - 1]): shape for shape in shapes if shape.box
    }


def to_xywh(box, first_pixel=0):
    return [box[0] + first_pixel, box[1] + first_pixel, box[2] - box[0], box[3] - box[1]]


@pytest.mark.parametrize(
    ("format", "first_pixel"),
    [("cvat", 0), ("mot_seq", 1), ("coco_instances", 0), ("coco", 0), ("yolo", 0)],
)
def test_datumaro_reads_each_box_on_its_image(reader_results, expected_shapes, format, first_pixel):
    visible = [
        annotation
        for annotation in reader_results[f"datumaro-{format}"]
        if not annotation["attributes"].get("outside")
    ]
    assert {
        (round(annotation["red"] / RED_STEP), annotation["label"]): annotation["box"]
        for annotation in visible
    } == {
        key: pytest.approx(to_xywh(shape.box, first_pixel), abs=1e-3)
        for key, shape in expected_shapes.items()
    }


def test_datumaro_reads_exact_coco_masks(reader_results, expected_shapes):
    assert {
        (round(annotation["red"] / RED_STEP), annotation["label"]): annotation["mask"]
        for annotation in reader_results["datumaro-coco"]
        if annotation["mask"]
    } == {key: shape.mask.tolist() for key, shape in expected_shapes.items()}


def test_trackeval_scores_second_category_only_when_exported_alone(reader_results):
    assert reader_results["trackeval-scores"] == [0, 1]


def test_cvat_absence_starts_with_outside_keyframe(reader_results):
    annotations = reader_results["datumaro-cvat"]
    outside = [annotation for annotation in annotations if annotation["attributes"]["outside"]]
    assert [(annotation["item"], annotation["label"]) for annotation in outside] == [
        ("frame_000005", CATEGORY_NAMES[1])
    ]
    assert all(annotation["attributes"]["keyframe"] for annotation in annotations)


def test_supervision_reads_yolo_boxes(reader_results, expected_shapes):
    actual = {(int(stem[-6:]), name): box for stem, name, box, _ in reader_results["yolo"]}
    assert actual == {
        key: pytest.approx(shape.box, abs=0.01) for key, shape in expected_shapes.items()
    }


def test_supervision_mask_differs_only_by_bridge_pixels(reader_results, expected_shapes):
    assert len(reader_results["yolo-seg"]) == len(expected_shapes)
    for stem, name, _, mask in reader_results["yolo-seg"]:
        expected = expected_shapes[int(stem[-6:]), name].mask
        assert np.array(mask)[expected].all()
        assert np.sum(mask) - expected.sum() == 3


def test_motmetrics_and_trackeval_read_mot(reader_results, labelled_project):
    shapes = list_visible_shapes(labelled_project, labelled_project.videos()[0])
    assert sorted(reader_results["motmetrics"]) == sorted(
        [frame - 1, *to_xywh(box)] for frame, _, box in shapes
    )
    rows = [
        [frame, *box] for frame, boxes in enumerate(reader_results["trackeval"], 2) for box in boxes
    ]
    assert sorted(rows) == sorted([frame, *to_xywh(box, 1)] for frame, _, box in shapes)


def test_got10k_reads_boxes_and_flags(reader_results):
    first, boxes, meta = reader_results["got10k"]
    assert (first, boxes[0], boxes[3]) == ("00000001.jpg", [31, 25, 17, 7], [0, 0, 0, 0])
    assert meta["absence"] == [0, 0, 0, 1, 1, 0, 0, 0, 0, 0]
    assert meta["cover"] == [8, 8, 8, 0, 0, 8, 8, 8, 8, 8]
    assert (meta["cut_by_image"][0], meta["object_class"]) == (1, "狗_no")


def test_vos_benchmark_scores_both_objects_of_davis(reader_results):
    assert reader_results["davis"] == [[100.0], [1, 2]]


def test_trackeval_decodes_youtube_vis(reader_results, expected_shapes):
    masks = [mask for frame in reader_results["youtube-vis"] for mask in frame]
    assert np.array_equal(masks, [shape.mask for shape in expected_shapes.values()])


def test_pycocotools_rasterizes_polygons_exactly(labelled_project, expected_shapes, tmp_path):
    labelled_project.export("coco", tmp_path, polygons=True, pictures=False)
    coco = COCO(tmp_path / "annotations.json")
    assert all(len(annotation["segmentation"]) == 2 for annotation in coco.anns.values())
    masks = [coco.annToMask(annotation) for annotation in coco.anns.values()]
    assert np.array_equal(masks, [shape.mask for shape in expected_shapes.values()])
