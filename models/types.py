"""The types that all models share: arrays, networks, the tracker protocol and `Lazy`."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

QUALITIES = ("fast", "balanced", "best")

Image = NDArray[np.uint8]  # (height, width, 3), RGB
Mask = NDArray[np.bool_]  # (height, width)
Box = tuple[float, float, float, float]  # x0, y0, x1, y1; far edges exclusive
Progress = Callable[[str, float | None], None]  # a message, and the completed fraction if known

# The inputs or outputs of one sample, without a batch axis. They are NumPy arrays, except for
# outputs that stay on a GPU, which can only be passed to another network.
Arrays = tuple[Any, ...]

# Runs any number of samples, which may differ in shape, and returns their outputs in order.
Network = Callable[[Sequence[Arrays]], list[Arrays]]


class ModelError(Exception):
    """A model cannot be found, loaded or run. The message is one line, for the user."""


@dataclass(frozen=True, slots=True)
class ReferenceFrame:
    """A frame on which the object's shape is known, from which a tracker starts."""

    frame: int
    image: Image
    box: Box
    mask: Mask | None  # None on a box track
    is_keyframe: bool  # a person's shape, as opposed to an earlier estimate


@dataclass(frozen=True, slots=True)
class Estimate:
    """One object's location on one frame. `box` and `mask` are None where it is absent."""

    box: Box | None
    mask: Mask | None  # of the whole frame; column-major order is the fastest to store
    confidence: float  # from 0 to 1, and 0 where the object is absent
    shape_consistency: float = 1.0  # the factor in `confidence` for a box of unusual size or fill
    identity_uncertain: bool = False  # the object is absent, or this may well be another object


class Tracker[State](Protocol):
    """Holds only the networks. Each object has its own bounded `State`."""

    def start(self, references: Sequence[ReferenceFrame], first_frame: int, /) -> State:
        """Return the initial state of one object.

        Args:
            references: At least one keyframe. The search starts from the last reference, which is
                adjacent to `first_frame` unless the object has been absent since. On a box track,
                the first reference is the track's original keyframe.
            first_frame: The index of the frame that the first `step` receives.
        """

    def step(self, states: Sequence[State], image: Image) -> list[Estimate]:
        """Locate each object in the next frame, and update its state.

        States may be added or removed between steps.
        """


class Lazy[Value]:
    """A value that the first caller computes while other threads wait. A failure is not cached."""

    def __init__(self, factory: Callable[[], Value]) -> None:
        self._factory = factory
        self._lock = threading.Lock()
        self._values: list[Value] = []

    @property
    def is_ready(self) -> bool:
        """Whether the value has been computed."""
        return bool(self._values)

    def __call__(self) -> Value:
        """Return the value, computing it if necessary."""
        with self._lock:
            if not self._values:
                self._values.append(self._factory())
                del self._factory  # it may reference an image, or this object's owner
        return self._values[0]
