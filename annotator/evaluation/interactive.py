"""Simulated corrections: each object is tracked once, then corrected on one frame per round."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from annotator.evaluation.harness import (
    DEFAULT_SETTINGS,
    EvaluationHarness,
    TrackerSettings,
    evaluate_clips,
    preload_labels,
)
from annotator.evaluation.sot import find_initial_box
from annotator.evaluation.vos import find_scored_frames
from annotator.project import Project
from annotator.review.uncertainty import select_frame_to_correct
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_clips
from annotator.storage.formats.label_images import read_label_image
from annotator.storage.formats.types import BoxClip, MaskClip
from annotator.storage.masks import Box, Rle
from annotator.storage.records import UNNAMED_CATEGORY, Origin, Shape, Track, Visibility
from annotator.storage.video import Progress

type GroundTruth = Sequence[Shape]  # one object, from its first visible frame to the clip's last
type Policy = Callable[[RoundState], int]  # selects the frame to correct
type Curve = Sequence[Round]  # the first pass, then each round
type Curves = Mapping[str, Curve]  # by policy name

DEFAULT_ROUND_COUNT = 5
MIN_GAP = 0.1  # in IoU points; a fraction of a smaller gap is noise


@dataclass(frozen=True, slots=True)
class RoundState:
    """A policy's input: one object's shapes before a round."""

    first_shape: Shape
    shapes: Sequence[Shape]  # on every later frame; at least one is not a keyframe
    ious: Sequence[float]  # of each with the ground truth; only the oracle policy may read them
    progress: float  # the round's 1-based number divided by (the number of rounds + 1)


def select_uncertain_frame(state: RoundState) -> int:
    """Select as `Project.frame_to_correct` does, or evenly if it suggests no frame."""
    shapes, has_masks = [state.first_shape, *state.shapes], state.first_shape.rle is not None
    return select_frame_to_correct(shapes, has_masks=has_masks) or select_evenly_spaced_frame(state)


def select_evenly_spaced_frame(state: RoundState) -> int:
    """Select the uncorrected frame nearest to `state.progress` through the clip."""
    target = state.shapes[0].frame - 1 + state.progress * len(state.shapes)
    frames = (shape.frame for shape in state.shapes if not shape.is_keyframe)
    return min(frames, key=lambda frame: abs(frame - target))


def select_worst_frame(state: RoundState) -> int:
    """Select the frame of lowest true IoU; on ties, as where the object is lost, the middle one."""
    pairs = zip(state.shapes, state.ious, strict=True)
    ious = {shape.frame: iou for shape, iou in pairs if not shape.is_keyframe}
    min_iou = min(ious.values())
    frames = [frame for frame, iou in ious.items() if iou == min_iou]
    return frames[len(frames) // 2]


POLICIES: dict[str, Policy] = {
    "doubt": select_uncertain_frame,
    "even": select_evenly_spaced_frame,
    "worst": select_worst_frame,
}


@dataclass(frozen=True, slots=True)
class Round:
    """The state after a round, for one object or averaged over several."""

    accuracy: float  # mean IoU after the first frame, from 0 to 100, including corrected frames
    frames_retracked: float  # cumulative


@dataclass(frozen=True, slots=True)
class InteractiveReport:
    """The result of `evaluate_interactive`: each clip's curves, averaged over its objects."""

    settings: TrackerSettings
    clips: Mapping[str, Curves]

    @property
    def mean(self) -> Curves:
        """The mean curves over clips."""
        return _average_curves(self.clips.values())

    def as_json(self) -> dict[str, object]:
        """Return what `annotator eval interactive --json` prints."""
        return {
            **self.settings.as_json(),
            "mean": _format_curves_json(self.mean),
            "clips": {name: _format_curves_json(curves) for name, curves in self.clips.items()},
        }


def evaluate_interactive(
    data: Path | str,
    settings: TrackerSettings = DEFAULT_SETTINGS,
    *,
    clips: Sequence[str] = (),
    rounds: int = DEFAULT_ROUND_COUNT,
    progress: Progress | None = None,
) -> InteractiveReport:
    """Simulate `rounds` corrections of each object under each of `POLICIES`.

    `data` is any dataset that `evaluate_vos` or `evaluate_sot` reads.
    """
    if rounds < 1:
        raise AnnotatorError(f"There must be at least one round, but rounds is {rounds}.")
    loaded_clips: Sequence[MaskClip | BoxClip] = read_clips(Path(data), clips)
    ground_truths = preload_labels(loaded_clips, read_ground_truths, "Reading labels", progress)
    results = evaluate_clips(
        loaded_clips,
        lambda harness, clip: _evaluate_clip(harness, ground_truths[clip.name], rounds),
        settings,
        progress,
    )
    return InteractiveReport(settings, results)


def compute_gap_closed(curves: Curves) -> float | None:
    """Return `doubt`'s final accuracy on a scale from `even` (0) to `worst` (1).

    The result is None unless `worst` leads `even` by at least `MIN_GAP`.
    """
    uncertain, even, oracle = (curves[name][-1].accuracy for name in ("doubt", "even", "worst"))
    return (uncertain - even) / (oracle - even) if oracle - even >= MIN_GAP else None


