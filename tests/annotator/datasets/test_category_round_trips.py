"""Category ids, colours, attribute definitions and ignore flags through import and export."""

import json
import random
from xml.etree import ElementTree

import pytest
import yaml

from annotator import AnnotatorError, AttributeSpec, Project
from annotator.storage.ignore_flags import is_ignored
from tests.annotator.datasets.builders import (
    HEIGHT,
    WIDTH,
    add_stored_track,
    list_visible_shapes,
    make_ring_and_island_mask,
    write_files,
)

FRAME_COUNT = 12
CVAT_LABELS = """
<label><name>car</name><color>#AA0000</color><attributes>
  <attribute><name>paint</name><mutable>False</mutable><input_type>radio</input_type>
    <default_value>blue</default_value><values>red\nblue\ngreen</values></attribute>
  <attribute><name>speed</name><mutable>True</mutable><input_type>number</input_type>
    <default_value>5</default_value><values>0\n200\n5</values></attribute>
  <attribute><name>parked</name><mutable>True</mutable><input_type>checkbox</input_type>
    <default_value>true</default_value><values>true</values></attribute>
</attributes></label>
<label><name>unused</name><color>#00bb00</color><attributes>
  <attribute><name>note</name><mutable>False</mutable><input_type>text</input_type>
    <default_value>none</default_value><values>none</values></attribute>
</attributes></label>"""
CAR_SPECS = (
    AttributeSpec("paint", "choice", ("red", "blue", "green"), default="blue", is_radio=True),
    AttributeSpec("speed", "number", per_frame=True, default=5, bounds=(0, 200, 5)),
    AttributeSpec("parked", "checkbox", per_frame=True, default=True),
)


@pytest.fixture
def second_project(tmp_path):
    with Project.open(tmp_path / "second") as project:
        yield project


def add_box_track(project, video, category, **fields):
    boxes = dict.fromkeys(range(FRAME_COUNT), (30, 20, 40, 30))
    return add_stored_track(project, video, category, boxes, **fields)


def add_mask_track(project, video, category, row, **fields):
    masks = dict.fromkeys(range(FRAME_COUNT), make_ring_and_island_mask(row, 0))
    return add_stored_track(project, video, category, masks, **fields)


def import_dataset(project, video, directory, format_name, names, used_ids, **category_fields):
    """Import a dataset that declares `names` by id, with a track on every frame for `used_ids`."""
    categories = [{"id": key, "name": name, **category_fields} for key, name in names.items()]
    frames, objects = range(FRAME_COUNT), list(enumerate(used_ids))
    polygons = [[[x, 2, x + 6, 2, x + 6, 9, x, 9]] for x in range(0, WIDTH - 6, 7)]
    size = {"width": WIDTH, "height": HEIGHT}
    if format_name == "coco":
        images = [{"id": frame, "file_name": f"{frame}.png", **size} for frame in frames]
        annotations = [
            {"image_id": frame, "category_id": key, "segmentation": polygons[index]}
            for frame in frames
            for index, key in objects
        ]
        document = {"categories": categories, "images": images, "annotations": annotations}
        files = {"labels.json": json.dumps(document)}
    elif format_name == "youtube-vis":
        videos = [{"id": 1, "file_names": [f"clip/{frame}.png" for frame in frames], **size}]
        annotations = [
            {"video_id": 1, "category_id": key, "segmentations": [polygons[index]] * FRAME_COUNT}
            for index, key in objects
        ]
        document = {"categories": categories, "videos": videos, "annotations": annotations}
        files = {"labels.json": json.dumps(document)}
    elif format_name == "yolo":
        rows = "\n".join(f"{key} {0.1 + index / 7} .2 .1 .1" for index, key in objects)
        files = {f"labels/{frame}.txt": rows for frame in frames}
        files |= {"data.yaml": yaml.safe_dump({"names": names})} if names else {}
    else:
        rows = [
            f"{frame + 1},{index + 1},{1 + 7 * index},3,6,6,1,{key},1"
            for frame in frames
            for index, key in objects
        ]
        files = {"gt/gt.txt": "\n".join(rows), "gt/labels.txt": "\n".join(names.values())}
    return project.import_labels(write_files(directory, files), format_name, video=video)


