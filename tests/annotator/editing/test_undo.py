"""Undo and redo of one author's seeded random edits, some of them made while a job runs."""

import random

import pytest

from annotator import AnnotatorError, Project
from annotator.storage.records import Origin
from tests.support.scripted_tracker import make_square_mask, write_clip

FRAME_COUNT = 24
ACTIONS = ["add", "delete", "rename", *["correct", "absent", "track", "undo", "redo"] * 2]


def read_all_shapes(project, video):
    return {track: project.shapes(track) for track in project.tracks(video)}


def read_keyframe_columns(project, video):
    return {
        (track.id, frame): shape.box and shape.box[0]
        for track, shapes in read_all_shapes(project, video).items()
        for frame, shape in shapes.items()
        if shape.origin is Origin.PERSON
    }


class RandomEditor:
    """Edits at random, and records the expected keyframes after each operation."""

    def __init__(self, project, video, seed):
        self.project, self.video, self.rng = project, video, random.Random(seed)
        self.undo_stack, self.redo_stack = [{}], []

    def perform_action(self):
        project, video, rng = self.project, self.video, self.rng
        tracks = project.tracks(video)
        track = rng.choice(tracks) if tracks else None
        frame, column = rng.randrange(FRAME_COUNT), rng.randrange(80)
        expected = dict(self.undo_stack[-1])
        match rng.choice(ACTIONS) if track else "add":
            case "add":
                track = project.add_track(video, frame, "dog", mask=make_square_mask(column))
                expected[track.id, frame] = column
            case "correct":
                project.correct(track, frame, mask=make_square_mask(column), wait=False)
                expected[track.id, frame] = column
            case "absent":
                project.mark_absent(track, frame, onward=rng.random() < 0.5)
                expected[track.id, frame] = None
            case "rename":
                project.rename(track, "cow" if track.category == "cat" else "cat")
            case "delete":
                project.delete(track)
                expected = {key: value for key, value in expected.items() if key[0] != track.id}
            case "track":
                try:
                    if not project.propagate(track, wait=False):
                        return
                except AnnotatorError:
                    assert {expected[key] for key in expected if key[0] == track.id} == {None}
                    return
            case "undo":
                project.undo(video)
                self.redo_stack.append(self.undo_stack.pop())
                return
            case "redo":
                assert bool(project.redo(video)) == bool(self.redo_stack)
                if self.redo_stack:
                    self.undo_stack.append(self.redo_stack.pop())
                return
        self.undo_stack.append(expected)
        self.redo_stack.clear()


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_keep_keyframes_and_can_all_be_undone(project, tracker, tmp_path, seed):
    video = project.add_video(write_clip(tmp_path / "clip", FRAME_COUNT))
    editor, rng = RandomEditor(project, video, seed), random.Random(seed)
    tracker.script = lambda start, frame: (rng.choice([None, 3, start.column]), rng.random())
    for _ in range(30):
        editor.perform_action()
        tracker.call_once_at_frame(rng.randrange(FRAME_COUNT), editor.perform_action)
        project.run_queue()
        assert read_keyframe_columns(project, video) == editor.undo_stack[-1]
    final_shapes = read_all_shapes(project, video)
    project.close()
    with Project.open(project.folder) as reopened:
        for expected in reversed(editor.undo_stack[:-1]):
            assert reopened.undo(video)
            assert read_keyframe_columns(reopened, video) == expected
        assert (reopened.undo(video), reopened.tracks(video)) == (None, [])
        for _ in editor.undo_stack[1:]:
            reopened.redo(video)
        assert read_all_shapes(reopened, video) == final_shapes


def test_undo_reverts_correction_together_with_its_tracking(project, video, tracker):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(20))
    project.propagate(track)
    before = read_all_shapes(project, video)
    project.correct(track, 30, mask=make_square_mask(50))
    after = read_all_shapes(project, video)
    assert after[track][40] != before[track][40]
    assert (project.undo(video), read_all_shapes(project, video)) == ("Correct frame 30", before)
    assert (project.redo(video), read_all_shapes(project, video)) == ("Correct frame 30", after)
