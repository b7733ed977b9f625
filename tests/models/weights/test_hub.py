"""Downloads from a mock hub: checksums, repair and interruption."""

import hashlib
import os
import re
import subprocess
import sys
from unittest.mock import Mock

import pytest

from annotator.inference.engine import SubprocessEngine
from annotator.models.types import ModelError
from annotator.models.weights import hub
from annotator.models.weights.checksums import compute_checksums
from annotator.models.weights.pinned_checksums import CHECKSUMS_BY_REPOSITORY
from annotator.models.weights.staging import lock_partial_directory
from tests.support.server import wait_until

FILES = {"config.json": b"{}", "model.safetensors": b"0123456789"}
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
# Its daemon thread writes part of a download, and its main thread waits for standard input.
DOWNLOAD_SCRIPT = """
import pathlib, sys, threading, time
from annotator.models.weights.staging import lock_partial_directory
def download():
    with lock_partial_directory(pathlib.Path(sys.argv[1])) as directory:
        (directory / "model.incomplete").write_text("01234")
        time.sleep(300)
threading.Thread(target=download, daemon=True).start()
sys.stdin.read()
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path))
    return tmp_path / "small-abcdef12"


@pytest.fixture(autouse=True)
def download(monkeypatch):
    mock = Mock(
        side_effect=lambda _, name, local_dir, **__: (local_dir / name).write_bytes(FILES[name])
    )
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock)
    return mock


def fetch_small_model():
    models = {"small": hub.HubModel("owner/small", "abcdef12" * 5, CHECKSUMS)}
    return hub.fetch_model("small", models, lambda *_: None)


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.suffix != ".lock")
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def test_every_model_pins_its_required_files():
    for checksums in CHECKSUMS_BY_REPOSITORY.values():
        assert checksums.keys() >= set(hub.MODEL_FILES)
        assert all(re.fullmatch("[0-9a-f]{64}", checksum) for checksum in checksums.values())


def test_copied_directory_is_used_without_download(directory, download):
    directory.mkdir()
    for name, content in FILES.items():
        (directory / name).write_bytes(content)
    assert (fetch_small_model(), download.call_count) == (directory, 0)


@pytest.mark.parametrize("content", [None, b"01234", b"01234X6789"])
def test_invalid_file_fails_offline_and_is_replaced_online(directory, download, content):
    assert read_files(fetch_small_model()) == read_files(fetch_small_model()) == FILES
    path = directory / "model.safetensors"
    status = path.stat()
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    write_file, download.side_effect = download.side_effect, ConnectionError("Offline.")
    for _ in range(2):
        with pytest.raises(ModelError, match=r"Offline\. .* damaged there: model\.safetensors\.$"):
            fetch_small_model()
    download.reset_mock()
    download.side_effect = write_file
    assert (read_files(fetch_small_model()), download.call_count) == (FILES, 1)


def test_download_with_wrong_checksum_is_discarded(directory, download):
    download.side_effect = lambda _, name, local_dir, **__: (local_dir / name).write_text("<html>")
    with pytest.raises(ModelError, match=r"SHA-256 of the downloaded config\.json"):
        fetch_small_model()
    assert read_files(directory.parent) == {}


def test_unchanged_file_is_not_read_again(directory, monkeypatch):
    file_digest = Mock(side_effect=hashlib.file_digest)
    monkeypatch.setattr(hashlib, "file_digest", file_digest)
    fetch_small_model()

    def is_cached():
        file_digest.reset_mock()
        assert compute_checksums(directory, FILES) == CHECKSUMS
        return not file_digest.called

    wait_until(is_cached, timeout=10)


def test_keyboard_interrupt_leaves_no_partial_file(directory, download):
    def interrupt_download(_, name, local_dir, **__):
        (local_dir / f"{name}.incomplete").write_text("0")
        raise KeyboardInterrupt

    download.side_effect = interrupt_download
    with pytest.raises(KeyboardInterrupt):
        fetch_small_model()
    assert read_files(directory.parent) == {}


@pytest.mark.parametrize("is_killed", [False, True])
def test_exit_during_download_leaves_no_partial_file(directory, is_killed):
    command = [sys.executable, "-c", DOWNLOAD_SCRIPT, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        wait_until(lambda: read_files(directory.parent))
        if is_killed:
            process.kill()
    assert bool(read_files(directory.parent)) == is_killed
    with lock_partial_directory(directory.with_name("other")) as active_directory:
        SubprocessEngine(Mock(), Mock()).close()
        assert active_directory.is_dir()
    assert read_files(directory.parent) == {}
