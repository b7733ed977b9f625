"""Frame directories and single images as videos."""

import os

import numpy as np
import PIL.Image
import pytest
from PIL import ExifTags

from annotator.storage.errors import AnnotatorError, VideoError
from annotator.storage.video import MAX_SIDE, open_reader, open_web_reader
from tests.storage.video.frame_checks import read_pattern_index
from tests.support.edge_case_videos import draw_test_pattern, read_test_pattern


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "vidéo 视频"
    directory.mkdir()
    return directory


def save_test_pattern(path, index=0, size=(320, 240)):
    PIL.Image.fromarray(draw_test_pattern(index, *size)).save(path)


def test_directory_is_sorted_naturally_and_ignores_other_files(directory, probe_video):
    for index, name in enumerate(["é.png", "é1.JPG", "É2.png", "é010.bmp", "é11.Jpeg", "é100.tif"]):
        save_test_pattern(directory / name, index)
    for name in ("._é1.JPG", ".hidden.png", "Thumbs.db", "groundtruth.txt"):
        (directory / name).write_text("not an image")
    (directory / "masks.png").mkdir()
    source = probe_video(directory)
    assert (source.frame_count, source.width, source.height) == (6, 320, 240)
    reader = open_web_reader(source)
    assert list(map(read_pattern_index, reader.frames(range(5, -1, -1)))) == [5, 4, 3, 2, 1, 0]
    with pytest.raises(AnnotatorError, match="0 to 5"):
        reader.frame(-1)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_reader_applies_exif_orientation(
    directory, probe_video, suffix, orientation, quarter_turns
):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = directory / f"photo{suffix}"
    PIL.Image.fromarray(np.rot90(draw_test_pattern(7), quarter_turns)).save(path, exif=exif)
    source = probe_video(path)
    pattern = read_test_pattern(open_reader(source).frame(0))
    assert (source.frame_count, source.width, source.height) == (1, 320, 240)
    assert (pattern.index, pattern.rotation) == (7, 0)


@pytest.mark.parametrize(
    ("name", "mode", "stored_pixel", "expected_rgb"),
    [
        ("grey.png", "L", 90, (90, 90, 90)),
        ("grey_alpha.png", "LA", (90, 10), (249, 249, 249)),
        ("alpha.png", "RGBA", (10, 20, 30, 128), (132, 137, 142)),
        ("palette.png", "P", (10, 20, 30), (10, 20, 30)),
        ("16_bit.png", "I;16", 0x8040, (128, 128, 128)),
        ("16_bit.tif", "I;16", 0x8040, (128, 128, 128)),
        ("16_bit.pgm", "I;16", 0x8040, (128, 128, 128)),
        ("cmyk.tif", "CMYK", (255, 0, 0, 0), (0, 255, 255)),
    ],
)
def test_reader_converts_pixel_format_to_rgb(
    directory, probe_video, name, mode, stored_pixel, expected_rgb
):
    PIL.Image.new(mode, (5, 3), stored_pixel).save(directory / name)
    image = open_reader(probe_video(directory)).frame(0)
    assert (image.shape, image.dtype) == ((3, 5, 3), np.uint8)
    assert image.flags.c_contiguous and image.flags.writeable
    assert (image == expected_rgb).all()


@pytest.mark.parametrize("name", ["2.jpg", "2.png"])
def test_probe_names_invalid_image(directory, probe_video, name):
    def assert_rejected(cause):
        with pytest.raises(VideoError, match=f"{name}.*{cause}"):
            probe_video(directory)

    save_test_pattern(directory / "1.png")
    invalid_path = directory / name
    save_test_pattern(invalid_path, size=(160, 120))
    assert_rejected("160x120.*1.png.*320x240")
    save_test_pattern(invalid_path)
    os.truncate(invalid_path, invalid_path.stat().st_size * 3 // 4)
    assert_rejected("truncated")
    invalid_path.write_text("text")
    assert_rejected("not an image")
    save_test_pattern(invalid_path, size=(MAX_SIDE + 1, 8))
    assert_rejected("limit")
    invalid_path.unlink()
    invalid_path.symlink_to(directory / "deleted")
    assert_rejected("missing")


def test_probe_rejects_directory_without_images(directory, probe_video):
    with pytest.raises(VideoError, match="no images"):
        probe_video(directory)


def test_probe_rejects_animated_image(directory, probe_video):
    first, second = (PIL.Image.fromarray(draw_test_pattern(index)) for index in range(2))
    first.save(directory / "animated.png", save_all=True, append_images=[second])
    with pytest.raises(VideoError, match="several images"):
        probe_video(directory / "animated.png")


def test_reader_detects_added_frame_but_ignores_other_added_file(directory, probe_video):
    save_test_pattern(directory / "2.png", 2)
    source = probe_video(directory)
    (directory / "notes.txt").touch()
    assert read_pattern_index(open_reader(source).frame(0)) == 2
    save_test_pattern(directory / "1.png", 1)
    with pytest.raises(VideoError, match="changed"):
        open_reader(source)
