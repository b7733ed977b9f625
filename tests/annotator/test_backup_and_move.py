"""The location of a project's database, moving it, and backups."""

import io
import shutil
import stat
import threading
import traceback
from contextlib import closing

import pytest
import typer

from annotator import AnnotatorError, Project
from annotator.cli import app, main
from annotator.sample import SAMPLE_CLIP
from annotator.storage.db import location
from annotator.storage.db.database import Database
from annotator.team.accounts import add_account, list_accounts
from annotator.videos import upload_video
from tests.support.postgres import PASSWORD, on_both_backends
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip
from tests.support.stored_projects import read_all_rows


@pytest.fixture
def dog(project, video, tracker):
    track = project.add_track(video, 0, "dög", mask=make_square_mask(10))
    project.propagate(track, frames=range(6))
    project.set_attribute(track, "tame", value=True, frames=range(2))
    project.correct(track, 3, mask=make_square_mask(40), wait=False)
    project.define_category("hen")
    add_account(project.context, "ann", "a long password", "admin")
    return track


def test_move_to_postgresql_and_back_preserves_all_rows(project, video, dog, postgres, monkeypatch):
    url, before = postgres.create_database(), read_all_rows(project.context.database)
    with monkeypatch.context() as patch:
        patch.setenv("ANNOTATOR_DATABASE", url)
        run_cli("move", url, "--project", project.folder)
    with pytest.raises(AnnotatorError, match="has moved"):
        project.rename(dog, "written to the old file")
    assert not any(PASSWORD.encode() in path.read_bytes() for path in project.folder.glob("*.*"))
    with pytest.raises(AnnotatorError, match="needs a password"):
        Project.open(project.folder)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with Project.open(project.folder) as moved:
        assert read_all_rows(moved.context.database) == before
        moved.run_queue()
        cat = moved.add_track(video, 0, "cat", mask=make_square_mask(5))
        assert (cat.id, get_square_columns(moved, dog)[5]) == (dog.id + 1, 40)
        with pytest.raises(AnnotatorError, match="holds a project already"):
            moved.move_to(url)
        before = read_all_rows(moved.context.database)
        moved.move_to("sqlite")
    with Project.open(project.folder) as back:
        assert read_all_rows(back.context.database) == before
        with pytest.raises(AnnotatorError, match=r"is in .*project.sqlite already"):
            back.move_to("sqlite")
    with pytest.raises(AnnotatorError, match="has moved"):
        Project.open(project.folder.with_name("elsewhere"), database=url)


