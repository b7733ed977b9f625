"""The limits on input hold in Python, over HTTP and in imports, and spare stored data."""

import json
import re

import numpy as np
import pytest

from annotator import AnnotatorError, AttributeSpec, Project, Stroke
from annotator.editing import strokes
from annotator.editing.history import get_last_change_id
from annotator.storage import limits
from annotator.storage.formats.common import polygons, track_builder
from tests.support.app_client import create_client
from tests.support.requirements import ROOT

BOX = (1, 1, 9, 9)
JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture
def track(project, video):
    return project.add_track(video, 0, "dog", box=BOX, boxes_only=True)


def assert_refused(project, pattern, function, *args, **kwargs):
    change_id, names = get_last_change_id(project.context), project.categories()
    with pytest.raises(AnnotatorError, match=pattern):
        function(*args, **kwargs)
    assert (get_last_change_id(project.context), project.categories()) == (change_id, names)


def write_coco(path, video, names=("dog",), **annotation_fields):
    annotation = {"image_id": 1, "bbox": [1, 1, 8, 8], **annotation_fields}
    image = {"id": 1, "file_name": "000000.jpg", "width": video.width, "height": video.height}
    document = {
        "images": [image],
        "annotations": [
            {**annotation, "id": index, "category_id": index} for index in range(1, len(names) + 1)
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names, 1)],
    }
    path.write_text(json.dumps(document))
    return path


def make_names(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


def test_every_limit_is_documented():
    page = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8")
    units = {"": 1, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}
    documented_values = {
        int(digits.replace(",", "")) * units[unit]
        for digits, unit in re.findall(r"(\d[\d,]*)( [KMG]iB|)", page)
    }
    values = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert len(values) > 20
    assert {name for name, value in values.items() if value not in documented_values} == set()


@pytest.mark.parametrize("radius", [None, 2])
def test_long_outline_is_refused_before_rasterization(project, video, monkeypatch, radius):
    monkeypatch.setattr(strokes, "coco_mask", None)
    monkeypatch.setattr(strokes, "cv2", None)
    stroke = Stroke([(-1000, 0), (1000, 0)] * 5000, radius)
    pattern = "at most 5,000,000 pixels of length, not 19,998,000"
    assert_refused(project, pattern, project.add_track, video, 0, "dog", stroke=stroke)


def test_brush_is_limited_by_its_painted_area(project, video, monkeypatch):
    frame_area = video.width * video.height
    monkeypatch.setattr(strokes, "MAX_BRUSH_AREA", 2 * frame_area)
    points = [(0, 0), (1, 1)] * 2
    project.add_track(video, 0, "dog", stroke=Stroke(points[:3], 1000))
    pattern = f"painted pixels, not {3 * frame_area:,}"
    assert_refused(project, pattern, project.add_track, video, 0, "a", stroke=Stroke(points, 1000))


def test_polygon_of_many_parts_is_their_union():
    expected = np.random.default_rng(0).random((30, 40)) < 0.4
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)
    parts = [np.add(square, (x, y)) for y, x in np.argwhere(expected)]
    assert (polygons.rasterize_interior(parts, (40, 30)).decode() == expected).all()


@pytest.mark.parametrize("is_chunked", [False, True])
def test_request_body_is_limited_for_each_kind_of_route(project, track, is_chunked):
    client = create_client(project)
    for path, max_bytes, fields, status_at_limit in [
        (f"/api/tracks/{track.id}/describe", 2 * 2**20, {"description": "brown"}, 200),
        ("/api/categories/define", 4 * 2**20, {"name": "cat"}, 200),
        ("/api/categories/load", 4 * 2**20, ["cow"], 200),
        ("/api/sign-in", 4096, {"name": "nobody", "password": "a long password"}, 401),
    ]:
        for byte_count, expected_status in [(max_bytes + 1, 413), (max_bytes, status_at_limit)]:
            change_id = get_last_change_id(project.context)
            body = json.dumps(fields).encode().ljust(byte_count)
            content = iter([body]) if is_chunked else body
            response = client.post(path, content=content, headers=JSON_HEADERS)
            assert response.status_code == expected_status, path
            if expected_status == 413:
                assert f"{max_bytes:,} bytes, not {byte_count:,}" in response.json()["error"]
                assert get_last_change_id(project.context) == change_id


def test_text_is_limited(project, video, track):
    for function, *args in [
        (project.describe, track),
        (project.add_comment, video, 0),
        (project.set_attribute, track, "note"),
    ]:
        assert_refused(project, "2,000 characters, not 2,001", function, *args, "a" * 2001)
        function(*args, "a" * 2000)
    assert_refused(project, "100 characters, not 5,000", project.rename, track, "\u0301" * 5000)
    assert_refused(project, "100 characters, not 101", project.find_all, video, 0, "a" * 101)
    assert_refused(project, "bits", project.set_attribute, track, "size", 10**5000)


