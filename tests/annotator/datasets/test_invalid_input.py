"""An invalid dataset raises an error with its file and line, and changes nothing."""

import json
import re
import subprocess
import sys
import zipfile

import pytest

from annotator import AnnotatorError
from annotator.editing.history import get_last_change_id
from annotator.storage.db import shapes
from annotator.storage.formats.common import track_builder
from tests.annotator.datasets.builders import list_visible_shapes, write_files, write_frames

ROW = "1,1,5,5,4,4,1,1,1\n"
SEQINFO = "[Sequence]\nseqLength={}\nimWidth={}\nimHeight=32\n"
TASK = "<annotations><meta><task>{}</task></meta>\n<track label='a'>\n{}</track></annotations>"
BOX = "<box frame='{}' xtl='1' ytl='1' xbr='5' ybr='5'/>"
SIZE = "<original_size><width>32</width><height>48</height></original_size>"


def make_coco_files(image=(), **annotation):
    image = {"id": 1, "file_name": "f0.jpg", "width": 48, "height": 32, **dict(image)}
    entry = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]} | annotation
    lists = f'"images": [\n{json.dumps(image)}],\n"annotations": [\n{json.dumps(entry)}]'
    return {"a.json": f'{{"categories": [{{"id": 1, "name": "a"}}], {lists}}}'}


def make_yolo_files(row, name="f_0"):
    return {"data.yaml": "names: [a]", f"labels/{name}.txt": f"\n{row}"}


INVALID_DATASETS = [
    ({"gt.txt": ROW + "13,1,5,5,4,4,1,1,1"}, r"gt.txt, line 2: .*outside clip, which has 12"),
    ({"gt.txt": "0" + ROW[1:]}, "line 1: .*counts frames from 1"),
    ({"gt.txt": ROW + ROW}, "line 2: .*on this frame already"),
    ({"gt.txt": ROW + "2,x,5,5,4,4,1,1,1"}, "line 2: the id should be a number, but is 'x'"),
    ({"gt.txt": ROW + "2,1,5,5,4,4,1,14,1"}, "line 2: the class is 14"),
    ({"gt.txt": ROW + "2,1,5,5,4,4,1"}, "line 2: expected frame,id"),
    ({"gt.txt": "frame,id,x1,y1,x2,y2,a,b,c\n" + ROW}, "line 1: the frame should be a number"),
    ({"gt.txt": ROW + "2,1,500,5,4,4,1,1,1"}, "line 2: .*far outside clip, which is 48x32"),
    ({"gt/gt.txt": ROW, "seqinfo.ini": SEQINFO.format(13, 48)}, "seqinfo.ini, line 2: .*13 frames"),
    ({"gt/gt.txt": ROW, "seqinfo.ini": SEQINFO.format(12, 64)}, "seqinfo.ini, line 3: .*64x32"),
    ({"gt/gt.txt": ROW, "seqinfo.ini": "imDir=../../clip"}, "reaches outside"),
    ({"groundtruth.txt": "1,1,2,2\n" * 11, "absent.txt": "0\n" * 11}, "groundtruth.txt.*11 frames"),
    ({"groundtruth.txt": "1,1,2,2\n" * 12, "absence.label": "0"}, "1 values for 12 boxes"),
    ({"groundtruth.txt": "1,1,2,2\n" * 12}, "Cannot tell the format .* got10k if from 0"),
    (make_coco_files(image_id=2), "a.json, line 4: image_id is 2, which the file does not list"),
    (make_coco_files(category_id=None), "line 4: category_id is missing"),
    (make_coco_files(bbox=[1, 1, -4, 4]), "line 4: .*negative"),
    (make_coco_files(bbox=[1, 1, "a", 4]), "line 4: .*should be a number"),
    (
        make_coco_files(segmentation={"size": [48, 32], "counts": "0"}),
        r"line 4: .*should be \[32, 48\]",
    ),
    (
        make_coco_files(segmentation={"size": [32, 48], "counts": [9, 10**6]}),
        "line 4: .*do not add up",
    ),
    (make_coco_files({"width": 50}), "a.json, line 2: .*50x32 images, but clip is 48x32"),
    (
        make_coco_files({"file_name": "f3.jpg"}),
        "'f3' do not show whether frames are counted from 0 or",
    ),
    ({"a.json": make_coco_files()["a.json"][:-9]}, "a.json, line 4: this is not valid JSON"),
    (make_yolo_files("1 .5 .5 .1 .1"), "f_0.txt, line 2: the class is 1"),
    (make_yolo_files("0 24 16 5 5"), "line 2: .*fractions from 0 to 1, but one is 24"),
    (make_yolo_files("0 0,5 0,5 0,1 0,1"), "line 2: "),
    (
        make_yolo_files("") | {"data.yaml": "names:\n\t0: a"},
        r"data.yaml, line 2: .*character '\\t'",
    ),
    ({"gt/gt.txt": ROW, "seqinfo.ini": SEQINFO.format('"13"', 48)}, "line 2: .*13 frames"),
    (make_yolo_files("", "f_0"), "holds no box or mask"),
    ({"a.xml": TASK.format(SIZE, BOX.format(0))}, "a.xml, line 1: .*32x48 images"),
    ({"a.xml": TASK.format("<size>13</size>", "")}, "line 1: .*13 frames, but clip has 12"),
    (
        {"a.xml": TASK.format("<frame_filter>step=2</frame_filter>", BOX.format(3))},
        "line 3: frame 3",
    ),
    ({"a.xml": TASK.format("", "<box>")}, "line 3: this is not valid XML"),
    ({"a.xml": "<annotations><image/></annotations>"}, "CVAT for images"),
    ({"gt.txt": ROW} | make_coco_files(), "holds coco and mot labels"),
]


