"""Textured images in which a white square shows the frame index, and datasets made of them."""

import json

import cv2
import numpy as np

from tests.annotator.datasets.builders import list_visible_shapes, write_files

SCENE_SIZE = 160, 96


def make_background(seed):
    noise = np.random.default_rng(seed).integers(0, 160, (9, 15, 3), np.uint8)
    return cv2.resize(noise, SCENE_SIZE, interpolation=cv2.INTER_CUBIC).clip(0, 180)


def get_square_box(index):
    return 4 + 2 * index, 40, 24 + 2 * index, 60


def make_scene(index, seed=0):
    image, (x0, y0, x1, y1) = make_background(seed), get_square_box(index)
    image[y0:y1, x0:x1] = 255
    return image


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(
        str(path), image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70] * (path.suffix == ".jpg")
    )


def format_yolo_row(index):
    x0, y0, x1, y1 = np.array(get_square_box(index)) / (SCENE_SIZE * 2)
    return f"0 {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"


def write_yolo_dataset(root, indices_by_stem, transform=lambda image: image):
    """Write each stem's scene, after `transform`, and the box of its square."""
    for stem, index in indices_by_stem.items():
        write_image(root / f"images/{stem}.jpg", transform(make_scene(index)))
        write_files(root, {f"labels/{stem}.txt": format_yolo_row(index)})
    return root


def format_coco(file_names, annotations, size=SCENE_SIZE):
    """Return a COCO file whose annotations are on the images with the same position."""
    images = [
        {"id": index, "file_name": name, "width": size[0], "height": size[1]}
        for index, name in enumerate(file_names)
    ]
    entries = [
        {"image_id": index, "category_id": 1} | fields for index, fields in enumerate(annotations)
    ]
    return json.dumps(
        {"categories": [{"id": 1, "name": "car"}], "images": images, "annotations": entries}
    )


def list_square_frames(project, video):
    """Return the frame of each shape, after checking that it lies on the white square."""
    frames = []
    for frame, _, box in list_visible_shapes(project, video):
        x0, y0, x1, y1 = map(round, box)
        assert (x1 - x0, y1 - y0) == (20, 20)
        assert (video.frame(frame)[y0:y1, x0:x1].min(axis=2) > 200).mean() > 0.95
        frames.append(frame)
    return frames
