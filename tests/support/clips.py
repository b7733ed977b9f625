"""Reading labelled clips into memory and writing synthetic ones, for tests and benchmarks."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from annotator.models.types import Image, Mask
from annotator.storage.formats.label_images import read_label_image
from annotator.storage.formats.types import MaskClip
from annotator.storage.video import open_reader, probe


def read_frames(clip: MaskClip) -> list[Image]:
    """Decode all frames of `clip`."""
    with TemporaryDirectory() as index_directory:
        reader = open_reader(probe(clip.video_path, Path(index_directory), lambda *_: None))
        try:
            return list(reader.frames(range(clip.frame_count)))
        finally:
            reader.close()


def read_masks(clip: MaskClip) -> dict[int, list[Mask]]:
    """Return the mask on every frame of each object of the first frame, by object id."""
    label_images = [read_label_image(path) for path in clip.mask_files]
    object_ids = np.unique(label_images[0][label_images[0] > 0]).tolist()
    return {object_id: [image == object_id for image in label_images] for object_id in object_ids}


def read_first_masks(clip: MaskClip) -> dict[int, Mask]:
    """Return the masks of the first frame, by object id."""
    return {object_id: masks[0] for object_id, masks in read_masks(clip).items()}


def write_video(path: Path, frames: Iterable[Image]) -> Path:
    """Encode `frames` as H.264 with an I-frame every 250 frames, the longest common interval."""
    encoder_options = {"preset": "veryfast", "crf": "18", "x264-params": "keyint=250:scenecut=0"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, options=encoder_options)
        for index, frame in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def compute_mask_iou(predicted: Mask | None, ground_truth: Mask) -> float:
    """Return the IoU of two masks. A `predicted` of None scores 1 if `ground_truth` is empty."""
    if predicted is None:
        return float(not ground_truth.any())
    return np.count_nonzero(predicted & ground_truth) / np.count_nonzero(predicted | ground_truth)


def repeat_video(source_path: Path, output_path: Path, repeat_count: int) -> Path:
    """Concatenate copies of a video by remuxing, which is much faster than encoding a long one."""
    with av.open(source_path) as template, av.open(output_path, "w") as output:
        output_stream = output.add_stream_from_template(template.streams.video[0])
        for repeat_index in range(repeat_count):
            with av.open(source_path) as source:
                source_stream = source.streams.video[0]
                for packet in source.demux(source_stream):
                    if packet.dts is not None:
                        packet.pts += repeat_index * source_stream.duration
                        packet.dts += repeat_index * source_stream.duration
                        packet.stream = output_stream
                        output.mux(packet)
    return output_path
