"""Frame `i` is the `i`-th frame of a sequential decode, however it is reached."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest

from annotator.sample import SAMPLE_CLIP
from annotator.storage.video import open_reader
from tests.storage.video.frame_checks import find_mismatched_frames, read_pattern_index
from tests.support.edge_case_videos import (
    VALID_VIDEO_COUNT,
    X264,
    encode_test_video,
    load_corpus,
    read_test_pattern,
    run_ffmpeg,
)
from tests.support.requirements import ROOT

COLOUR_TOLERANCE = 8
MPEGTS_PACKET_BYTES = 188
DECORD_NAMES = ("h264_bframes.mp4", "vfr.mkv", "vp9.webm", "prores.mov", "rotate_90.mp4")


def list_valid_specs():
    specs = [spec for spec in load_corpus()[1] if not spec.broken]
    assert len(specs) == VALID_VIDEO_COUNT
    return specs


@pytest.mark.parametrize(
    "spec_index",
    [
        pytest.param(index, marks=[pytest.mark.slow] if index % 4 else [])
        for index in range(VALID_VIDEO_COUNT)
    ],
)
def test_reader_is_frame_exact_in_any_order(corpus_directory, probe_video, spec_index):
    spec = list_valid_specs()[spec_index]
    source = probe_video(corpus_directory / spec.file)
    assert source.frame_count == spec.frames
    assert (source.width, source.height) == (spec.width, spec.height)
    reader = open_reader(source)
    indices = range(spec.frames)
    images = list(reader.frames(indices))
    for index, image in zip(indices, images, strict=True):
        pattern = read_test_pattern(image)
        assert (image.shape, image.dtype) == ((spec.height, spec.width, 3), np.uint8)
        assert (pattern.index, pattern.rotation) == (spec.first_index + index, 0)
        assert (pattern.grey_error if spec.greyscale else pattern.colour_error) <= COLOUR_TOLERANCE
    assert np.array_equal(list(reader.frames(indices[::-1])), images[::-1])
    assert find_mismatched_frames(source, reader) == []


def check_web_reader_in_subprocess(index_directory, paths):
    """Assert that the web reader is frame-exact, and return the names of the files decord read."""
    command = [sys.executable, "-m", "tests.storage.video.frame_checks", index_directory, *paths]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert list(report) == [path.name for path in paths]
    assert [name for name, result in report.items() if result["mismatches"]] == []
    assert all(result["used_decord"] == result["decord_exact"] for result in report.values())
    return {name for name, result in report.items() if result["used_decord"]}


@pytest.mark.slow
def test_web_reader_matches_pyav_reader(corpus_directory, index_directory, tmp_path):
    ten_bit_path = tmp_path / "h264_10bit.mp4"
    encode_test_video(ten_bit_path, f"{X264} -pix_fmt yuv420p10le", range(40))
    resized_path = tmp_path / "size_change.mkv"
    run_ffmpeg("-i", corpus_directory / "size_change.ts", "-c", "copy", resized_path)
    paths = [corpus_directory / name for name in (*DECORD_NAMES, "h264_open_gop.mp4")]
    paths += [ten_bit_path, resized_path]
    assert check_web_reader_in_subprocess(index_directory, paths) >= set(DECORD_NAMES)


@pytest.mark.slow
def test_web_reader_matches_pyav_reader_on_whole_corpus(corpus_directory, index_directory):
    paths = [corpus_directory / spec.file for spec in list_valid_specs()]
    assert check_web_reader_in_subprocess(index_directory, paths) >= set(DECORD_NAMES)


@pytest.mark.parametrize(
    "name",
    [
        "h264_open_gop.mp4",
        "intra_refresh.mp4",
        "edit_list.mp4",
        "h264_bframes.avi",
        "start_offset.ts",
        "no_count.mkv",
        "hevc_10bit.mp4",
    ],
)
def test_probe_excludes_decord_for_files_it_misreads(corpus_directory, probe_video, name):
    assert not probe_video(corpus_directory / name).decord_exact


def test_package_import_loads_no_decoder():
    code = "import sys, annotator.storage.video; print({'av', 'decord'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("palette.avi", "-c:v rawvideo -pix_fmt pal8"),
        ("rgb.avi", "-c:v rawvideo -pix_fmt bgr24"),
        ("screen.flv", X264),
        ("camcorder.m2ts", X264),
        ("multipart.mjpg", "-c:v mjpeg -q:v 4 -pix_fmt yuvj420p -f mpjpeg"),
    ],
)
def test_reader_is_frame_exact_for_other_formats(probe_video, tmp_path, name, options):
    encode_test_video(tmp_path / name, options, range(40))
    source = probe_video(tmp_path / name)
    reader = open_reader(source)
    assert [read_pattern_index(image) for image in reader.frames(range(40))] == list(range(40))
    assert find_mismatched_frames(source, reader) == []


def test_stream_starting_mid_gop_begins_at_first_i_frame(corpus_directory, probe_video, tmp_path):
    path = tmp_path / "late.ts"
    content = (corpus_directory / "start_offset.ts").read_bytes()
    path.write_bytes(content[MPEGTS_PACKET_BYTES * 20 :])
    source = probe_video(path)
    assert source.frame_count == 90
    assert [read_pattern_index(open_reader(source).frame(index)) for index in (0, 89)] == [30, 119]


@pytest.mark.parametrize("matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)])
def test_reader_applies_mirroring_display_matrix(corpus_directory, probe_video, tmp_path, matrix):
    original_path = corpus_directory / "one_frame.mp4"
    content = bytearray(original_path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path = tmp_path / "mirrored.mp4"
    path.write_bytes(content)
    source = probe_video(path)
    original = open_reader(probe_video(original_path)).frame(0)
    expected_images = {
        (-1, 0, 0, 1): original[:, ::-1],
        (1, 0, 0, -1): original[::-1],
        (0, 1, 1, 0): original.swapaxes(0, 1),
        (0, -1, -1, 0): original.swapaxes(0, 1)[::-1, ::-1],
    }
    assert np.array_equal(open_reader(source).frame(0), expected_images[matrix])
    assert not source.decord_exact


def test_probe_reports_frame_rate_and_pixel_aspect(corpus_directory, probe_video):
    assert probe_video(corpus_directory / "h264_bframes.mp4").fps == 30
    assert probe_video(corpus_directory / "vfr.mkv").fps == pytest.approx(17.1, abs=0.1)
    assert probe_video(corpus_directory / "anamorphic.mp4").pixel_aspect == 1.5


def test_probe_describes_sample_clip(probe_video):
    source = probe_video(SAMPLE_CLIP)
    assert (source.width, source.height, source.frame_count) == (1280, 720, 132)
    assert source.decord_exact
    assert SAMPLE_CLIP.stat().st_size < 1_000_000
