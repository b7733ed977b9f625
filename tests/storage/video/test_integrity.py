"""Fingerprints and checksums."""

import json
import os
import random
import shutil
import zlib

import pytest

from annotator.storage.errors import VideoError
from annotator.storage.video import compute_fingerprint, verify_source
from annotator.storage.video.integrity import get_checksum_path


@pytest.mark.parametrize("size", [10, 100_000, 9_000_000])
def test_file_fingerprint_depends_only_on_content(tmp_path, size):
    content = random.Random(0).randbytes(size)
    variants = [content, content + b"\0", b"new" + content[3:], content[:-3] + b"new", content]
    fingerprints = []
    for index, variant in enumerate(variants):
        (tmp_path / f"{index}.mp4").write_bytes(variant)
        fingerprints.append(compute_fingerprint(tmp_path / f"{index}.mp4"))
    assert fingerprints[0] == fingerprints[-1]
    assert len(set(fingerprints)) == 4


def test_directory_fingerprint_depends_on_frame_order_not_names(tmp_path):
    directory = tmp_path / "frames"
    directory.mkdir()
    (directory / "1.jpg").write_text("one")
    (directory / "2.jpg").write_text("two")
    copy = shutil.copytree(directory, tmp_path / "copy")
    (copy / "2.jpg").rename(copy / "20.jpg")
    assert compute_fingerprint(copy) == compute_fingerprint(directory)
    (copy / "20.jpg").rename(copy / "0.jpg")
    assert compute_fingerprint(copy) != compute_fingerprint(directory)


def test_fingerprints_equal_stored_values(tmp_path):
    """Projects and exports store fingerprints, so the algorithm must never change."""
    rng = random.Random(0)
    (tmp_path / "clip.mp4").write_bytes(rng.randbytes(9_000_000))
    for index in range(70):
        (tmp_path / f"{index}.jpg").write_bytes(rng.randbytes(300_000))
    assert compute_fingerprint(tmp_path / "clip.mp4") == "eb596767b8ceccaeaba5a96abb89f499"
    assert compute_fingerprint(tmp_path) == "d8dd24f55c70e57c3211882f1cd27f32"


def test_checksum_detects_edit_between_sampled_blocks(corpus_directory, probe_video, tmp_path):
    path = tmp_path / "clip.mp4"
    content = bytearray((corpus_directory / "one_frame.mp4").read_bytes() + bytes(9_000_000))
    path.write_bytes(content)
    os.utime(path, (0, 0))
    source = probe_video(path)
    checksum_path = source.index_directory / f"{source.fingerprint}.seal"
    assert json.loads(checksum_path.read_text())[0] == zlib.crc32(content)
    os.utime(path, (1, 1))
    verify_source(source)

    content[100_000] = 1
    path.write_bytes(content)
    assert compute_fingerprint(path) == source.fingerprint
    with pytest.raises(VideoError, match="has changed"):
        verify_source(source)

    get_checksum_path(source).unlink()  # as in a project from before checksums
    verify_source(source)
