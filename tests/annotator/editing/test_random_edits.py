"""Model-based test: two authors edit, track, undo and redo at random.

The reference model covers only verified data: categories, keyframes and accepted shapes. It is a
list of operations, each of which sets some of those values and is either active or undone.
"""

import random
from contextlib import suppress
from dataclasses import dataclass

import pytest

from annotator import AnnotatorError
from annotator.review.labels import get_timeline
from annotator.storage.db import garbage_collection
from annotator.storage.errors import ConflictError
from annotator.tracking import runner
from annotator.tracking.timeline import ABSENT_STATUSES, FrameStatus
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import make_square_mask, write_clip

FRAME_COUNT = 8
ACTIONS_PER_SESSION = 60
MIN_PREDICTED_COLUMN = 50  # the authors draw to the left of it


class QueueInterrupt(BaseException):
    pass


@dataclass(eq=False)
class ExpectedOperation:
    author: str
    values: dict  # by (track id, frame) or (track id, "name"); None if no longer verified
    is_active: bool = True
    shapes_before: dict | None = None  # None if an earlier job may still change them


def get_status_state(status):
    if status is FrameStatus.LOST:
        return "unknown"
    return "absent" if status in ABSENT_STATUSES else "visible"


def get_column(shape):
    return shape.box and shape.box[0]


def expect_restarted_absence(project, track, frame):
    """Return the keyframe that a marked absence gets on `frame` if it is cut before it."""
    shape = project.shapes(track).get(frame)
    return {(track.id, frame): ("keyframe", None)} if shape and shape.is_propagated_absence else {}


