"""Which other users of the machine can read a project."""

import os
import stat

import pytest

from annotator import Project
from annotator.team.accounts import add_account

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")

DATABASE_FILES = ("project.sqlite", "project.sqlite-wal", "project.sqlite-shm")


@pytest.fixture(autouse=True)
def _allow_every_mode():
    previous_umask = os.umask(0)
    yield
    os.umask(previous_umask)


def get_modes(directory):
    """Return the permissions of an open project's directory, and the set of its database files'."""
    file_modes = {stat.S_IMODE((directory / name).stat().st_mode) for name in DATABASE_FILES}
    return directory.stat().st_mode & 0o777, file_modes


@pytest.mark.parametrize(
    ("parent_mode", "expected"),
    [(0o755, (0o700, {0o600})), (0o1777, (0o700, {0o600})), (0o2775, (0o770, {0o660}))],
)
def test_new_project_is_private_to_its_owner_or_shared_group(tmp_path, parent_mode, expected):
    tmp_path.chmod(parent_mode)
    with Project.open(tmp_path / "project") as project:
        assert get_modes(project.folder) == expected


def test_new_project_keeps_mode_of_existing_directory(tmp_path):
    tmp_path.chmod(0o755)
    with Project.open(tmp_path):
        assert get_modes(tmp_path) == (0o755, {0o600})


@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "other_file", "expected"),
    [
        (0o755, 0o644, "videos", (0o700, {0o600})),
        (0o755, 0o644, "thesis.tex", (0o755, {0o600})),
        (0o777, 0o666, "videos", (0o777, {0o600})),
        (0o775, 0o664, "videos", (0o770, {0o660})),
        (0o2755, 0o644, "videos", (0o750, {0o640})),
    ],
)
def test_existing_project_becomes_private_with_accounts(
    tmp_path, directory_mode, file_mode, other_file, expected
):
    def open_permissions():
        tmp_path.chmod(directory_mode)
        for name in DATABASE_FILES:
            (tmp_path / name).chmod(file_mode)

    (tmp_path / other_file).touch()
    with Project.open(tmp_path) as project:
        open_permissions()
        Project.open(tmp_path).close()
        assert get_modes(tmp_path) == (directory_mode & 0o777, {file_mode})
        add_account(project.context, "ann", "a long password", "admin")
        assert get_modes(tmp_path) == expected
        open_permissions()
        Project.open(tmp_path).close()
        assert get_modes(tmp_path) == expected


def test_backup_and_moved_database_are_private(tmp_path, postgres):
    (directory := tmp_path / "project").mkdir(mode=0o755)
    with Project.open(directory, database=postgres.create_database()) as project:
        project.backup(tmp_path / "backup")
        project.move_to("sqlite")
    with Project.open(directory), Project.open(tmp_path / "backup"):
        assert get_modes(directory) == (0o755, {0o600})
        assert get_modes(tmp_path / "backup") == (0o700, {0o600})
