"""Intensity windows, tone mapping, YUV matrices, transparency and HEIF images."""

import os
import struct

import av
import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc
from PIL import ExifTags

from annotator.storage.errors import VideoError
from annotator.storage.video import open_reader, proxy, proxy_writer
from annotator.storage.video.container import Orientation
from annotator.storage.video.rendering import RawImage, choose_window
from tests.support.high_bit_depth import (
    THERMAL_GREYS,
    THERMAL_LEVELS,
    draw_stripes,
    encode_frames,
    make_yuv_frame,
    read_greys,
    read_stripes,
    write_thermal_clip,
    write_thermal_video,
    write_untagged_video,
)

COLORS = [(40, 200, 40), (220, 170, 140), (128, 128, 128), (40, 40, 200)]
BT601_WEIGHTS, BT709_WEIGHTS, BT2020_WEIGHTS = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
BT709_TO_BT2020 = np.array(  # ITU-R BT.2087
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
REFERENCE_WHITE_NITS = 203


@pytest.fixture
def read_first_frame(probe_video):
    return lambda path: open_reader(probe_video(path)).frame(0)


def read_proxy_frame(source):
    proxy.get_proxy_directory(source).mkdir()
    proxy_writer.write_chunks(source, [0])
    return proxy._read_proxy_frame(source, 0, Orientation())


def choose_grey_window(samples):
    return choose_window([RawImage(color=samples[..., None], alpha=None, bit_depth=16)])


def encode_pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(nits):
    """Apply the inverse of ITU-R BT.2100's EOTF for a display of 1,000 cd/m²."""
    luminance = (nits / 1000) @ (0.2627, 0.6780, 0.0593)
    scene = nits / 1000 * luminance[..., None] ** (1 / 1.2 - 1)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "options"),
    [
        ("u2", 200, 2750, {}),
        ("u2", 29_000, 29_510, {"compression": "lzw", "byteorder": ">"}),
        ("u2", 200, 2750, {"tile": (16, 16), "bigtiff": True}),
        ("i1", -102, 102, {}),
        ("i2", -1000, 1550, {}),
        ("u4", 2**31 - 255, 2**31 + 255, {}),
        ("i4", -(2**30), 255 - 2**30, {}),
        ("f2", -51, 204, {}),
        ("f4", 0.001, 0.00355, {"compression": "zlib", "predictor": True}),
        ("f8", 1e9, 1e9 + 0.255, {}),
    ],
)
@pytest.mark.parametrize("layout", ["grey", "contig", "separate"])
def test_tiff_is_windowed(read_first_frame, tmp_path, dtype, low, high, options, layout):
    expected = np.array([(0, 50, 150), (50, 150, 255), (150, 255, 0), (255, 0, 50)])
    expected = expected[:, :1] if layout == "grey" else expected
    samples = draw_stripes(low + expected * (high - low) / 255, dtype)
    if layout != "grey":
        options = options | {"photometric": "rgb", "planarconfig": layout}
    samples = np.moveaxis(samples, -1, 0) if layout == "separate" else samples
    tifffile.imwrite(tmp_path / "image.tif", samples.squeeze(), **options)
    image = read_first_frame(tmp_path / "image.tif")
    assert image.shape == (32, 64, 3) and image.flags.c_contiguous and image.flags.writeable
    assert (read_stripes(image) == expected).all()


@pytest.mark.parametrize("name", ["grey.png", "color.png", "grey.pgm", "color.ppm"])
def test_12_bit_png_and_netpbm_are_windowed(read_first_frame, tmp_path, name):
    expected = np.array([(0, 50, 150), (50, 150, 255), (150, 255, 0), (255, 0, 50)])
    expected = expected[:, :1] if name.startswith("grey") else expected
    cv2.imwrite(tmp_path / name, draw_stripes(100 + 10 * expected[:, ::-1], np.uint16))
    assert (read_stripes(read_first_frame(tmp_path / name)) == expected).all()


