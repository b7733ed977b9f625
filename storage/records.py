"""Immutable records shared by the database, the dataset formats and the application."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, Self

from .masks import Box, Mask, Rle, box_iou
from .video.source import FrameReader, Image, VideoSource

UNNAMED_CATEGORY = "object"  # The category of a track that was created without one.

# The colors that categories get in turn, until one is chosen.
DEFAULT_COLOURS = (
    *("#22d3ee", "#fb923c", "#e879f9", "#facc15", "#60a5fa"),
    *("#fb7185", "#34d399", "#a78bfa", "#a3e635", "#f9a8d4"),
)

AttributeType = Literal["text", "number", "checkbox", "choice"]
AttributeValue = str | int | float | bool
Attributes = Mapping[str, AttributeValue]


class Visibility(StrEnum):
    """How much of an object is visible on a frame."""

    VISIBLE = "visible"
    PARTLY_OCCLUDED = "partly_occluded"
    FULLY_OCCLUDED = "fully_occluded"
    OUT_OF_VIEW = "out_of_view"

    @property
    def is_absent(self) -> bool:
        """Whether no part of the object is visible."""
        return self in (Visibility.FULLY_OCCLUDED, Visibility.OUT_OF_VIEW)


class Origin(StrEnum):
    """What created a shape."""

    PERSON = "person"
    MODEL = "model"
    INTERPOLATED = "interpolated"
    IMPORTED = "imported"


KEYFRAME_ORIGINS = (Origin.PERSON, Origin.IMPORTED)


class ShapeState(StrEnum):
    """What is known about an object on a frame. A frame without a shape is unknown too."""

    VISIBLE = "visible"
    ABSENT = "absent"
    UNKNOWN = "unknown"


class Boundary(StrEnum):
    """The edit that made a shape delimit the identity of its track."""

    SPLIT = "split"
    SWAP = "swap"


@dataclass(frozen=True, slots=True)
class Video:
    """A video of a project. Frame indices start at 0.

    Attributes:
        id: Unique in the project.
        name: Unique in the project.
        source: The path and the probed properties of the file.
        get_reader: Returns the shared frame reader of a source.
    """

    id: int
    name: str
    source: VideoSource
    get_reader: Callable[[VideoSource], FrameReader] = field(compare=False, repr=False)

    @property
    def frame_count(self) -> int:
        """The number of frames."""
        return self.source.frame_count

    @property
    def width(self) -> int:
        """The frame width in pixels, after rotation."""
        return self.source.width

    @property
    def height(self) -> int:
        """The frame height in pixels, after rotation."""
        return self.source.height

    @property
    def intensity_window(self) -> tuple[float, float] | None:
        """The sample values displayed as black and as white. None unless the bit depth is high."""
        return self.source.rendering.window

    def frame(self, index: int) -> Image:
        """Decode one frame.

        Args:
            index: The frame index, from 0 to `frame_count - 1`.

        Returns:
            An RGB `uint8` array of shape (height, width, 3).

        Raises:
            AnnotatorError: `index` is out of range, or the file is missing or has changed.
        """
        return self.get_reader(self.source).frame(index)

    def frames(self, indices: range) -> Iterator[Image]:
        """Decode a range of frames in bounded memory.

        Args:
            indices: The frame indices, ascending or descending.

        Returns:
            An iterator of RGB `uint8` arrays of shape (height, width, 3).

        Raises:
            AnnotatorError: An index is out of range, or the file is missing or has changed.
        """
        return self.get_reader(self.source).frames(indices)


@dataclass(frozen=True, slots=True)
class AttributeSpec:
    """The declaration of an attribute that the objects of a category can have.

    Attributes:
        name: Unique in the category.
        type: The type of the attribute's values.
        choices: The allowed values, if `type` is "choice".
        per_frame: Whether each shape has a value, rather than the track.
        default: The value that CVAT gives to new shapes. It is not applied here.
        bounds: The minimum, maximum and step of a number in CVAT. They are not enforced here.
        is_radio: Whether CVAT shows the choices as radio buttons.
    """

    name: str
    type: AttributeType = "text"
    choices: tuple[str, ...] = ()
    per_frame: bool = False
    default: AttributeValue | None = None
    bounds: tuple[float, float, float] | None = None
    is_radio: bool = False

    def accepts_value(self, value: object) -> bool:
        """Return whether `value` has the attribute's type and, for a choice, is one of them."""
        match self.type:
            case "choice":
                return value in self.choices
            case "number":  # a bool is not a number
                return type(value) is int or (type(value) is float and math.isfinite(value))
            case "checkbox":
                return type(value) is bool
            case "text":
                return type(value) is str


class IdScheme(StrEnum):
    """A kind of dataset that refers to categories by number. The values are a stored format."""

    COCO = "coco"
    YOUTUBE_VIS = "youtube-vis"
    YOLO = "yolo"
    MOT = "mot"


