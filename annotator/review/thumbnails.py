"""Video thumbnails, and contact sheets of a track."""

from contextlib import suppress

import cv2
import numpy as np
from cv2.typing import MatLike

from annotator.context import ProjectContext
from annotator.review.labels import get_track_shapes
from annotator.storage.errors import AnnotatorError
from annotator.storage.files import atomic_write
from annotator.storage.records import Shape, Track, Video
from annotator.storage.video import encode_jpeg
from annotator.storage.video.source import Image
from annotator.validation import validate_frame

_THUMBNAIL_SIDE = 480
_THUMBNAIL_QUALITY = 80
_DEFAULT_TILE_SIDE = 112
_CROP_SCALE = 1.3  # relative to the longer side of the box
_MIN_CROP_SIDE = 32
_MAX_OVERSAMPLING = 3  # crop pixels per tile pixel and axis: averaging them is most of the cost
_OUTLINE_COLOR = (255, 255, 0)
_TILE_PIXELS_PER_OUTLINE_PIXEL = 100


def get_thumbnail(video: Video) -> bytes:
    """Return the first frame as a small JPEG, which is cached beside the video's index."""
    cache_path = video.source.index_directory / f"{video.source.pixel_key}.thumbnail.jpg"
    if cache_path.exists():
        return cache_path.read_bytes()
    (first_frame,) = video.frames(range(1))
    jpeg = encode_jpeg(first_frame, _THUMBNAIL_QUALITY, _THUMBNAIL_SIDE)
    with suppress(OSError):  # the cache is optional
        cache_path.parent.mkdir(exist_ok=True)
        with atomic_write(cache_path) as temporary_path:
            temporary_path.write_bytes(jpeg)
    return jpeg


def make_contact_sheet(
    context: ProjectContext, track: Track, frames: range, side: int = _DEFAULT_TILE_SIDE
) -> Image:
    """Return one square crop around the object for each frame, from left to right.

    Where the track has no box, the tile shows the whole frame.

    Returns:
        An RGB image of shape (side, side * len(frames), 3).
    """
    video = context.resolve_track_video(track)
    if not frames or frames.step < 0:
        raise AnnotatorError(f"frames must be non-empty and have step > 0, got {frames!r}.")
    validate_frame(video, frames[0])
    validate_frame(video, frames[-1])
    shapes = get_track_shapes(context, track, frames)
    sheet = np.zeros((side, side * len(frames), 3), np.uint8)
    for index, frame in enumerate(frames):
        tile = _make_tile(video, video.frame(frame), shapes.get(frame), side)
        height, width = tile.shape[:2]
        top, left = (side - height) // 2, index * side + (side - width) // 2
        sheet[top : top + height, left : left + width] = tile
    return sheet


def _make_tile(video: Video, image: Image, shape: Shape | None, side: int) -> Image:
    box = shape.box if shape and shape.box else (0, 0, video.width, video.height)
    top_left, bottom_right = box_corners = np.reshape(box, (2, 2))
    center = (top_left + bottom_right) / 2
    radius = max(_MIN_CROP_SIDE, _CROP_SCALE * (bottom_right - top_left).max()) / 2
    frame_size = (video.width, video.height)
    left, top = crop_start = np.clip(center - radius, 0, np.subtract(frame_size, 1)).astype(int)
    right, bottom = crop_stop = np.clip(center + radius, crop_start + 1, frame_size).astype(int)
    crop_size = crop_stop - crop_start
    display_size = crop_size * (video.source.pixel_aspect, 1)
    width, height = np.maximum(1, display_size * side / display_size.max()).astype(int).tolist()
    crop = image[top:bottom, left:right]
    stride = max(1, max(crop.shape) // (_MAX_OVERSAMPLING * side))
    tile = cv2.resize(crop[::stride, ::stride], (width, height), interpolation=cv2.INTER_AREA)
    if shape and (mask := shape.mask) is not None:
        # A decoded mask is column-major, so OpenCV resizes its transpose without a copy.
        tile_mask = cv2.resize(mask.T[left:right, top:bottom].view(np.uint8), (height, width)).T
        _highlight_object(tile, tile_mask.copy())
    elif shape and shape.box:
        corners = ((box_corners - crop_start) * (width, height) / crop_size).astype(int)
        box_mask = np.zeros((height, width), np.uint8)
        _highlight_object(tile, cv2.rectangle(box_mask, corners[0], corners[1], 1, cv2.FILLED))
    return np.asarray(tile, np.uint8)


def _highlight_object(tile: MatLike, mask: MatLike) -> None:
    """Outline the object and dim the background, which may have the outline's color."""
    tile[mask == 0] //= 2
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    thickness = max(1, max(tile.shape) // _TILE_PIXELS_PER_OUTLINE_PIXEL)
    cv2.drawContours(tile, contours, -1, _OUTLINE_COLOR, thickness)
