"""MP4: each video with its labels drawn on it, for viewing."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageColor, ImageDraw, ImageFont

from ..masks import Box, rle_to_patch
from ..records import Shape, Track, Video
from ..video import Image
from .common.export_plan import ExportPlan, VideoCoverage, summarize_visible_shapes
from .common.output_files import clip_box_to_frame
from .types import ExportSummary

_MASK_OPACITY = 0.45
_ENCODER_OPTIONS = {"crf": "20", "preset": "veryfast"}
# Line width and font size are the frame's shorter side divided by these.
_LINE_WIDTH_DIVISOR = 360
_FONT_SIZE_DIVISOR = 40
_MIN_FONT_SIZE = 10
_CAPTION_PADDING = 2
_LUMA_WEIGHTS = (0.3, 0.6, 0.1)


@dataclass(frozen=True, slots=True)
class _TrackStyle:
    colour: tuple[int, ...]
    tint_table: NDArray[np.uint8]  # (256, 1, 3): each channel's levels, blended with the colour
    caption: Image


def write_mp4(plan: ExportPlan) -> ExportSummary:
    """Write one H.264 file per video."""
    summary, coverages = summarize_visible_shapes(plan, "MP4 file")
    colours = {category.name: category.colour for category in plan.categories}
    for coverage in coverages:
        styles = {
            track.id: _make_style(track, colours[track.category], coverage.video)
            for track in coverage.list_visible_tracks()
        }
        path = plan.output_directory / coverage.split / f"{coverage.stem}.mp4"
        _encode_video(path, coverage, _iter_overlay_frames(plan, coverage, styles))
    return summary


def _iter_overlay_frames(
    plan: ExportPlan, coverage: VideoCoverage, styles: Mapping[int, _TrackStyle]
) -> Iterator[Image]:
    video = coverage.video
    frames = range(0, video.frame_count, plan.options.step)
    coverage = replace(coverage, record_shape=plan.monitor.count_shape)  # progress is per frame
    shapes = coverage.iter_shapes(coverage.selected_flags)
    shapes_by_frame = groupby(shapes, key=lambda shape: shape.frame)
    next_group = next(shapes_by_frame, None)
    for frame, image in zip(frames, video.frames(frames), strict=True):
        plan.progress(f"Drawing {video.name}", frame / video.frame_count)
        if next_group and next_group[0] == frame:
            for shape in next_group[1]:
                if shape.box:
                    box = clip_box_to_frame(shape.box, video)
                    _draw_shape(image, shape, box, styles[shape.track_id])
            next_group = next(shapes_by_frame, None)
        yield image


def _draw_shape(image: Image, shape: Shape, box: Box, style: _TrackStyle) -> None:
    x0, y0, x1, y1 = map(round, box)
    line_width = max(1, min(image.shape[:2]) // _LINE_WIDTH_DIVISOR)
    if shape.rle:
        patch = rle_to_patch(shape.rle)
        region = image[patch.slices]
        cv2.copyTo(cv2.LUT(region, style.tint_table), patch.pixels, region)
        contours, _ = cv2.findContours(patch.pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, style.colour, line_width, offset=(x0, y0))
    else:
        cv2.rectangle(image, (x0, y0), (x1 - 1, y1 - 1), style.colour, line_width)
    caption_height, caption_width = style.caption.shape[:2]
    top, left = max(y0 - caption_height, 0), max(min(x0, image.shape[1] - caption_width), 0)
    target = image[top : top + caption_height, left : left + caption_width]
    target[:] = style.caption[: target.shape[0], : target.shape[1]]


def _make_style(track: Track, colour: str, video: Video) -> _TrackStyle:
    import matplotlib  # only for its font, which covers many more scripts than Pillow's

    rgb, text = ImageColor.getrgb(colour), f"{track.category} {track.id}"
    font_path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    font_size = max(_MIN_FONT_SIZE, min(video.width, video.height) // _FONT_SIZE_DIVISOR)
    font = ImageFont.truetype(font_path, font_size)
    caption_size = int(font.getlength(text)) + 2 * _CAPTION_PADDING, sum(font.getmetrics())
    caption = PIL.Image.new("RGB", caption_size, rgb)
    text_colour = "black" if np.dot(rgb, _LUMA_WEIGHTS) > 128 else "white"
    ImageDraw.Draw(caption).text((_CAPTION_PADDING, 0), text, fill=text_colour, font=font)
    levels = np.arange(256).reshape(256, 1, 1)
    tint_table = levels * (1 - _MASK_OPACITY) + np.array(rgb) * _MASK_OPACITY
    return _TrackStyle(rgb, tint_table.round().astype(np.uint8), np.array(caption))


def _encode_video(path: Path, coverage: VideoCoverage, images: Iterable[Image]) -> None:
    import av
    from av.video.reformatter import Colorspace, VideoReformatter

    source, reformatter = coverage.video.source, VideoReformatter()
    frame_rate = Fraction(source.fps).limit_denominator(1001) / coverage.options.step
    path.parent.mkdir(exist_ok=True)
    with path.open("w+b") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", frame_rate, _ENCODER_OPTIONS)
        codec = stream.codec_context
        # Players need 4:2:0, which has even sides, and guess the colour space unless it is tagged.
        codec.width, codec.height = (side + side % 2 for side in (source.width, source.height))
        codec.pix_fmt, codec.colorspace = "yuv420p", Colorspace.ITU709
        codec.sample_aspect_ratio = Fraction(source.pixel_aspect).limit_denominator(1000)
        for frame_index, image in enumerate(images):
            padded = cv2.copyMakeBorder(
                image, 0, source.height % 2, 0, source.width % 2, cv2.BORDER_REPLICATE
            )
            frame = av.VideoFrame.from_ndarray(padded.astype(np.uint8, copy=False), "rgb24")
            frame = reformatter.reformat(frame, format="yuv420p", dst_colorspace=Colorspace.ITU709)
            frame.pts = frame_index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