def export_ids(project, directory, format_name, **options):
    """Export, and return the declared names by id, and the ids that annotations use."""
    project.export(format_name, directory, pictures=False, **options)
    if format_name == "yolo":
        rows = [path.read_text().splitlines() for path in directory.glob("labels/**/*.txt")]
        names = yaml.safe_load((directory / "data.yaml").read_text())["names"]
        assert list(names) == list(range(len(names))), "Ultralytics requires consecutive ids"
        return names, {int(row.split()[0]) for lines in rows for row in lines}
    if format_name == "mot":
        names = next(directory.rglob("labels.txt")).read_text().splitlines()
        return dict(enumerate(names, 1)), {int(row[7]) for row in read_mot_rows(directory)}
    documents = read_json_documents(directory)
    assert all(document["categories"] == documents[0]["categories"] for document in documents)
    names = {entry["id"]: entry["name"] for entry in documents[0]["categories"]}
    return names, {entry["category_id"] for item in documents for entry in item["annotations"]}


def read_json_documents(directory):
    documents = (json.loads(path.read_text()) for path in sorted(directory.rglob("*.json")))
    return [document for document in documents if "annotations" in document]


def read_mot_rows(directory):
    paths = sorted(directory.rglob("gt.txt"))
    return [line.split(",") for path in paths for line in path.read_text().splitlines()]


def import_cvat(project, video, directory, labels, attributes):
    children = "".join(f'<attribute name="{key}">{text}</attribute>' for key, text in attributes)
    xml = (
        f"<annotations><meta><task><size>{FRAME_COUNT}</size><labels>{labels}</labels></task></meta>"
        '<track id="0" label="car"><box frame="0" outside="0" keyframe="1" xtl="1" ytl="1" '
        f'xbr="9" ybr="9">{children}</box></track></annotations>'
    )
    return project.import_labels(write_files(directory, {"annotations.xml": xml}), video=video)


# Ids

DECLARED_IDS = [
    ("coco", {1: "person", 2: "bicycle", 3: "car"}, [3, 1]),
    ("coco", {0: "person", 17: "bicycle", 90: "car"}, [90, 0]),
    ("youtube-vis", {4: "person", 9: "bicycle", 40: "car"}, [40, 4]),
    ("yolo", {0: "person", 1: "bicycle", 2: "car"}, [2, 0]),
    ("mot", {1: "person", 2: "bicycle", 3: "car"}, [3, 1]),
]


@pytest.mark.parametrize(("format_name", "names", "used_ids"), DECLARED_IDS)
def test_ids_survive_filter_split_and_list_edits(
    target_project, clip, tmp_path, format_name, names, used_ids
):
    project, output_directory = target_project, tmp_path / "out"
    summary = import_dataset(project, clip, tmp_path / "set", format_name, names, used_ids)
    assert "renumbered" not in summary.text
    for options in ({}, {"split": (50, 50)}):
        assert export_ids(project, output_directory, format_name, **options) == (names, {*used_ids})
    car_id, person_id = used_ids
    options = {"categories": ["car"], "others_as_background": True}
    filtered_names, filtered_ids = export_ids(project, output_directory, format_name, **options)
    assert (filtered_names[car_id], filtered_ids) == ("car", {car_id})

    project.remove_category("bicycle")
    project.rename_category("person", "human")
    project.rename_category("car", "human")
    add_mask_track(project, clip, "dog", row=20)
    new_names, new_ids = export_ids(project, output_directory, format_name)
    assert new_ids == {person_id, car_id + 1}
    assert (new_names[person_id], new_names[car_id + 1]) == ("human", "dog")


def test_placeholders_for_removed_yolo_classes_are_not_imported(
    target_project, second_project, clip, tmp_path
):
    import_dataset(target_project, clip, tmp_path / "set", "yolo", dict(enumerate("abc")), [2])
    target_project.remove_category("b")
    target_project.export("yolo", tmp_path / "out")
    second_project.import_labels(tmp_path / "out")
    assert second_project.categories() == ["a", "c"]
    assert export_ids(second_project, tmp_path / "again", "yolo")[1] == {2}


