"""A generated corpus of small edge-case videos whose frames encode their own index.

Each frame is a test pattern: its index as black and white blocks, orientation markers and colour
patches. `read_test_pattern` decodes it from an RGB array of any size, and a `VideoSpec` says what a
correct reader returns. Generating needs ffmpeg 5.1 or newer on PATH, and is deterministic for one
ffmpeg build.
"""

import functools
import hashlib
import json
import os
import shutil
import struct
import subprocess
import zlib
from collections.abc import Iterable
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from tests.support.requirements import require

Image = NDArray[np.uint8]
Box = tuple[float, float, float, float]  # left, top, right, bottom, as fractions of the frame

WIDTH, HEIGHT, FRAME_COUNT, FPS = 320, 240, 120, 30
VALID_VIDEO_COUNT = 37
# For tests of code above the readers. Between them they have open GOPs, a variable frame rate,
# rotation, discarded leading packets and restarting timestamps, and decord reads two of them.
SUBSET_NAMES = ("h264_open_gop.mp4", "vfr.mkv", "rotate_90.mp4", "edit_list.mp4", "joined.ts")

X264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -g 30 -sc_threshold 0 -bf 3 -b_strategy 0"
_X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:pools=none:keyint=30:bframes=3"
_VP9 = "-c:v libvpx-vp9 -cpu-used 5 -g 30 -pix_fmt yuv420p"
_BT709 = "-colorspace bt709 -color_primaries bt709 -color_trc bt709"
_BT601 = "-colorspace smpte170m -color_primaries smpte170m -color_trc smpte170m"
_VARIABLE_RATE = (
    "-vf settb=1/3000,setpts=if(lt(N\\,40)\\,N*50\\,if(lt(N\\,80)\\,N*300-10000\\,N*100+9000)) "
    "-fps_mode passthrough -enc_time_base 1/3000"
)
_PALETTE = "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
_BITEXACT = ("-threads", "1", "-fflags", "+bitexact", "-flags:v", "+bitexact")
_BITEXACT += ("-flags:a", "+bitexact")
_SILENCE = ("-f", "lavfi", "-i", f"anullsrc=r=48000:cl=mono:d={FRAME_COUNT / FPS}")

# The videos that differ only in their encoder options: file name, description, options.
_ENCODINGS = (
    ("h264_bframes.mp4", "H.264 with B-frames", X264),
    ("h264_open_gop.mp4", "H.264, open GOP", f"{X264} -x264-params open-gop=1"),
    (
        "intra_refresh.mp4",
        "low-latency H.264: the packets with the key flag are not I-frames",
        f"{X264} -bf 0 -x264-params intra-refresh=1",
    ),
    ("vfr.mp4", "60, then 10, then 30 fps, with a pause", f"{X264} {_VARIABLE_RATE}"),
    ("vfr.mkv", "the same variable rate in Matroska", f"{X264} {_VARIABLE_RATE}"),
    ("hevc_10bit.mp4", "HEVC 10-bit, open GOP", f"{_X265} -pix_fmt yuv420p10le"),
    ("vp9.webm", "VP9", _VP9),
    ("av1.mp4", "AV1", "-c:v libaom-av1 -usage realtime -cpu-used 8 -g 30 -pix_fmt yuv420p"),
    ("mjpeg.avi", "Motion JPEG", "-c:v mjpeg -q:v 4 -pix_fmt yuvj420p"),
    ("mpeg4.avi", "MPEG-4 part 2 with B-frames", "-c:v mpeg4 -q:v 4 -g 30 -bf 2"),
    ("h264_bframes.avi", "H.264 B-frames in AVI: no presentation timestamps", X264),
    ("mpeg2.mpg", "MPEG-2 program stream, as on a DVD", "-c:v mpeg2video -q:v 4 -g 15 -bf 2"),
    ("raw.h264", "H.264 elementary stream: no container, no timestamps", X264),
    ("start_offset.ts", "MPEG-TS starting at 1,000 s", f"{X264} -output_ts_offset 1000"),
    ("no_count.mkv", "Matroska without frame count, duration or index", f"{X264} -live 1"),
    ("fragmented.mp4", "fragmented MP4", f"{X264} -movflags frag_keyframe+empty_moov"),
    ("interlaced.mp4", "interlaced H.264", f"{X264} -flags:v +ildct+ilme -x264-params tff=1"),
    ("full_range.mp4", "full-range H.264", f"{X264} -pix_fmt yuvj420p -color_range pc"),
    (
        "full_range_vp9.webm",
        "full range given only by a tag, not by the pixel format",
        f"{_VP9} -vf scale=out_range=pc -color_range pc",
    ),
    ("bt709.mp4", "BT.709 colour", f"{X264} -vf scale=out_color_matrix=bt709 {_BT709}"),
    ("bt601.mp4", "BT.601 colour", f"{X264} -vf scale=out_color_matrix=bt601 {_BT601}"),
    ("animation.gif", "animated GIF", _PALETTE),
    ("prores.mov", "ProRes 422, 10-bit", "-c:v prores_aw -profile:v 0 -pix_fmt yuv422p10le"),
    ("vidéo 视频 (1).mp4", "non-ASCII name with spaces", X264),
)