def read_ground_truths(clip: MaskClip | BoxClip) -> list[GroundTruth]:
    """Return the true shapes of each object in the clip."""
    if isinstance(clip, MaskClip):
        return _read_mask_ground_truths(clip)
    first_frame, _ = find_initial_box(clip)
    frames = range(first_frame, clip.frame_count)
    return [[_make_shape(frame, clip.boxes[frame], None) for frame in frames]]


def run_first_pass(harness: EvaluationHarness, ground_truths: Sequence[GroundTruth]) -> list[Track]:
    """Track the objects together, each from its first true shape."""
    first_shapes = [ground_truth[0] for ground_truth in ground_truths]
    tracks = [
        harness.project.add_track(
            harness.video,
            shape.frame,
            UNNAMED_CATEGORY,
            boxes_only=shape.rle is None,
            **_get_prompt_arguments(shape),
        )
        for shape in first_shapes
    ]
    harness.time_propagation(tracks, min(shape.frame for shape in first_shapes))
    return tracks


def compute_track_ious(
    project: Project, track: Track, ground_truth: GroundTruth
) -> tuple[list[Shape], list[float]]:
    """Return the stored shapes after the first, and each one's IoU. A correct absence scores 1."""
    stored_shapes = project.shapes(track)
    shapes = [stored_shapes[true_shape.frame] for true_shape in ground_truth[1:]]
    ious = [
        shape.compute_iou(true_shape) if shape.box or true_shape.box else 1.0
        for shape, true_shape in zip(shapes, ground_truth[1:], strict=True)
    ]
    return shapes, ious


def _evaluate_clip(
    harness: EvaluationHarness, ground_truths: Sequence[GroundTruth], round_count: int
) -> Curves:
    tracks = run_first_pass(harness, ground_truths)  # shared by all policies
    curves_by_object = [
        {
            name: _simulate_corrections(harness, track, ground_truth, policy, round_count)
            for name, policy in POLICIES.items()
        }
        for track, ground_truth in zip(tracks, ground_truths, strict=True)
    ]
    return _average_curves(curves_by_object)


def _simulate_corrections(
    harness: EvaluationHarness,
    track: Track,
    ground_truth: GroundTruth,
    policy: Policy,
    round_count: int,
) -> Curve:
    """Correct one object once per round, then undo the corrections."""
    project, first_shape = harness.project, ground_truth[0]
    shapes, ious = compute_track_ious(project, track, ground_truth)
    curve = [Round(100 * fmean(ious), 0)]
    correction_count = min(round_count, len(shapes))
    for round_number in range(1, correction_count + 1):
        frame = policy(RoundState(first_shape, shapes, ious, round_number / (correction_count + 1)))
        retracked_count = _apply_correction(project, track, ground_truth[frame - first_shape.frame])
        shapes, ious = compute_track_ious(project, track, ground_truth)
        curve.append(Round(100 * fmean(ious), curve[-1].frames_retracked + retracked_count))
    for _ in range(correction_count):
        project.undo(harness.video)
    return curve + curve[-1:] * (round_count - correction_count)


def _apply_correction(project: Project, track: Track, true_shape: Shape) -> int:
    """Make `true_shape` a keyframe, and return the number of frames re-propagated."""
    if true_shape.box is None:
        project.mark_absent(track, true_shape.frame)
    else:
        project.correct(track, true_shape.frame, wait=False, **_get_prompt_arguments(true_shape))
    queued_jobs = project.jobs()
    project.run_queue()
    if failed_jobs := project.jobs():
        raise AnnotatorError(failed_jobs[0].error)
    return sum(project.context.get_job(job.id).done for job in queued_jobs)


def _get_prompt_arguments(shape: Shape) -> Mapping[str, Any]:
    return {"mask": shape.mask} if shape.rle else {"box": shape.box}


def _read_mask_ground_truths(clip: MaskClip) -> list[GroundTruth]:
    scored_frames = find_scored_frames(clip)
    shapes: dict[int, list[Shape]] = {object_id: [] for object_id in scored_frames}
    for frame, path in enumerate(clip.mask_files):
        labels = read_label_image(path)
        for object_id, frames in scored_frames.items():
            if frame >= frames.start - 1:
                mask = labels == object_id
                rle = Rle.encode(mask) if mask.any() else None
                shapes[object_id].append(_make_shape(frame, rle.box if rle else None, rle))
    return list(shapes.values())


def _make_shape(frame: int, box: Box | None, rle: Rle | None) -> Shape:
    visibility = Visibility.VISIBLE if box else Visibility.OUT_OF_VIEW
    return Shape(
        track_id=0, frame=frame, box=box, rle=rle, visibility=visibility, origin=Origin.IMPORTED
    )


def _average_curves(samples: Collection[Curves]) -> Curves:
    return {
        name: [
            Round(
                fmean(point.accuracy for point in points),
                fmean(point.frames_retracked for point in points),
            )
            for points in zip(*(curves[name] for curves in samples), strict=True)
        ]
        for name in POLICIES
    }


def _format_curves_json(curves: Curves) -> dict[str, object]:
    policies = {
        name: [
            {
                "corrections": correction_count,
                "accuracy": point.accuracy,
                "frames_retracked": point.frames_retracked,
            }
            for correction_count, point in enumerate(curve)
        ]
        for name, curve in curves.items()
    }
    return {"gap_closed": compute_gap_closed(curves), **policies}