def test_unnamed_classes_keep_their_numbers(target_project, clip, tmp_path):
    import_dataset(target_project, clip, tmp_path / "set", "yolo", {}, [5, 2])
    names, used_ids = export_ids(target_project, tmp_path / "out", "yolo")
    assert (names[2], names[5], used_ids) == ("class 2", "class 5", {2, 5})


def test_class_named_object_keeps_its_id_after_list_edit(target_project, clip, tmp_path):
    import_dataset(target_project, clip, tmp_path / "set", "yolo", {0: "object", 1: "b"}, [0])
    target_project.define_category("c")
    assert export_ids(target_project, tmp_path / "out", "yolo")[0] == {0: "object", 1: "b", 2: "c"}


def test_colliding_ids_are_renumbered_and_reported(target_project, clip, tmp_path):
    import_dataset(target_project, clip, tmp_path / "a", "coco", {1: "person", 3: "car"}, [1])
    names = {1: "dog", 2: "cat", 5: "Car"}
    summary = import_dataset(target_project, clip, tmp_path / "b", "coco", names, [5, 2, 1])
    assert {track.category for track in summary.tracks} == {"car", "cat", "dog"}
    assert '"dog" from 1 to 4 and "car" from 5 to 3' in summary.text
    assert export_ids(target_project, tmp_path / "out", "coco") == (
        {1: "person", 2: "cat", 3: "car", 4: "dog"},
        {1, 2, 3, 4},
    )


def test_first_dataset_outranks_consecutive_ids_and_undo_restores_them(
    target_project, clip, tmp_path
):
    for name in ("dog", "cat"):
        add_box_track(target_project, clip, name)
    summary = import_dataset(target_project, clip, tmp_path / "set", "coco", {1: "car"}, [1])
    assert 'the project\'s "dog" from 1 to 3.' in summary.text
    assert export_ids(target_project, tmp_path / "out", "coco")[0] == {1: "car", 2: "cat", 3: "dog"}
    assert export_ids(target_project, tmp_path / "out", "yolo")[0] == {0: "dog", 1: "cat", 2: "car"}
    target_project.undo(None)
    assert export_ids(target_project, tmp_path / "out", "coco")[0] == {1: "dog", 2: "cat"}
    options = {"categories": ["cat"], "others_as_background": True}
    assert export_ids(target_project, tmp_path / "out", "mot", **options) == ({1: "cat"}, {1})


def test_loaded_list_supplies_ids_only_where_no_category_changes_id(target_project, clip, tmp_path):
    target_project.load_categories(b'{"categories": [{"id": 7, "name": "dog"}]}')
    target_project.load_categories(b"names: [cat, dog]")
    add_box_track(target_project, clip, "dog")
    assert export_ids(target_project, tmp_path / "out", "coco")[0] == {7: "dog", 8: "cat"}
    assert export_ids(target_project, tmp_path / "out", "yolo")[0] == {0: "dog", 1: "cat"}


def test_duplicate_coco_name_keeps_the_id_that_annotations_use(target_project, clip, tmp_path):
    import_dataset(target_project, clip, tmp_path / "set", "coco", {0: "car", 1: "car"}, [1])
    assert export_ids(target_project, tmp_path / "out", "coco") == ({1: "car"}, {1})


def test_classes_that_differ_only_in_case_stay_distinct(target_project, clip, tmp_path):
    summary = import_dataset(target_project, clip, tmp_path / "a", "yolo", {0: "A", 1: "a"}, [0, 1])
    assert 'Read "a" as "a (2)"' in summary.text
    assert export_ids(target_project, tmp_path / "out", "yolo") == ({0: "A", 1: "a (2)"}, {0, 1})


def test_random_list_edits_never_change_or_reuse_an_id(target_project, clip, tmp_path):
    project, generator = target_project, random.Random(0)
    import_dataset(project, clip, tmp_path / "set", "coco", {0: "a", 5: "b", 9: "c"}, [5])
    expected_ids, seen_ids = {"a": 0, "b": 5, "c": 9}, {0, 5, 9}
    for step in range(40):
        name, new_name = generator.choice(list(expected_ids)), f"name {step}"
        match generator.choice(["add", "rename", "merge"]):
            case "add":
                project.define_category(new_name)
                expected_ids[new_name] = max(seen_ids) + 1
                seen_ids.add(expected_ids[new_name])
            case "rename":
                project.rename_category(name, new_name)
                expected_ids[new_name] = expected_ids.pop(name)
            case "merge" if len(expected_ids) > 1:
                del expected_ids[name]
                project.rename_category(name, generator.choice(list(expected_ids)))
        categories = map(project.get_category, project.categories())
        assert {item.name: item.dataset_ids["coco"] for item in categories} == expected_ids


