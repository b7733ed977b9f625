"""The category list, its file formats and attributes."""

import json
from functools import partial

import pytest

from annotator import AnnotatorError, AttributeSpec
from annotator.editing.categories import get_category_list
from annotator.storage.formats.categories import parse_categories
from tests.support.scripted_tracker import make_square_mask, write_clip

SPECS = [
    AttributeSpec("coat", "choice", ("short", "long")),
    AttributeSpec("age", "number"),
    AttributeSpec("running", "checkbox", per_frame=True),
]


@pytest.fixture
def other_video(project, tmp_path):
    return project.add_video(write_clip(tmp_path / "other", shade=9))


def list_track_categories(project, *videos):
    return [track.category for video in videos for track in project.tracks(video)]


@pytest.mark.parametrize(
    "text",
    [
        "dog\ntraffic light\n",
        "\ufeffdog \r\n\r\n traffic light\r\n",
        "dog\rtraffic light",
        "# Ours\ndog\ntraffic light",
        "dog, traffic light",
        "0,dog\n1,traffic light",
        "0\tdog\n1\ttraffic light",
        "Name\ndog\ntraffic light",
        'Our labels\nid;Name;Note\n1;dog;barks\n;;\n2;"traffic light";"red, or not"',
        "sep=,\nlabel,colour\ndog,#FF0000\ntraffic light,",
        'name\ndog\n"traffic\nlight"',
        "```\ndog\ntraffic light\n```",
        '["dog", "traffic light"]',
        "train: images\nnames:\n  1: traffic light\n  0: dog",
        '{"categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "traffic light"}]}',
    ],
)
def test_category_file_variants_parse_alike(text):
    words = [entry.name.split() for entry in parse_categories(text.encode())]
    assert words == [["dog"], ["traffic", "light"]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"dog,barks\ncat,purrs", "Line 1 .* one name"),
        (b"id,name\n1,\n2,cat", "Line 2 .* one name"),
        (b'[{"name": "dog", "attributes": [{"name": "age"}]}]', "input_type of 'age'"),
        ("dog".encode("utf-16"), "not UTF-8"),
        (b"\n\n", "names no category"),
        (b'[{"title": "dog"}]', "not a list of names"),
        (b'[{"name": "dog"}, {"name": "cat", "color": "red"}]', "#rrggbb"),
        (b"[" * 100_000, "Cannot read"),
        (b"dog\n" * 2**21, "at most 4 MiB"),
    ],
    ids=range(9),
)
def test_invalid_category_file_reports_cause_and_adds_nothing(project, content, expected_message):
    with pytest.raises(AnnotatorError, match=expected_message):
        project.load_categories(content)
    assert project.categories() == []


def test_cvat_labels_import_colors_and_attributes(project, tmp_path):
    coat = {"name": "coat", "input_type": "select", "mutable": False, "values": ["short", "long"]}
    running = {"name": "running", "input_type": "checkbox", "mutable": True, "values": ["false"]}
    labels = [{"name": "dog", "color": "#AA0000", "attributes": [coat, running]}]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    project.load_categories(tmp_path / "labels.json")
    (dog,) = get_category_list(project.context).categories
    assert (dog.colour, dog.attributes) == ("#aa0000", (SPECS[0], SPECS[2]))


def test_locked_list_accepts_only_listed_names_in_any_case(project, video):
    project.load_categories(b"dog\ncat")
    project.lock_categories()
    dog = project.add_track(video, 0, "Dog ", mask=make_square_mask(5))
    assert project.rename(dog, "DOG").category == "dog"
    for rejected_edit in (
        lambda: project.add_track(video, 0, "dgo", mask=make_square_mask(5)),
        lambda: project.rename(dog, "wolf"),
        lambda: project.rename_category("dog", "wolf"),
        lambda: project.define_category("wolf"),
        lambda: project.set_attribute(dog, "age", 3),
    ):
        with pytest.raises(AnnotatorError, match="lock"):
            rejected_edit()


def test_rename_to_existing_category_merges_in_all_videos(project, video, other_video):
    for target_video in (video, other_video):
        for name in ("puppy", "dog"):
            project.add_track(target_video, 0, name, mask=make_square_mask(5))
    project.define_category("puppy", attributes=SPECS)
    project.rename_category("Puppy", "DOG")
    assert (project.categories(), list_track_categories(project, video, other_video)) == (
        ["dog"],
        ["dog"] * 4,
    )
    assert get_category_list(project.context).categories[0].attributes == tuple(SPECS)
    project.add_track(other_video, 0, "cat", mask=make_square_mask(5))
    with pytest.raises(AnnotatorError, match='first undo "Add cat" in other'):
        project.undo(video)
    project.undo(other_video)
    project.undo(video)
    assert list_track_categories(project, video, other_video) == ["puppy", "dog"] * 2


def test_remove_category_rejects_category_in_use(project, video):
    project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.define_category("cat")
    project.remove_category("cat")
    with pytest.raises(AnnotatorError, match="Objects are labelled"):
        project.remove_category("dog")
    assert project.categories() == ["dog"]


@pytest.mark.parametrize(
    ("name", "value", "frames", "expected_message"),
    [
        ("coat", "curly", None, "one of: short, long"),
        ("age", "3", None, "number"),
        ("age", True, None, "number"),
        ("age", float("inf"), None, "number"),
        ("age", 3, range(1), "whole object"),
        ("running", True, None, "of frames"),
        ("running", 1, range(1), "checkbox"),
        ("note", "\0", None, "not text"),
    ],
)
def test_set_attribute_rejects_value_of_wrong_type(
    project, video, name, value, frames, expected_message
):
    project.define_category("dog", attributes=SPECS)
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    with pytest.raises(AnnotatorError, match=expected_message):
        project.set_attribute(dog, name, value, frames)
    assert project.set_attribute(dog, "Age", 0).attributes == {"age": 0}
    assert project.set_attribute(dog, "age", None).attributes == {}


def test_set_attribute_replaces_value_spelled_in_other_case(project, video):
    dog = project.set_attribute(
        project.add_track(video, 0, "dog", mask=make_square_mask(5)), "Age", 3
    )
    project.define_category("dog", attributes=SPECS)
    assert project.set_attribute(dog, "Age", 4).attributes == {"age": 4}
    project.undo(video)
    assert project.set_attribute(dog, "Age", None).attributes == {}


def test_unnamed_category_is_case_insensitive(project, video):
    add_track = partial(project.add_track, video, 0, box=(1, 1, 5, 5), boxes_only=True)
    assert [add_track(name).category for name in ("Object", "object", "OBJECT")] == ["Object"] * 3
