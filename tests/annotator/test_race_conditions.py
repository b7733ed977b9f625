"""Operations whose preconditions another author or process invalidates while they run."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from annotator import AnnotatorError, Project, videos
from annotator.context import ProjectContext
from annotator.editing import keyframes
from annotator.sample import SAMPLE_CLIP
from annotator.storage.db import jobs, team
from annotator.storage.db.database import mark_moved
from annotator.storage.errors import ForbiddenError, NotFoundError, UnavailableError
from annotator.storage.records import Account, Role
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip

pytestmark = pytest.mark.usefixtures("tracker")

ROLES = {"ann": Role.ANNOTATOR, "bob": Role.ANNOTATOR, "root": Role.ADMIN}


@pytest.fixture
def video(project, tmp_path):
    return project.add_video(write_clip(tmp_path / "clip", 6))


@pytest.fixture
def dog(project, video):
    """A track by ann, in a project with the accounts in `ROLES`."""
    with project.context.database.write() as connection:
        for name, role in ROLES.items():
            team.add_account(connection, Account(name, role), "unusable password hash")
    return project.acting_as("ann").add_track(video, 0, "dog", mask=make_square_mask(10))


@pytest.fixture
def call_after(monkeypatch):
    """Return a function that makes `action` run once, when `owner.name` next returns."""

    def install_hook(owner, name, action):
        function = getattr(owner, name)

        def call_with_hook(*args, **kwargs):
            monkeypatch.setattr(owner, name, function)
            result = function(*args, **kwargs)
            action()
            return result

        monkeypatch.setattr(owner, name, call_with_hook)

    return install_hook


def mark_project_moved(project):
    with project.context.database.write() as connection:
        mark_moved(connection)


def make_progress_hook(stage_message, action):
    """Return a progress callback that runs `action` once, at the stage with this message."""
    pending_actions = [action]
    return lambda message, _: (
        message == stage_message and pending_actions and pending_actions.pop()()
    )


def submit_and_approve(project, video):
    project.submit(video)
    project.approve(video)


def upload_sample(project):
    return videos.upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()])


@on_both_backends
def test_edit_is_rejected_if_video_becomes_read_only_during_inference(
    project, video, dog, call_after
):
    ann, admin = (project.acting_as(name, bound=True) for name in ("ann", "root"))
    call_after(keyframes, "build_geometry", lambda: admin.assign([video], "bob"))
    with pytest.raises(ForbiddenError, match="assigned to bob"):
        ann.correct(dog, 3, mask=make_square_mask(11))
    with pytest.raises(ForbiddenError, match="assigned to bob"):
        ann.undo(video)
    call_after(keyframes, "build_geometry", lambda: submit_and_approve(project, video))
    with pytest.raises(ForbiddenError, match="approved"):
        admin.add_track(video, 3, "cat", mask=make_square_mask(11))
    assert (project.tracks(video), get_square_columns(project, dog)) == ([dog], {0: 10})
    assert project.acting_as("ann").rename(dog, "wolf").category == "wolf"  # not bound


def test_import_is_rejected_if_video_is_approved_concurrently(project, video, dog, tmp_path):
    project.export("coco", tmp_path / "out")
    progress = make_progress_hook("Saving labels", lambda: submit_and_approve(project, video))
    with pytest.raises(ForbiddenError, match="approved"):
        project.acting_as("root").import_labels(tmp_path / "out", again=True, progress=progress)
    assert project.tracks(video) == [dog]


def test_cancelled_import_keeps_video_edited_concurrently(project, video, dog, tmp_path):
    other_video = project.add_video(write_clip(tmp_path / "other", 6, shade=5))
    project.add_track(other_video, 0, "dog", mask=make_square_mask(10))
    project.export("archive", tmp_path / "out.zip")

    def edit_and_cancel():
        assert target.videos() == []
        added_video = target.add_video(tmp_path / "other")
        target.acting_as("bob").add_track(added_video, 2, "cat", mask=make_square_mask(30))
        raise AnnotatorError("Cancelled.")

    progress = make_progress_hook("Saving labels", edit_and_cancel)
    with Project.open(tmp_path / "target") as target:
        with pytest.raises(AnnotatorError, match="Cancelled"):
            target.import_labels(tmp_path / "out.zip", progress=progress)
        (edited_video,) = target.videos()
        assert [track.category for track in target.tracks(edited_video)] == ["cat"]
        assert edited_video.frame(2)[0, 0, 0] == 2


@pytest.mark.parametrize(
    "review_action",
    [
        lambda project, video: project.assign([video], "ann"),
        lambda project, video: project.add_comment(video, 0, "Tail"),
    ],
    ids=["assign", "comment"],
)
def test_review_action_reports_video_removed_concurrently(
    project, video, dog, call_after, review_action
):
    call_after(ProjectContext, "resolve_video", lambda: project.remove_video(video))
    with pytest.raises(NotFoundError, match="no video"):
        review_action(project, video)


def test_runner_does_not_adopt_job_that_reuses_removed_job_id(
    project, video, dog, tracker, tmp_path, monkeypatch
):
    other_video = project.add_video(write_clip(tmp_path / "other", 4, shade=5))
    cat = project.add_track(other_video, 0, "cat", mask=make_square_mask(30))
    monkeypatch.setattr(jobs, "LEASE_SECONDS", 0.03)

    def replace_job():
        project.remove_video(video)
        assert project.propagate(cat, wait=False)[0].id == 1
        time.sleep(0.1)  # long enough for a lease renewal

    tracker.call_once_at_frame(2, replace_job)
    project.propagate(dog)
    assert get_square_columns(project, cat) == {0: 30}


def test_runner_stops_if_project_has_moved(project, dog):
    project.propagate(dog, wait=False)
    mark_project_moved(project)
    with ThreadPoolExecutor() as executor:
        try:
            with pytest.raises(UnavailableError, match="has moved"):
                executor.submit(project.run_queue).result(timeout=5)
        finally:
            project.close()


def test_concurrent_uploads_of_one_file_store_one_copy(project, call_after):
    call_after(videos, "probe", lambda: upload_sample(project))
    video = upload_sample(project)
    assert list(project.folder.glob("videos/*/*")) == [video.source.path]
    assert project.videos() == [video]


def test_upload_is_deleted_if_database_rejects_it(project, call_after):
    call_after(shutil, "move", lambda: mark_project_moved(project))
    with pytest.raises(AnnotatorError, match="has moved"):
        upload_sample(project)
    assert not list(project.folder.glob("videos/*"))
