"""Networks that segment by color, for testing the tracker's rules without weights.

The memory holds the colors under the object's mask. The candidate masks are the three largest
regions of those colors, and their predicted IoU falls with the color error.
"""

import cv2
import numpy as np

COLOR_TOLERANCE = 40  # in any channel
MIN_REGION_CELLS = 12  # a smaller object is not recognized
OBJECT_SCORE = 7.0

_GROUPING_KERNEL = np.ones((5, 5), np.uint8)  # regions this close belong to one candidate
_COVERAGE_CHANNEL = 3  # of a memory token, after its color


class FakeNetworks:
    """`networks` has the first six fields of `TrackerNetworks`."""

    def __init__(self):
        self.last_tokens = None  # the memory of the last query
        functions = (
            _encode_image,
            self._attend_memory,
            _decode_mask,
            _decode_box,
            _pool_features,
            _encode_memory,
        )
        self.networks = [_make_network(function) for function in functions]

    def _attend_memory(self, coarse, *tokens):
        self.last_tokens = tokens
        values = tokens[0]
        return (np.unique(values[values[:, _COVERAGE_CHANNEL] > 0.9, :3], axis=0),)


def _make_network(function):
    return lambda samples: [function(*sample) for sample in samples]


def _encode_image(bands):
    side = bands.shape[-2]
    pixels = bands.reshape(side, side, 3).astype(np.float32)
    return pixels[2::4, 2::4], pixels[4::8, 4::8], pixels[8::16, 8::16]


def _decode_mask(fine, middle, colors):
    logits, ious = np.full((4, *fine.shape[:2]), -8, np.float32), np.zeros(4, np.float32)
    errors = np.abs(fine[:, :, None] - colors).max(axis=3).min(axis=2, initial=255)
    matches = errors < COLOR_TOLERANCE
    _, labels = cv2.connectedComponents(cv2.dilate(matches.astype(np.uint8), _GROUPING_KERNEL))
    areas = np.bincount(labels[matches])
    for index, label in enumerate(np.argsort(-areas, kind="stable")[:3], start=1):
        if areas[label] >= MIN_REGION_CELLS:
            mask = matches & (labels == label)
            logits[index][mask] = 8
            ious[index] = 0.97 - 0.02 * index - np.median(errors[mask]) / 100
    object_score = np.float32([OBJECT_SCORE if ious.any() else -OBJECT_SCORE])
    return logits, ious, np.zeros((4, 256), np.float32), object_score


def _decode_box(fine, middle, coarse, corners):
    """Segment the color at the box's center."""
    column, row = (corners.mean(axis=0) * len(fine)).astype(int).clip(0, len(fine) - 1)
    return _decode_mask(fine, middle, fine[row, column][None])


def _pool_features(coarse, mask):
    color_sum = (coarse * mask[..., None]).sum(axis=(0, 1))
    return (color_sum / max(np.linalg.norm(color_sum), 1e-6),)


def _encode_memory(coarse, mask):
    grid = np.zeros((*coarse.shape[:2], 64), np.float32)
    grid[..., :3] = coarse
    grid[..., _COVERAGE_CHANNEL] = cv2.resize(mask, coarse.shape[:2], interpolation=cv2.INTER_AREA)
    return (grid,)