def test_comment_count_is_limited(project, video, monkeypatch):
    monkeypatch.setattr("annotator.storage.db.team.MAX_COMMENT_COUNT", 1)
    project.add_comment(video, 0, "first")
    assert_refused(project, "at most 1 comments, not 2", project.add_comment, video, 0, "second")


@pytest.mark.parametrize(
    ("attributes", "pattern"),
    [
        ({"note": "a" * 2001}, '"note" can have at most 2,000 characters, not 2,001'),
        ({"a" * 101: 1}, "name can have at most 100 characters, not 101"),
        (dict.fromkeys(make_names("a", 51), 1), "at most 50 attributes, not 51"),
    ],
)
def test_import_limits_attributes(project, video, tmp_path, attributes, pattern):
    path = write_coco(tmp_path / "labels.json", video, attributes=attributes)
    assert_refused(project, f"labels.json.*{pattern}", project.import_labels, path, video=video)


def test_import_limits_total_attribute_length(project, video, tmp_path, monkeypatch):
    monkeypatch.setattr(track_builder, "MAX_SHAPE_ATTRIBUTE_LENGTH", 10)
    path = write_coco(tmp_path / "labels.json", video, attributes={"note": "a" * 7})
    assert_refused(project, "attributes, not 11", project.import_labels, path, video=video)


def test_category_count_is_limited_across_files_and_imports(project, video, tmp_path):
    project.load_categories(json.dumps(make_names("a", 4000)).encode())
    names, pattern = make_names("b", 1001), "at most 5,000 categories, not 5,001"
    assert_refused(project, pattern, project.load_categories, json.dumps(names).encode())
    path = write_coco(tmp_path / "labels.json", video, names)
    assert_refused(project, pattern, project.import_labels, path, video=video)
    project.load_categories(json.dumps(names[:1000]).encode())
    assert_refused(project, pattern, project.define_category, "dog")
    assert_refused(project, pattern, project.add_track, video, 0, "dog", box=BOX, boxes_only=True)
    assert project.add_track(video, 0, "A7", box=BOX, boxes_only=True).category == "a7"


def test_merge_cannot_exceed_the_attribute_count(project, video, track, monkeypatch):
    other_track = project.add_track(video, 5, "dog", box=BOX, boxes_only=True)
    project.set_attribute(track, "size", 1)
    project.set_attribute(other_track, "age", 2)
    monkeypatch.setattr(limits, "MAX_ATTRIBUTE_COUNT", 1)
    assert_refused(project, "1 attributes, not 2", project.merge, track, other_track, 5)


def test_category_definitions_are_limited(project, monkeypatch):
    for name in ("car", "van"):
        project.define_category(name, attributes=[AttributeSpec(a) for a in make_names(name, 30)])
    assert_refused(project, "50 attributes, not 60", project.rename_category, "van", "car")
    specs = [AttributeSpec("paint", "choice", tuple(make_names("c", 501)))]
    assert_refused(project, "500 choices, not 501", project.define_category, "a", attributes=specs)
    monkeypatch.setattr(limits, "MAX_CATEGORY_LIST_LENGTH", 300)
    specs = [AttributeSpec("a" * 100)]
    assert_refused(project, "choices, not 380", project.define_category, "a", attributes=specs)


@pytest.mark.parametrize("frames", [None, range(1)])
def test_project_past_the_limits_stays_editable(project, video, track, monkeypatch, frames):
    specs = [AttributeSpec(name, per_frame=bool(frames)) for name in "abc"]
    project.define_category("dog", attributes=specs)
    for name in "abc":
        project.define_category(name)
        project.set_attribute(track, name, "a long value", frames)
    for name in ("MAX_ATTRIBUTE_COUNT", "MAX_CATEGORY_COUNT", "MAX_CATEGORY_LIST_LENGTH"):
        monkeypatch.setattr(limits, name, 1)

    with Project.open(project.folder) as reopened:
        assert_refused(reopened, "1 attributes", reopened.set_attribute, track, "d", "x", frames)
        assert_refused(reopened, "1 categories", reopened.define_category, "d")
        reopened.set_attribute(track, "a", "new", frames)
        reopened.set_attribute(track, "b", None, frames)
        reopened.rename_category("dog", "hound")
        reopened.define_category("hound", colour="#102030", attributes=specs[::2])
        reopened.remove_category("a")
        (stored_track,) = reopened.tracks(video)
        record = reopened.shape(stored_track, 0) if frames else stored_track
        assert record.attributes == {"a": "new", "c": "a long value"}
        assert reopened.categories() == ["hound", "b", "c"]