_INDEX_BITS = 10
_CORNERS: tuple[Box, ...] = (  # clockwise from the top left
    (0.0, 0.0, 0.15, 0.15),
    (0.85, 0.0, 1.0, 0.15),
    (0.85, 0.85, 1.0, 1.0),
    (0.0, 0.85, 0.15, 1.0),
)
_CORNER_LEVELS = (255, 128, 0, 0)  # asymmetric, so that a reflection matches no rotation
_MAX_CORNER_ERROR = 48
_MIN_BIT_CONTRAST = 160
# Saturated colours clip, which hides errors. The third reveals a wrong matrix, greys a wrong range.
_PATCH_COLOURS = ((255, 0, 0), (0, 255, 0), (60, 190, 90), (32, 32, 32), (224, 224, 224))
_GREY_PATCHES = slice(3, None)

_CACHE_DIRECTORY = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clicktrack-tests"
)
_MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class DecodedPattern:
    """The values decoded from one frame's test pattern."""

    index: int
    rotation: int  # degrees counter-clockwise from upright
    colour_error: float  # maximum over patches and channels, in 8-bit levels
    grey_error: float  # the same over the grey patches only


@dataclass(frozen=True)
class VideoSpec:
    """One file of the corpus. Frame `i` shows the index `first_index + i`."""

    file: str
    description: str
    _: KW_ONLY
    frames: int = FRAME_COUNT
    width: int = WIDTH  # after rotation; the pixel aspect is not applied
    height: int = HEIGHT
    first_index: int = 0
    greyscale: bool = False
    broken: bool = False  # `probe` must reject it, so the fields above do not apply


def draw_test_pattern(index: int, width: int = WIDTH, height: int = HEIGHT) -> Image:
    """Return the upright RGB frame that encodes `index`."""
    image = np.empty((height, width, 3), np.uint8)
    image[:] = (64 + 2 * ((np.arange(width) + 3 * index) % 64))[None, :, None]  # moving stripes
    for box, level in zip(_CORNERS, _CORNER_LEVELS, strict=True):
        _get_region(image, box)[:] = level
    for bit in range(_INDEX_BITS):
        level = 255 * (index >> bit & 1)
        _get_region(image, _get_bit_box(bit, 0))[:] = level
        _get_region(image, _get_bit_box(bit, 1))[:] = 255 - level  # the complement shows corruption
    for patch_index, colour in enumerate(_PATCH_COLOURS):
        _get_region(image, _get_patch_box(patch_index))[:] = colour
    return image


def read_test_pattern(rgb: Image) -> DecodedPattern | None:
    """Decode the test pattern in an RGB frame. Return None if it is corrupt."""
    for quarter_turns in range(4):
        upright = np.rot90(rgb, -quarter_turns)
        corner_levels = np.array([_compute_mean_colour(upright, box).mean() for box in _CORNERS])
        if np.abs(corner_levels - _CORNER_LEVELS).max() < _MAX_CORNER_ERROR:
            break
    else:
        return None
    index = 0
    for bit in range(_INDEX_BITS):
        value, complement = (
            _compute_mean_colour(upright, _get_bit_box(bit, row)) for row in (0, 1)
        )
        contrast = (value - complement).mean()
        if abs(contrast) < _MIN_BIT_CONTRAST:
            return None
        index |= int(contrast > 0) << bit
    patch_boxes = map(_get_patch_box, range(len(_PATCH_COLOURS)))
    colours = np.array([_compute_mean_colour(upright, box) for box in patch_boxes])
    errors = np.abs(colours - _PATCH_COLOURS)
    grey_error = float(errors[_GREY_PATCHES].max())
    return DecodedPattern(index, 90 * quarter_turns, float(errors.max()), grey_error)