class Session:
    """Random actions on one video.

    An edit method takes the project as one author, and a track. It returns the values that its
    operation sets, or None if it made no operation.
    """

    def __init__(self, project, video, tracker, rng, authors):
        self.project, self.video, self.tracker = project, video, tracker
        self.rng, self.authors, self.operations = rng, authors, []

    def perform_action(self):
        edits = [
            *[self.correct_frame, self.accept_shapes, self.toggle_keyframe],
            *[self.erase_shapes, self.request_tracking],
        ]
        edits = [*edits * 3, *[self.mark_absent] * 3, self.rename_or_delete]
        author, tracks = self.rng.choice(self.authors), self.project.tracks(self.video)
        sample = self.rng.random()
        if not tracks or (len(tracks) < 2 and sample < 0.02):
            self.record_edit(author, self.add_track, None)
        elif sample < 0.6:
            self.record_edit(author, self.rng.choice(edits), self.rng.choice(tracks))
        elif sample < 0.97:
            for undo in self.rng.choices([True, True, False], k=self.rng.randint(1, 3)):
                self.undo_or_redo(author, undo=undo)
                self.assert_matches_model()
        else:
            self.cancel_and_collect_garbage()

    def perform_action_and_track(self):
        """Often act during the tracker's step, so that its result is stale."""
        idle_actions = [lambda: None] * self.rng.choice([0, 0, 1, 3, 3 * FRAME_COUNT])
        if self.rng.random() < 0.6 or self.run_queue([self.perform_action]):
            self.perform_action()
        self.assert_matches_model()
        if idle_actions:
            marked_absences = self.read_marked_absences()
            self.run_queue(idle_actions)
            assert self.read_marked_absences() == marked_absences
            self.assert_matches_model()

    def sample_frame(self):
        return self.rng.randrange(FRAME_COUNT)

    def sample_range(self):
        start = self.sample_frame()
        return range(start, min(FRAME_COUNT, start + self.rng.randint(1, 3)))

    def add_track(self, project, _):
        frame, column = self.sample_frame(), self.rng.randrange(30)
        track = project.add_track(self.video, frame, "dog", mask=make_square_mask(column))
        return {(track.id, "name"): "dog", (track.id, frame): ("keyframe", column)}

    def correct_frame(self, project, track):
        frame, column = self.sample_frame(), self.rng.randrange(30)
        project.correct(track, frame, mask=make_square_mask(column), wait=False)
        return {(track.id, frame): ("keyframe", column)}

    def accept_shapes(self, project, track):
        frames, accepted = self.sample_range(), self.rng.random() < 0.6
        if shapes := project.shapes(track, frames).values():
            project.accept(track, frames, accepted)
        return {
            (track.id, shape.frame): ("accepted", get_column(shape)) if accepted else None
            for shape in shapes
            if not shape.is_keyframe and shape.accepted != accepted
        } or None

    def toggle_keyframe(self, project, track):
        if shape := project.shapes(track).get(frame := self.sample_frame()):
            project.set_keyframe(track, frame, not shape.is_keyframe)
            value = None if shape.is_keyframe else ("keyframe", get_column(shape))
            return {(track.id, frame): value}
        return None

    def erase_shapes(self, project, track):
        if not (shapes := project.shapes(track, frames := self.sample_range())):
            return None
        values = {(track.id, frame): None for frame in shapes}
        values |= expect_restarted_absence(project, track, frames.stop)
        project.erase(track, frames)
        return values

    def mark_absent(self, project, track):
        project.mark_absent(track, frames := self.sample_range())
        values = {(track.id, frame): None for frame in frames}
        return values | {(track.id, frames[0]): ("keyframe", None)}

    def rename_or_delete(self, project, track):
        name = self.rng.choice(["dog", "cat", "hen", None])
        if name:
            project.rename(track, name)
        else:
            project.delete(track)
        return None if name == track.category else {(track.id, "name"): name}

    def request_tracking(self, project, track):
        if not any(shape.box for shape in project.shapes(track).values()):
            with pytest.raises(AnnotatorError, match="to track it from"):
                project.propagate(track, wait=False)
            return None
        return {} if project.propagate(track, again=self.rng.random() < 0.5, wait=False) else None

    def cancel_and_collect_garbage(self):
        for job in self.project.jobs()[:1]:
            self.project.cancel(job)
        shapes_before = self.read_all_shapes()
        garbage_collection.delete_unreachable_shapes(self.project.context.database)
        assert self.read_all_shapes() == shapes_before

    def assert_matches_model(self):
        values = {}
        for operation in self.operations:
            values |= operation.values if operation.is_active else {}
        expected = {
            key: value for key, value in values.items() if value and values.get((key[0], "name"))
        }
        actual = {}
        for track, shapes in self.read_all_shapes().items():
            actual[track.id, "name"] = track.category
            for frame, shape in shapes.items():
                if shape.is_keyframe or shape.accepted:
                    status = "keyframe" if shape.is_keyframe else "accepted"
                    actual[track.id, frame] = (status, get_column(shape))
            timeline_states = {
                frame: get_status_state(span.status)
                for span in get_timeline(self.project.context, track)
                if span.status is not FrameStatus.UNTRACKED
                for frame in range(span.start, span.stop)
            }
            assert timeline_states == {frame: shape.state for frame, shape in shapes.items()}
        assert actual == expected
        assert [job.error for job in self.project.jobs() if job.error] == []

    def record_edit(self, author, edit, track):
        print(author, edit.__name__, track and track.id)
        shapes_before = None if self.project.jobs() else self.read_all_shapes()
        if (values := edit(self.project.acting_as(author), track)) is not None:
            self.operations = [
                operation
                for operation in self.operations
                if operation.is_active or operation.author != author
            ]
            self.operations.append(ExpectedOperation(author, values, shapes_before=shapes_before))

    def undo_or_redo(self, author, *, undo):
        print(author, "undo" if undo else "redo")
        project, shapes_before = self.project.acting_as(author), self.read_all_shapes()
        candidates = [
            operation
            for operation in self.operations
            if operation.author == author and operation.is_active == undo
        ]
        try:
            label = project.undo(self.video) if undo else project.redo(self.video)
        except ConflictError:
            assert len(self.authors) > 1
            assert self.read_all_shapes() == shapes_before
            return
        assert bool(label) == bool(candidates)
        if candidates:
            operation = candidates[-1 if undo else 0]
            operation.is_active = not undo
            for later in self.operations[self.operations.index(operation) + 1 :]:
                assert not (later.is_active and later.values.keys() & operation.values)
            if undo and len(self.authors) == 1 and operation.shapes_before is not None:
                assert self.read_all_shapes() == operation.shapes_before
            operation.shapes_before = None

    def run_queue(self, actions):
        """Run one of `actions` on each tracked frame, and return those that did not run."""
        errors = []

        def on_frame(_):
            if not actions:
                raise QueueInterrupt
            try:
                actions.pop()()
            except Exception as error:  # the queue would record it as a failure of the tracker
                errors.append(error)

        self.tracker.on_frame = on_frame
        with suppress(QueueInterrupt):
            self.project.run_queue()
        if errors:
            raise errors[0]
        return actions

    def read_marked_absences(self):
        """Return the propagated absences whose previous keyframe is absent."""
        absences = []
        for shapes in self.read_all_shapes().values():
            keyframe = None
            for shape in shapes.values():
                keyframe = shape if shape.is_keyframe else keyframe
                if shape.is_propagated_absence and keyframe and not keyframe.box:
                    absences.append(shape)
        return absences

    def read_all_shapes(self):
        return {track: self.project.shapes(track) for track in self.project.tracks(self.video)}


@on_both_backends
def test_predictions_never_replace_verified_shapes(
    project, tracker, backend, tmp_path, monkeypatch, pytestconfig
):
    monkeypatch.setattr(runner, "POLL_INTERVAL_SECONDS", 0)
    tracker.script = lambda start, frame: (
        None if (start.keyframe + frame) % 7 == 6 else MIN_PREDICTED_COLUMN + start.column,
        0.2 + (start.column + frame) % 5 * 0.2,
    )
    clip = write_clip(tmp_path / "clip", FRAME_COUNT)
    session_count = pytestconfig.getoption("sessions")
    for index in range(session_count if backend == "sqlite" else session_count // 3):
        print("Session", index)
        rng = random.Random(f"{pytestconfig.getoption('seed')} {backend} {index}")
        authors = ["ann", "bob"] if index % 3 else ["ann"]
        session = Session(project, project.add_video(clip), tracker, rng, authors)
        for _ in range(ACTIONS_PER_SESSION):
            session.perform_action_and_track()
        project.remove_video(session.video)
    assert len(tracker.steps) > FRAME_COUNT
