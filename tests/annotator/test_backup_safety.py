"""What a restored backup lets in, and what an interrupted one leaves behind."""

import subprocess
import sys

import pytest

from annotator import AnnotatorError, Project
from annotator.storage.errors import AuthenticationError
from annotator.storage.files import STAGING_PREFIX, lock_staging_directory
from annotator.team import accounts
from tests.support.postgres import on_both_backends

PASSWORD = "a long password"
KILLED_BACKUP_SCRIPT = """
import os, sys
from annotator import Project
def exit_during_copy(message, fraction):
    if message == "Copying the uploads":
        os._exit(9)
Project.open(sys.argv[1], progress=exit_during_copy).backup(sys.argv[2])
"""


@on_both_backends
def test_restored_backup_accepts_passwords_but_no_earlier_secret(project, tmp_path):
    accounts.add_account(project.context, "ann", PASSWORD, "admin")
    token = accounts.issue_token(project.context, "ann")
    session = accounts.sign_in(project.context, "ann", PASSWORD)
    project.backup(tmp_path / "backup")
    assert accounts.authenticate_secret(project.context, token).name == "ann"
    with Project.open(tmp_path / "backup") as restored:
        for secret in (token, session):
            with pytest.raises(AuthenticationError):
                accounts.authenticate_secret(restored.context, secret)
        assert accounts.sign_in(restored.context, "ann", PASSWORD)


@pytest.mark.usefixtures("video")
def test_backup_of_any_name_deletes_files_of_killed_backup(project, tmp_path):
    parent = tmp_path / "backups"
    command = [sys.executable, "-c", KILLED_BACKUP_SCRIPT, project.folder, parent / "monday"]
    assert subprocess.run(command).returncode == 9
    assert list(parent.glob(f"{STAGING_PREFIX}*/*/project.sqlite"))
    (parent / "tuesday").mkdir()
    project.backup(parent / "tuesday")
    assert list(parent.iterdir()) == [parent / "tuesday"]


def test_backup_keeps_files_of_running_backup(project, tmp_path):
    with lock_staging_directory(tmp_path / "monday", tmp_path) as staging_directory:
        (staging_directory / "new").mkdir()
        project.backup(tmp_path / "tuesday")
        with pytest.raises(AnnotatorError, match="Another backup is writing"):
            project.backup(tmp_path / "monday")
        assert (staging_directory / "new").is_dir()
