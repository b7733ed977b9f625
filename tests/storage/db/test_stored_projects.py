"""Projects as each schema version stored them. The SQL dumps are in `projects/`.

`NNNN.sql` has a tracked dog with an undone correction, and a lynx whose tracking is queued.

`0003-clicked.sql` has two videos. In "clip", a dog has disputed shapes and a queued correction, and
the job of a lynx is interrupted. In "scene", the real click model drew a keyframe from a click and
the category "wheel", and the second mask candidate was chosen. `0003-clicked.json` has what the
release with schema 0003 returned for this project. Neither file may be regenerated.
"""

import json

import cv2
import numpy as np
import pytest

from annotator import Project
from annotator.editing.categories import get_category_list
from annotator.review.queries import get_video_progress
from annotator.storage.db.database import MIGRATIONS_DIRECTORY
from annotator.storage.masks import Rle
from annotator.team.accounts import authenticate_secret, sign_in
from tests.support.fake_models import SquareClickPredictor, start_fake_engine
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import get_square_columns, make_square_mask
from tests.support.stored_projects import (
    STORED_PROJECTS_DIRECTORY,
    assert_database_intact,
    restore_project,
)

SCHEMA_VERSIONS = sorted(path.name[:4] for path in MIGRATIONS_DIRECTORY.glob("versions/0*.py"))
RECORDED = json.loads((STORED_PROJECTS_DIRECTORY / "0003-clicked.json").read_text())


def write_scene_clip(directory):
    """Write two frames of a truck, on whose wheel a click has three mask candidates."""
    directory.mkdir()
    rows, columns = np.ogrid[:192, :256]
    for frame in range(2):
        image = np.full((192, 256, 3), (200, 170, 120), np.uint8)
        image[140:] = (90, 90, 90)
        image[60:130, 50 + frame : 200 + frame] = (40, 40, 200)
        image[70:95, 160 + frame : 190 + frame] = (230, 220, 180)
        for center_x in (85 + frame, 170 + frame):
            squared_distances = (rows - 130) ** 2 + (columns - center_x) ** 2
            image[squared_distances < 22**2] = (20, 20, 20)
            image[squared_distances < 9**2] = (210, 210, 210)
        cv2.imwrite(str(directory / f"{frame}.png"), image)


def open_stored_project(name, tmp_path, database="sqlite", **open_options):
    """Restore and migrate the dump `name`, move it to `database`, and open it."""
    directory = restore_project(name, tmp_path / "project")
    write_scene_clip(directory / "scene")
    if database != "sqlite":
        with Project.open(directory) as project:
            project.move_to(database)
    return Project.open(directory, **open_options)


def describe_track(project, track):
    return {
        "id": track.id,
        "category": track.category,
        "has_masks": track.has_masks,
        "doubtful_stretches": [
            [frames.start, frames.stop] for frames in project.doubtful_stretches(track)
        ],
        "shapes": [
            {
                "frame": shape.frame,
                "box": shape.box and list(shape.box),
                "counts": shape.rle and shape.rle.counts,
                "confidence": shape.confidence,
                "visibility": shape.visibility,
                "origin": shape.origin,
                "accepted": shape.accepted,
            }
            for shape in project.shapes(track).values()
        ],
    }


def describe_project(project):
    """Return what the public API reports, in the format of `RECORDED`."""
    return {
        "videos": [
            {
                "name": video.name,
                "size": [video.frame_count, video.width, video.height],
                "history": [
                    [entry.label, entry.author, entry.state] for entry in project.history(video)
                ],
                "tracks": [describe_track(project, track) for track in project.tracks(video)],
            }
            for video in project.videos()
        ],
        "jobs": [
            [job.id, job.video_id, job.state, job.done, job.remaining] for job in project.jobs()
        ],
    }


def list_disputed_frames(project, track):
    return [frame for frame, shape in project.shapes(track).items() if shape.disputed]


@on_both_backends
@pytest.mark.usefixtures("tracker")
@pytest.mark.parametrize("version", SCHEMA_VERSIONS)
def test_stored_project_keeps_shapes_jobs_and_history(version, database, tmp_path):
    with open_stored_project(version, tmp_path, database) as project:
        assert_database_intact(project)
        (video,) = project.videos()
        dog, lynx = project.tracks(video)
        assert (dog.category, dog.has_masks) == ("dog", True)
        assert (lynx.category, lynx.has_masks) == ("lynx", False)
        assert video.frame(7)[0, 0, 0] == 7
        shapes = project.shapes(dog)
        assert [frame for frame, shape in shapes.items() if shape.is_keyframe] == [2, 6]
        assert all((shapes[frame].mask == make_square_mask(5)).all() for frame in range(1, 6))
        assert (shapes[6].box, shapes[7].box) == (None, None)
        assert get_video_progress(project.context)[video.id].labelled_count == len(shapes) + 1

        project.run_queue()
        assert get_square_columns(project, lynx) == dict.fromkeys(range(8), 1)
        author = project.acting_as(project.history(video)[0].author)
        assert author.redo(video) == "Correct frame 4"
        project.run_queue()
        assert get_square_columns(project, dog)[4] == get_square_columns(project, dog)[5] == 40
        while author.undo(video):
            pass
        assert dog not in project.tracks(video)


