"""Probes a video file: scans its packets, builds its frame index and derives its metadata.

Frames are indexed by their timestamps where those are reliable, which decodes almost nothing.
Any other file is decoded once from start to end.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from numpy.typing import NDArray

from .container import (
    Orientation,
    compute_frame_checksum,
    count_frame_bytes,
    decodes_independently,
    is_random_access_point,
    iter_packets,
    list_video_streams,
    open_container,
    select_video_stream,
    translate_ffmpeg_errors,
)
from .conversion import RgbConverter, get_raw_image, is_high_bit_depth, needs_color_management
from .decoder import FrameDecoder
from .index import PACKET_DTYPE, UNKNOWN, FrameIndex, load_index, save_index
from .rendering import UNMANAGED_RENDERING, Rendering, choose_window
from .source import (
    DEFAULT_FPS,
    Progress,
    VideoSource,
    ignore_progress,
    make_read_error,
    select_histogram_frames,
    validate_frame_count,
    validate_frame_size,
)
from .truncation import check_not_truncated, make_truncation_error

# With these codecs in these formats, each packet is one frame and has a presentation timestamp.
_RELIABLE_TIMESTAMP_FORMATS = ("mov", "matroska", "mpegts", "flv")
_RELIABLE_TIMESTAMP_CODECS = ("h264", "hevc", "vp9", "av1")
_SIZED_PACKET_FORMATS = ("mov", "matroska")  # they declare the length of every packet
_HEIF_BRANDS = ("mif1", "heic", "heix", "avif")  # of files that hold still images
_MAX_TRIAL_DECODES = 3  # of key packets that do not declare a random access point
_MAX_REORDER_DISTANCE = 32  # twice what H.264 and HEVC allow
_VERIFIED_FRAME_COUNT = 16  # decoded to confirm the order that the timestamps give
_FPS_TOLERANCE = 0.01  # relative
_PACKETS_PER_PROGRESS_REPORT = 1000
_FRAMES_PER_PROGRESS_REPORT = 25
_NO_TIMESTAMP = np.iinfo(np.int64).min
_SCANNED_PACKET_DTYPE = np.dtype(
    [
        ("position", "i8"),
        ("size", "i4"),
        ("pts", "i8"),
        ("dts", "i8"),
        ("key", "?"),
        ("random_access", "?"),  # a key packet that declares that it needs no earlier packet
        ("recovery_point", "?"),  # a key packet whose trial decode gave no I-frame
        ("discarded", "?"),
        ("corrupt", "?"),  # or all zeros, like the tail of an incomplete download
    ]
)


@dataclass(frozen=True, kw_only=True)
class PacketScan:
    """The packets and stream metadata collected in one demuxing pass."""

    packets: NDArray[np.void]  # of `_SCANNED_PACKET_DTYPE`, in file order
    format_name: str
    has_reliable_timestamps: bool
    seconds_per_tick: float
    declared_fps: float
    pixel_aspect: float
    declares_duration: bool
    stream_count: int  # video streams, excluding cover art


def probe_file(
    path: Path, index_directory: Path, fingerprint: str, progress: Progress
) -> VideoSource:
    """Validate a video file, save its frame index, and return its metadata."""
    if not path.stat().st_size:
        raise make_read_error(path, "the file is empty")
    _reject_composite_image(path)
    scan = scan_packets(path, progress)
    index = build_index(path, scan, progress)
    with closing(FrameDecoder(path, index)) as decoder:
        first_frame = decoder.decode_frame(0)
        if decoder.decode_frame(_select_truncation_test_frame(scan, index)).is_corrupt:
            raise make_truncation_error(path)
        rendering = choose_file_rendering(decoder, first_frame, index.frame_count)
    convert = RgbConverter(
        first_frame.width, first_frame.height, Orientation(), UNMANAGED_RENDERING
    )
    try:
        convert(first_frame)
    except OSError as error:
        raise make_read_error(path, "its colour space is not supported") from error
    save_index(index, index_directory, fingerprint)
    width, height = index.orientation.apply_to_size(first_frame.width, first_frame.height)
    pixel_aspect = scan.pixel_aspect
    return VideoSource(
        path=path,
        index_directory=index_directory,
        fingerprint=fingerprint,
        frame_count=index.frame_count,
        width=width,
        height=height,
        fps=_compute_mean_fps(scan, index),
        pixel_aspect=1 / pixel_aspect if index.orientation.transposed else pixel_aspect,
        decord_exact=_is_decord_compatible(scan, index, first_frame),
        rendering=rendering,
    )


def choose_file_rendering(
    decoder: FrameDecoder, first_frame: av.VideoFrame, frame_count: int
) -> Rendering:
    """Return the rendering of a video file, with a window from a sample of its frames."""
    frame_indices = select_histogram_frames(frame_count) if is_high_bit_depth(first_frame) else []
    frames = filter(is_high_bit_depth, map(decoder.decode_frame, frame_indices))
    return Rendering(window=choose_window(map(get_raw_image, frames)))


def load_or_rebuild_index(source: VideoSource) -> FrameIndex:
    """Return the frame index of `source`, and rebuild its file if that is missing or damaged."""
    if index := load_index(source.index_directory, source.fingerprint):
        return index
    index = build_index(source.path, scan_packets(source.path, ignore_progress), ignore_progress)
    save_index(index, source.index_directory, source.fingerprint)
    return index


def scan_packets(path: Path, progress: Progress) -> PacketScan:
    """Demux the whole file once. Raise VideoError if it is truncated or has no frames."""
    with translate_ffmpeg_errors(path), open_container(path) as container:
        stream = select_video_stream(container, path)
        format_name = container.format.name.partition(",")[0]
        declared_packets = stream.index_entries
        validate_frame_count(path, len(declared_packets))
        check_not_truncated(path, format_name)
        rows = _iter_packet_rows(container, stream, path, progress)
        packets = np.fromiter(rows, _SCANNED_PACKET_DTYPE)
        if not len(packets):
            raise make_read_error(path, "it holds no frames of its own")
        declared_end = (
            declared_packets[-1].pos + declared_packets[-1].size if len(declared_packets) else 0
        )
        if packets["corrupt"][-1] or declared_end > path.stat().st_size:
            raise make_truncation_error(path)
        codec = stream.codec_context.codec
        has_reliable_timestamps = codec.intra_only or (
            format_name in _RELIABLE_TIMESTAMP_FORMATS
            and codec.canonical_name in _RELIABLE_TIMESTAMP_CODECS
        )
        return PacketScan(
            packets=packets,
            format_name=format_name,
            has_reliable_timestamps=has_reliable_timestamps,
            seconds_per_tick=float(stream.time_base),
            declared_fps=float(stream.guessed_rate or DEFAULT_FPS),
            pixel_aspect=float(stream.sample_aspect_ratio or 1),
            declares_duration=bool(stream.frames or (container.duration and stream.average_rate)),
            stream_count=len(list_video_streams(container)),
        )


def build_index(path: Path, scan: PacketScan, progress: Progress) -> FrameIndex:
    """Assign a frame index to each packet of `scan`, by timestamp if possible, else by decoding."""
    packets = np.zeros(len(scan.packets), PACKET_DTYPE)
    for field in ("position", "size", "key"):
        packets[field] = scan.packets[field]
    # Store the earlier of the two timestamps, because demuxers differ in which one they seek by.
    dts = scan.packets["dts"]
    packets["timestamp"] = np.where(dts != _NO_TIMESTAMP, dts, scan.packets["pts"])
    packets["frame"] = UNKNOWN

    with translate_ffmpeg_errors(path), closing(_decode_sequentially(path)) as frames:
        first_frame = next(frames, None)
        if first_frame is None:
            raise make_read_error(path, "none of its frames can be decoded")
        validate_frame_size(path, first_frame.width, first_frame.height)
        next_frames = islice(frames, _VERIFIED_FRAME_COUNT - 1)
        decoded_order = [first_frame.pts, *(frame.pts for frame in next_frames)]
    timestamp_order = _order_by_timestamp(scan)
    # Fields in separate packets, or a start in the middle of a GOP, show in the first few frames.
    if (
        timestamp_order is not None
        and timestamp_order[:_VERIFIED_FRAME_COUNT].tolist() == decoded_order
    ):
        packets["frame"][timestamp_order] = np.arange(len(timestamp_order))
    else:
        _index_by_decoding(path, packets, progress)
    return FrameIndex(packets, Orientation.from_frame(first_frame), count_frame_bytes(first_frame))


def _reject_composite_image(path: Path) -> None:
    """Raise VideoError for a HEIC or AVIF image unless its only stream is the whole image.

    FFmpeg gives each tile, alpha plane and thumbnail as a stream, and a HEIC image uncropped.
    """
    with translate_ffmpeg_errors(path), open_container(path) as container:
        brands = container.metadata.get("compatible_brands", "")
        streams = list_video_streams(container)
        if any(brand in brands for brand in _HEIF_BRANDS) and (
            "avif" not in brands
            or len(streams) != 1
            or streams[0].disposition & Disposition.dependent
        ):
            raise make_read_error(
                path,
                "HEIC images, and AVIF images with tiles, transparency or animation, are not "
                "supported; convert it to JPEG or PNG",
            )


def _iter_packet_rows(
    container: InputContainer, stream: VideoStream, path: Path, progress: Progress
) -> Iterator[tuple[int, ...]]:
    """Yield one `_SCANNED_PACKET_DTYPE` row for each packet."""
    codec, file_size = stream.codec_context, path.stat().st_size
    is_compressed = codec.codec.canonical_name in _RELIABLE_TIMESTAMP_CODECS
    trials_left = _MAX_TRIAL_DECODES
    for packet_index, packet in enumerate(iter_packets(container, stream)):
        validate_frame_count(path, packet_index + 1)
        if packet_index % _PACKETS_PER_PROGRESS_REPORT == 0:
            progress(f"Indexing {path.name}", (packet.pos or 0) / file_size)
        is_random_access = packet.is_keyframe and is_random_access_point(packet, codec)
        needs_trial = (
            packet.is_keyframe and not (is_random_access or packet.is_discard) and trials_left > 0
        )
        trials_left -= needs_trial
        yield (
            UNKNOWN if packet.pos is None else packet.pos,
            packet.size,
            _NO_TIMESTAMP if packet.pts is None else packet.pts,
            _NO_TIMESTAMP if packet.dts is None else packet.dts,
            packet.is_keyframe,
            is_random_access,
            needs_trial and not decodes_independently(packet, codec),
            packet.is_discard,
            packet.is_corrupt or (is_compressed and not any(memoryview(packet))),
        )


def _order_by_timestamp(scan: PacketScan) -> NDArray[np.intp] | None:
    """Return the packet index of each frame, or None if the timestamps are unreliable."""
    pts, dts = scan.packets["pts"], scan.packets["dts"]
    order = np.argsort(pts, kind="stable")
    is_reliable = (
        scan.has_reliable_timestamps
        and not scan.packets["recovery_point"].any()
        and pts.min() != _NO_TIMESTAMP
        and (np.diff(pts[order]) > 0).all()
        and (np.diff(dts[dts != _NO_TIMESTAMP]) >= 0).all()
        and np.abs(order - np.arange(len(order))).max() <= _MAX_REORDER_DISTANCE
    )
    return order[~scan.packets["discarded"][order]] if is_reliable else None


def _index_by_decoding(path: Path, packets: NDArray[np.void], progress: Progress) -> None:
    """Fill the `frame` and `checksum` columns of `packets` from a sequential decode."""
    with translate_ffmpeg_errors(path), closing(_decode_sequentially(path)) as frames:
        for frame_index, frame in enumerate(frames):
            if frame_index % _FRAMES_PER_PROGRESS_REPORT == 0:
                progress(f"Decoding {path.name} to number its frames", frame_index / len(packets))
            if frame.pts is None or packets["frame"][frame.pts] != UNKNOWN:
                raise make_read_error(
                    path, "its frames cannot be matched to its packets; convert it to H.264"
                )
            packets["frame"][frame.pts] = frame_index
            packets["checksum"][frame.pts] = compute_frame_checksum(frame)


def _decode_sequentially(path: Path) -> Generator[av.VideoFrame]:
    """Decode from start to end. Each frame's `pts` is the index of its packet."""
    with open_container(path) as container:
        stream = select_video_stream(container, path)
        has_output = False
        for packet_index, packet in enumerate(iter_packets(container, stream)):
            packet.pts = packet_index
            try:
                frames = stream.codec_context.decode(packet)
            except av.InvalidDataError:
                if has_output:
                    raise
                continue  # a recording that starts in the middle of a GOP lacks reference frames
            has_output = has_output or bool(frames)
            yield from frames
        yield from stream.codec_context.decode(None)


