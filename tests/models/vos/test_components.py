"""The parts of the tracker that need no networks."""

from itertools import pairwise

import numpy as np
import pytest

from annotator.models.geometry import Window, box_iou, make_window_around
from annotator.models.vos.box_offset import BoxOffset
from annotator.models.vos.config import QUALITY_PRESETS
from annotator.models.vos.memory import MemoryBank, prune_tokens
from annotator.models.vos.shot_cuts import is_shot_cut, make_thumbnail
from annotator.models.vos.tile_scheduler import TileScheduler

CONFIG = QUALITY_PRESETS["balanced"]
IMAGE_BOUNDS = Window(0, 0, 400, 400)


def test_memory_size_is_bounded():
    grid, mask = np.ones((16, 16, 64), np.float32), np.ones((256, 256), np.float32)
    frame_memory, pointer = prune_tokens(grid, mask, CONFIG), np.ones(256, np.float32)
    memory = MemoryBank(CONFIG)
    memory.add_keyframe(frame_memory)
    memory.add_keyframe_pointer(pointer, -1)
    token_counts = []
    for step_index in range(2000):
        memory.add_frame(frame_memory, pointer, step_index, is_reliable=True)
        token_counts.append(len(memory.get_tokens(16, step_index + 1, reliable_only=False).values))
    assert len(set(token_counts[20:])) == 1


def test_pruned_token_weights_sum_to_cell_count():
    mask = np.zeros((448, 448), np.float32)
    mask[100:300, 150:250] = 1
    frame_memory = prune_tokens(np.zeros((28, 28, 64), np.float32), mask, CONFIG)
    assert len(frame_memory.values) <= 28 * 28 / 2
    assert np.exp(frame_memory.bias).sum() == pytest.approx(28 * 28)


def test_window_contains_box_and_stays_in_frame():
    window = make_window_around((600, 150, 640, 200), Window(0, 0, 640, 200), 1.0)
    assert window == Window(540, 100, 640, 200)


@pytest.mark.parametrize(
    ("window_side", "last_iou", "object_count", "expected_size"),
    [(300, 0.95, 1, 384), (300, 0.9, 3, 448), (100, 0, 1, 512), (300, 0, 4, 448), (100, 0, 4, 320)],
)
def test_input_size_depends_on_iou_and_object_count(
    window_side, last_iou, object_count, expected_size
):
    window = Window(0, 0, window_side, window_side)
    assert CONFIG.select_input_size(window, last_iou, object_count) == expected_size


def test_tiles_cover_frame_and_start_where_it_changed():
    image = np.zeros((1080, 1920, 3), np.uint8)
    scheduler = TileScheduler(Window(0, 0, 1920, 1080), 50, make_thumbnail(image), CONFIG)
    image[900:950, 1700:1750] = 255
    tiles = [scheduler.select_tiles(make_thumbnail(image), 1)[0] for _ in range(40)]
    assert tiles[0].intersect(Window(1700, 900, 1750, 950))
    is_covered = np.zeros((1080, 1920), bool)
    for tile in tiles:
        is_covered[tile.slices] = True
    assert is_covered.all()


def test_shot_cut_is_distinguished_from_motion(load_clip):
    dog = make_thumbnail(load_clip("dog").frames[-1])
    horse = [make_thumbnail(image) for image in load_clip("horsejump-high").frames]
    assert is_shot_cut(dog, horse[0], CONFIG)
    assert not any(is_shot_cut(*pair, CONFIG) for pair in pairwise(horse))


def test_shot_cut_between_similar_layouts_is_distinguished_from_lighting_change(load_clip):
    camel, trees = (make_thumbnail(load_clip(name).frames[3]) for name in ("camel", "bmx-trees"))
    assert is_shot_cut(camel, trees, CONFIG)
    assert not is_shot_cut(camel, camel / 3, CONFIG)


def test_box_offset_applies_to_next_frames_and_decays():
    mask_box, drawn_box = (100, 100, 140, 180), (92, 100, 140, 200)
    offset = BoxOffset(drawn_box, mask_box, CONFIG)
    boxes = [offset.adjust_box(mask_box, IMAGE_BOUNDS) for _ in range(300)]
    ious = [round(box_iou(box, drawn_box), 6) for box in boxes]
    assert box_iou(mask_box, drawn_box) < 0.7 < 0.85 < ious[0]
    assert ious == sorted(ious, reverse=True)
    assert boxes[-1] == mask_box


def test_box_offset_stays_in_frame():
    offset = BoxOffset((0, 0, 40, 40), (0, 0, 40, 40), CONFIG)
    assert offset.adjust_box((0, 0, 20, 20), IMAGE_BOUNDS)[:2] == (0, 0)


def test_box_offset_ignores_steady_growth():
    drawn_box = (100, 100, 140, 180)
    offset = BoxOffset(drawn_box, drawn_box, CONFIG)
    growing_boxes = [(100, 100, 140, 100 + 80 * 1.1**index) for index in range(1, 6)]
    adjusted_boxes = [offset.adjust_box(box, IMAGE_BOUNDS) for box in growing_boxes]
    assert np.allclose(adjusted_boxes[1:], growing_boxes[1:], atol=0.01)
