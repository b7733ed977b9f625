"""`probe` rejects an invalid file with a one-line message, and writes nothing."""

import os
import shutil
import struct

import av
import pytest

from annotator.storage.errors import VideoError
from annotator.storage.video import MAX_SIDE, open_reader, probe
from tests.storage.video.frame_checks import read_pattern_index
from tests.support.edge_case_videos import X264, encode_test_video, load_corpus

EXPECTED_CAUSES = {
    "audio_with_cover.m4a": "no video stream",
    "audio_only.mp4": "no video stream",
    "truncated_indexed.mp4": "is truncated",
    "truncated.ts": "is truncated",
    "truncated.mp4": "is truncated",
    "empty.mp4": "is empty",
    "text.mp4": "not a video",
}


@pytest.fixture
def assert_rejected(probe_video, index_directory):
    def assert_rejected(path, cause):
        with pytest.raises(VideoError, match=cause) as error:
            probe_video(path)
        assert path.name in str(error.value)
        assert "\n" not in str(error.value)
        assert not index_directory.exists()

    return assert_rejected


def test_probe_rejects_every_broken_corpus_file(corpus_directory, assert_rejected):
    assert set(EXPECTED_CAUSES) == {spec.file for spec in load_corpus()[1] if spec.broken}
    for name, cause in EXPECTED_CAUSES.items():
        assert_rejected(corpus_directory / name, cause)


@pytest.mark.parametrize(
    "name",
    ["vfr.mkv", "no_count.mkv", "vp9.webm", "fragmented.mp4", "mpeg4.avi", "animation.gif"],
)
@pytest.mark.parametrize("fraction", [0.37, 0.61, 0.93])
def test_probe_rejects_truncated_container(
    corpus_directory, assert_rejected, tmp_path, name, fraction
):
    content = (corpus_directory / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * fraction)])
    assert_rejected(tmp_path / name, "truncated")


@pytest.mark.parametrize(
    ("name", "options"), [("clip.flv", X264), ("clip.mpg", "-c:v mpeg2video -q:v 2")]
)
def test_probe_rejects_stream_truncated_mid_frame(assert_rejected, tmp_path, name, options):
    path = tmp_path / name
    encode_test_video(path, options, range(40))
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.pos and packet.is_keyframe]
    os.truncate(path, offsets[-1] + 300)
    assert_rejected(path, "truncated")


def test_probe_rejects_zero_padded_partial_download(assert_rejected, tmp_path):
    path = tmp_path / "clip.mp4"
    encode_test_video(path, f"{X264} -movflags +faststart")
    size = path.stat().st_size
    os.truncate(path, size // 2)
    os.truncate(path, size)
    assert_rejected(path, "truncated")


def test_damaged_frame_raises_and_other_frames_keep_indices(
    corpus_directory, probe_video, tmp_path
):
    path = shutil.copyfile(corpus_directory / "h264_bframes.mp4", tmp_path / "clip.mp4")
    with av.open(path) as container:
        key_packet = [packet for packet in container.demux() if packet.is_keyframe][2]
    with path.open("r+b") as file:
        file.seek(key_packet.pos)
        file.write(bytes(key_packet.size))
    reader = open_reader(probe_video(path))
    with pytest.raises(VideoError, match="frame 60 is damaged"):
        reader.frame(60)
    assert [read_pattern_index(reader.frame(index)) for index in (59, 90, 3)] == [59, 90, 3]


def test_probe_accepts_trailing_data_after_mp4(corpus_directory, probe_video, tmp_path):
    path = tmp_path / "phone.mp4"
    content = (corpus_directory / "h264_bframes.mp4").read_bytes()
    path.write_bytes(content + b"camera maker's trailer")
    assert probe_video(path).frame_count == 120


def test_probe_rejects_paths_that_are_not_regular_files(assert_rejected, tmp_path):
    assert_rejected(tmp_path / "deleted.mp4", "missing")
    (tmp_path / "file").touch()
    assert_rejected(tmp_path / "file" / "clip.mp4", "not a directory")
    os.mkfifo(tmp_path / "pipe.mp4")
    assert_rejected(tmp_path / "pipe.mp4", "not a regular file")


@pytest.mark.parametrize("suffix", [".m3u8", ".ffconcat", ".mp4"])
@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.ts\n",
    ],
    ids=["hls", "concat"],
)
def test_probe_rejects_playlist(corpus_directory, assert_rejected, tmp_path, playlist, suffix):
    shutil.copyfile(corpus_directory / "start_offset.ts", tmp_path / "other.ts")
    path = tmp_path / f"list{suffix}"
    path.write_text(playlist)
    assert_rejected(path, "playlist")


def test_probe_rejects_quicktime_reference_movie(corpus_directory, assert_rejected, tmp_path):
    content = bytearray((corpus_directory / "h264_bframes.mp4").read_bytes())
    (tmp_path / "other.mp4").write_bytes(content)
    target = b"/videos/other.mp4\0"
    alias = bytes(130) + struct.pack(">hh", 1, 1) + bytes(16)
    alias += struct.pack(">hh", 2, len(target)) + target + struct.pack(">hh", -1, 0)
    alias_box = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    url_offset = content.rindex(b"url ") - 4
    content[url_offset : url_offset + 12] = alias_box
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        offset = content.rindex(box_type) - 4
        (box_size,) = struct.unpack_from(">I", content, offset)
        struct.pack_into(">I", content, offset, box_size + len(alias_box) - 12)
    path = tmp_path / "reference.mov"
    path.write_bytes(content)
    with av.open(path, options={"enable_drefs": "1"}) as container:
        assert sum(1 for _ in container.decode(video=0)) == 120  # the reference is valid
    assert_rejected(path, "no frames of its own")


@pytest.mark.parametrize("name", ["concat:a|b.mp4", "pipe:0", "clip%03d.mp4", "-i *.mp4"])
def test_file_name_is_not_parsed_as_url_or_pattern(
    corpus_directory, probe_video, tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    path = shutil.copyfile(corpus_directory / "h264_bframes.mp4", tmp_path / name)
    reader = open_reader(probe_video(path.relative_to(tmp_path)))
    assert read_pattern_index(reader.frame(50)) == 50


def test_probe_enforces_size_and_length_limits(
    corpus_directory, assert_rejected, tmp_path, monkeypatch
):
    wide_path = tmp_path / "wide.mkv"
    encode_test_video(wide_path, "-c:v ffv1", range(1), (MAX_SIDE + 2, 16))
    assert_rejected(wide_path, "limit of 12,000 pixels")
    monkeypatch.setattr("annotator.storage.video.source.MAX_FRAMES", 119)
    assert_rejected(corpus_directory / "h264_bframes.mp4", "limit of 119 frames")
    assert_rejected(corpus_directory / "raw.h264", "limit of 119 frames")


def test_probe_rejects_unsupported_colour_space(assert_rejected, tmp_path):
    encode_test_video(tmp_path / "clip.mp4", f"{X264} -colorspace ycgco", range(2))
    assert_rejected(tmp_path / "clip.mp4", "colour space")


def test_probe_reports_unwritable_index_directory(corpus_directory, probe_video, index_directory):
    index_directory.touch()
    with pytest.raises(VideoError, match="Cannot write a frame index"):
        probe_video(corpus_directory / "one_frame.mp4")


def test_cancelled_probe_writes_nothing(corpus_directory, index_directory):
    def cancel_probe(stage, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        probe(corpus_directory / "h264_bframes.mp4", index_directory, cancel_probe)
    assert not index_directory.exists()