def test_schema_0002_keeps_attributes_accounts_and_review(tmp_path):
    with open_stored_project("0002", tmp_path) as project:
        (video,) = project.videos()
        dog, _ = project.tracks(video)
        shapes = project.shapes(dog)
        assert (dog.description, dog.attributes) == ("brown", {"tame": True})
        assert (shapes[3].accepted, shapes[3].attributes) == (True, {"pose": "sitting"})
        assert 0 not in shapes
        assert project.complete_ranges(video) == [range(4)]
        assert get_category_list(project.context).categories[0].name == "hen"
        secret = sign_in(project.context, "bob", "a long password")
        assert authenticate_secret(project.context, secret).role == "annotator"
        assert project.assignments()[video.id].assignee == "bob"
        comments = project.comments(video)
        assert [(comment.frame, comment.text) for comment in comments] == [(3, "Mind the tail")]


@pytest.mark.parametrize(("version", "expected_consistency"), [("0002", 1), ("0003", 0.75)])
def test_schema_0003_keeps_shape_consistency(version, expected_consistency, tmp_path):
    with open_stored_project(version, tmp_path) as project:
        dog, _ = project.tracks(*project.videos())
        assert project.shape(dog, 5).shape_consistency == expected_consistency


def test_schema_0004_stores_disputed_independently_of_confidence(tmp_path):
    with open_stored_project("0004", tmp_path) as project:
        dog, _ = project.tracks(*project.videos())
        assert project.shape(dog, 1).confidence == project.shape(dog, 4).confidence == 0.6
        assert list_disputed_frames(project, dog) == [1]


@on_both_backends
@pytest.mark.usefixtures("tracker")
def test_clicked_project_opens_and_resumes_as_recorded(database, tmp_path):
    with open_stored_project("0003-clicked", tmp_path, database) as project:
        assert_database_intact(project)
        assert describe_project(project) == RECORDED["opened"]
        dog, _ = project.tracks(project.videos()[0])
        assert list_disputed_frames(project, dog) == [1, 2, 3, 5, 6]
        project.run_queue()
        assert describe_project(project) == RECORDED["after_run_queue"]
        assert list_disputed_frames(project, dog) == [1, 2, 3]
        project.propagate(dog, again=True)
        assert describe_project(project) == RECORDED["after_tracking_again"]


def test_clicked_project_undoes_as_recorded(tmp_path):
    with open_stored_project("0003-clicked", tmp_path) as project:
        author = project.acting_as("ann")
        clip, scene = project.videos()
        labels = [author.undo(video) for video in (scene, clip, clip, clip, clip)]
        assert labels == RECORDED["undone_labels"]
        assert describe_project(project) == RECORDED["after_undo"]


def test_next_reading_passes_stored_prompt_to_click_model(tmp_path, monkeypatch):
    received_prompts = []
    predict_candidates = SquareClickPredictor.predict_candidates

    def record_prompt(predictor, features, *prompt):
        received_prompts.append(prompt)
        return predict_candidates(predictor, features, *prompt)

    monkeypatch.setattr(SquareClickPredictor, "predict_candidates", record_prompt)
    with open_stored_project("0003-clicked", tmp_path, start_engine=start_fake_engine) as project:
        (wheel,) = project.tracks(project.videos()[1])
        project.next_reading(wheel, 0)
        assert received_prompts == [(((85, 145, True),), None, None, "wheel")]
        # Candidate 1 is stored, and the fake model's candidate 2 extends 10 px around the click.
        assert project.shape(wheel, 0).box == (75, 135, 95, 155)


@pytest.mark.slow
def test_next_reading_with_real_model_returns_recorded_masks(tmp_path):
    with open_stored_project("0003-clicked", tmp_path) as project:
        scene = project.videos()[1]
        (wheel,) = project.tracks(scene)
        for expected_counts in RECORDED["next_readings"]:
            project.next_reading(wheel, 0)
            expected_mask = Rle(scene.height, scene.width, expected_counts)
            # Edge pixels depend on the CPU's precision. Two candidates have an IoU of at most 0.61.
            assert project.shape(wheel, 0).rle.iou(expected_mask) > 0.9
