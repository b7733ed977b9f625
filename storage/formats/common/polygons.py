"""Lossless conversion between masks and polygons.

Tools rasterise a polygon in one of two ways. pycocotools and CVAT take the pixels whose centres are
inside it, so their polygons follow pixel edges. YOLO's loaders also draw the boundary, so their
polygons pass through the outermost pixels.

A polygon is a single ring, so each hole, and optionally each connected component, is attached to it
by a bridge: a zero-width edge that is traversed once in each direction.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ...limits import MAX_OUTLINE_LENGTH, check_limit
from ...masks import MaskPatch, Rle, Size, patch_to_rle, rle_to_patch

Polygon = NDArray[np.float64]  # shape (n, 2): x, y in pixels
Points = NDArray[np.int32]  # shape (n, 2): x, y in pixels
# By contour index: (index of its point, index of the other contour, index of that one's point).
Bridges = defaultdict[int, list[tuple[int, int, int]]]

_MAX_COORDINATE_FACTOR = 4  # times the frame's longer side
_MIN_VERTICES = 3
_PARTS_PER_MERGE = 16
_ROUNDING_TOLERANCE = 0.02  # pixels; an integer coordinate may have been saved as slightly less
_MAX_COMPARED_POINTS = 64  # of each contour, when searching for the shortest bridge


def parse_polygon(coordinates: Sequence[Any]) -> Polygon:
    """Parse a flat list `[x0, y0, x1, y1, ...]`, or raise ValueError."""
    try:
        polygon = np.array(coordinates, np.float64)
    except ValueError, TypeError:
        raise ValueError("a polygon has a coordinate that is not a number") from None
    if polygon.ndim != 1 or len(polygon) % 2 or not np.isfinite(polygon).all():
        raise ValueError("a polygon is not a list of finite x, y pairs")
    return polygon.reshape(-1, 2)


def rasterize_interior(polygons: Sequence[Polygon], size: Size) -> Rle | None:
    """Return the pixels whose centres are inside any of `polygons`, or None if there are none."""
    polygons = [polygon for polygon in polygons if len(polygon) >= _MIN_VERTICES]
    if not polygons:
        return None
    _validate_polygons(polygons, size)
    width, height = size
    coordinate_lists: Any = [polygon.ravel().tolist() for polygon in polygons]
    parts: Any = coco_mask.frPyObjects(coordinate_lists, height, width)
    # One `merge` takes quadratic time in the number of its parts, so they are merged as a tree.
    while len(parts) > 1:
        groups = batched(parts, _PARTS_PER_MERGE, strict=False)
        parts = [coco_mask.merge(list(group)) for group in groups]
    rle = Rle(height, width, parts[0]["counts"].decode("ascii"))
    return rle if rle.area else None


def rasterize_with_boundary(polygon: Polygon, size: Size) -> Rle | None:
    """Return the pixels inside `polygon` or on its boundary, excluding those under a bridge."""
    _validate_polygons([polygon], size)
    points = (polygon + _ROUNDING_TOLERANCE).clip(0, np.array(size) - 1).astype(np.int32)
    left, top, width, height = cv2.boundingRect(points)
    pixels = np.zeros((height, width), np.uint8)
    cv2.fillPoly(pixels, _split_at_bridges(points), (1,), offset=(-left, -top))
    return patch_to_rle(MaskPatch(left, top, pixels), size)


def trace_edge_polygons(rle: Rle, *, joined: bool) -> list[Points]:
    """Return polygons along pixel edges: one for each connected component, or one if `joined`."""
    patch = rle_to_patch(rle)
    # At twice the resolution, each boundary pixel touches one corner of the original grid.
    doubled = cv2.resize(patch.pixels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    origin = np.array([patch.left, patch.top], np.int32)
    polygons = []
    for points in _trace_contours(doubled.astype(np.uint8, copy=False), joined=joined):
        vertices = (points + 1) >> 1
        vertices = vertices[_compare_points(vertices, _get_previous_points(vertices))]
        polygons.append(vertices[_find_corners(vertices)] + origin)
    return polygons


def trace_pixel_polygon(rle: Rle) -> Points:
    """Return one polygon of at least three vertices through the mask's outermost pixels."""
    patch = rle_to_patch(rle)
    (points,) = _trace_contours(patch.pixels, joined=True)
    # A line one pixel wide keeps all its points, which distinguishes it from a bridge.
    offsets = points[:, 1] * patch.pixels.shape[1] + points[:, 0]
    points = points[_find_corners(points) | (np.bincount(offsets)[offsets] > 1)]
    padding = points[-1:].repeat(max(0, _MIN_VERTICES - len(points)), axis=0)
    vertices: Points = np.concatenate((points, padding))
    vertices += (patch.left, patch.top)
    return vertices


def check_outline_length(paths: Sequence[Polygon]) -> None:
    """Raise LimitError if `paths` are too long to rasterize, in total Manhattan distance."""
    length = sum(np.abs(path[1:] - path[:-1]).sum() for path in paths)
    check_limit(int(length), MAX_OUTLINE_LENGTH, "An outline", "pixels of length")


def _validate_polygons(polygons: Sequence[Polygon], size: Size) -> None:
    if any(np.abs(polygon).max() > _MAX_COORDINATE_FACTOR * max(size) for polygon in polygons):
        raise ValueError(f"a polygon lies far outside the {size[0]}x{size[1]} frame")
    check_outline_length(polygons)


