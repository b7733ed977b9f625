"""Writes images and videos whose samples are not plain 8-bit RGB."""

import av
import numpy as np
import tifffile

THERMAL_LEVELS = (29_000, 29_100, 29_300, 29_510)  # in hundredths of a kelvin
THERMAL_GREYS = [0, 50, 150, 255]  # in the window from the first level to the last


def draw_stripes(levels, dtype, width=64, height=32):
    """Return an image of one vertical stripe for each level, which is a number or a tuple."""
    row = np.repeat(np.array(levels, dtype), width // len(levels), axis=0)
    return np.repeat(row[np.newaxis], height, axis=0)


def read_stripes(image, stripe_count=4):
    """Return the RGB value at the centre of each stripe, with shape (stripe_count, 3)."""
    height, width = image.shape[:2]
    columns = (2 * np.arange(stripe_count) + 1) * width // (2 * stripe_count)
    return image[height // 2, columns].astype(int)


def read_greys(image):
    """Return the red value of each of four stripes."""
    return read_stripes(image)[:, 0].tolist()


def write_thermal_clip(directory, frame_count=3):
    """Write 16-bit TIFF frames that have one stripe for each of `THERMAL_LEVELS`."""
    directory.mkdir()
    for index in range(frame_count):
        tifffile.imwrite(directory / f"{index}.tif", draw_stripes(THERMAL_LEVELS, np.uint16))
    return directory


def encode_frames(path, frames, codec="ffv1", options=None):
    """Encode `av.VideoFrame` objects in their own pixel format and with their colour tags."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, options or {})
        encoder = stream.codec_context
        encoder.pix_fmt = frames[0].format.name
        for name in ("width", "height", "colorspace", "color_trc", "color_primaries"):
            setattr(encoder, name, getattr(frames[0], name))
        for index, frame in enumerate(frames):
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_thermal_video(path, frame_count=3):
    """Write 16-bit grey FFV1 in one GOP, with one stripe for each of `THERMAL_LEVELS`."""
    samples = draw_stripes(THERMAL_LEVELS, np.uint16)
    frames = [av.VideoFrame.from_ndarray(samples, "gray16le") for _ in range(frame_count)]
    return encode_frames(path, frames, options={"g": str(frame_count)})


def make_yuv_frame(signal, red_weight, blue_weight, bit_depth):
    """Convert R'G'B' from 0 to 1 to an untagged limited-range 4:4:4 frame, as ITU-T H.273 does."""
    red, green, blue = np.moveaxis(signal, -1, 0)
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    blue_chroma = 128 + 112 * (blue - luma) / (1 - blue_weight)
    red_chroma = 128 + 112 * (red - luma) / (1 - red_weight)
    pixel_format, dtype = ("yuv444p", "u1") if bit_depth == 8 else (f"yuv444p{bit_depth}le", "<u2")
    frame = av.VideoFrame(luma.shape[1], luma.shape[0], pixel_format)
    for plane, values in zip(frame.planes, (16 + 219 * luma, blue_chroma, red_chroma), strict=True):
        rows = np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)
        rows[:, : plane.width] = np.rint(values * 2 ** (bit_depth - 8))
    return frame


def write_untagged_video(path, colors, width, height, luma_weights):
    """Write stripes of 8-bit `colors` as H.264 whose matrix, given by (Kr, Kb), is not tagged."""
    signal = draw_stripes(colors, float, width, height) / 255
    frame = make_yuv_frame(signal, *luma_weights, 8).reformat(format="yuv420p")
    return encode_frames(path, [frame], "libx264", {"preset": "ultrafast"})
