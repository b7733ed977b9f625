"""The success plot of `evaluate_sot`, and the accuracy curves of `evaluate_interactive`."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from annotator.evaluation.interactive import InteractiveReport
from annotator.evaluation.metrics import IOU_THRESHOLDS, BoxScore
from annotator.evaluation.sot import SotReport
from annotator.storage.errors import AnnotatorError

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_CLIPS_DRAWN = 10  # the number of distinguishable colours
POLICY_LABELS = {
    "doubt": "Following the doubt",
    "even": "At even intervals",
    "worst": "The truly worst",
}


def validate_plot_path(path: Path) -> None:
    """Reject an unusable path. Call it before evaluating, so that a typo does not waste the run."""
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise AnnotatorError(f"Cannot draw {path}: end its name in {' or '.join(PLOT_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise AnnotatorError(f"Cannot draw {path}: there is no directory {path.parent}.")


def draw_success_plot(report: SotReport, path: Path) -> None:
    """Plot the percentage of frames above each IoU threshold, for the mean and for a few clips."""
    figure = Figure(figsize=(8, 4.8), dpi=150, layout="constrained")
    axes = figure.add_subplot()

    def draw_curve(name: str, score: BoxScore, width: float, colour: str | None = None) -> None:
        label = f"{score.success_auc:.1f}  {name}"
        axes.plot(IOU_THRESHOLDS, score.success_curve, label=label, lw=width, color=colour)

    clip_count = len(report.clips)
    if 1 < clip_count <= MAX_CLIPS_DRAWN:
        for name, clip in sorted(report.clips.items(), key=lambda item: -item[1].score.success_auc):
            draw_curve(name, clip.score, width=1)
    mean_name = f"mean of {clip_count} clips" if clip_count > 1 else next(iter(report.clips))
    draw_curve(mean_name, report.mean, width=2.5, colour="k")
    tracker = ", ".join(filter(None, [report.settings.tracker, report.settings.quality]))
    axes.set(title=f"Success plot ({tracker})", xlim=(0, 1), ylim=(0, 101))
    axes.set(xlabel="Overlap threshold (IoU)", ylabel="Frames above the threshold (%)")
    axes.grid(alpha=0.3)
    figure.legend(title="Success AUC", loc="outside right center", alignment="left", frameon=False)
    _save_figure(figure, path)


def draw_interactive_plot(report: InteractiveReport, path: Path) -> None:
    """Plot each policy's accuracy against corrections made, and against frames re-propagated."""
    figure = Figure(figsize=(9, 4.2), dpi=150, layout="constrained")
    correction_axes, frame_axes = figure.subplots(1, 2, sharey=True)
    for (name, curve), marker in zip(report.mean.items(), "os^", strict=True):
        accuracies = [point.accuracy for point in curve]
        correction_axes.plot(accuracies, marker=marker, label=POLICY_LABELS[name])
        frame_axes.plot([point.frames_retracked for point in curve], accuracies, marker=marker)
    correction_axes.set(xlabel="Corrections of each object", ylabel="Mean IoU (points)")
    correction_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    frame_axes.set(xlabel="Frames tracked again, for each object")
    for axes in (correction_axes, frame_axes):
        axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(POLICY_LABELS), frameon=False)
    _save_figure(figure, path)


def _save_figure(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path)
    except OSError as error:
        raise AnnotatorError(f"Cannot draw {path}: {error.strerror}.") from error