def _select_truncation_test_frame(scan: PacketScan, index: FrameIndex) -> int:
    """Return the frame to decode to detect truncation.

    That is the last frame in file order. Where packet lengths have been checked already, the start
    of the last GOP is enough, and faster.
    """
    if scan.format_name in _SIZED_PACKET_FORMATS:
        return int(index.seek_point_frames[-1])
    frame_indices = index.packets["frame"]
    return int(frame_indices[frame_indices != UNKNOWN][-1])


def _compute_mean_fps(scan: PacketScan, index: FrameIndex) -> float:
    """Return the declared rate, or the timestamps' mean if it differs, as at a variable rate."""
    timestamps = np.sort(scan.packets["pts"][index.packets["frame"] != UNKNOWN])
    if len(timestamps) < 2 or timestamps[0] == _NO_TIMESTAMP or not np.diff(timestamps).all():
        return scan.declared_fps
    duration_seconds = int(timestamps[-1] - timestamps[0]) * scan.seconds_per_tick
    measured_fps = (len(timestamps) - 1) / duration_seconds
    is_close = math.isclose(measured_fps, scan.declared_fps, rel_tol=_FPS_TOLERANCE)
    return scan.declared_fps if is_close else measured_fps


def _is_decord_compatible(scan: PacketScan, index: FrameIndex, first_frame: av.VideoFrame) -> bool:
    """Return whether decord, which sorts by timestamp and trusts every key flag, is frame-exact.

    HEVC packets are never marked `random_access`, which excludes HEVC: decord fails on it
    intermittently.
    """
    packets, frame_indices = scan.packets, index.packets["frame"]
    key_packets = np.flatnonzero(packets["key"])
    return bool(
        scan.format_name in _SIZED_PACKET_FORMATS
        and scan.declares_duration
        and scan.stream_count == 1
        and not index.orientation.is_mirrored
        and first_frame.rotation % 90 == 0
        and not needs_color_management(first_frame)
        and (frame_indices != UNKNOWN).all()
        and (np.diff(packets["pts"][np.argsort(frame_indices)]) > 0).all()
        and packets["key"][0]
        and packets["random_access"][key_packets].all()
        # In a closed GOP, no packet stored after the I-frame is displayed before it.
        and (frame_indices[key_packets] == key_packets).all()
    )
