"""Each tool's variant of a format is read rightly, and what is guessed or dropped is reported."""

import io
import zipfile

import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest

from annotator import AnnotatorError
from tests.annotator.datasets.builders import HEIGHT, WIDTH, list_visible_shapes, write_files
from tests.annotator.datasets.scenes import format_coco

SIZE = WIDTH, HEIGHT
ROTATED_TRACK = (
    '<annotations><meta><task><size>3</size></task></meta><track label="car">'
    '<box frame="0" xtl="10" ytl="14" xbr="30" ybr="18" rotation="0"/>'
    '<box frame="2" xtl="10" ytl="14" xbr="30" ybr="18" rotation="180"/></track></annotations>'
)
KEYPOINTS = ((0.72, 0.3), (0.78, 0.35), (0.7, 0.45), (0.8, 0.5), (0.75, 0.52))


def make_coco_files(**annotation):
    return {"a.json": format_coco(["0.jpg"], [annotation], SIZE)}


def encode_image(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def make_colour_mapped_mask():
    pixels = np.full((HEIGHT, WIDTH, 3), (68, 1, 84), np.uint8)
    pixels[4:8, 2:9] = 253, 231, 36
    return encode_image(pixels)


def make_pose_files(suffix):
    points = " ".join(f"{x} {y}{suffix}" for x, y in KEYPOINTS)
    return {"labels/f0.txt": f"0 .75 .4375 .25 .375 {points}"}


@pytest.mark.parametrize(
    ("files", "options", "expected", "remark"),
    [
        (
            make_coco_files(bbox=[10, 14, 20, 4], attributes={"rotation": 90}),
            {},
            [(0, "car", (18, 6, 22, 26))],
            "1 shape with a rotation",
        ),
        (
            {"a.xml": ROTATED_TRACK},
            {"first_frame": 1},
            [
                (0, "car", (10, 14, 30, 18)),
                (1, "car", (18, 6, 22, 26)),
                (2, "car", (10, 14, 30, 18)),
            ],
            "number does not apply",
        ),
        (
            make_coco_files(segmentation=[[2, 2], [9, 2], [9, 7], [2, 7]]),
            {"category": "bus"},
            [(0, "car", (2, 2, 9, 7))],
            "'bus' was not used",
        ),
        (
            make_coco_files(bbox=[2, 2, 4, 4], pose="sitting"),
            {},
            [(0, "car", (2, 2, 6, 6))],
            "1 field of the annotations: pose.",
        ),
        (
            {"labels/f0.txt": "0 .5 .5 .5 .5", "data.yaml": "names: ['']"},
            {},
            [(0, "object", (12, 8, 36, 24))],
            "1 object whose category is empty",
        ),
        (
            make_coco_files(segmentation=[[2, 2, 2, 2, 2, 2]], bbox=[2, 2, 4, 4]),
            {},
            [(0, "car", (2, 2, 6, 6))],
            "whose mask is empty",
        ),
        (
            {
                "labels_a.json": format_coco(["0.jpg"], [{"bbox": [2, 2, 4, 4]}], SIZE),
                "b.json": format_coco(["5.jpg"], [{"bbox": [2, 2, 4, 4]}], SIZE),
                "points.csv": "1,2",
            },
            {},
            [(0, "car", (2, 2, 6, 6)), (5, "car", (2, 2, 6, 6))],
            "no labels from 1 other file: points.csv.",
        ),
        *(
            (make_pose_files(suffix), {}, [(0, "class 0", (30, 8, 42, 20))], "keypoints of 1 shape")
            for suffix in ("", " 2", " 0.93")
        ),
        (
            {"labels/f0.txt": "0 -.1 .25 .5 .25 .5 .5 -.1 .5"},
            {},
            [(0, "class 0", (0, 8, 24, 16))],
            "Clipped 1 polygon",
        ),
        (
            {"gt.txt": "0,1,5,5,4,4,1,0,1", "labels.txt": "car\nbus"},
            {"first_frame": 0},
            [(0, "car", (5, 5, 9, 9))],
            "labels.txt from 0",
        ),
        (
            {"gt.txt": "3,1,5,5,4,4,1,1,-1"},
            {"first_frame": 0, "category": "car"},
            [(3, "car", (4, 4, 8, 8))],
            "",
        ),
        (
            {"gt.txt": "1,1,5,5,4,4,1,4,0,2\n1,2,9,9,4,4,1,1,0,0"},
            {},
            [(0, "class 1", (8, 8, 12, 12)), (0, "class 4", (4, 4, 8, 8))],
            "columns after the class",
        ),
        (
            {"gt/gt.txt": "1,1,5,5,4,4,1,-4.1,7.5,0", "det/det.txt": "1,-1,5,5,4,4,.5"},
            {},
            [(0, "object", (4, 4, 8, 8))],
            "columns after the score in 1 file: gt.txt. Read no labels from 1 other file: det/det",
        ),
        (
            {"masks/0.png": make_colour_mapped_mask()},
            {},
            [(0, "object", (2, 4, 9, 8))],
            "border's colour as the background",
        ),
    ],
)
def test_dialect_is_read_and_reported(
    target_project, clip, tmp_path, files, options, expected, remark
):
    summary = target_project.import_labels(write_files(tmp_path / "set", files), **options)
    assert list_visible_shapes(target_project, clip) == expected
    assert remark in summary.text


def test_rotation_is_kept_as_attribute(target_project, clip, tmp_path):
    files = make_coco_files(bbox=[10, 14, 20, 4], attributes={"rotation": 30})
    (track,) = target_project.import_labels(write_files(tmp_path / "set", files)).tracks
    assert target_project.shapes(track)[0].attributes == {"rotated_box": "20 16 20 4 30"}


@pytest.mark.parametrize("seed", range(3))
def test_polygons_are_not_taken_for_poses(target_project, tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 30)))
        radius = rng.uniform(0.02, 0.2, 2)
        points = rng.uniform(0.2, 0.8, 2) + radius * np.column_stack(
            (np.cos(angles), np.sin(angles))
        )
        root = write_files(
            tmp_path / "set", {"labels/a.txt": " ".join(map(str, [0, *points.flat]))}
        )
        assert target_project.recognise_labels(root) == ["yolo-seg"]


