"""Clicks with the real models, on the sample clip."""

import json
import shutil

import cv2
import numpy as np
import pytest

from annotator import AnnotatorError, Project
from annotator.editing.prompts import load_prompts
from annotator.models.weights import hub
from annotator.sample import SAMPLE_CLIP

FRAME = 100
CHIN, BELLY, ARM, ROCK = (470, 230), (450, 450), (280, 225), (1050, 350)
FACE = (470, 160)  # has three clearly different candidates; the other points have two
WHOLE_RABBIT = {CHIN, BELLY, ARM}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Project.open(tmp_path_factory.mktemp("project")) as project:
        yield project


@pytest.fixture(scope="module")
def video(project):
    return project.add_video(SAMPLE_CLIP)


def get_covered_points(project, track):
    mask = project.shapes(track)[FRAME].mask
    return {(x, y) for x, y in (CHIN, BELLY, ARM, ROCK) if mask[y, x]}


def test_text_prompt_changes_mask(project, video):
    tracks = [
        project.add_track(video, FRAME, category, click=ARM)
        for category in ("object", "rabbit", "arm")
    ]
    assert [get_covered_points(project, track) for track in tracks] == [
        WHOLE_RABBIT,
        WHOLE_RABBIT,
        {ARM},
    ]


def test_rename_applies_text_prompt_to_existing_click(project, video):
    track = project.add_track(video, FRAME, "object", click=ARM)
    project.rename(track, "arm")
    assert get_covered_points(project, track) == {ARM}
    project.undo(video)
    assert (get_covered_points(project, track), project.context.get_track(track.id).category) == (
        WHOLE_RABBIT,
        "object",
    )


def test_rename_keeps_selected_candidate(project, video):
    track = project.add_track(video, FRAME, "object", click=ARM)
    candidate_count = load_prompts(project.context, track, range(FRAME + 1))[FRAME].candidate_count
    for _ in range(candidate_count):
        project.next_reading(track, FRAME)
    project.rename(track, "arm")
    assert get_covered_points(project, track) == WHOLE_RABBIT


@pytest.mark.slow
def test_preview_equals_click_mask_and_never_blocks(project, video):
    assert project.preview_click(video, 0, BELLY) is None
    project.prepare_click(video, FRAME)
    preview = project.preview_click(video, FRAME, BELLY, "Rabbit")
    assert (
        preview == project.shapes(project.add_track(video, FRAME, "rabbit", click=BELLY))[FRAME].rle
    )
    with project.context.engine._models.click_session.lock_for_click(video.source, FRAME):
        assert project.preview_click(video, FRAME, CHIN) is None
    with pytest.raises(AnnotatorError, match="outside"):
        project.preview_click(video, FRAME, (5000, 0))


@pytest.mark.slow
def test_find_all_omits_annotated_objects(project, video):
    for track in project.tracks(video):
        project.delete(track)
    best, *others = project.find_all(video, FRAME, "rabbit")
    assert all(best.rle.decode()[y, x] for x, y in WHOLE_RABBIT)
    project.add_track(video, FRAME, "bunny", box=best.box, boxes_only=True)
    assert project.find_all(video, FRAME, "rabbit") == others
    assert project.find_all(video, FRAME, "car") == []
    with pytest.raises(AnnotatorError, match="Type a category"):
        project.find_all(video, FRAME, " ")


def test_unknown_click_model_is_rejected(tmp_path):
    with pytest.raises(AnnotatorError, match="weights add"):
        Project.open(tmp_path / "project", click_model="gcr-missing")


def test_candidates_are_distinct_and_cycle(project, video):
    track = project.add_track(video, FRAME, "rabbit", click=FACE)
    masks = [project.shapes(track)[FRAME].rle]
    candidate_count = load_prompts(project.context, track, range(FRAME + 1))[FRAME].candidate_count
    for _ in range(candidate_count):
        project.next_reading(track, FRAME)
        masks.append(project.shapes(track)[FRAME].rle)
    assert len(set(masks)) == candidate_count == 3
    assert masks[-1] == masks[0]