def run_ffmpeg(*args: str | Path, stdin: bytes = b"") -> bytes:
    """Run ffmpeg and return its standard output."""
    require(shutil.which("ffmpeg"), "ffmpeg is not on PATH")
    command = ["ffmpeg", "-v", "error", "-y", *map(str, args)]
    result = subprocess.run(command, input=stdin, capture_output=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)}\n{result.stderr.decode(errors='replace')}")
    return result.stdout


def encode_test_video(
    path: Path,
    options: str,
    indices: Iterable[int] = range(FRAME_COUNT),
    size: tuple[int, int] = (WIDTH, HEIGHT),
    quarter_turns: int = 0,
) -> None:
    """Encode the test patterns of `indices`, rotated counter-clockwise, with ffmpeg `options`."""
    frames = [np.rot90(draw_test_pattern(index, *size), quarter_turns) for index in indices]
    height, width = frames[0].shape[:2]
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {FPS} -i -".split()
    pixels = b"".join(frame.tobytes() for frame in frames)
    run_ffmpeg(*input_options, *_BITEXACT, *options.split(), path, stdin=pixels)


@functools.cache
def load_corpus() -> tuple[Path, list[VideoSpec]]:
    """Return the corpus directory and its specs. Copy a video before modifying it.

    The corpus is cached for each version of this module and of ffmpeg, and shared by runs and
    workers. It is generated again if it is incomplete or a file's checksum has changed.
    """
    version = hashlib.sha256(Path(__file__).read_bytes() + run_ffmpeg("-version")).hexdigest()[:12]
    directory = _CACHE_DIRECTORY / f"videos-{version}"
    _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if not (specs := _read_verified_manifest(directory)):
            shutil.rmtree(directory, ignore_errors=True)
            specs = generate_corpus(directory)
            manifest = {
                "specs": [asdict(spec) for spec in specs],
                "checksums": _compute_checksums(directory),
            }
            (directory / _MANIFEST_NAME).write_text(json.dumps(manifest), encoding="utf-8")
    return directory, specs


def load_corpus_subset() -> tuple[Path, list[VideoSpec]]:
    """Return the corpus directory and the specs of `SUBSET_NAMES`, in that order."""
    return load_corpus()[0], [get_video_spec(name) for name in SUBSET_NAMES]


def get_video_spec(name: str) -> VideoSpec:
    """Return the spec of the corpus file `name`."""
    (spec,) = (spec for spec in load_corpus()[1] if spec.file == name)
    return spec


