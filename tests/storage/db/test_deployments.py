"""SQLite on a network drive, and PostgreSQL behind a pooler."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import pytest

from annotator import AnnotatorError, Project
from annotator.storage.db.backends import create_backend
from annotator.storage.db.network_drives import find_network_file_system
from tests.support.postgres import PASSWORD, find_free_port
from tests.support.requirements import require
from tests.support.scripted_tracker import make_square_mask, write_clip
from tests.support.server import wait_until

PGBOUNCER_PATH = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
PGBOUNCER_CONFIG_TEMPLATE = """
[databases]
postgres = host=127.0.0.1 port={server_port} user=labeller password={password} connect_query='{sql}'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@pytest.fixture
def set_mounts(monkeypatch):
    def set_mount_table(types_by_path):
        mounts = [
            SimpleNamespace(mountpoint=str(path), fstype=file_system)
            for path, file_system in types_by_path.items()
        ]
        monkeypatch.setattr("psutil.disk_partitions", lambda **_: mounts)

    return set_mount_table


@pytest.fixture
def pooler_url(postgres, tmp_path):
    require(PGBOUNCER_PATH, "PgBouncer is not installed")
    schema, port = postgres.create_database().rpartition("%3D")[2], find_free_port()
    config_path = tmp_path / "pgbouncer.ini"
    config_path.write_text(
        PGBOUNCER_CONFIG_TEMPLATE.format(
            server_port=postgres.port, password=PASSWORD, sql=f"SET search_path={schema}", port=port
        )
    )

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    user_options = ["-u", "postgres"] if os.geteuid() == 0 else []  # It does not run as root.
    with subprocess.Popen([PGBOUNCER_PATH, "-q", *user_options, config_path]) as process:
        try:
            wait_until(is_listening, timeout=20)
            yield f"postgresql://labeller@127.0.0.1:{port}/postgres"
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PurePosixPath("/home/ann/labels"), "nfs4"),
        (PurePosixPath("/home/scratch/labels"), None),
        (PurePosixPath("/homework/labels"), None),
        (PurePosixPath("/Volumes/Team Drive/labels"), "smbfs"),
        (PurePosixPath("/mnt/labels"), "sshfs"),
        (PureWindowsPath(r"\\server\share\labels"), "SMB"),
        (PureWindowsPath(r"\\?\UNC\server\share\labels"), "SMB"),
        (PureWindowsPath(r"C:\labels"), None),
        (PureWindowsPath(r"\\?\C:\labels"), None),
    ],
)
def test_innermost_mount_decides_file_system(set_mounts, path, expected):
    set_mounts(
        {"/": "ext4", "/home/scratch": "xfs", "/home": "nfs4"}
        | {"/Volumes/Team Drive": "smbfs", "/mnt": "fuse.sshfs"}
    )
    assert find_network_file_system(path) == expected


def test_network_drive_holds_backups_and_postgresql_projects_only(
    project, postgres, tmp_path, set_mounts
):
    (drive := tmp_path / "drive").mkdir()
    (tmp_path / "link").symlink_to(drive)
    set_mounts({drive: "nfs"})
    with pytest.raises(AnnotatorError, match=r"on a network drive \(nfs\)"):
        Project.open(tmp_path / "link/project")
    assert list(drive.iterdir()) == []
    project.backup(drive / "backup")
    with (
        Project.open(drive / "team", database=postgres.create_database()) as team_project,
        pytest.raises(AnnotatorError, match="on a network drive"),
    ):
        team_project.move_to("sqlite")
    assert not (drive / "team/project.sqlite").exists()


def test_sqlite_flushes_drive_cache_on_macos(tmp_path):
    with closing(create_backend(tmp_path / "a.sqlite")) as backend, backend.begin_write() as writer:
        assert writer.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


def test_concurrent_edits_work_behind_pooler_in_transaction_mode(pooler_url, postgres, tmp_path):
    def add_tracks(category):
        with Project.open(tmp_path / "project") as other:
            for frame in range(5):
                other.add_track(video, frame, category, mask=make_square_mask(5))

    with Project.open(tmp_path / "project", database=pooler_url) as project:
        video = project.add_video(write_clip(tmp_path / "clip"))
        with ThreadPoolExecutor() as executor:
            list(executor.map(add_tracks, "abcd"))
        assert sorted(track.category for track in project.tracks(video)) == sorted("abcd" * 5)
        with project.context.database.write() as connection:
            assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "30s"
    for _ in range(3):  # The pooler's other clients inherit no setting.
        assert postgres.execute(pooler_url, "SHOW enable_seqscan") == [("on",)]
