"""The bounded state of one tracked object."""

from dataclasses import dataclass, field
from enum import Enum, auto
from weakref import WeakKeyDictionary

from ..geometry import FloatArray, MaskCrop
from .appearance import Appearance
from .box_offset import BoxOffset
from .confidence import ConfidenceEstimator
from .config import TrackerConfig
from .memory import MemoryBank
from .motion import MotionModel
from .tile_scheduler import TileScheduler


class TrackPhase(Enum):
    """What the tracker relies on to locate the object."""

    TRACKED = auto()  # it was visible on the previous frame
    CROSSING = auto()  # it overlaps or is behind a distractor: the trajectory outranks SAM's mask
    LOST = auto()  # it was absent on the previous frame


@dataclass(slots=True, eq=False, kw_only=True)
class Hypothesis:
    """A model of which object is meant: what a set of reference frames and their sequel show."""

    memory: MemoryBank
    motion: MotionModel
    confidence_estimator: ConfidenceEstimator
    keyframe_appearances: list[Appearance]
    reliable_appearance: Appearance  # on the last reliable frame
    box_offset: BoxOffset | None = None  # from a box keyframe until the object is lost
    mean_iou: float = 0.0  # running mean of the predicted IoU
    observation_count: int = 0

    @property
    def reliable_appearances(self) -> list[Appearance]:
        """The appearances that are known to show the object."""
        return [*self.keyframe_appearances, self.reliable_appearance]


@dataclass(frozen=True, slots=True)
class AlternativeHypothesis:
    """The hypothesis of the earlier keyframes alone, in case the last box shows an occluder."""

    hypothesis: Hypothesis
    keyframe_appearance_mismatch: bool  # the last box resembles none of the earlier keyframes


@dataclass(eq=False, kw_only=True)
class TrackState:
    """Everything that is known about one object between two steps."""

    config: TrackerConfig
    is_box_track: bool
    hypothesis: Hypothesis
    alternative: AlternativeHypothesis | None = None

    # The last observation, under whichever hypothesis.
    last_mask: MaskCrop
    last_appearance: Appearance
    last_iou: float  # predicted; 0 while the object is absent
    last_thumbnail: FloatArray  # of the previous frame
    trusted_area: int  # pixels in the last trusted mask
    mean_object_score: float

    step_index: int = 0
    lost_frame_count: int = 0
    crossing_frame_count: int = 0  # since it was first confused with a distractor
    has_cut_since_seen: bool = False
    tile_scheduler: TileScheduler | None = None  # while the object is lost
    # For each track that has shared a step with this one: whether their masks may not overlap.
    exclusive_tracks: WeakKeyDictionary[TrackState, bool] = field(default_factory=WeakKeyDictionary)

    @property
    def phase(self) -> TrackPhase:
        """The phase that the frame counters imply. A crossing takes precedence over a loss."""
        if 0 < self.crossing_frame_count <= self.config.max_crossing_frames:
            return TrackPhase.CROSSING
        return TrackPhase.LOST if self.lost_frame_count else TrackPhase.TRACKED

    @property
    def motion(self) -> MotionModel:
        """The current hypothesis's motion model."""
        return self.hypothesis.motion

    @property
    def known_appearances(self) -> list[Appearance]:
        """The reliable appearances, and the previous frame's if the object was visible there."""
        appearances = self.hypothesis.reliable_appearances
        return appearances if self.lost_frame_count else [*appearances, self.last_appearance]