def test_archive_keeps_ids_and_supercategories(target_project, second_project, clip, tmp_path):
    names = {3: "car", 8: "truck"}
    import_dataset(
        target_project, clip, tmp_path / "a", "coco", names, [8], supercategory="vehicle"
    )
    target_project.export("archive", tmp_path / "all.zip")
    second_project.import_labels(tmp_path / "all.zip")
    second_project.export("coco", tmp_path / "out", pictures=False)
    assert read_json_documents(tmp_path / "out")[0]["categories"] == [
        {"id": key, "name": name, "supercategory": "vehicle"} for key, name in names.items()
    ]
    assert "supercategories" in second_project.export("cvat", tmp_path / "out", pictures=False).text


# Definitions


@pytest.mark.parametrize("format_name", ["cvat", "coco", "archive"])
def test_cvat_definitions_survive_round_trip(
    target_project, second_project, clip, tmp_path, format_name
):
    values = [("paint", "red"), ("speed", "15")]
    import_cvat(target_project, clip, tmp_path / "set", CVAT_LABELS, values)
    target_project.export(format_name, tmp_path / "out")
    second_project.import_labels(tmp_path / "out")
    for project in (target_project, second_project):
        car, unused = map(project.get_category, project.categories())
        assert (car.colour, car.attributes) == ("#aa0000", CAR_SPECS)
        assert (unused.name, unused.colour) == ("unused", "#00bb00")
        assert unused.attributes == (AttributeSpec("note", default="none"),)
        (track,) = project.tracks(project.videos()[0])
        assert track.attributes == {"paint": "red"}
        assert project.shapes(track)[0].attributes == {"speed": 15}


def test_summary_names_definitions_that_format_lacks(target_project, clip, tmp_path):
    import_cvat(target_project, clip, tmp_path / "set", CVAT_LABELS, [])
    text = target_project.export("yolo", tmp_path / "out", pictures=False).text
    assert "category colours" in text
    assert "attribute definitions" in text


def test_cvat_export_declares_every_value(target_project, clip, tmp_path):
    target_project.define_category("car", attributes=CAR_SPECS)
    shape_fields = {0: {"attributes": {"speed": 250, "parked": "maybe", "ignored": True}}}
    attributes = {"paint": "white", "doors": 4}
    add_box_track(target_project, clip, "car", attributes=attributes, shape_fields=shape_fields)
    target_project.export("cvat", tmp_path / "out", pictures=False)
    root = ElementTree.parse(next((tmp_path / "out").rglob("annotations.xml"))).getroot()
    declarations = {
        element.findtext("name"): [element.findtext(tag) for tag in ("input_type", "values")]
        for element in root.iterfind("meta//attribute")
    }
    assert declarations["paint"] == ["radio", "red\nblue\ngreen\nwhite"]
    assert declarations["speed"] == ["number", "0\n250\n5"]
    assert declarations["parked"][0] == "text"
    assert {element.get("name") for element in root.iterfind("track//attribute")} == {*declarations}
    # CVAT carries a mutable value forward to the keyframes that omit it.
    second_values = {element.get("name"): element.text for element in root.find("track")[1]}
    assert (second_values["ignored"], second_values["speed"]) == ("false", None)


def test_import_merges_definitions_and_reports_conflicts(target_project, clip, tmp_path):
    specs = [AttributeSpec("Paint", "choice", ("white",)), AttributeSpec("speed", "text")]
    target_project.define_category("car", colour="#123456", attributes=specs)
    summary = import_cvat(target_project, clip, tmp_path / "set", CVAT_LABELS, [("paint", "red")])
    car = target_project.get_category("car")
    assert (car.colour, car.attributes[0].choices) == ("#123456", ("white", "red", "blue", "green"))
    assert car.attributes[1:] == (specs[1], CAR_SPECS[2])
    assert summary.tracks[0].attributes == {"Paint": "red"}
    assert 'The attribute "speed" of "car" is a text for the whole object' in summary.text