def _split_at_bridges(points: Points) -> list[Points]:
    """Split a ring at each edge that is longer than one pixel and is traversed both ways."""
    point_keys = points.view(np.int64).ravel().tolist()
    if len(set(point_keys)) == len(point_keys):
        return [points]
    edges = list(pairwise(point_keys))
    edge_set = set(edges)
    is_long = (np.abs(points[1:] - points[:-1]).max(axis=1) > 1).tolist()
    closed_rings: list[list[int]] = []
    # Each open ring is the bridge that led into it and its point indices so far.
    open_rings: list[tuple[tuple[int, int] | None, list[int]]] = [(None, [0])]
    for index, (start, end) in enumerate(edges, 1):
        if open_rings[-1][0] == (end, start):
            ring = open_rings.pop()[1]
            if len(ring) > 1:
                closed_rings.append(ring)
            else:  # the edge returns directly from a tip, so it is a thin part of the object
                open_rings[-1][1].extend(ring)
        elif is_long[index - 1] and (end, start) in edge_set:
            open_rings.append(((start, end), []))
        open_rings[-1][1].append(index)
    if len(open_rings) == 1:
        return [points[ring] for ring in (*closed_rings, open_rings[0][1])]
    return [points]


def _trace_contours(pixels: NDArray[np.uint8], *, joined: bool) -> list[Points]:
    """Return each component's contour with its holes bridged in, or one ring if `joined`."""
    raw_contours, hierarchy = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    contours: list[Points] = [
        contour.reshape(-1, 2).astype(np.int32, copy=False) for contour in raw_contours
    ]
    if len(contours) == 1:
        return contours
    raster_order = sorted(range(len(contours)), key=lambda index: contours[index][0, ::-1].tolist())
    components = [index for index in raster_order if hierarchy[0, index, 3] < 0]  # no parent
    bridges: Bridges = defaultdict(list)
    if len(components) < len(contours):
        _bridge_holes(pixels, contours, components, bridges)
    if joined:
        for previous, current in pairwise(components):
            start, end = _find_nearest_points(contours[previous], contours[current])
            bridges[previous].append((start, current, end))
    roots = components[:1] if joined else components
    return [np.concatenate(list(_walk_contours(contours, bridges, root))) for root in roots]


def _bridge_holes(
    pixels: NDArray[np.uint8],
    contours: Sequence[Points],
    components: Sequence[int],
    bridges: Bridges,
) -> None:
    """Bridge each hole leftward from its leftmost point, which stays inside the object."""
    hole_indices = set(range(len(contours))) - set(components)
    holes = sorted(hole_indices, key=lambda index: contours[index][:, 0].min())
    offsets = np.cumsum([0, *map(len, contours)])
    # Each contour pixel holds 1 plus its index among all points. If several contours share a pixel,
    # the leftmost contour gets it.
    point_ids = np.zeros(pixels.shape, np.int32)
    for index in reversed([*components, *holes]):
        xs, ys = contours[index][:, 0], contours[index][:, 1]
        point_ids[ys, xs] = np.arange(*offsets[index : index + 2]) + 1
    for hole in holes:
        end = int(contours[hole][:, 0].argmin())
        x, y = contours[hole][end]
        while not point_ids[y, x] or offsets[hole] < point_ids[y, x] <= offsets[hole + 1]:
            x -= 1
        neighbour = int(np.searchsorted(offsets, point_ids[y, x])) - 1
        bridges[neighbour].append((int(point_ids[y, x] - offsets[neighbour]) - 1, hole, end))


def _find_nearest_points(a: Points, b: Points) -> tuple[int, int]:
    """Return the indices of the closest pair among subsampled points of `a` and `b`."""
    stride_a, stride_b = (len(points) // _MAX_COMPARED_POINTS + 1 for points in (a, b))
    distances = np.abs(a[::stride_a, None] - b[None, ::stride_b]).sum(axis=2)
    row, column = divmod(int(distances.argmin()), distances.shape[1])
    return row * stride_a, column * stride_b


def _walk_contours(contours: Sequence[Points], bridges: Bridges, root: int) -> Iterator[Points]:
    """Yield the pieces of one ring, crossing each bridge out and back, depth first.

    The stack is explicit because a chain of bridges can exceed the recursion limit.
    """
    stack: list[Points | tuple[int, int]] = [(root, 0)]  # points, or (contour, entry point)
    while stack:
        item = stack.pop()
        if not isinstance(item, tuple):
            yield item
            continue
        index, entry = item
        points = np.concatenate((contours[index][entry:], contours[index][: entry + 1]))
        exits = [
            ((start - entry) % len(contours[index]), *destination)
            for start, *destination in bridges[index]
        ]
        stop = len(points)
        for start, neighbour, neighbour_entry in sorted(exits, reverse=True):
            stack += [points[start:stop], (neighbour, neighbour_entry)]
            stop = start + 1
        yield points[:stop]


def _get_previous_points(points: Points) -> Points:
    return np.concatenate((points[-1:], points[:-1]))


def _compare_points(a: Points, b: Points) -> NDArray[np.bool_]:
    """Return, for each row, whether `a` and `b` differ."""
    differs: NDArray[np.bool_] = (a[:, 0] != b[:, 0]) | (a[:, 1] != b[:, 1])
    return differs


def _find_corners(points: Points) -> NDArray[np.bool_]:
    """Flag the points at which the direction changes, or all points if there is none."""
    directions = points - _get_previous_points(points)
    is_corner = _compare_points(directions, np.concatenate((directions[1:], directions[:1])))
    return is_corner if is_corner.any() else ~is_corner