def test_further_clicks_exclude_and_include(project, video):
    track = project.add_track(video, FRAME, "rabbit", click=BELLY)
    project.correct(track, FRAME, exclude=CHIN)
    assert get_covered_points(project, track) == {BELLY, ARM}
    arm = project.add_track(video, FRAME, "arm", click=ARM)
    project.correct(arm, FRAME, click=BELLY)
    assert get_covered_points(project, arm) >= {ARM, BELLY}


def test_click_trims_or_replaces_mask_without_clicks(project, video):
    box_prompted = project.add_track(video, FRAME, "rabbit", box=(155, 80, 625, 630))
    mask = project.shapes(box_prompted)[FRAME].mask
    trimmed, moved = (project.add_track(video, FRAME, "rabbit", mask=mask) for _ in range(2))
    project.correct(trimmed, FRAME, exclude=CHIN)
    project.correct(moved, FRAME, click=ROCK)
    covered_points = [
        get_covered_points(project, track) for track in (box_prompted, trimmed, moved)
    ]
    assert covered_points == [{CHIN, BELLY, ARM}, {BELLY, ARM}, {ROCK}]


@pytest.mark.parametrize("text_prompt", ["rabbit", "fox"])
def test_text_prompt_absent_under_click_does_not_select_whole_image(project, video, text_prompt):
    assert get_covered_points(
        project, project.add_track(video, FRAME, text_prompt, click=ROCK)
    ) == {ROCK}


def test_exclusion_click_without_shape_is_rejected(project, video):
    track = project.add_track(video, FRAME, "rabbit", click=BELLY)
    with pytest.raises(AnnotatorError, match="nothing to exclude"):
        project.correct(track, 0, exclude=BELLY)


@pytest.mark.parametrize("text_prompt", ["兔子" * 50, "xqzvt"], ids=["another script", "nonsense"])
def test_unknown_text_prompt_is_ignored(project, video, text_prompt):
    tracks = [
        project.add_track(video, FRAME, category, click=ROCK)
        for category in (text_prompt, "object")
    ]
    assert len({project.shapes(track)[FRAME].rle for track in tracks}) == 1


@pytest.mark.parametrize("corruption", ["truncated", "other weights"])
def test_corrupt_model_directory_is_rejected(tmp_path, corruption):
    sam_directory = hub.fetch_model(hub.DEFAULT_SAM_MODEL, hub.SAM_MODELS, lambda *_: None)
    shutil.copy(sam_directory / "config.json", tmp_path)
    header = json.dumps({"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    content = len(header).to_bytes(8, "little") + header + bytes(4)
    (tmp_path / "model.safetensors").write_bytes(
        content[:20] if corruption == "truncated" else content
    )
    with Project.open(tmp_path / "project", model=tmp_path) as project:
        video = project.add_video(SAMPLE_CLIP)
        with pytest.raises(AnnotatorError, match="model in"):
            project.add_track(video, 0, "rabbit", click=BELLY)
        assert project.tracks(video) == []


@pytest.mark.slow
def test_correction_after_occlusion_repropagates_later_frames(project, video, tmp_path):
    """The rabbit is occluded, and reappears inverted and rotated, so the tracker misses it."""
    for index, image in enumerate(video.frames(range(FRAME, FRAME + 16))):
        if index >= 4:
            image = np.full_like(image, 90) if index < 8 else 255 - image[::-1, ::-1]
        cv2.imwrite(str(tmp_path / f"{index}.png"), image[..., ::-1])
    track = project.add_track(project.add_video(tmp_path), 0, "rabbit", click=BELLY)
    project.propagate(track)
    rotated_mask = project.shapes(track)[0].mask[::-1, ::-1]
    project.correct(track, 10, mask=rotated_mask)
    shapes = project.shapes(track)
    assert [shapes[frame].box is None for frame in range(8)] == [False] * 4 + [True] * 4
    assert all(shapes[frame].compute_iou(shapes[10]) > 0.75 for frame in range(8, 16))