@pytest.mark.parametrize(("dtype", "white"), [("u2", 65_535), ("f4", 1)])
@pytest.mark.parametrize("levels", [[(20,), (70,), (130,), (210,)], [(60, 70, 90), (80, 95, 70)]])
def test_photo_keeps_full_range(read_first_frame, tmp_path, dtype, white, levels):
    samples = draw_stripes(np.array(levels) * white / 255, dtype).squeeze()
    photometric = "rgb" if samples.ndim == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "photo.tif", samples, photometric=photometric)
    assert (read_stripes(read_first_frame(tmp_path / "photo.tif"), len(levels)) == levels).all()


def test_all_frames_share_one_window(probe_video, tmp_path):
    (directory := tmp_path / "frames").mkdir()
    for index, level in enumerate(THERMAL_LEVELS):
        cv2.imwrite(directory / f"{index}.png", np.full((8, 8), level, np.uint16))
    reader = open_reader(probe_video(directory))
    assert [image[0, 0, 0] for image in reader.frames(range(4))] == THERMAL_GREYS


def test_non_finite_samples_do_not_affect_window(probe_video, tmp_path):
    samples = draw_stripes(THERMAL_LEVELS, np.float32)
    samples[:3] = [[np.nan], [-np.inf], [np.inf]]
    tifffile.imwrite(tmp_path / "image.tif", samples)
    image = open_reader(probe_video(tmp_path / "image.tif")).frame(0)
    assert read_greys(image) == THERMAL_GREYS
    assert image[:3, 0, 0].tolist() == [0, 0, 255]


@pytest.mark.parametrize("seed", range(5))
def test_window_ignores_dead_and_hot_pixels(seed):
    rng = np.random.default_rng(seed)
    samples = rng.integers(7000, 7400, (480, 640)).astype(np.uint16)
    samples[rng.random(samples.shape) < 0.0003] = rng.integers(20_000, 60_000)
    samples[:40], samples[-20:] = 0, 65_535
    low, high = choose_grey_window(samples)
    assert 6900 < low < 7000 and 7400 < high < 7500


def test_window_includes_small_object_on_uniform_background():
    samples = np.full((1024, 1024), 29_000, np.uint16)
    samples[1, 1] = 29_100
    assert choose_grey_window(samples) == (29_000, 29_100)


@pytest.mark.parametrize("value", [np.nan, 0, -5, 300, 1e300])
def test_uniform_image_gets_valid_window(value):
    low, high = choose_grey_window(np.full((4, 4), value, np.float64))
    assert -np.inf < low < high < np.inf


def test_tiff_orientation_and_inversion_are_applied(probe_video, tmp_path):
    samples = np.rot90(draw_stripes(THERMAL_LEVELS, np.uint16))
    orientation_tag = (ExifTags.Base.Orientation, "H", 1, 6)
    path = tmp_path / "image.tif"
    tifffile.imwrite(path, samples, photometric="miniswhite", extratags=[orientation_tag])
    source = probe_video(path)
    assert (source.width, source.height) == (64, 32)
    assert read_greys(open_reader(source).frame(0)) == [255, 205, 105, 0]


def test_16_bit_png_orientation_is_applied(read_first_frame, tmp_path):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = PIL.Image.fromarray(np.rot90(draw_stripes(THERMAL_LEVELS, np.uint16)))
    image.save(tmp_path / "image.png", exif=exif)
    assert read_greys(read_first_frame(tmp_path / "image.png")) == THERMAL_GREYS


