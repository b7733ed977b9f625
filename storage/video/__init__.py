"""Frame-exact access to video files, directories of frames and single images.

`probe` validates and indexes a path once and returns a `VideoSource`. `open_reader` or a
`ReaderPool` then gives a `FrameReader` for it. Frame `i` is always the `i`-th frame of a sequential
decode, however it is reached.
"""

from ..limits import MAX_FRAMES, MAX_SIDE, MAX_UPLOAD_BYTES
from .factory import open_reader, open_web_reader, probe
from .images import encode_jpeg
from .integrity import compute_fingerprint, verify_source
from .pool import ReaderPool
from .source import (
    FrameReader,
    Image,
    Progress,
    VideoSource,
    validate_frame_index,
)

__all__ = [
    "MAX_FRAMES",
    "MAX_SIDE",
    "MAX_UPLOAD_BYTES",
    "FrameReader",
    "Image",
    "Progress",
    "ReaderPool",
    "VideoSource",
    "compute_fingerprint",
    "encode_jpeg",
    "open_reader",
    "open_web_reader",
    "probe",
    "validate_frame_index",
    "verify_source",
]
