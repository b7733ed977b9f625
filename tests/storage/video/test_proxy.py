"""A proxy frame is either the requested frame or None."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from annotator import Project
from annotator.storage.video import proxy, proxy_writer
from annotator.storage.video.proxy import ProxyManager, get_chunk_path, get_proxy_directory
from tests.support.edge_case_videos import get_video_spec, read_test_pattern
from tests.support.server import wait_until

COLOUR_TOLERANCE = 12
VIDEO_NAMES = [
    *("h264_open_gop.mp4", "intra_refresh.mp4", "vfr.mkv", "hevc_10bit.mp4", "animation.gif"),
    *("full_range.mp4", "full_range_vp9.webm", "bt709.mp4", "odd_size.mp4", "rotate_90.mp4"),
]


@pytest.fixture(autouse=True)
def enable_proxies_for_small_videos(monkeypatch):
    monkeypatch.setattr(proxy, "MAX_FAST_JUMP_PIXELS", 40 * 320 * 240)
    monkeypatch.setattr(proxy, "_lower_priority", lambda _: None)  # other tests would starve it


def write_chunks(source, *chunk_starts):
    get_proxy_directory(source).mkdir(exist_ok=True)
    proxy_writer.write_chunks(source, chunk_starts)


def list_chunk_starts(source):
    return sorted(int(path.stem) for path in get_proxy_directory(source).iterdir())


@pytest.mark.parametrize("name", VIDEO_NAMES)
def test_proxy_frame_has_correct_index_orientation_and_colour(corpus_directory, probe_video, name):
    source = probe_video(corpus_directory / name)
    write_chunks(source, 32, 96)
    orientation = proxy._load_plan(source).orientation
    for index in (32, 47, 63, 96, 119):
        pattern = read_test_pattern(proxy._read_proxy_frame(source, index, orientation))
        assert (pattern.index, pattern.rotation) == (get_video_spec(name).first_index + index, 0)
        assert pattern.colour_error <= COLOUR_TOLERANCE


def test_manager_writes_nothing_for_short_gops(corpus_directory, probe_video):
    source = probe_video(corpus_directory / "h264_bframes.mp4")
    with closing(ProxyManager()) as manager:
        assert manager.read_frame(source, 100) is None
    assert not get_proxy_directory(source).exists()


def test_manager_writes_only_missing_chunks_on_request(corpus_directory, probe_video):
    source = probe_video(corpus_directory / "long_gop.mp4")
    write_chunks(source, 64)  # as a killed server would have left it
    inode = get_chunk_path(source, 64).stat().st_ino
    with closing(ProxyManager()) as manager:
        assert manager.read_frame(source, 299) is None
        wait_until(get_chunk_path(source, 288).exists)
        assert list_chunk_starts(source) == list(range(32, 300, 32))
        assert get_chunk_path(source, 64).stat().st_ino == inode
        assert read_test_pattern(manager.read_frame(source, 299)).index == 299
        assert [manager.read_frame(source, index) for index in (5, 300)] == [None, None]


def test_manager_returns_none_for_damaged_chunk_or_changed_video(
    corpus_directory, probe_video, tmp_path
):
    source = probe_video(shutil.copyfile(corpus_directory / "long_gop.mp4", tmp_path / "clip.mp4"))
    write_chunks(source, *range(32, 300, 32))
    with closing(ProxyManager()) as manager:
        get_chunk_path(source, 32).write_bytes(b"damaged")
        assert manager.read_frame(source, 40) is None
        assert manager.read_frame(source, 299) is not None
        shutil.copyfile(corpus_directory / "bt709.mp4", source.path)
        assert manager.read_frame(source, 299) is None


def test_remove_video_deletes_proxy_directory(corpus_directory, tmp_path):
    with Project.open(tmp_path / "project", database="sqlite") as project:
        video = project.add_video(corpus_directory / "long_gop.mp4")
        write_chunks(video.source, 32)
        assert list(project.folder.glob("indexes/*.drafts/32.mkv"))
        project.remove_video(video)
        assert not list(project.folder.glob("indexes/*.drafts"))


def test_writer_evicts_least_recently_used_and_respects_limit(
    corpus_directory, probe_video, monkeypatch
):
    names = ("bt601.mp4", "bt709.mp4", "long_gop.mp4")
    oldest, recent, active = (probe_video(corpus_directory / name) for name in names)
    for timestamp, source in enumerate((oldest, recent)):
        write_chunks(source, 32)
        os.utime(get_proxy_directory(source), (timestamp, timestamp))
    chunk_bytes = get_chunk_path(recent, 32).stat().st_size
    monkeypatch.setattr(proxy_writer, "_BATCH_BYTES", 2 * chunk_bytes)
    monkeypatch.setattr(proxy_writer, "MAX_PROXY_BYTES", 3.5 * chunk_bytes)
    write_chunks(active, *range(32, 300, 32))
    assert not get_proxy_directory(oldest).exists()
    assert list_chunk_starts(recent) == [32]
    assert list_chunk_starts(active)
    total_bytes = sum(map(os.path.getsize, active.index_directory.glob("*.drafts/*")))
    assert total_bytes <= 3.5 * chunk_bytes


def test_writer_import_loads_no_heavy_library():
    code = (
        "import sys, annotator.storage.video.proxy_writer;"
        "print({'decord', 'torch', 'sqlalchemy', 'openvino'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
