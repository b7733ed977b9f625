"""Video object segmentation: each object's first mask is given, and later frames are scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from annotator.evaluation.harness import (
    DEFAULT_SETTINGS,
    ClickStart,
    EvaluationHarness,
    Timing,
    TrackerSettings,
    TrackingReport,
    evaluate_clips,
    preload_labels,
)
from annotator.evaluation.metrics import MaskScore
from annotator.models.sam.prompts import find_deepest_pixel
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_mask_clips
from annotator.storage.formats.label_images import flatten_masks, read_label_image
from annotator.storage.formats.types import MaskClip
from annotator.storage.masks import Mask
from annotator.storage.records import UNNAMED_CATEGORY, Track
from annotator.storage.video import Progress

type ScoredFrames = Mapping[int, range]  # by object id; each is initialised on the frame before


@dataclass(frozen=True, slots=True)
class VosResult:
    """One clip's accuracy and speed.

    Attributes:
        objects: Each object's score, by its id in the dataset's masks.
        timing: The time to propagate all the objects together.
    """

    objects: Mapping[int, MaskScore]
    timing: Timing

    @property
    def score(self) -> MaskScore:
        """The mean score over the clip's objects."""
        return MaskScore.from_mean(self.objects.values())

    def as_json(self) -> dict[str, object]:
        """Return the score's and the timing's keys, and `objects`."""
        objects = {str(object_id): score.as_json() for object_id, score in self.objects.items()}
        return {**self.score.as_json(), **self.timing.as_json(), "objects": objects}


@dataclass(frozen=True, slots=True)
class VosReport(TrackingReport[VosResult]):
    """The result of `evaluate_vos`.

    Attributes:
        skip_last: Whether each clip's last frame was left unscored.
    """

    skip_last: bool = False

    @property
    def mean(self) -> MaskScore:
        """The mean score over all objects, as DAVIS reports it."""
        scores = [score for clip in self.clips.values() for score in clip.objects.values()]
        return MaskScore.from_mean(scores)

    @property
    def mean_of_clips(self) -> MaskScore:
        """The mean score over clips."""
        return MaskScore.from_mean([clip.score for clip in self.clips.values()])

    def _format_summary_json(self) -> dict[str, object]:
        return {
            "skip_last": self.skip_last,
            "mean": self.mean.as_json() | self.timing.as_json(),
            "mean_of_clips": self.mean_of_clips.as_json(),
        }


def evaluate_vos(
    data: Path | str,
    settings: TrackerSettings = DEFAULT_SETTINGS,
    *,
    clips: Sequence[str] = (),
    skip_last: bool = False,
    start: ClickStart | None = None,
    progress: Progress | None = None,
) -> VosReport:
    """Track each clip's objects together from their first masks, and score J and F.

    Args:
        data: A DAVIS directory, or one of clips with `video.*` and `masks/`.
        settings: The tracker, its quality and its model.
        clips: The names of the clips to evaluate; all by default.
        skip_last: Leave each clip's last frame unscored, as DAVIS does.
        start: Initialise from a click at each first mask's deepest pixel, instead of from the mask.
        progress: Called with a message and a fraction, which may be None.

    Returns:
        Each object's score and each clip's timing, with their means.

    Raises:
        AnnotatorError: The dataset, a clip name or the settings are invalid, or tracking failed.
    """
    mask_clips = read_mask_clips(Path(data), clips)
    scored_frames = preload_labels(
        mask_clips, partial(find_scored_frames, skip_last=skip_last), "Reading masks", progress
    )
    results = evaluate_clips(
        mask_clips,
        lambda harness, clip: _evaluate_clip(harness, clip, scored_frames[clip.name], start),
        settings,
        progress,
        start,
    )
    return VosReport(settings, results, start, skip_last=skip_last)


def find_scored_frames(clip: MaskClip, *, skip_last: bool = False) -> ScoredFrames:
    """Return, for each object, the frames after the first one that shows it."""
    stop = clip.frame_count - skip_last
    expected_shape = read_label_image(clip.mask_files[0]).shape
    scored_frames: dict[int, range] = {}
    for frame, path in enumerate(clip.mask_files):
        labels = read_label_image(path)
        if labels.shape != expected_shape:
            raise AnnotatorError(f"{path} is not the same size as {clip.mask_files[0].name}.")
        if frame + 1 < stop:
            for object_id in np.unique(labels[labels > 0]).tolist():
                scored_frames.setdefault(object_id, range(frame + 1, stop))
    if not scored_frames:
        raise AnnotatorError(f"{clip.label_path} shows no object with a later frame to score.")
    return scored_frames


def score_masks(
    clip: MaskClip, scored_frames: ScoredFrames, get_mask: Callable[[int, int], Mask | None]
) -> dict[int, MaskScore]:
    """Score the masks that `get_mask(object_id, frame)` returns, from any tracker, by object id."""
    scores: dict[int, list[MaskScore]] = {object_id: [] for object_id in sorted(scored_frames)}
    for frame, path in enumerate(clip.mask_files):
        ground_truth = read_label_image(path)
        object_ids = [object_id for object_id, frames in scored_frames.items() if frame in frames]
        masks = {
            object_id: mask
            for object_id in object_ids
            if (mask := get_mask(object_id, frame)) is not None
        }
        prediction = flatten_masks(masks, ground_truth.shape)
        for object_id in object_ids:
            score = MaskScore.from_masks(prediction == object_id, ground_truth == object_id)
            scores[object_id].append(score)
    return {object_id: MaskScore.from_mean(by_frame) for object_id, by_frame in scores.items()}


def _evaluate_clip(
    harness: EvaluationHarness,
    clip: MaskClip,
    scored_frames: ScoredFrames,
    start: ClickStart | None,
) -> VosResult:
    project, video = harness.project, harness.video

    def add_track(object_id: int, frame: int) -> Track:
        mask = read_label_image(clip.mask_files[frame]) == object_id
        if start is None:
            return project.add_track(video, frame, UNNAMED_CATEGORY, mask=mask)
        if mask.shape != (video.height, video.width):
            raise AnnotatorError(
                f"Its masks are {mask.shape[1]}x{mask.shape[0]}, but its frames are "
                f"{video.width}x{video.height}."
            )
        text_prompt = start.get_text_prompt(clip.name, object_id)
        return harness.add_track_from_click(frame, text_prompt, find_deepest_pixel(mask))

    first_frames = {object_id: frames.start - 1 for object_id, frames in scored_frames.items()}
    tracks = {object_id: add_track(object_id, frame) for object_id, frame in first_frames.items()}
    timing = harness.time_propagation(list(tracks.values()), min(first_frames.values()))
    harness.progress("Scoring", None)
    shapes = {object_id: project.shapes(track) for object_id, track in tracks.items()}
    scores = score_masks(
        clip, scored_frames, lambda object_id, frame: shapes[object_id][frame].mask
    )
    return VosResult(scores, timing)