@pytest.mark.parametrize(("files", "message"), INVALID_DATASETS)
def test_invalid_dataset_reports_cause_and_changes_nothing(
    target_project, clip, tmp_path, files, message
):
    change_id = get_last_change_id(target_project.context)
    with pytest.raises(AnnotatorError, match=message) as error_info:
        target_project.import_labels(write_files(tmp_path / "set", files))
    assert "\n" not in str(error_info.value)
    assert get_last_change_id(target_project.context) == change_id


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2;1;5;5;4;4;1;1;1;;\r\n;;;;;\r\n",
        "Ground truth, camera 2\n\nFrame,ID,bb_left,bb_top,w,h,a,b,c\n2,1,5,5,4,4,1,1,1",
        "# made by hand\r2.0\t1.0\t5\t5\t4\t4\t1\t1\t1\r# end",
    ],
)
def test_mot_accepts_spreadsheet_and_commented_rows(target_project, clip, tmp_path, text):
    target_project.import_labels(write_files(tmp_path / "set", {"GT.TXT": text}))
    assert list_visible_shapes(target_project, clip) == [(1, "pedestrian", (4, 4, 8, 8))]


def test_first_frame_option_resolves_file_numbering(target_project, clip, tmp_path):
    target_project.import_labels(
        write_files(tmp_path / "set", make_yolo_files("0 .5 .5 .5 .5", "f_3")), first_frame=1
    )
    assert list_visible_shapes(target_project, clip) == [(2, "a", (12, 8, 36, 24))]


def test_import_requires_video_option_if_several_could_match(target_project, clip, tmp_path):
    second_video = target_project.add_video(write_frames(tmp_path / "second", 12, tint=1))
    root = write_files(tmp_path / "set", {"gt.txt": ROW})
    with pytest.raises(AnnotatorError, match="--video"):
        target_project.import_labels(root)
    assert target_project.import_labels(root, video=second_video).videos == (second_video,)


def test_locked_category_list_rejects_new_category(target_project, clip, tmp_path):
    target_project.define_category("dog")
    target_project.lock_categories()
    with pytest.raises(AnnotatorError, match=r'gt.txt, line 1: .*locked, and "pedestrian"'):
        target_project.import_labels(write_files(tmp_path / "set", {"gt.txt": ROW}))