def test_import_keeps_attributes_that_differ_only_in_case(target_project, clip, tmp_path):
    declarations = "".join(
        f"<attribute><name>{name}</name><input_type>text</input_type></attribute>"
        for name in ("Coat", "coat")
    )
    labels = f"<label><name>car</name><attributes>{declarations}</attributes></label>"
    values = [("Coat", "wax"), ("coat", "matt")]
    (track,) = import_cvat(target_project, clip, tmp_path / "set", labels, values).tracks
    assert track.attributes == {"Coat": "wax", "coat (2)": "matt"}


def test_import_leaves_locked_definitions_unchanged(target_project, clip, tmp_path):
    target_project.define_category("car")
    target_project.lock_categories()
    summary = import_cvat(target_project, clip, tmp_path / "set", CVAT_LABELS, [])
    assert (target_project.categories(), target_project.get_category("car").attributes) == (
        ["car"],
        (),
    )
    assert 'definition of "car" and "unused", since the category list is locked' in summary.text


# Ignore flags


@pytest.fixture
def crowd_project(target_project, clip):
    """A dog that is ignored on frames 4 and 5, and a crowd that is ignored as a whole."""
    shape_fields = {frame: {"attributes": {"ignored": True}} for frame in (4, 5)}
    add_mask_track(target_project, clip, "dog", row=0, shape_fields=shape_fields)
    add_mask_track(target_project, clip, "crowd", row=20, attributes={"iscrowd": True})
    return target_project


def list_ignored_shapes(project):
    return sorted(
        (track.category, frame)
        for video in project.videos()
        for track in project.tracks(video)
        for frame, shape in project.shapes(track).items()
        if shape.box and is_ignored(track.attributes, shape.attributes)
    )


@pytest.mark.parametrize("format_name", ["coco", "youtube-vis", "mot", "cvat"])
def test_ignore_flags_survive_round_trip(crowd_project, second_project, tmp_path, format_name):
    crowd_project.export(format_name, tmp_path / "out")
    assert second_project.import_labels(tmp_path / "out").shapes == 2 * FRAME_COUNT
    expected = [*(("crowd", frame) for frame in range(FRAME_COUNT)), ("dog", 4), ("dog", 5)]
    assert list_ignored_shapes(second_project) == expected


@pytest.mark.parametrize("format_name", ["yolo", "yolo-seg", "davis", "lasot", "got10k"])
def test_formats_without_flag_omit_and_count_ignored_shapes(
    crowd_project, second_project, clip, tmp_path, format_name
):
    second_project.add_video(clip.source.path)
    summary = crowd_project.export(format_name, tmp_path / "out")
    assert "Left out 14 ignored shapes" in summary.text
    (video,) = second_project.import_labels(tmp_path / "out", format_name).videos
    assert [shape[:2] for shape in list_visible_shapes(second_project, video)] == [
        (frame, "dog") for frame in range(FRAME_COUNT) if frame not in (4, 5)
    ]
    assert summary.shapes == FRAME_COUNT - 2


def test_mot_flag_and_distractor_classes_become_coco_crowds(target_project, clip, tmp_path):
    rows = ["1,1,1,1,5,5,1,1,1", "1,2,11,1,5,5,0,1,1", "1,3,21,1,5,5,1,8,1"]
    files = {"gt/gt.txt": "\n".join(rows), "seqinfo.ini": "[Sequence]\nname=MOT17-02\n"}
    target_project.import_labels(write_files(tmp_path / "MOT17-02", files), video=clip)
    target_project.export("coco", tmp_path / "out", pictures=False)
    annotations = read_json_documents(tmp_path / "out")[0]["annotations"]
    assert [(entry["bbox"][0], entry["iscrowd"]) for entry in annotations] == [
        (0, 0),
        (10, 1),
        (20, 1),
    ]


def test_merge_and_swap_reject_ignored_track_with_ordinary_one(crowd_project, clip):
    dog, crowd = crowd_project.tracks(clip)
    for edit in (crowd_project.merge, crowd_project.swap):
        with pytest.raises(AnnotatorError, match="ignored"):
            edit(dog, crowd, 6)
