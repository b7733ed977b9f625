"""What the tracker evaluations share: settings, a temporary project, timing and the report."""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory
from typing import Protocol, Self

import numpy as np

from annotator.models.gcr.config import DEFAULT_CLICK_MODEL
from annotator.models.sam.prompts import Click
from annotator.models.weights.hub import DEFAULT_SAM_MODEL
from annotator.project import Project
from annotator.storage import records
from annotator.storage.errors import AnnotatorError, NoObjectFoundError
from annotator.storage.formats.types import BoxClip, MaskClip
from annotator.storage.records import UNNAMED_CATEGORY, Track, Video
from annotator.storage.video import Progress

# Clips of DAVIS, OTB and VOT, model-labelled from their names and first frames before measuring.
CLIP_TEXT_PROMPTS = {
    "blackswan": "swan",
    "bmx-trees": "cyclist",
    "breakdance": "person",
    "camel": "camel",
    "car-roundabout": "car",
    "cows": "cow",
    "dog": "dog",
    "drift-chicane": "car",
    "horsejump-high": "horse and rider",
    "kite-surf": "person",
    "parkour": "person",
    "schoolgirls-240p": "person,backpack,person,backpack,person,backpack,person",
    "scooter-black": "motorcyclist",
    "otb-Bolt": "person",
    "otb-Coke": "can",
    "otb-Deer": "deer head",
    "otb-DragonBaby": "head",
    "vot-ball1": "ball",
    "vot-basketball": "person",
    "vot-bicycle": "person",
    "vot-traffic": "motorcyclist",
    "vot-zebrafish1": "fish",
    "votlt-car9": "car",
}
_LASOT_CLIP_NAME = re.compile(r"([A-Za-z]+)-\d+")


@dataclass(frozen=True, slots=True)
class TrackerSettings(records.TrackerSettings):
    """A tracking job's settings, plus the model, which is otherwise a setting of the project.

    Attributes:
        tracker: The tracker's name, as in `Project.propagate`.
        quality: `fast`, `balanced` or `best`; None for the device's default.
        model: The SAM 2.1 model's name or directory, as in `Project.open`.
    """

    model: str = DEFAULT_SAM_MODEL

    def as_json(self) -> dict[str, object]:
        """Return the keys that every tracker report starts with."""
        return {"tracker": self.tracker, "quality": self.quality, "model": self.model}


DEFAULT_SETTINGS = TrackerSettings()


@dataclass(frozen=True, slots=True)
class ClickStart:
    """Initialises each object from one click and a text prompt, instead of its true shape.

    Attributes:
        words: Text prompts by clip name, with commas between those of a clip's objects. Other
            clips use `CLIP_TEXT_PROMPTS`, or the class in a LaSOT name, or no prompt.
        click_model: The click model's name, as in `Project.open`.
    """

    words: Mapping[str, str] = field(default_factory=dict)
    click_model: str = DEFAULT_CLICK_MODEL

    def get_text_prompt(self, clip_name: str, object_id: int = 1) -> str:
        """Return the object's prompt. Ids beyond the clip's last prompt use that one."""
        name_match = _LASOT_CLIP_NAME.fullmatch(clip_name)
        default = CLIP_TEXT_PROMPTS.get(clip_name) or (name_match[1] if name_match else "")
        prompts = self.words.get(clip_name, default).split(",")
        return prompts[min(object_id, len(prompts)) - 1].strip() or UNNAMED_CATEGORY

    def validate_clip_names(self, clip_names: Collection[str]) -> None:
        """Raise AnnotatorError if `words` has a key that is not in `clip_names`."""
        if unknown := sorted(set(self.words) - set(clip_names)):
            raise AnnotatorError(f"A word is given for {unknown[0]}, which is not among the clips.")


@dataclass(frozen=True, slots=True)
class Timing:
    """The duration of propagation.

    Attributes:
        frames: The number of frames after the initial one.
        seconds: The time spent decoding, tracking and saving.
    """

    frames: int
    seconds: float

    @classmethod
    def from_parts(cls, timings: Collection[Self]) -> Self:
        """Sum the frames and the seconds."""
        return cls(
            sum(timing.frames for timing in timings), sum(timing.seconds for timing in timings)
        )

    @property
    def fps(self) -> float:
        """Frames per second."""
        return self.frames / self.seconds

    def as_json(self) -> dict[str, float]:
        """Return `frames`, `seconds` and `fps`."""
        return {"frames": self.frames, "seconds": self.seconds, "fps": self.fps}


class ClipResult(Protocol):
    """What a `TrackingReport` holds for each clip."""

    @property
    def timing(self) -> Timing:
        """The clip's propagation time."""

    def as_json(self) -> dict[str, object]:
        """Return the clip's scores and timing."""


