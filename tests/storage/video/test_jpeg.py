"""JPEG encoding."""

import io

import numpy as np
import PIL.Image
import pytest

from annotator.storage.video import encode_jpeg
from tests.support.edge_case_videos import draw_test_pattern, read_test_pattern


@pytest.mark.parametrize(
    ("max_side", "expected_size"), [(None, (320, 240)), (1000, (320, 240)), (160, (160, 120))]
)
def test_encode_jpeg_preserves_colours_and_never_upscales(max_side, expected_size):
    image = PIL.Image.open(io.BytesIO(encode_jpeg(draw_test_pattern(5), 90, max_side)))
    pattern = read_test_pattern(np.asarray(image))
    assert (image.format, image.size, pattern.index) == ("JPEG", expected_size, 5)
    assert pattern.colour_error < 4


def test_encode_jpeg_is_smaller_at_lower_quality():
    assert len(encode_jpeg(draw_test_pattern(5), 30)) < len(encode_jpeg(draw_test_pattern(5), 95))
