"""Default exports load in the libraries that train on them, and hold the project's labels there."""

import numpy as np
import pytest

from annotator import Project
from annotator.storage.records import Visibility
from tests.annotator.datasets.builders import (
    HEIGHT,
    WIDTH,
    add_stored_track,
    make_ring_and_island_mask,
    write_frames,
)
from tests.support.reference_implementations import run_reference_code

pytestmark = pytest.mark.slow

VISIBLE_FRAMES = [0, 2, 3, 4, 5]  # frame 1 is background
MASKS = {frame: make_ring_and_island_mask(frame, 0) for frame in VISIBLE_FRAMES}
BOXES = {frame: (0, 20, 7 + 3 * frame, HEIGHT) for frame in VISIBLE_FRAMES}  # at two image edges

# One process runs them all, since they take seconds to import.
LOADER_CODE = """
    from contextlib import suppress
    from pathlib import Path

    import albumentations, numpy, torchvision, ultralytics
    from pycocotools import mask as coco_mask
    from transformers import DetrImageProcessor
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    root = Path(given)
    answer = {key: [] for key in ("pycocotools", "reference", "v2", "detr", "albumentations")}

    def flip_boxes(image, boxes, format):
        parameters = albumentations.BboxParams(format)
        flip = albumentations.Compose([albumentations.HorizontalFlip(p=1)], parameters)
        return flip(image=numpy.array(image), bboxes=boxes)["bboxes"]

    coco = torchvision.datasets.CocoDetection(root / "coco/images", root / "coco/annotations.json")
    wrapped = torchvision.datasets.wrap_dataset_for_transforms_v2(coco, ["boxes", "masks"])
    processor = DetrImageProcessor(do_resize=False, do_convert_annotations=False)
    for index, (image, annotations) in enumerate(map(coco.__getitem__, range(len(coco)))):
        target = {"image_id": index, "annotations": annotations}
        (labels,) = processor(image, annotations=target, return_segmentation_masks=True)["labels"]
        answer["detr"] += list(labels["masks"])
        answer["pycocotools"] += map(coco.coco.annToMask, annotations)
        answer["v2"] += list(wrapped[index][1].get("masks", []))
        # The calls of references/detection/coco_utils.py, which is not in torchvision's wheel.
        for annotation in annotations:
            rles = coco_mask.frPyObjects(annotation["segmentation"], image.height, image.width)
            answer["reference"].append(numpy.atleast_3d(coco_mask.decode(rles)).any(axis=2))
        answer["albumentations"] += flip_boxes(image, [a["bbox"] for a in annotations], "coco")

    for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # which would be downloaded
        (ultralytics.utils.USER_CONFIG_DIR / font).touch()
    for format, task in (("yolo", "detect"), ("yolo-seg", "segment")):
        data = check_det_dataset(root / format / "data.yaml", autodownload=False)
        answer[format] = {
            split: {
                int(Path(label["im_file"]).stem[-6:]): {
                    "names": [data["names"][int(class_id)] for (class_id,) in label["cls"]],
                    "boxes": label["bboxes"],
                    "polygon_count": len(label["segments"]),
                }
                for label in YOLODataset(data[split], data=data, task=task, augment=False).labels
            }
            for split in ("train", "val")
        }

    paths = sorted(root.glob("yolo/labels/*/*.txt"))
    rows = [line.split()[1:] for path in paths for line in path.read_text().splitlines()]
    answer["albumentations-yolo"] = flip_boxes(image, numpy.array(rows, float), "yolo")

    def stop_training(trainer):
        answer["loss"] = trainer.loss.item()
        raise InterruptedError

    model = ultralytics.YOLO("yolo11n.yaml")
    model.add_callback("on_train_batch_end", stop_training)
    options = {"imgsz": 64, "batch": 2, "workers": 0, "device": "cpu", "amp": False, "plots": False}
    with suppress(InterruptedError):
        model.train(data=root / "yolo/data.yaml", project=root, pretrained=False, **options)
"""


@pytest.fixture(scope="module")
def loader_results(tmp_path_factory):
    root = tmp_path_factory.mktemp("loaders")
    with Project.open(root / "project") as project:
        video = project.add_video(write_frames(root / "clip", 6))
        for category, geometries in (("ring", MASKS), ("box", BOXES)):
            geometries = dict(sorted((geometries | {1: Visibility.OUT_OF_VIEW}).items()))
            add_stored_track(project, video, category, geometries)
            if category == "ring":
                project.export("yolo-seg", root / "yolo-seg")
        project.export("coco", root / "coco")
        project.export("yolo", root / "yolo")
    return run_reference_code(LOADER_CODE, root, needs_torch=True)


def list_expected_boxes():
    """Return (x0, y0, x1, y1) rows, by frame and then by track."""
    return np.array(
        [row for frame, box in BOXES.items() for row in ((0, frame, 17, frame + 7), box)]
    )


def to_yolo_boxes(boxes):
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return np.hstack((centres, sizes)) / [WIDTH, HEIGHT, WIDTH, HEIGHT]


@pytest.mark.parametrize("loader", ["pycocotools", "reference", "v2", "detr"])
def test_coco_loader_decodes_exact_masks(loader_results, loader):
    expected_masks = []
    for frame, (x0, y0, x1, y1) in BOXES.items():
        rectangle = np.zeros((HEIGHT, WIDTH), bool)
        rectangle[y0:y1, x0:x1] = True
        expected_masks += [MASKS[frame], rectangle]
    assert np.array_equal(loader_results[loader], expected_masks)


def test_albumentations_flips_boxes_at_image_edges(loader_results):
    boxes = list_expected_boxes()
    boxes[:, [0, 2]] = WIDTH - boxes[:, [2, 0]]
    coco_boxes = np.hstack((boxes[:, :2], boxes[:, 2:] - boxes[:, :2]))
    assert loader_results["albumentations"] == pytest.approx(coco_boxes, abs=1e-3)
    assert loader_results["albumentations-yolo"] == pytest.approx(to_yolo_boxes(boxes), abs=1e-5)


@pytest.mark.parametrize("format", ["yolo", "yolo-seg"])
def test_ultralytics_loads_disjoint_splits_with_every_frame(loader_results, format):
    splits = loader_results[format]
    assert (list(splits["train"]), list(splits["val"])) == (list("01234"), ["5"])
    assert splits["train"]["1"]["names"] == []
    expected = (["ring", "box"], 0) if format == "yolo" else (["ring"], 1)
    assert (splits["val"]["5"]["names"], splits["val"]["5"]["polygon_count"]) == expected


def test_ultralytics_reads_boxes_and_starts_training(loader_results):
    labels = [label for split in loader_results["yolo"].values() for label in split.values()]
    boxes = [box for label in labels for box in label["boxes"]]
    assert boxes == pytest.approx(to_yolo_boxes(list_expected_boxes()), abs=1e-6)
    assert 0 < loader_results["loss"] < np.inf
