"""Merging, loading and editing attribute definitions, and the stored values that depend on them."""

import json

import pytest

from annotator import AnnotatorError, AttributeSpec
from annotator.storage.ignore_flags import is_ignored
from tests.support.scripted_tracker import make_square_mask


def make_choice(name, *choices, **fields):
    return AttributeSpec(name, "choice", choices, **fields)


def add_labelled_track(project, video, category, name, value, *, per_frame):
    track = project.add_track(video, 0, category, mask=make_square_mask(5))
    return project.set_attribute(track, name, value, range(1) if per_frame else None)


def get_values(project, track):
    """Return the track's current attributes, with those of its shape on frame 0."""
    return {**project.context.get_track(track.id).attributes, **project.shapes(track)[0].attributes}


def encode_label(category, **attribute):
    return json.dumps([{"name": category, "attributes": [attribute]}]).encode()


@pytest.mark.parametrize("per_frame", [False, True])
def test_merge_unites_choices_and_respells_values(project, video, per_frame):
    car_paint = make_choice("paint", "red", "blue", per_frame=per_frame)
    truck_paint = make_choice("Paint", "white", "red", per_frame=per_frame, default="white")
    project.define_category("car", attributes=[car_paint])
    project.define_category("truck", attributes=[truck_paint, AttributeSpec("axles", "number")])
    truck = add_labelled_track(project, video, "truck", "Paint", "white", per_frame=per_frame)
    project.rename_category("truck", "car")
    assert project.get_category("car").attributes == (
        make_choice("paint", "red", "blue", "white", per_frame=per_frame, default="white"),
        AttributeSpec("axles", "number"),
    )
    assert get_values(project, truck) == {"paint": "white"}
    assert project.shapes(truck)[0].is_keyframe
    project.undo(video)
    assert get_values(project, truck) == {"Paint": "white"}
    assert project.get_category("car").attributes == (car_paint,)


@pytest.mark.parametrize(
    ("spec", "declaration"),
    [
        (AttributeSpec("Size", "number"), {"input_type": "number"}),
        (AttributeSpec("size", per_frame=True), {"input_type": "text", "mutable": True}),
    ],
)
def test_conflicting_definitions_are_rejected(project, spec, declaration):
    project.define_category("car", attributes=[AttributeSpec("size")])
    project.define_category("truck", attributes=[spec])
    message = '"size" of "car" is a text for the whole object, and cannot also be'
    with pytest.raises(AnnotatorError, match=message):
        project.rename_category("truck", "car")
    with pytest.raises(AnnotatorError, match=message):
        project.load_categories(encode_label("car", name=spec.name, **declaration))
    assert project.categories() == ["car", "truck"]
    assert project.get_category("car").attributes == (AttributeSpec("size"),)


def test_load_adds_to_existing_definitions(project):
    doors = AttributeSpec("doors", "number")
    project.define_category("car", attributes=[make_choice("paint", "red"), doors])
    project.load_categories(encode_label("Car", name="PAINT", input_type="select", values=["tan"]))
    assert project.get_category("car").attributes == (make_choice("paint", "red", "tan"), doors)


@pytest.mark.parametrize("per_frame", [False, True])
def test_choice_in_use_can_be_renamed_but_not_removed(project, video, per_frame):
    def define_choices(*choices):
        spec = make_choice("paint", *choices, per_frame=per_frame)
        project.define_category("car", attributes=[spec])

    paint = make_choice("paint", "red", "blue", "tan", per_frame=per_frame, default="red")
    project.define_category("car", attributes=[paint])
    car = add_labelled_track(project, video, "car", "paint", "tan", per_frame=per_frame)
    project.set_attribute(car, "paint", "red", range(1) if per_frame else None)
    define_choices("red", "blue")  # only an earlier version has "tan"
    with pytest.raises(AnnotatorError, match=f"car {car.id} in .* has \"paint\" = 'red'"):
        define_choices("blue")
    for choice, new_choice, expected_choices in [
        ("red", "ruby", ("ruby", "blue")),
        ("ruby", "blue", ("blue",)),
    ]:
        project.rename_choice("car", "Paint", choice, new_choice)
        (spec,) = project.get_category("car").attributes
        assert (spec.choices, spec.default) == (expected_choices, new_choice)
        assert get_values(project, car) == {"paint": new_choice}
    with pytest.raises(AnnotatorError, match='no choice "red"'):
        project.rename_choice("car", "paint", "red", "blue")


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        (make_choice("paint", "red", default="tan"), "default='tan'"),
        (AttributeSpec("age", "number", default=True), "default=True"),
        (AttributeSpec("age", "number", bounds=(5, 1, 1)), "minimum < maximum"),
    ],
)
def test_invalid_default_or_bounds_is_rejected(project, spec, expected_message):
    with pytest.raises(AnnotatorError, match=expected_message):
        project.define_category("car", attributes=[spec])


def list_ignored_frames(project, track):
    shapes = project.shapes(track).items()
    return [frame for frame, shape in shapes if shape.box and is_ignored(shape.attributes)]


def test_tracked_and_drawn_shapes_inherit_ignore_flag(project, video, tracker):
    track = project.add_track(video, 3, "crowd", mask=make_square_mask(5))
    project.set_attribute(track, "iscrowd", value=True, frames=range(3, 4))
    project.correct(track, 6, mask=make_square_mask(5))
    project.propagate(track)
    assert list_ignored_frames(project, track) == list(range(video.frame_count))


def test_interpolated_shapes_inherit_ignore_flag_of_earlier_keyframe(project, video, tracker):
    track = project.add_track(video, 0, "person", box=(1, 1, 9, 9), boxes_only=True)
    for frame in (4, 8):
        project.correct(track, frame, box=(2, 2, 9, 9))
    project.lock_categories()
    project.set_attribute(track, "ignored", value=True, frames=range(4, 5))
    project.interpolate(track)
    assert list_ignored_frames(project, track) == [4, 5, 6, 7]