def generate_corpus(directory: Path) -> list[VideoSpec]:
    """Write every video into `directory`, and return their specs."""
    directory.mkdir(parents=True, exist_ok=True)
    specs: list[VideoSpec] = []

    def add_spec(name: str, description: str, **fields) -> Path:
        specs.append(VideoSpec(name, description, **fields))
        return directory / name

    def encode_to_bytes(suffix: str, *args) -> bytes:
        path = directory / f"temporary{suffix}"
        encode_test_video(path, *args)
        content = path.read_bytes()
        path.unlink()
        return content

    for name, description, options in _ENCODINGS:
        encode_test_video(add_spec(name, description), options)

    path = add_spec("long_gop.mp4", "one I-frame", frames=300)
    encode_test_video(path, f"{X264} -g 999", range(300))
    encode_test_video(add_spec("one_frame.mp4", "a single frame", frames=1), X264, range(1))
    path = add_spec("grey.mp4", "greyscale H.264", greyscale=True)
    encode_test_video(path, f"{X264} -pix_fmt gray")
    path = add_spec("odd_size.mp4", "odd width and height", width=321, height=241)
    encode_test_video(path, f"{X264} -pix_fmt yuv444p", size=(321, 241))
    path = add_spec("anamorphic.mp4", "coded as 320x240 with 3:2 pixels, displayed 480 wide")
    encode_test_video(path, f"{X264} -vf setsar=3/2")
    for degrees in (90, 180, 270):
        path = add_spec(f"rotate_{degrees}.mp4", f"displayed rotated {degrees}° clockwise")
        encode_test_video(path, X264, quarter_turns=degrees // 90)
        _set_rotation(path, degrees)

    base_path = directory / "h264_bframes.mp4"
    path = add_spec(
        "edit_list.mp4", "trimmed with -ss -c copy", frames=FRAME_COUNT - 45, first_index=45
    )
    run_ffmpeg("-ss", "1.5", "-i", base_path, "-c", "copy", *_BITEXACT, path)
    path = add_spec("audio_first.mp4", "audio is stream 0")
    both_inputs = ("-map", "0", "-map", "1", "-c:v", "copy", *_BITEXACT)
    run_ffmpeg(*_SILENCE, "-i", base_path, *both_inputs, path)
    cover_path = directory / "temporary.png"
    encode_test_video(cover_path, "-frames:v 1", [999], (640, 640))
    path = add_spec("cover_art.mp4", "cover art larger than the video")
    cover_options = ("-i", cover_path, *both_inputs)
    run_ffmpeg("-i", base_path, *cover_options, "-disposition:v:1", "attached_pic", path)
    path = add_spec("audio_with_cover.m4a", "audio with cover art", broken=True)
    run_ffmpeg(*_SILENCE, *cover_options, "-disposition:v:0", "attached_pic", path)
    cover_path.unlink()

    first_half, second_half = range(FRAME_COUNT // 2), range(FRAME_COUNT // 2, FRAME_COUNT)
    head, tail = encode_to_bytes(".ts", X264, first_half), encode_to_bytes(".ts", X264, second_half)
    add_spec("joined.ts", "two concatenated streams: timestamps restart").write_bytes(head + tail)
    tail = encode_to_bytes(".ts", f"{X264} -output_ts_offset 3", second_half, (160, 120))
    add_spec("size_change.ts", "the resolution halves midway").write_bytes(head + tail)

    faststart_mp4 = encode_to_bytes(".mp4", f"{X264} -movflags +faststart")
    for name, description, content in (
        ("truncated_indexed.mp4", "truncated, with the moov box first", faststart_mp4),
        ("truncated.ts", "truncated MPEG-TS", (directory / "start_offset.ts").read_bytes()),
        ("truncated.mp4", "truncated before the moov box", base_path.read_bytes()),
    ):
        add_spec(name, description, broken=True).write_bytes(content[: len(content) * 6 // 10])
    add_spec("empty.mp4", "zero bytes", broken=True).write_bytes(b"")
    add_spec("text.mp4", "a text file", broken=True).write_bytes(b"not a video\n" * 99)
    run_ffmpeg(*_SILENCE, *_BITEXACT, add_spec("audio_only.mp4", "no video stream", broken=True))
    return specs


def _read_verified_manifest(directory: Path) -> list[VideoSpec] | None:
    try:
        manifest = json.loads((directory / _MANIFEST_NAME).read_bytes())
        is_intact = manifest["checksums"] == _compute_checksums(directory)
    except OSError, ValueError:
        return None
    return [VideoSpec(**fields) for fields in manifest["specs"]] if is_intact else None


def _compute_checksums(directory: Path) -> dict[str, int]:
    paths = (path for path in directory.iterdir() if path.name != _MANIFEST_NAME)
    return {path.name: zlib.crc32(path.read_bytes()) for path in paths}


def _set_rotation(path: Path, clockwise_degrees: int) -> None:
    """Write the MP4 display matrix directly: ffmpeg's option for it differs between versions."""
    cos, sin = {90: (0, 1), 180: (-1, 0), 270: (0, -1)}[clockwise_degrees]
    content = bytearray(path.read_bytes())
    matrix = (cos << 16, sin << 16, 0, -sin << 16, cos << 16, 0, 0, 0, 1 << 30)
    struct.pack_into(">9i", content, content.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(content)


def _get_region(image: Image, box: Box, inset: float = 0.0) -> Image:
    height, width = image.shape[:2]
    left, top, right, bottom = box
    dx, dy = (right - left) * inset, (bottom - top) * inset
    rows = slice(round((top + dy) * height), round((bottom - dy) * height))
    return image[rows, round((left + dx) * width) : round((right - dx) * width)]


def _compute_mean_colour(image: Image, box: Box) -> NDArray[np.float64]:
    return np.asarray(_get_region(image, box, inset=0.3).mean(axis=(0, 1)), dtype=np.float64)


def _get_bit_box(bit: int, row: int) -> Box:
    return (bit / _INDEX_BITS, 0.2 + 0.15 * row, (bit + 1) / _INDEX_BITS, 0.35 + 0.15 * row)


def _get_patch_box(index: int) -> Box:
    return (index / len(_PATCH_COLOURS), 0.55, (index + 1) / len(_PATCH_COLOURS), 0.75)