@dataclass(frozen=True, slots=True)
class TrackingReport[ResultT: ClipResult]:
    """The base of `VosReport` and `SotReport`.

    Attributes:
        settings: The settings that were evaluated.
        clips: The result of each clip, by name.
        start: How objects were initialised from clicks; None for their true shapes.
    """

    settings: TrackerSettings
    clips: Mapping[str, ResultT]
    start: ClickStart | None = None

    @property
    def timing(self) -> Timing:
        """The total over all clips."""
        return Timing.from_parts([clip.timing for clip in self.clips.values()])

    def as_json(self) -> dict[str, object]:
        """Return what `annotator eval --json` prints."""
        initialisation = {"init": "truth"}
        if self.start:
            initialisation = {"init": "click", "click_model": self.start.click_model}
        return {
            **self.settings.as_json(),
            **initialisation,
            **self._format_summary_json(),
            "clips": {name: clip.as_json() for name, clip in self.clips.items()},
        }

    def _format_summary_json(self) -> dict[str, object]:
        """Return the subclass's options and means."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class EvaluationHarness:
    """One clip's video in a temporary project, with the tracker loaded."""

    project: Project
    video: Video
    settings: TrackerSettings
    progress: Progress

    def add_track_from_click(
        self, frame: int, text_prompt: str, click: Click, *, boxes_only: bool = False
    ) -> Track:
        """Add a track from a click, or from its one pixel if the click finds no object.

        A failed click thus gives a low score instead of ending the run.
        """
        add_track = partial(
            self.project.add_track, self.video, frame, text_prompt, boxes_only=boxes_only
        )
        x = int(np.clip(click.x, 0, self.video.width - 1))
        y = int(np.clip(click.y, 0, self.video.height - 1))
        try:
            return add_track(click=(x, y))
        except NoObjectFoundError:
            mask = np.zeros((self.video.height, self.video.width), bool)
            mask[y, x] = True
            return add_track(mask=mask)

    def time_propagation(self, tracks: Sequence[Track], first_frame: int) -> Timing:
        """Propagate `tracks` together from `first_frame` to the end of the clip."""
        frames = range(first_frame, self.video.frame_count)
        start_time = time.perf_counter()
        self.project.propagate(
            tracks, tracker=self.settings.tracker, quality=self.settings.quality, frames=frames
        )
        return Timing(len(frames) - 1, time.perf_counter() - start_time)


def evaluate_clips[ClipT: BoxClip | MaskClip, ResultT](
    clips: Sequence[ClipT],
    evaluate_clip: Callable[[EvaluationHarness, ClipT], ResultT],
    settings: TrackerSettings,
    progress: Progress | None,
    start: ClickStart | None = None,
) -> dict[str, ResultT]:
    """Return `evaluate_clip`'s result for each clip, by name.

    All clips share one project, so the models load once, before anything is timed.
    """
    message_prefix = ""
    if start:
        start.validate_clip_names([clip.name for clip in clips])

    def report_progress(message: str, fraction: float | None) -> None:
        if progress:
            progress(message_prefix + message, fraction)

    with (
        TemporaryDirectory(prefix="clicktrack-eval-") as directory,
        Project.open(
            directory,
            database="sqlite",
            model=settings.model,
            click_model=(start or ClickStart()).click_model,
            progress=report_progress,
        ) as project,
    ):
        # Adding every video first detects an invalid clip before hours are spent on the others.
        videos = [_add_video(project, clip) for clip in clips]
        project.load_tracker(settings.tracker, settings.quality)
        results = {}
        for clip_number, (clip, video) in enumerate(zip(clips, videos, strict=True), 1):
            message_prefix = f"{clip.name} ({clip_number}/{len(clips)}): "
            harness = EvaluationHarness(project, video, settings, report_progress)
            try:
                results[clip.name] = evaluate_clip(harness, clip)
            except AnnotatorError as error:
                raise AnnotatorError(f"{clip.name}: {error}") from error
        return results


def preload_labels[ClipT: BoxClip | MaskClip, LabelsT](
    clips: Sequence[ClipT],
    read_labels: Callable[[ClipT], LabelsT],
    message: str,
    progress: Progress | None,
) -> dict[str, LabelsT]:
    """Return `read_labels`'s result by clip name, so that bad labels fail before any tracking."""
    labels = {}
    for index, clip in enumerate(clips):
        if progress:
            progress(message, index / len(clips))
        labels[clip.name] = read_labels(clip)
    return labels


def _add_video(project: Project, clip: BoxClip | MaskClip) -> Video:
    video = project.add_video(clip.video_path)
    if video.frame_count != clip.frame_count:
        raise AnnotatorError(
            f"{clip.label_path} labels {clip.frame_count} frames, "
            f"but {clip.video_path} has {video.frame_count}."
        )
    return video
