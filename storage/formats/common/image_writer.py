"""Exports frames as image files, encoding on worker threads while the next frames are decoded."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ...records import Video
from ...video.images import ImageSequenceReader, encode_jpeg
from ...video.source import Image
from .export_plan import ExportPlan, FrameFlags, flags_to_ranges

JPEG_QUALITY = 95
_ENCODER_THREADS = min(4, os.cpu_count() or 1)
_MAX_PENDING_FRAMES = 2 * _ENCODER_THREADS


@dataclass(frozen=True, slots=True)
class ImageExport:
    """The frames to export from one video, and their output paths."""

    video: Video
    frames: FrameFlags
    get_paths: Callable[[int], Sequence[Path]]  # by frame index; each path gets its own copy
    as_png: bool = False


def write_images(plan: ExportPlan, exports: Sequence[ImageExport]) -> None:
    """Write the frames of `exports`, unless the plan's options disable images."""
    if not plan.options.pictures:
        return
    frame_count = sum(int(export.frames.sum()) for export in exports)
    images = (
        (content, export.get_paths(frame_index))
        for export in exports
        for frame_index, content in _iter_frame_contents(export, plan.options.step)
    )
    created_directories: set[Path] = set()
    pending_writes: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_ENCODER_THREADS) as executor:
        for index, (content, paths) in enumerate(images):
            plan.progress("Writing images", index / frame_count)
            for directory in {path.parent for path in paths} - created_directories:
                directory.mkdir(parents=True, exist_ok=True)
                created_directories.add(directory)
            pending_writes.append(executor.submit(_write_image, content, paths))
            if len(pending_writes) > _MAX_PENDING_FRAMES:
                pending_writes.popleft().result()
        for future in pending_writes:
            future.result()
    plan.progress("Writing images", 1.0)


def _iter_frame_contents(export: ImageExport, step: int) -> Iterator[tuple[int, Image | Path]]:
    """Yield each frame's pixels, or its path if it is a JPEG file: copying is fast and lossless."""
    video = export.video
    reader = video.get_reader(video.source)
    if isinstance(reader, ImageSequenceReader) and not export.as_png:
        for frame_index in np.flatnonzero(export.frames).tolist():
            yield frame_index, reader.find_copyable_jpeg(frame_index) or reader.frame(frame_index)
    else:
        for frame_indices in flags_to_ranges(export.frames, step):
            yield from zip(frame_indices, reader.frames(frame_indices), strict=True)


def _write_image(content: Image | Path, paths: Sequence[Path]) -> None:
    path, *duplicate_paths = paths
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    elif path.suffix == ".png":
        path.write_bytes(cv2.imencode(".png", cv2.cvtColor(content, cv2.COLOR_RGB2BGR))[1].data)
    else:
        path.write_bytes(encode_jpeg(content, JPEG_QUALITY))
    for duplicate_path in duplicate_paths:
        shutil.copyfile(path, duplicate_path)
