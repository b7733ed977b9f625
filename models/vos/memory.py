"""The memory bank of one object: the tokens of a few frames, and its object pointers."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..geometry import FloatArray, downsample_mask
from .config import TrackerConfig

# SAM 2.1 has time embeddings for six recent frames, newest first, and then one for keyframes.
FRAME_SLOT_COUNT = 7
KEYFRAME_SLOT = FRAME_SLOT_COUNT - 1
LONG_TERM_SLOT = FRAME_SLOT_COUNT - 2
MAX_POINTER_COUNT = 16
MAX_POINTER_AGE = 63  # older keyframes count as this old
TOKENS_PER_POINTER = 4

_PADDING_BIAS = -1e4  # removes a token from the attention
_BLOCK_SIDE = 2  # tokens are pruned in blocks of 2x2 cells
_OUTLINE_KERNEL = np.ones((3, 3), np.uint8)


class MemoryTokens(NamedTuple):
    """The N tokens that the memory attention reads."""

    values: FloatArray  # (N, 64)
    cell_indices: NDArray[np.int32]  # (N,), in the query grid; one past its end for a pointer
    time_indices: NDArray[np.int32]  # (N,), a frame slot, or FRAME_SLOT_COUNT plus a pointer's age
    bias: FloatArray  # (N,), added to the attention logits


@dataclass(frozen=True, slots=True)
class FrameMemory:
    """The N tokens that are kept of one frame."""

    values: FloatArray  # (N, 64)
    positions: FloatArray  # (N, 2), row and column as fractions of the window
    bias: FloatArray  # (N,), the logarithm of the number of cells that a token represents


class MemoryBank:
    """A bounded memory. Times are step indices: the run starts at 0, and keyframes precede it."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._keyframes: list[FrameMemory] = []
        self._keyframe_pointers: list[tuple[int, FloatArray]] = []
        self._recent_frames: deque[FrameMemory] = deque(maxlen=config.recent_memory_frames)
        self._recent_pointers: deque[FloatArray] = deque(maxlen=MAX_POINTER_COUNT - 1)
        self._reliable_frames: deque[FrameMemory] = deque(maxlen=config.recent_memory_frames)
        self._reliable_pointers: deque[FloatArray] = deque(maxlen=MAX_POINTER_COUNT - 1)
        # An older reliable frame outlasts an occlusion, which fills the recent frames.
        self._long_term_frame: FrameMemory | None = None
        self._pending_long_term: tuple[int, FrameMemory] | None = None  # until it is old enough

    def add_keyframe(self, frame_memory: FrameMemory) -> None:
        """Add tokens that are never evicted."""
        self._keyframes.append(frame_memory)

    def add_keyframe_pointer(self, pointer: FloatArray, step_index: int) -> None:
        """Add an object pointer of shape (256,) that is never evicted."""
        self._keyframe_pointers.append((step_index, pointer))

    def add_frame(
        self, frame_memory: FrameMemory, pointer: FloatArray, step_index: int, *, is_reliable: bool
    ) -> None:
        """Add a tracked frame and its object pointer, evicting the oldest."""
        self._recent_frames.appendleft(frame_memory)
        self._recent_pointers.appendleft(pointer)
        if not is_reliable:
            return
        self._reliable_frames.appendleft(frame_memory)
        self._reliable_pointers.appendleft(pointer)
        if self._pending_long_term is not None:
            pending_step_index, pending_frame = self._pending_long_term
            if step_index - pending_step_index < self._config.long_term_interval_frames:
                return
            self._long_term_frame = pending_frame
        self._pending_long_term = step_index, frame_memory

    def get_tokens(self, grid_size: int, step_index: int, *, reliable_only: bool) -> MemoryTokens:
        """Return the tokens for a query grid of `grid_size` by `grid_size` cells."""
        frames = self._reliable_frames if reliable_only else self._recent_frames
        pointers = self._reliable_pointers if reliable_only else self._recent_pointers
        slots = [*((KEYFRAME_SLOT, keyframe) for keyframe in self._keyframes), *enumerate(frames)]
        if self._long_term_frame is not None and self._config.use_long_term_memory:
            slots.append((LONG_TERM_SLOT, self._long_term_frame))
        aged_pointers = [
            (min(step_index - keyframe_step_index, MAX_POINTER_AGE), pointer)
            for keyframe_step_index, pointer in self._keyframe_pointers
        ]
        aged_pointers += enumerate(pointers, start=1)
        groups = [_make_frame_tokens(frame, grid_size, slot) for slot, frame in slots]
        groups.append(self._make_pointer_tokens(aged_pointers[:MAX_POINTER_COUNT], grid_size))
        groups.append(_make_padding_tokens(groups, grid_size))
        return MemoryTokens(*map(np.concatenate, zip(*groups, strict=True)))

    def _make_pointer_tokens(
        self, aged_pointers: list[tuple[int, FloatArray]], grid_size: int
    ) -> MemoryTokens:
        ages, pointers = zip(*aged_pointers, strict=True)
        values = np.concatenate([pointer.reshape(TOKENS_PER_POINTER, -1) for pointer in pointers])
        time_indices = (FRAME_SLOT_COUNT + np.array(ages, np.int32)).repeat(TOKENS_PER_POINTER)
        cell_indices = np.full_like(time_indices, grid_size * grid_size)
        bias = np.full(len(values), self._config.pointer_bias, np.float32)
        return MemoryTokens(values, cell_indices, time_indices, bias)


