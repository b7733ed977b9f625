"""Reading one object's mask from an image file."""

import numpy as np
import pytest
from PIL import Image

from annotator.storage.errors import AnnotatorError
from annotator.storage.masks import read_mask

MASK = np.random.default_rng(0).random((6, 9)) < 0.4


def make_colour_image(foreground, background):
    return Image.fromarray(np.where(MASK[..., None], foreground, background).astype(np.uint8))


def make_palette_image(**info):
    image = Image.fromarray(MASK.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    image.info.update(info)
    return image


MASK_IMAGES = {
    "one bit": Image.fromarray(MASK),
    "0 and 1": Image.fromarray(MASK.astype(np.uint8)),
    "0 and 255": Image.fromarray(MASK.astype(np.uint8) * 255),
    "16 bits": Image.fromarray(MASK.astype(np.uint16) * 256),
    "palette": make_palette_image(),
    "transparent palette": make_palette_image(transparency=0),
    "blue": make_colour_image((0, 0, 200), (0, 0, 0)),
    "opaque": make_colour_image((255, 255, 255, 255), (0, 0, 0, 255)),
    "black on transparent": make_colour_image((0, 0, 0, 120), (255, 255, 255, 0)),
}


@pytest.mark.parametrize("name", MASK_IMAGES)
def test_read_mask_is_independent_of_pixel_format(tmp_path, name):
    MASK_IMAGES[name].save(tmp_path / "mask.PNG")
    assert (read_mask(tmp_path / "mask.PNG") == MASK).all()


def test_read_mask_rejects_multi_object_lossy_and_missing_files(tmp_path):
    Image.fromarray(np.uint8([[0, 1, 2]])).save(tmp_path / "two.png")
    MASK_IMAGES["0 and 255"].save(tmp_path / "mask.jpg")
    messages = {"two.png": "several values", "mask.jpg": "not a PNG", "none.png": "No such file"}
    for name, message in messages.items():
        with pytest.raises(AnnotatorError, match=message):
            read_mask(tmp_path / name)