@dataclass(frozen=True, slots=True)
class Category:
    """An object class.

    Attributes:
        id: Internal to the project. Exports do not use it.
        name: Unique in the project, ignoring case.
        colour: The display color, written `#rrggbb`.
        attributes: The declared attributes.
        supercategory: COCO's name for a group of categories, or "".
        dataset_ids: Its id in "coco", "youtube-vis", "yolo" and "mot" exports, for each of those
            whose ids the project has imported.
    """

    id: int
    name: str
    colour: str = DEFAULT_COLOURS[0]
    attributes: tuple[AttributeSpec, ...] = ()
    supercategory: str = ""
    dataset_ids: Mapping[IdScheme, int] = field(default_factory=dict, hash=False)

    @property
    def has_default_colour(self) -> bool:
        """Whether `colour` is one of those that new categories get in turn."""
        return self.colour in DEFAULT_COLOURS

    def find_attribute(self, name: str) -> AttributeSpec | None:
        """Return the declaration of the attribute `name`, ignoring case."""
        folded_name = name.casefold()
        return next((spec for spec in self.attributes if spec.name.casefold() == folded_name), None)


@dataclass(frozen=True, slots=True)
class Track:
    """One object in one video.

    Attributes:
        id: Unique in the project.
        video_id: The id of the track's video.
        category: The category name.
        has_masks: False if the track's shapes have only boxes.
        project_uid: Identifies the project, so that other projects can reject this record.
        description: Free text.
        attributes: The track-level attribute values, by name.
        locked: Whether edits of the track are rejected.
    """

    id: int
    video_id: int
    category: str
    has_masks: bool
    project_uid: str = field(default="", repr=False)
    description: str = ""
    attributes: Attributes = field(default_factory=dict, hash=False)
    locked: bool = False


@dataclass(frozen=True, slots=True)
class Shape:
    """The annotation of one track on one frame.

    Attributes:
        track_id: The id of the shape's track.
        frame: The frame index.
        box: (x0, y0, x1, y1) with exclusive far edges, or None unless `state` is "visible".
        rle: The run-length encoded mask, or None if there is no box or only a box.
        visibility: How much of the object is visible.
        origin: What created the shape.
        confidence: From 0 to 1.
        accepted: Whether a person has accepted the shape, which protects it from models.
        direction: The direction in which it was tracked: 1 forward, -1 backward, 0 neither.
        has_priority: Whether it replaced a shape from the opposite direction, which a keyframe
            showed to be on the wrong object.
        attributes: The frame-level attribute values, by name.
        shape_consistency: The factor in `confidence` that penalizes a box of unusual size or fill.
        disputed: Whether `confidence` was capped because two tracking passes put this frame on
            different objects. The tracker's own confidence is then lost.
        absence_source: Whose statement an absence is: "person", "imported", or "model" if the
            object was seen to leave the image. None where the object is visible or was lost.
        boundary: Set by a split or a swap. With a box, tracking starts from the shape as from a
            keyframe. Without one, the frame belongs to the other part of the split.
    """

    track_id: int
    frame: int
    box: Box | None
    rle: Rle | None = field(repr=False)
    visibility: Visibility
    origin: Origin
    confidence: float = 1.0
    accepted: bool = False
    direction: int = 0
    has_priority: bool = False
    attributes: Attributes = field(default_factory=dict, hash=False)
    shape_consistency: float = 1.0
    disputed: bool = False
    absence_source: Origin | None = field(default=None, compare=False)
    boundary: Boundary | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        """Raise ValueError if the fields are inconsistent or out of range."""
        if (self.box is None) != self.visibility.is_absent:
            raise ValueError(
                "box must be None if and only if the object is absent, "
                f"got box={self.box} and visibility={self.visibility}."
            )
        if self.rle and self.box is None:
            raise ValueError(f"rle must be None if visibility={self.visibility}, got a mask.")
        if not 0 <= self.confidence <= 1:
            raise ValueError(f"confidence must be between 0 and 1, got {self.confidence}.")

    @property
    def mask(self) -> Mask | None:
        """The decoded boolean mask of shape (height, width), or None if `rle` is None."""
        return self.rle.decode() if self.rle else None

    @property
    def is_keyframe(self) -> bool:
        """Whether a person drew or imported the shape."""
        return self.origin in KEYFRAME_ORIGINS

    @property
    def state(self) -> ShapeState:
        """Either "visible", "absent", or "unknown" for a model's loss that nobody has accepted."""
        if self.box:
            return ShapeState.VISIBLE
        is_lost = self.origin is Origin.MODEL and not (self.accepted or self.absence_source)
        return ShapeState.UNKNOWN if is_lost else ShapeState.ABSENT

    @property
    def is_propagated_absence(self) -> bool:
        """Whether the shape continues a marked absence, or belongs to another part of a split."""
        return self.box is None and self.origin is Origin.INTERPOLATED

    @property
    def is_anchor(self) -> bool:
        """Whether tracking starts from the shape: a visible keyframe or a visible boundary."""
        return self.box is not None and (self.is_keyframe or self.boundary is not None)

    def compute_iou(self, other: Shape) -> float:
        """Return the mask IoU if both shapes have masks, else the box IoU; 0 if one is absent."""
        if self.rle and other.rle:
            return self.rle.iou(other.rle)
        return box_iou(self.box, other.box) if self.box and other.box else 0.0