def run_cli(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    assert not exit_info.value.code


def test_every_project_command_has_database_option():
    commands, has_database_option = [typer.main.get_command(app)], []
    for command in commands:
        commands.extend(getattr(command, "commands", {}).values())
        options = {name for parameter in command.params for name in parameter.opts}
        if "--project" in options:
            has_database_option.append("--database" in options)
    assert len(has_database_option) > 15 and all(has_database_option)


def test_commands_work_on_postgresql(tmp_path, postgres, tracker, monkeypatch, capsys):
    url, clip = postgres.create_database(), write_clip(tmp_path / "clip", 4)
    monkeypatch.chdir(tmp_path)
    run_cli("add", clip, "--database", url)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    monkeypatch.setattr("sys.stdin", io.StringIO("a long password"))
    for command in (
        "users add ann",
        "track clip --category dog --box 1,1,9,9 --boxes --queue",
        "work",
        "export cvat out",
        "import cvat out --again",
        "list",
    ):
        run_cli(*command.split())
    assert capsys.readouterr().out.count("dog (object") == 3
    assert postgres.execute(url, "SELECT count(*) FROM account, track") == [(2,)]
    assert not (tmp_path / "labels/project.sqlite").exists()


def test_evaluation_ignores_database_environment_variable(postgres, tracker, tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "clip", 4)
    for name, line in {"groundtruth.txt": "1,9,9,9", "absence.label": 0, "cover.label": 8}.items():
        (clip / name).write_text(f"{line}\n" * 4)
    monkeypatch.setenv("ANNOTATOR_DATABASE", url := postgres.create_database())
    run_cli("eval", "sot", tmp_path)
    assert tracker.steps and postgres.execute(url, "SELECT to_regclass('project')") == [(None,)]


def test_interrupted_move_loses_no_rows(project, dog, postgres, monkeypatch):
    url, before = postgres.create_database(), read_all_rows(project.context.database)
    for failing_function in ("backends.PostgresqlBackend.load_table", "location.save_location"):
        assert read_all_rows(project.context.database) == before
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(f"annotator.storage.db.{failing_function}", lambda *_: 1 / 0)
            project.move_to(url)
    with pytest.raises(AnnotatorError, match=r"has moved .* --database"):
        Project.open(project.folder)
    with Project.open(project.folder, database=url) as moved:
        assert read_all_rows(moved.context.database) == before


def test_open_rejects_database_of_other_project(tmp_path, postgres, monkeypatch):
    url, other, empty = (postgres.create_database() for _ in range(3))
    Project.open(tmp_path / "alone").close()
    Project.open(tmp_path / "other", database=other).close()
    monkeypatch.setenv("ANNOTATOR_DATABASE", url)
    Project.open(tmp_path / "team").close()
    for directory_name, database_url, expected_message in [
        ("alone", None, "annotator move"),
        ("team", other, "holds another project"),
        ("team", empty, "no project in the database"),
        ("team", "sqlite", "no project in"),
    ]:
        with pytest.raises(AnnotatorError, match=expected_message):
            Project.open(tmp_path / directory_name, database=database_url)
    assert [path.name for path in (tmp_path / "team").iterdir()] == ["database.json"]
    assert postgres.execute(empty, "SELECT to_regclass('project')") == [(None,)]


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("postgresql://labeller:hunter2@127.0.0.1:PORT/postgres", "authentication failed"),
        ("postgres://labeller@127.0.0.1:PORT/postgres?password=hunter2", "authentication failed"),
        ("postgresql://labeller:x@hunter2@127.0.0.1:PORT/postgres", "%40"),
        ("postgresql://labeller:hunter2/postgres", "postgresql://USER@HOST/NAME"),
        ("mysql://labeller:hunter2@127.0.0.1:PORT/postgres", "postgresql://USER@HOST/NAME"),
        ("password=hunter2", "postgresql://USER@HOST/NAME"),
    ],
)
def test_invalid_url_error_is_one_line_without_password(tmp_path, postgres, url, expected_message):
    url = url.replace("PORT", str(postgres.port))
    with pytest.raises(AnnotatorError, match=expected_message) as error_info:
        Project.open(tmp_path / "project", database=url)
    assert "hunter2" not in "".join(traceback.format_exception(error_info.value))
    assert "\n" not in str(error_info.value)
    assert not (tmp_path / "project").exists()


@on_both_backends
def test_backup_during_edits_is_consistent(project, video, dog, tmp_path, capsys):
    upload = upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()])
    internal_video = project.add_video(write_clip(project.folder / "frames", 3, shade=9))
    project.add_track(internal_video, 1, "ant", mask=make_square_mask(7))
    stop_event = threading.Event()

    def add_tracks():
        while not stop_event.is_set():
            project.add_track(internal_video, 1, "ant", mask=make_square_mask(7))

    writer_thread = threading.Thread(target=add_tracks)
    writer_thread.start()
    try:
        run_cli("backup", tmp_path / "backup", "--project", project.folder)
    finally:
        stop_event.set()
        writer_thread.join()
    assert capsys.readouterr().out.splitlines()[2:] == [f"  {video.source.path}"]
    assert len(list((tmp_path / "backup").glob("indexes/*.seal"))) == 3
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o700
    with pytest.raises(AnnotatorError, match="not empty"):
        project.backup(tmp_path / "backup")
    expected, expected_image = project.shapes(dog), upload.frame(5)
    shutil.rmtree(project.folder)
    with Project.open(tmp_path / "backup", create=False) as copy:
        ants = copy.tracks(internal_video)
        assert ants and all(get_square_columns(copy, ant) == {1: 7} for ant in ants)
        assert len(copy.history(internal_video, 10_000)) == len(ants)
        assert (copy.shapes(dog), len(list_accounts(copy.context))) == (expected, 1)
        assert (copy.context.get_video(upload.id).frame(5) == expected_image).all()
        assert copy.context.get_video(internal_video.id).frame(2)[0, 0, 0] == 2


@on_both_backends
def test_shared_copy_excludes_accounts_and_other_videos(project, dog, tmp_path):
    own_shape_rows = read_all_rows(project.context.database)["shape"]
    project.add_track(
        project.add_video(write_clip(tmp_path / "b", 2)), 0, "cat", mask=make_square_mask(3)
    )
    location.copy_database_to_file(
        project.context.database, tmp_path / "copy.sqlite", [dog.video_id]
    )
    with closing(Database(tmp_path / "copy.sqlite")) as copy:
        assert read_all_rows(copy) == read_all_rows(project.context.database) | {
            "account": [],
            "shape": own_shape_rows,
        }
    assert b"argon2" not in (tmp_path / "copy.sqlite").read_bytes()
