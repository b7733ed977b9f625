"""Single-object tracking: the first box is given, and the tracker runs once to the end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from annotator.evaluation.harness import (
    DEFAULT_SETTINGS,
    ClickStart,
    EvaluationHarness,
    Timing,
    TrackerSettings,
    TrackingReport,
    evaluate_clips,
)
from annotator.evaluation.metrics import BoxScore
from annotator.models.sam.prompts import Click
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_box_clips
from annotator.storage.formats.types import BoxClip
from annotator.storage.masks import Box
from annotator.storage.records import UNNAMED_CATEGORY
from annotator.storage.video import Progress


@dataclass(frozen=True, slots=True)
class SotResult:
    """One clip's accuracy and speed."""

    score: BoxScore
    timing: Timing

    def as_json(self) -> dict[str, object]:
        """Return the timing's and the score's keys together."""
        return {**self.timing.as_json(), **self.score.as_json()}


@dataclass(frozen=True, slots=True)
class SotReport(TrackingReport[SotResult]):
    """The result of `evaluate_sot`.

    Attributes:
        count_absent: Whether frames without the object were scored as misses.
    """

    count_absent: bool = False

    @property
    def mean(self) -> BoxScore:
        """The mean score over clips."""
        return BoxScore.from_mean([clip.score for clip in self.clips.values()])

    def _format_summary_json(self) -> dict[str, object]:
        mean = SotResult(self.mean, self.timing)
        return {"count_absent": self.count_absent, "mean": mean.as_json()}


def evaluate_sot(
    data: Path | str,
    settings: TrackerSettings = DEFAULT_SETTINGS,
    *,
    clips: Sequence[str] = (),
    start: ClickStart | None = None,
    count_absent: bool = False,
    progress: Progress | None = None,
) -> SotReport:
    """Track each clip's object from its first box, and score success and precision.

    Args:
        data: A LaSOT or GOT-10k directory, or one of clips with `video.*` and `groundtruth.txt`.
        settings: The tracker, its quality and its model.
        clips: The names of the clips to evaluate; all by default.
        start: Initialise from a click at the first box's centre, instead of from the box.
        count_absent: Score each frame without the object as a miss, as papers do on LaSOT.
        progress: Called with a message and a fraction, which may be None.

    Returns:
        Each clip's score and timing, with their means.

    Raises:
        AnnotatorError: The dataset, a clip name or the settings are invalid, or tracking failed.
    """
    box_clips = read_box_clips(Path(data), clips)
    for clip in box_clips:
        find_initial_box(clip)  # validates every clip before any model loads
    evaluate_clip = partial(_evaluate_clip, start=start, count_absent=count_absent)
    results = evaluate_clips(box_clips, evaluate_clip, settings, progress, start)
    return SotReport(settings, results, start, count_absent=count_absent)


def find_initial_box(clip: BoxClip) -> tuple[int, Box]:
    """Return the first frame that has a box, and that box. It must not be the clip's last frame."""
    for frame, box in enumerate(clip.boxes[:-1]):
        if box:
            return frame, box
    raise AnnotatorError(f"{clip.label_path} has no box with a later frame to score.")


def _evaluate_clip(
    harness: EvaluationHarness, clip: BoxClip, *, start: ClickStart | None, count_absent: bool
) -> SotResult:
    first_frame, box = find_initial_box(clip)
    if start:
        centre = Click(int((box[0] + box[2]) / 2), int((box[1] + box[3]) / 2))
        text_prompt = start.get_text_prompt(clip.name)
        track = harness.add_track_from_click(first_frame, text_prompt, centre, boxes_only=True)
    else:
        track = harness.project.add_track(
            harness.video, first_frame, UNNAMED_CATEGORY, box=box, boxes_only=True
        )
    timing = harness.time_propagation([track], first_frame)
    shapes = harness.project.shapes(track)
    predictions = [shapes[frame].box for frame in range(first_frame, clip.frame_count)]
    if not start:
        predictions[0] = box  # the stored one is clipped to the frame
    score = BoxScore.from_boxes(predictions, clip.boxes[first_frame:], count_absent=count_absent)
    return SotResult(score, timing)