def prune_tokens(grid: FloatArray, mask: FloatArray, config: TrackerConfig) -> FrameMemory:
    """Keep every token near the mask's outline, and elsewhere one in four with fourfold weight.

    Args:
        grid: The memory encoder's output, of shape (G, G, 64).
        mask: A square of values from 0 to 1 that covers the same window, at any resolution.
        config: Gives the fraction of the grid that keeps all its tokens.
    """
    grid_size = len(grid)
    block_count = grid_size // _BLOCK_SIDE  # along one side
    coverage = downsample_mask(mask, grid_size)
    outline = cv2.morphologyEx(coverage, cv2.MORPH_GRADIENT, _OUTLINE_KERNEL)
    cell_scores = cv2.GaussianBlur(outline, (0, 0), config.outline_blur_sigma)
    cell_scores = cell_scores + config.interior_weight * coverage
    blocks = cell_scores.reshape(block_count, _BLOCK_SIDE, block_count, _BLOCK_SIDE)
    ranking = np.argsort(-blocks.sum(axis=(1, 3)), axis=None)
    dense_fraction = config.dense_block_fraction if config.prune_memory_tokens else 1
    is_dense_block = np.zeros((block_count, block_count), bool)
    is_dense_block.flat[ranking[: int(dense_fraction * len(ranking))]] = True
    is_dense = is_dense_block.repeat(_BLOCK_SIDE, axis=0).repeat(_BLOCK_SIDE, axis=1)
    is_kept = is_dense.copy()
    is_kept[::_BLOCK_SIDE, ::_BLOCK_SIDE] = True
    positions = (np.argwhere(is_kept) + 0.5) / grid_size  # cell centers
    bias = np.where(is_dense[is_kept], 0, np.log(_BLOCK_SIDE**2))
    return FrameMemory(grid[is_kept], positions.astype(np.float32), bias.astype(np.float32))


def _make_frame_tokens(frame_memory: FrameMemory, grid_size: int, slot: int) -> MemoryTokens:
    rows, columns = (frame_memory.positions * grid_size).astype(np.int32).T
    cell_indices, time_indices = rows * grid_size + columns, np.full_like(rows, slot)
    return MemoryTokens(frame_memory.values, cell_indices, time_indices, frame_memory.bias)


def _make_padding_tokens(groups: list[MemoryTokens], grid_size: int) -> MemoryTokens:
    """Pad to a multiple of the grid's block count, so that the token count seldom changes.

    A GPU batches memories of one length, and records a graph for each length.
    """
    multiple = grid_size * grid_size // _BLOCK_SIDE**2
    padding_count = -sum(len(group.values) for group in groups) % multiple
    values = np.zeros((padding_count, groups[0].values.shape[1]), np.float32)
    indices = np.zeros(padding_count, np.int32)
    return MemoryTokens(values, indices, indices, np.full(padding_count, _PADDING_BIAS, np.float32))