def test_probe_rejects_invalid_high_bit_depth_image(probe_video, tmp_path):
    def assert_rejected(path, cause):
        with pytest.raises(VideoError, match=f"{path.name}.*{cause}"):
            probe_video(path)

    samples, path = (
        np.random.default_rng(0).integers(0, 4096, (5, 32, 32), "u2"),
        tmp_path / "a.tif",
    )
    tifffile.imwrite(path, samples, photometric="minisblack")
    assert_rejected(path, "several images")
    tifffile.imwrite(path, samples, photometric="minisblack", planarconfig="separate")
    assert_rejected(path, "5 channels")
    for compression in (None, "zlib", "lzw"):
        tifffile.imwrite(path, samples[0], compression=compression)
        os.truncate(path, path.stat().st_size * 3 // 4)
        assert_rejected(path, "truncated")
    os.truncate(path, 6)
    assert_rejected(path, "truncated")
    cv2.imwrite(path := tmp_path / "a.png", samples[0])
    os.truncate(path, path.stat().st_size * 3 // 4)
    assert_rejected(path, "truncated")


def test_8_bit_frames_in_windowed_video_are_unchanged(probe_video, tmp_path):
    directory = write_thermal_clip(tmp_path / "frames")
    PIL.Image.fromarray(draw_stripes(COLORS, np.uint8)).save(directory / "3.png")
    reader = open_reader(probe_video(directory))
    assert read_greys(reader.frame(0)) == THERMAL_GREYS
    assert (read_stripes(reader.frame(3)) == COLORS).all()


def test_grey_video_is_windowed_in_every_reader(probe_video, tmp_path):
    source = probe_video(write_thermal_video(tmp_path / "thermal.mkv"))
    reader = open_reader(source)
    for image in (reader.frame(1), *reader.frames(range(2, -1, -1))):
        assert read_greys(image) == THERMAL_GREYS
    assert read_greys(read_proxy_frame(source)) == pytest.approx(THERMAL_GREYS, abs=4)


@pytest.mark.parametrize(
    ("pixel_format", "codec", "levels", "expected_greys"),
    [
        ("gray16be", "png", [100, 600, 1600, 2650], THERMAL_GREYS),
        ("gray12le", "ffv1", [1000, 1050, 1150, 1255], THERMAL_GREYS),
        ("gray10le", "ffv1", [80, 401, 602, 802], [20, 100, 150, 200]),
        ("rgb48be", "png", [(level,) * 3 for level in THERMAL_LEVELS], THERMAL_GREYS),
    ],
)
def test_video_window_is_in_stored_units(
    read_first_frame, tmp_path, pixel_format, codec, levels, expected_greys
):
    frame = av.VideoFrame.from_ndarray(draw_stripes(levels, np.uint16), pixel_format)
    path = encode_frames(tmp_path / "clip.nut", [frame], codec)
    assert read_greys(read_first_frame(path)) == expected_greys


def test_10_bit_sdr_video_has_no_window(probe_video, tmp_path):
    frame = make_yuv_frame(draw_stripes(COLORS, float) / 255, *BT709_WEIGHTS, 10)
    frame.colorspace = Colorspace.ITU709
    source = probe_video(encode_frames(tmp_path / "clip.mkv", [frame]))
    assert source.rendering.window is None
    assert np.abs(read_stripes(open_reader(source).frame(0)) - COLORS).max() <= 2


@pytest.mark.parametrize(
    ("transfer", "encode_signal"),
    [
        (ColorTrc.ARIB_STD_B67, encode_hlg),
        pytest.param(ColorTrc.SMPTE2084, encode_pq, marks=pytest.mark.slow),
    ],
)
def test_hdr_video_is_tone_mapped(probe_video, tmp_path, transfer, encode_signal):
    color_nits = REFERENCE_WHITE_NITS * (np.array(COLORS) / 255) ** 2.4 @ BT709_TO_BT2020.T
    highlight_nits = np.repeat([[150], [203], [400], [1000]], 3, axis=1)
    frames = []
    for nits in (color_nits, highlight_nits):
        frame = make_yuv_frame(encode_signal(draw_stripes(nits, float)), *BT2020_WEIGHTS, 10)
        frame.colorspace, frame.color_primaries = Colorspace.BT2020, ColorPrimaries.BT2020
        frame.color_trc = transfer
        frames.append(frame)
    source = probe_video(encode_frames(tmp_path / "hdr.mkv", frames))
    reader = open_reader(source)
    colors = read_stripes(reader.frame(0))
    assert np.abs(colors - COLORS).max() <= 10
    highlights = read_greys(reader.frame(1))
    assert highlights == sorted(set(highlights)) and highlights[1] > 215 and highlights[3] > 250
    assert np.array_equal(list(reader.frames(range(1, -1, -1)))[1], reader.frame(0))
    assert np.abs(read_stripes(read_proxy_frame(source)) - colors).max() <= 6


@pytest.mark.parametrize(
    ("width", "height", "luma_weights"),
    [
        (1280, 544, BT709_WEIGHTS),
        (960, 720, BT709_WEIGHTS),
        (720, 576, BT601_WEIGHTS),
    ],
)
def test_untagged_video_uses_matrix_of_its_size(probe_video, tmp_path, width, height, luma_weights):
    path = write_untagged_video(tmp_path / "clip.mp4", COLORS, width, height, luma_weights)
    source = probe_video(path)
    assert np.abs(read_stripes(open_reader(source).frame(0)) - COLORS).max() <= 3
    assert np.abs(read_stripes(read_proxy_frame(source)) - COLORS).max() <= 6
    assert source.decord_exact == (luma_weights == BT601_WEIGHTS)  # decord assumes BT.601


def test_tagged_matrix_overrides_size(read_first_frame, tmp_path):
    frame = make_yuv_frame(draw_stripes(COLORS, float, width=1280) / 255, *BT601_WEIGHTS, 8)
    frame.colorspace = Colorspace.ITU601
    image = read_first_frame(encode_frames(tmp_path / "clip.mkv", [frame]))
    assert np.abs(read_stripes(image) - COLORS).max() <= 3


@pytest.mark.parametrize(
    "name", ["8.png", "8.tif", "8.webp", "palette.png", "16.png", "16.tif", "video.mkv"]
)
def test_transparency_is_composited_on_white(read_first_frame, tmp_path, name):
    stripes = [(200, 0, 50, 255), (200, 0, 50, 0), (0, 0, 0, 51), (255, 55, 5, 102)]
    rgba, path = draw_stripes(stripes, np.uint8), tmp_path / name
    if name == "video.mkv":
        encode_frames(path, [av.VideoFrame.from_ndarray(rgba, "rgba").reformat(format="bgra")])
    elif name == "palette.png":
        image = PIL.Image.fromarray(draw_stripes(range(4), np.uint8))
        image.putpalette(np.ravel(stripes).tolist(), "RGBA")
        image.save(path)
    elif name.startswith("16"):
        cv2.imwrite(path, cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA).astype(np.uint16) * 257)
    else:
        PIL.Image.fromarray(rgba).save(path, lossless=True, exact=True)
    expected = [[200, 0, 50], [255, 255, 255], [204, 204, 204], [255, 175, 155]]
    assert read_stripes(read_first_frame(path)).tolist() == expected


def test_12_bit_alpha_hides_only_transparent_pixels(read_first_frame, tmp_path):
    stripes = [(100, 100, 100, 4095), (600, 600, 600, 4095), (2650,) * 3 + (4095,), (0, 0, 0, 0)]
    cv2.imwrite(tmp_path / "image.png", draw_stripes(stripes, np.uint16))
    assert read_greys(read_first_frame(tmp_path / "image.png")) == [0, 50, 255, 255]


def test_video_with_unused_alpha_channel_is_opaque(read_first_frame, tmp_path):
    bgra = draw_stripes([(*reversed(color), 0) for color in COLORS], np.uint8)
    path = encode_frames(tmp_path / "screen.mkv", [av.VideoFrame.from_ndarray(bgra, "bgra")])
    assert (read_stripes(read_first_frame(path)) == COLORS).all()


def test_plain_avif_is_read_whole(read_first_frame, tmp_path):
    PIL.Image.fromarray(draw_stripes(COLORS, np.uint8, 68, 35)).save(tmp_path / "photo.avif")
    image = read_first_frame(tmp_path / "photo.avif")
    assert image.shape == (35, 68, 3)
    assert np.abs(read_stripes(image) - COLORS).max() <= 6


def make_box(box_type, *parts, version=None):
    content = b"".join(parts) if version is None else bytes([version, 0, 0, 0]) + b"".join(parts)
    return struct.pack(">I4s", 8 + len(content), box_type) + content


def write_tiled_avif(path, tile_count):
    """Write an AVIF whose primary item is a row of `tile_count` tiles of 64x64 pixels."""
    PIL.Image.new("RGB", (64, 64), COLORS[0]).save(path)
    single_tile = path.read_bytes()
    config_start = single_tile.index(b"av1C") - 4
    config = single_tile[config_start : config_start + single_tile[config_start + 3]]
    tile = single_tile.partition(b"mdat")[2]
    grid = struct.pack(">4B2H", 0, 0, 0, tile_count - 1, 64 * tile_count, 64)
    tile_ids = range(2, tile_count + 2)
    file_type = make_box(b"ftyp", b"avif", bytes(4), b"avifmif1miaf")
    grid_offset = len(file_type) + 8
    items = [(1, b"grid", grid_offset, len(grid))]
    items += [(tile_id, b"av01", grid_offset + len(grid), len(tile)) for tile_id in tile_ids]
    locations = (struct.pack(">3H2I", item[0], 0, 1, *item[2:]) for item in items)
    infos = (
        make_box(b"infe", struct.pack(">2H4sx", id_, 0, kind), version=2) for id_, kind, *_ in items
    )
    sizes = (make_box(b"ispe", struct.pack(">2I", 64 * n, 64), version=0) for n in (tile_count, 1))
    associations = [struct.pack(">H2B", 1, 1, 1)]
    associations += [struct.pack(">H3B", tile_id, 2, 2, 0x83) for tile_id in tile_ids]
    references = struct.pack(f">{tile_count + 2}H", 1, tile_count, *tile_ids)
    metadata = make_box(
        b"meta",
        make_box(b"hdlr", bytes(4), b"pict", bytes(13), version=0),
        make_box(b"pitm", struct.pack(">H", 1), version=0),
        make_box(b"iloc", struct.pack(">2BH", 0x44, 0, len(items)), *locations, version=0),
        make_box(b"iinf", struct.pack(">H", len(items)), *infos, version=0),
        make_box(b"iref", make_box(b"dimg", references), version=0),
        make_box(
            b"iprp",
            make_box(b"ipco", *sizes, config),
            make_box(b"ipma", struct.pack(">I", len(items)), *associations, version=0),
        ),
        version=0,
    )
    path.write_bytes(file_type + make_box(b"mdat", grid, tile) + metadata)


@pytest.mark.parametrize("tile_count", [1, 3])
def test_probe_rejects_tiled_avif(probe_video, tmp_path, tile_count):
    write_tiled_avif(path := tmp_path / "photo.avif", tile_count)
    with PIL.Image.open(path) as image:
        assert image.size == (64 * tile_count, 64)
    with pytest.raises(VideoError, match=r"photo\.avif.*tiles.*convert it"):
        probe_video(path)


def test_probe_rejects_transparent_avif_and_heic(probe_video, tmp_path):
    PIL.Image.new("RGBA", (64, 64), (1, 2, 3, 4)).save(tmp_path / "alpha.avif")
    PIL.Image.new("RGB", (64, 64)).save(heic_path := tmp_path / "photo.heic", "AVIF")
    heic_path.write_bytes(heic_path.read_bytes().replace(b"avif", b"heic"))
    for path in (tmp_path / "alpha.avif", heic_path):
        with pytest.raises(VideoError, match=f"{path.name}.*HEIC.*convert it"):
            probe_video(path)
