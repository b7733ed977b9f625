"""RLE and polygon conversions, compared with pycocotools and OpenCV on random masks."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from annotator.storage import masks
from annotator.storage.formats.common.polygons import (
    parse_polygon,
    rasterize_interior,
    rasterize_with_boundary,
    trace_edge_polygons,
    trace_pixel_polygon,
)
from annotator.storage.masks import Rle


def iter_random_masks(count=300):
    rng = np.random.default_rng(7)
    yield np.ones((3, 4), bool)
    for _ in range(count):
        height, width = rng.integers(1, 24, 2)
        mask = rng.random((height, width)) < rng.choice([0.05, 0.3, 0.6, 0.8, 0.95])
        mask = mask.repeat(rng.integers(1, 4), 0).repeat(rng.integers(1, 4), 1)
        if mask.any():
            yield np.pad(mask, rng.integers(0, 3, (2, 2)))


def test_rle_conversions_match_pycocotools():
    for mask in iter_random_masks():
        rle, size = Rle.encode(mask), mask.shape[::-1]
        patch = masks.rle_to_patch(rle)
        assert np.array_equal(patch.pixels, mask[patch.slices])
        assert patch.pixels.sum() == mask.sum()
        assert masks.patch_to_rle(patch, size) == rle
        assert masks.counts_to_rle(masks.decompress_counts(rle.counts), size) == rle
        assert dict(masks.label_image_to_rles(mask * np.uint8(9))) == {9: rle}


def test_zero_length_runs_are_merged():
    rle = masks.counts_to_rle(np.array([1, 0, 4, 1, 0, 1, 5]), (4, 3))
    assert rle == masks.counts_to_rle(np.array([5, 2, 5]), (4, 3))
    assert masks.string_to_rle("<", (4, 3)) is None


@pytest.mark.parametrize("counts", ["", "52", "52é", "5o", "oooooooo0", "5O8"])
def test_string_to_rle_rejects_invalid_counts(counts):
    with pytest.raises(ValueError, match="mask's"):
        masks.string_to_rle(counts, (4, 3))


@pytest.mark.parametrize("joined", [False, True])
def test_edge_polygons_round_trip_through_pycocotools(joined):
    for mask in iter_random_masks():
        polygons = trace_edge_polygons(Rle.encode(mask), joined=joined)
        component_count = cv2.connectedComponents(mask.astype(np.uint8))[0] - 1
        assert len(polygons) == (1 if joined else component_count)
        parts = coco_mask.frPyObjects(
            [polygon.ravel().tolist() for polygon in polygons], *mask.shape
        )
        assert np.array_equal(coco_mask.decode(coco_mask.merge(parts)), mask)
        assert rasterize_interior(polygons, mask.shape[::-1]) == Rle.encode(mask)


def test_pixel_polygon_round_trips_and_opencv_adds_only_bridges():
    for mask in iter_random_masks():
        polygon = trace_pixel_polygon(Rle.encode(mask))
        assert len(polygon) >= 3
        assert rasterize_with_boundary(polygon + 0.25, mask.shape[::-1]) == Rle.encode(mask)
        filled = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [polygon], 1)
        assert filled[mask].all()
        if cv2.connectedComponents(mask.astype(np.uint8))[0] == 2:
            assert np.array_equal(filled, mask)


def test_thin_spike_is_not_treated_as_bridge():
    mask = np.zeros((9, 20), np.uint8)
    mask[2:7, 1:6] = mask[4, 6:18] = 1
    (contour,), _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    assert np.array_equal(
        rasterize_with_boundary(contour[:, 0].astype(float), (20, 9)).decode(), mask
    )


@pytest.mark.parametrize(
    "coordinates", [[0, 0, 1e9, 0, 5, 5], [0, 0, 99, 99] * 20_000, [0, 0, 1], [0, "a"], [0, None]]
)
def test_rasterize_rejects_invalid_or_oversized_polygon(coordinates):
    with pytest.raises(ValueError, match=r"polygon|outline"):
        rasterize_interior([parse_polygon(coordinates)], (100, 100))
