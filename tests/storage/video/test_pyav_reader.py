"""The decoding cost of reads, thread safety, and recovery from changed or missing files."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from annotator.storage.errors import AnnotatorError, VideoError
from annotator.storage.video import open_reader, probe, pyav_reader, reverse
from annotator.storage.video.decoder import PacketSeeker
from annotator.storage.video.reverse import DiskFrameStack
from tests.storage.video.frame_checks import read_pattern_index

FRAME_BYTES = 320 * 240 * 3 // 2


@pytest.fixture
def decoded_packets(monkeypatch):
    """Record the index of each packet that is passed to a decoder."""
    packet_indices = []
    iter_packets_from = PacketSeeker.iter_packets_from

    def record_packets(seeker, start_packet):
        packets = iter_packets_from(seeker, start_packet)
        return (packet_indices.append(index) or (index, packet) for index, packet in packets)

    monkeypatch.setattr(PacketSeeker, "iter_packets_from", record_packets)
    return packet_indices


@pytest.fixture
def video_copy(corpus_directory, tmp_path):
    return shutil.copyfile(corpus_directory / "h264_bframes.mp4", tmp_path / "clip.mp4")


def test_out_of_order_playback_decodes_each_frame_once(video_copy, probe_video, decoded_packets):
    reader = open_reader(probe_video(video_copy))
    decoded_packets.clear()
    rng = random.Random(0)
    for index in sorted(range(120), key=lambda index: index + rng.uniform(0, 4)):
        assert read_pattern_index(reader.frame(index)) == index
    assert decoded_packets == list(range(120))


def test_stepping_backward_decodes_gop_once_per_cache_fill(
    corpus_directory, probe_video, decoded_packets, monkeypatch
):
    monkeypatch.setattr(pyav_reader, "CACHE_BYTES", 70 * FRAME_BYTES)
    reader = open_reader(probe_video(corpus_directory / "long_gop.mp4"))
    decoded_packets.clear()
    for index in reversed(range(300)):
        assert read_pattern_index(reader.frame(index)) == index
    assert 4 <= decoded_packets.count(0) <= 8  # the cache cannot hold the whole video


@pytest.mark.parametrize(
    "name", ["start_offset.ts", "joined.ts", "mpeg2.mpg", "raw.h264", "no_count.mkv", "vp9.webm"]
)
def test_jump_decodes_only_target_gop(corpus_directory, probe_video, decoded_packets, name):
    reader = open_reader(probe_video(corpus_directory / name))
    decoded_packets.clear()
    assert read_pattern_index(reader.frame(110)) == 110
    assert min(decoded_packets) >= 90


def test_reverse_read_decodes_long_gop_twice(
    corpus_directory, probe_video, decoded_packets, monkeypatch
):
    monkeypatch.setattr(reverse, "REVERSE_MEMORY_BYTES", 10 * FRAME_BYTES)
    source = probe_video(corpus_directory / "long_gop.mp4")
    decoded_packets.clear()
    files_before = set(source.index_directory.iterdir())
    indices = range(299, -1, -1)
    assert list(map(read_pattern_index, open_reader(source).frames(indices))) == list(indices)
    assert decoded_packets.count(0) == 2
    assert set(source.index_directory.iterdir()) == files_before


@pytest.mark.parametrize(
    "name",
    ["bt709.mp4", "full_range_vp9.webm", "hevc_10bit.mp4", "odd_size.mp4", "size_change.ts"],
)
def test_disk_spill_preserves_frames(corpus_directory, probe_video, monkeypatch, name):
    monkeypatch.setattr(reverse, "REVERSE_MEMORY_BYTES", 1)
    monkeypatch.setattr(reverse, "REVERSE_DISK_BYTES", 20 * FRAME_BYTES)
    stack_depths = []
    append = DiskFrameStack.append

    def append_and_record_depth(stack, frame):
        append(stack, frame)
        stack_depths.append(len(stack._spilled_frames))

    monkeypatch.setattr(DiskFrameStack, "append", append_and_record_depth)
    reader = open_reader(probe_video(corpus_directory / name))
    indices = range(40, 80)
    assert np.array_equal(list(reader.frames(indices[::-1]))[::-1], list(reader.frames(indices)))
    assert 1 < max(stack_depths) <= 20


@pytest.mark.parametrize(
    "indices", [range(3, 120, 7), range(118, 2, -7), range(0, 120, 45), range(50, 20, -1), range(0)]
)
def test_frames_supports_any_range(corpus_directory, probe_video, indices):
    reader = open_reader(probe_video(corpus_directory / "h264_open_gop.mp4"))
    assert [read_pattern_index(image) for image in reader.frames(indices)] == list(indices)


def test_reader_is_thread_safe(video_copy, probe_video):
    reader = open_reader(probe_video(video_copy))

    def read_range(indices):
        return [read_pattern_index(image) for image in reader.frames(indices)]

    def read_single_frame(index):
        if index % 10 == 0:
            reader.close()
        return read_pattern_index(reader.frame(index))

    shuffled_indices = random.Random(0).sample(range(120), 120)
    with ThreadPoolExecutor(6) as executor:
        range_results = executor.map(read_range, [range(120), range(119, -1, -1)])
        assert list(executor.map(read_single_frame, shuffled_indices)) == shuffled_indices
        assert list(range_results) == [list(range(120)), list(range(119, -1, -1))]


@pytest.mark.parametrize("name", ["h264_bframes.mp4", "rotate_90.mp4", "animation.gif"])
def test_frame_returns_array_owned_by_caller(corpus_directory, probe_video, name):
    reader = open_reader(probe_video(corpus_directory / name))
    earlier_image = reader.frame(4)
    reader.frame(5)[:] = 0
    assert (read_pattern_index(earlier_image), read_pattern_index(reader.frame(5))) == (4, 5)


def test_reader_rejects_out_of_range_indices(video_copy, probe_video):
    reader = open_reader(probe_video(video_copy))
    for index in (-1, 120):
        with pytest.raises(AnnotatorError, match=f"no frame {index}.* 0 to 119"):
            reader.frame(index)
    with pytest.raises(AnnotatorError, match="0 to 119"):
        reader.frames(range(100, 121))


def test_reader_reports_changed_or_missing_file(corpus_directory, video_copy, probe_video):
    source = probe_video(video_copy)
    reader = open_reader(source)
    video_copy.touch()
    assert read_pattern_index(reader.frame(3)) == 3
    operations = (lambda: reader.frame(3), lambda: open_reader(source))
    shutil.copyfile(corpus_directory / "bt709.mp4", video_copy)
    for operation in operations:
        with pytest.raises(VideoError, match=r"clip\.mp4.*changed"):
            operation()
    video_copy.unlink()
    for operation in operations:
        with pytest.raises(VideoError, match=r"clip\.mp4.*missing"):
            operation()


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "corrupt"])
def test_reader_rebuilds_missing_or_damaged_index(video_copy, probe_video, index_directory, damage):
    source = probe_video(video_copy)
    (index_path,) = index_directory.glob("*.npz")
    original = index_path.read_bytes()
    if damage == "missing":
        shutil.rmtree(index_directory)
    else:
        corrupt = original[:1000] + b"\x07" * 500 + original[1500:]
        contents = {"empty": b"", "truncated": original[:999], "corrupt": corrupt}
        index_path.write_bytes(contents[damage])
    assert read_pattern_index(open_reader(source).frame(77)) == 77
    assert index_path.read_bytes() == original


def test_probe_decodes_only_files_with_unreliable_timestamps(corpus_directory, index_directory):
    def collect_stages(name):
        stages = set()
        probe(corpus_directory / name, index_directory, lambda stage, _: stages.add(stage))
        return {stage.split()[0] for stage in stages}

    assert collect_stages("h264_open_gop.mp4") == {"Indexing"}
    assert collect_stages("joined.ts") == {"Indexing", "Decoding"}