@dataclass(frozen=True, slots=True)
class TrackerSettings:
    """The tracker of a job. A `quality` of None is the default of the device that runs it."""

    tracker: str = "sam2"
    quality: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MergeState:
    """What a segment has observed about the stored shapes since its source keyframe.

    Stored shapes that are on another object next to a keyframe are known to be wrong. The segment
    has priority over them until both sides have been interrupted. Meeting on the same object
    counts as an interruption of both.

    Attributes:
        tracker_interrupted: The segment has lost the object at least once.
        stored_interrupted: The stored shapes have lost the object at least once.
        stored_matches_keyframe: The source keyframe is a box, and the stored shapes reached it or
            met the segment.
        low_confidence_start: The segment started from a box with low confidence, and has not yet
            met the stored shapes with higher confidence.
    """

    tracker_interrupted: bool = True
    stored_interrupted: bool = True
    stored_matches_keyframe: bool = False
    low_confidence_start: bool = False

    @classmethod
    def from_bits(cls, bits: int) -> Self:
        """Unpack the result of `to_bits`."""
        return cls(
            tracker_interrupted=bool(bits & 0b0001),
            stored_interrupted=bool(bits & 0b0010),
            stored_matches_keyframe=bool(bits & 0b0100),
            low_confidence_start=bool(bits & 0b1000),
        )

    def to_bits(self) -> int:
        """Pack the state into an integer. The bit positions are a stored format."""
        return (
            0b0001 * self.tracker_interrupted
            | 0b0010 * self.stored_interrupted
            | 0b0100 * self.stored_matches_keyframe
            | 0b1000 * self.low_confidence_start
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """A job's unit of work: one track, one direction, and a frame range without keyframes.

    Attributes:
        track_id: The id of the track.
        direction: 1 forward, -1 backward.
        start: The first frame.
        position: The next frame to track.
        stop: The exclusive end of the range.
        is_correction: Whether it re-propagates a correction, and therefore stops early once its
            shapes match the stored ones.
        merge_state: The state of the rules that choose between new and stored shapes.
        consecutive_match_count: The number of frames before `position` that matched the stored
            shapes without a gap.
        id: The row id, or 0 if the segment has not been saved.
    """

    track_id: int
    direction: int
    start: int
    position: int
    stop: int
    is_correction: bool = False
    merge_state: MergeState = field(default_factory=MergeState)
    consecutive_match_count: int = 0
    id: int = 0

    @property
    def remaining_frames(self) -> range:
        """The frames that are left to track, in tracking order."""
        return range(self.position, self.stop, self.direction)


class JobState(StrEnum):
    """The lifecycle state of a job."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Job:
    """A snapshot of a tracking job.

    Attributes:
        id: Unique in the project.
        video_id: The id of the job's video.
        settings: The tracker and its quality.
        state: The lifecycle state.
        track_ids: The tracks with work left, if the job is queued, running or failed.
        done: The number of shapes tracked so far.
        remaining: An upper bound on the number of shapes left, since a correction can stop early.
        is_correction: Whether the work left includes the re-propagation of a correction.
        seconds_left: The estimated time to completion, or None until a speed has been measured.
        error: The error message, if the job has failed.
        project_uid: Identifies the project, so that other projects can reject this record.
    """

    id: int
    video_id: int
    settings: TrackerSettings
    state: JobState
    track_ids: tuple[int, ...]
    done: int
    remaining: int
    is_correction: bool
    seconds_left: float | None
    error: str | None
    project_uid: str = field(default="", repr=False)


class Role(StrEnum):
    """An account's role, in ascending order of permissions."""

    ANNOTATOR = "annotator"
    REVIEWER = "reviewer"
    ADMIN = "admin"

    def includes_role(self, other: Role) -> bool:
        """Return whether this role has all the permissions of `other`."""
        return list(Role).index(self) >= list(Role).index(other)


@dataclass(frozen=True, slots=True)
class Account:
    """A user account, without its secrets."""

    name: str
    role: Role


class ReviewStatus(StrEnum):
    """The state of a video in the review workflow."""

    OPEN = "open"
    SUBMITTED = "submitted"
    RETURNED = "returned"
    APPROVED = "approved"


@dataclass(frozen=True, slots=True)
class Assignment:
    """The account name that a video is assigned to, if any, and the video's review status."""

    assignee: str | None = None
    status: ReviewStatus = ReviewStatus.OPEN


@dataclass(frozen=True, slots=True)
class Comment:
    """A review comment on a frame. `created_at` is in seconds since the epoch."""

    id: int
    video_id: int
    frame: int
    author: str
    text: str
    created_at: float
    resolved: bool
