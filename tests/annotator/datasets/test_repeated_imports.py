"""Importing twice doubles nothing, and an import that is not in effect leaves no video."""

import zipfile

import pytest

from annotator import AnnotatorError, Project, videos
from annotator.datasets.staged_videos import StagedVideos
from tests.annotator.datasets.builders import list_visible_shapes, write_files, write_frames
from tests.support.postgres import on_both_backends

ROWS = "1,1,5,5,4,4\n2,1,6,5,4,4\n"


def write_sequence(directory, tint=0):
    write_frames(directory / "img1", 3, tint=tint)
    return write_files(directory, {"gt/gt.txt": ROWS})


def list_video_files(project):
    return sorted(project.folder.glob("videos/*/*"))


@on_both_backends
def test_repeated_import_is_rejected_until_undone(project, tmp_path):
    root = write_sequence(tmp_path / "street")
    (track,) = project.import_labels(root).tracks
    project.rename(track, "cat")
    project.correct(track, 0, box=(9, 9, 20, 20), wait=False)
    with pytest.raises(AnnotatorError, match=r"imported already.*Undo.*--again"):
        project.import_labels(root)
    (video,) = project.videos()
    assert len(project.import_labels(root, again=True).tracks) == 1

    while project.undo(video):
        pass
    assert project.import_labels(root).videos == (video,)
    assert len(project.tracks(video)) == 1


def test_extended_file_adds_only_new_objects(target_project, clip, tmp_path):
    def import_rows(rows):
        return target_project.import_labels(write_files(tmp_path / "set", {"gt.txt": rows}))

    (first_track,) = import_rows(ROWS).tracks
    assert "Left out 1 object that the project has" in import_rows(ROWS + "1,2,9,9,4,4").text
    assert len(list_visible_shapes(target_project, clip)) == 3
    with pytest.raises(AnnotatorError, match=r"line 1: 67% of this object's shapes"):
        import_rows(ROWS + "3,1,7,5,4,4")
    target_project.delete(first_track)
    assert import_rows(ROWS + "3,1,7,5,4,4").shapes == 3


@on_both_backends
def test_undo_withdraws_video_and_redo_restores_it(project, tmp_path):
    (video,) = project.import_labels(write_sequence(tmp_path / "street")).videos
    expected_shapes = list_visible_shapes(project, video)
    project.undo(video)
    assert project.videos() == []
    project.backup(tmp_path / "copy")
    with Project.open(tmp_path / "copy") as copy:
        for owner in (project, copy):
            owner.redo(None)
            (restored,) = owner.videos()
            assert list_visible_shapes(owner, restored) == expected_shapes
            assert (restored.name, owner.video_problem(restored)) == ("street", None)


@pytest.mark.parametrize(
    "use_video",
    [
        lambda project, video: project.add_comment(video, 0, "Look"),
        lambda project, video: project.acting_as("bob").add_track(
            video, 2, "cat", box=(1, 1, 9, 9), boxes_only=True
        ),
        lambda project, video: project.add_video(video.source.path),
    ],
)
def test_undo_keeps_video_that_is_in_use(target_project, tmp_path, use_video):
    (video,) = target_project.import_labels(write_sequence(tmp_path / "street")).videos
    use_video(target_project, video)
    assert target_project.undo(None) == "Import street"
    assert target_project.videos() == [video]


@on_both_backends
def test_withdrawn_video_gives_up_its_name_and_then_its_files(project, tmp_path):
    project.import_labels(write_sequence(tmp_path / "a/street"))
    project.undo(None)
    (video,) = project.import_labels(write_sequence(tmp_path / "b/street", tint=99)).videos
    assert (video.name, list_video_files(project)) == ("street", [video.source.path])


def test_withdrawn_video_can_be_added_by_hand(target_project, tmp_path):
    root = write_sequence(tmp_path / "street")
    target_project.import_labels(root)
    target_project.undo(None)
    video = target_project.add_video(root / "img1")
    assert (target_project.videos(), video.name) == ([video], "img1")


def test_archive_omits_withdrawn_video(target_project, clip, tmp_path):
    target_project.import_labels(write_sequence(tmp_path / "secret", tint=99))
    target_project.undo(None)
    target_project.export("archive", tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        archive.extractall(tmp_path / "a")
    with Project.open(tmp_path / "a") as copy:
        copy.redo(None)
        assert [video.name for video in copy.videos()] == ["clip"]


def test_killed_import_leaves_no_video(target_project, tmp_path, monkeypatch):
    def interrupt_saving(stage, fraction):
        if stage == "Saving labels":
            raise KeyboardInterrupt

    monkeypatch.setattr(StagedVideos, "rollback", lambda self: None)  # as after SIGKILL
    with pytest.raises(KeyboardInterrupt):
        target_project.import_labels(write_sequence(tmp_path / "a"), progress=interrupt_saving)
    assert target_project.videos() == []

    videos.remove_unreachable_videos(target_project.context)
    assert len(list_video_files(target_project)) == 1  # the import may still be running
    monkeypatch.setattr(videos, "PENDING_TIMEOUT_SECONDS", -1)
    (video,) = target_project.import_labels(write_sequence(tmp_path / "b", tint=99)).videos
    assert list_video_files(target_project) == [video.source.path]