def test_yolo_track_ids_zero_and_one_are_no_scores(target_project, clip, tmp_path):
    files = {
        "labels/f0.txt": "0 .2 .2 .1 .1 0\n0 .8 .8 .1 .1 1\n0 .5 .5 .1 .1",
        "labels/f1.txt": "0 .8 .8 .1 .1 0\n0 .2 .2 .1 .1 1",
    }
    tracks = target_project.import_labels(write_files(tmp_path / "set", files)).tracks
    shapes = [target_project.shapes(track)[1] for track in tracks[:2]]
    assert [(round(shape.box[0]), shape.is_keyframe) for shape in shapes] == [(36, True), (7, True)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (make_coco_files(bbox=[0.1, 0.2, 0.3, 0.4]), "normalised from 0 to 1"),
        ({"labels/f0.txt": "1 .5 .5 .5 .5", "classes.txt": "a\n\nb"}, "line 2: the line is blank"),
        ({"gt.txt": "1,1,5,5,4,4,1,2,1", "labels.txt": "a\n\nb"}, "line 2: the line is blank"),
    ],
)
def test_ambiguous_dialect_is_rejected(target_project, clip, tmp_path, files, message):
    with pytest.raises(AnnotatorError, match=message):
        target_project.import_labels(write_files(tmp_path / "set", files))


def test_size_that_ignores_exif_rotation_is_rejected(target_project, tmp_path):
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    image = encode_image(np.zeros((HEIGHT, WIDTH, 3), np.uint8), "JPEG", exif=exif)
    root = write_files(tmp_path / "set", make_coco_files(bbox=[1, 1, 4, 4]) | {"0.jpg": image})
    with pytest.raises(AnnotatorError, match=r"0\.jpg is 32x48 after its EXIF rotation"):
        target_project.import_labels(root)


def test_zip_with_image_names_in_code_page_is_rejected(target_project, tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.json", format_coco(["кот.jpg"], [{"bbox": [1, 1, 4, 4]}]))
        archive.writestr("QQQ.jpg", b"")
    path.write_bytes(path.read_bytes().replace(b"QQQ", "кот".encode("cp1251")))
    with pytest.raises(AnnotatorError, match="encoding of the name"):
        target_project.import_labels(path)


@pytest.mark.parametrize("text", ["0 car\n1 big bus", "1: car\n2: big bus", "1. car\n2. big bus"])
def test_category_file_may_number_its_names(target_project, tmp_path, text):
    target_project.load_categories(write_files(tmp_path, {"a.txt": text}) / "a.txt")
    assert target_project.categories() == ["car", "big bus"]


@pytest.mark.parametrize(
    "text",
    [
        '<View>\n<Label value="car"/>\n</View>',
        "item {\n  id: 1\n  name: 'car'\n}",
        "[Sequence]\nname=street\nimDir=img1",
        "train: ../images\nnc: 2",
        "0 0.5 0.5 0.1 0.1\n1 0.2 0.2 0.1 0.1",
    ],
)
def test_category_file_that_is_no_list_of_names_is_rejected(target_project, tmp_path, text):
    with pytest.raises(AnnotatorError, match="category file"):
        target_project.load_categories(write_files(tmp_path, {"a.txt": text}) / "a.txt")
    assert target_project.categories() == []


@pytest.mark.parametrize(("numbers", "has_note"), [(range(4), True), (range(0, 12, 3), False)])
def test_summary_says_that_numbers_may_count_samples(
    target_project, clip, tmp_path, numbers, has_note
):
    files = {f"labels/f{number}.txt": "0 .5 .5 .2 .2" for number in numbers}
    summary = target_project.import_labels(write_files(tmp_path / "set", files))
    assert ("If they count sampled frames" in summary.text) is has_note
