"""Frame index validation."""

import re

import numpy as np
import pytest

from annotator.storage.errors import AnnotatorError
from annotator.storage.video import validate_frame_index


@pytest.mark.parametrize("frame_index", [0, 59, np.int64(7)])
def test_validate_frame_index_returns_builtin_int(frame_index):
    result = validate_frame_index(frame_index, 60)
    assert (result, type(result)) == (frame_index, int)


@pytest.mark.parametrize(
    ("frame_index", "text"), [(-1, "-1"), (np.int64(60), "60"), (2.0, "2.0"), ("3", "'3'")]
)
def test_validate_frame_index_names_value_and_valid_range(frame_index, text):
    message = f"There is no frame {text} in clip.mp4: its frames are 0 to 59"
    with pytest.raises(AnnotatorError, match=re.escape(message)):
        validate_frame_index(frame_index, 60, video_name="clip.mp4")
