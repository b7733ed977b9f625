"""Composition of scenes with known masks, and tracking through them.

A scene is a list of (image, masks), with one mask for each object.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from annotator.models.geometry import compute_mask_box, get_image_bounds
from annotator.models.types import ReferenceFrame
from tests.support.clips import compute_mask_iou

OFF_SCREEN_X = -500


@dataclass(frozen=True)
class LabeledClip:
    frames: list
    masks: list

    @property
    def scene(self):
        return [(image, [mask]) for image, mask in zip(self.frames, self.masks, strict=True)]

    def cut_out_object(self, frame_index, height):
        """Return the object as an RGBA sprite of the given height."""
        mask = self.masks[frame_index]
        x, y, box_width, box_height = cv2.boundingRect(mask.astype(np.uint8))
        rgba = np.dstack([self.frames[frame_index], mask * np.uint8(255)])
        size = (round(box_width * height / box_height), round(height))
        crop = rgba[y : y + box_height, x : x + box_width]
        return cv2.resize(crop, size, interpolation=cv2.INTER_AREA)


def compose_frame(background, *layers):
    """Paste each (sprite, center) over the previous ones; return the image and visible masks."""
    image, masks = background.copy(), []
    for sprite, (x, y) in layers:
        shift = np.float32([[1, 0, x - sprite.shape[1] // 2], [0, 1, y - sprite.shape[0] // 2]])
        layer = cv2.warpAffine(sprite, shift, image.shape[1::-1])
        mask = layer[..., 3] > 127
        image[mask] = layer[mask, :3]
        masks = [*(lower_mask & ~mask for lower_mask in masks), mask]
    return image, masks


def compute_box(mask):
    return compute_mask_box(mask, get_image_bounds(mask))


def make_reference(frame_index, image, mask, *, is_keyframe=True):
    return ReferenceFrame(frame_index, image, compute_box(mask), mask, is_keyframe=is_keyframe)


def make_box_keyframe(frame_index, image, box):
    return ReferenceFrame(frame_index, image, box, None, is_keyframe=True)


def track_scene(tracker, scene, object_count=None):
    """Track from the scene's first frame, and return each object's estimates on the others."""
    first_image, masks = scene[0]
    states = [
        tracker.start([make_reference(0, first_image, mask)], 1) for mask in masks[:object_count]
    ]
    steps = [tracker.step(states, image) for image, _ in scene[1:]]
    return list(zip(*steps, strict=True))


def track_object(tracker, references, images):
    """Track one object through the images that follow the last reference."""
    state = tracker.start(references, references[-1].frame + 1)
    return [tracker.step([state], image)[0] for image in images]


def compute_ious(estimates, scene, object_index=0):
    """Return an object's IoU on each frame of the scene, with 1 for the first."""
    pairs = zip(estimates, scene[1:], strict=True)
    ious = [compute_mask_iou(estimate.mask, masks[object_index]) for estimate, (_, masks) in pairs]
    return np.array([1, *ious])