@pytest.mark.parametrize("when", ["reading", "writing"])
def test_failed_import_rolls_back_its_videos(target_project, tmp_path, monkeypatch, when):
    files = {"a/gt/gt.txt": ROW, "b/gt/gt.txt": ROW if when == "writing" else ROW + ROW}
    for tint, name in enumerate("ab"):
        write_frames(write_files(tmp_path / "set", files) / name / "img1", 2, tint=tint)

    def raise_disk_full(*arguments):
        raise AnnotatorError("The disk is full.")

    monkeypatch.setattr(shapes, "overwrite_shapes", raise_disk_full)
    with pytest.raises(AnnotatorError, match="disk" if when == "writing" else "already"):
        target_project.import_labels(tmp_path / "set")
    assert (target_project.videos(), target_project.categories(), target_project.undo(None)) == (
        [],
        [],
        None,
    )
    assert not [path for path in target_project.folder.glob("*/**/*") if path.is_file()]


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("name", ["../../../../out.txt", "..\\out.txt", "C:/out.txt", "link"])
def test_zip_member_outside_root_is_rejected(target_project, clip, tmp_path, name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (0o120777 if name == "link" else 0o100644) << 16
    with pytest.raises(AnnotatorError, match="outside the dataset's directory"):
        target_project.import_labels(
            write_zip(tmp_path / "a.zip", {"gt.txt": ROW, member: "../clip"})
        )
    assert not list(tmp_path.rglob("out.txt"))


def test_error_in_zip_names_member_path(target_project, clip, tmp_path):
    with pytest.raises(AnnotatorError, match=r"^a.zip/gt/gt.txt, line 2"):
        target_project.import_labels(write_zip(tmp_path / "a.zip", {"gt/gt.txt": ROW + ROW}))


def test_image_outside_dataset_is_not_read(target_project, tmp_path):
    image = write_frames(tmp_path / "private", 1) / "0.png"
    with pytest.raises(AnnotatorError, match="without images"):
        target_project.import_labels(
            write_zip(tmp_path / "a.zip", make_coco_files({"file_name": str(image)}))
        )


IMPORT_WITH_MEMORY_LIMIT = """
import os, resource, sys
from annotator import AnnotatorError, Project

with Project.open(sys.argv[1]) as project:
    now = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (now + 2**29, now + 2**29))
    for path in sys.argv[2:]:
        try:
            print(project.import_labels(path).text)
        except AnnotatorError as error:
            print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is set with RLIMIT_AS")
def test_oversized_input_is_rejected_within_512_mib(target_project, clip, tmp_path):
    nested_entities = "".join(
        f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(9)
    )
    external_file = write_files(tmp_path, {"secret": "a"}) / "secret"
    yaml_merges = "".join(
        f"a{index + 1}: &a{index + 1} {{<<: [*a{index}, *a{index}]}}\n" for index in range(60)
    )
    geometry = {"segmentation": [[0, 0, 150, 150] * 100_000]}
    cases = [
        (
            "entities",
            {"a.xml": f'<!DOCTYPE a [<!ENTITY e0 "a">{nested_entities}]><annotations>&e9;'},
        ),
        (
            "entities",
            {"a.xml": f'<!DOCTYPE a [<!ENTITY e SYSTEM "{external_file}">]><annotations>&e;'},
        ),
        ("nested too deeply", {"a.xml": "<annotations>" + "<a>" * 10**6}),
        ("too many parts", {"a.xml": "<annotations><meta>" + "<a/>" * 10**6}),
        ("nested too deeply", {"a.json": '{"images": ' + "[" * 10**5}),
        ("2,000,000 parts", {"a.json": '{"images": [[' + "[]," * 10**7}),
        ("outline can have at most 5,000,000", make_coco_files(**geometry)),
        (
            "`names` should list",
            make_yolo_files("0 .5 .5 .5 .5")
            | {"data.yaml": f"a0: &a0 {{b: c}}\n{yaml_merges}names: *a60"},
        ),
        ("in length", {"gt.txt": "1," * 10**7}),
        ("too many values", {"gt.txt": "10," * 5 * 10**6 + "\n"}),
    ]
    paths = [write_files(tmp_path / str(index), files) for index, (_, files) in enumerate(cases)]
    paths.append(write_zip(tmp_path / "zeros.zip", {"gt.txt": bytes(70 * 2**20)}))
    paths.append(write_zip(tmp_path / "bzip.zip", {"gt.txt": ROW}, zipfile.ZIP_BZIP2))
    command = [sys.executable, "-c", IMPORT_WITH_MEMORY_LIMIT, target_project.folder, *paths]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    expected = [*(message for message, _ in cases), "200 times its size", "other than deflate"]
    for message, line in zip(expected, lines, strict=True):
        assert re.search(message, line), line


def test_mot_row_count_is_checked_before_parsing(target_project, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(track_builder, "MAX_SHAPES", 11)
    # Parsing would fail on line 2, which repeats line 1.
    root = write_files(tmp_path / "set", {"gt.txt": ROW * 12})
    with pytest.raises(AnnotatorError, match=r"gt\.txt: .*limit of 2,000,000 shapes"):
        target_project.import_labels(root)


def test_interpolated_shapes_count_toward_shape_limit(target_project, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(track_builder, "MAX_SHAPES", 11)
    with pytest.raises(AnnotatorError, match=r"line 3: .*past the limit"):
        target_project.import_labels(
            write_files(tmp_path / "set", {"a.xml": TASK.format("", BOX.format(0))})
        )
