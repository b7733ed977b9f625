"""`annotator eval`: accuracy and speed on a labelled dataset."""

import json
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from annotator.cli.options import (
    ClickModelOption,
    CocoArgument,
    ImagesOption,
    ModelOption,
    QualityOption,
    TrackerOption,
    WordModelOption,
)
from annotator.cli.terminal import show_progress
from annotator.models.gcr.config import DEFAULT_CLICK_MODEL
from annotator.models.weights.hub import DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL
from annotator.storage.errors import AnnotatorError
from annotator.storage.terminal_text import escape_line, get_unescaped_stream

if TYPE_CHECKING:
    from annotator.evaluation import ClickStart
    from annotator.evaluation.interactive import InteractiveReport


class InitMode(StrEnum):
    """How a track is initialised: from the ground truth, or from one simulated click."""

    TRUTH = "truth"
    CLICK = "click"


app = typer.Typer(help="Measure a model on a labelled dataset.", no_args_is_help=True)

DatasetArgument = Annotated[Path, typer.Argument(metavar="DATA", help="The dataset's folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
ClipOption = Annotated[
    list[str] | None,
    typer.Option("--clip", metavar="NAME", help="Only this clip. Repeat for more."),
]
InitOption = Annotated[InitMode, typer.Option(help="Start from the true shape, or from one click.")]
TextPromptOption = Annotated[
    list[str] | None,
    typer.Option("--word", metavar="CLIP=WORD", help="The click's word. Repeat for more."),
]

_ClipRow = tuple[str, *tuple[float, ...]]  # a name, the metrics, and frames per second


@app.command("vos")
def run_vos_evaluation(
    dataset_path: DatasetArgument,
    as_json: JsonOption = False,
    tracker: TrackerOption = "sam2",
    quality: QualityOption = None,
    model: ModelOption = DEFAULT_SAM_MODEL,
    clip_names: ClipOption = None,
    init: InitOption = InitMode.TRUTH,
    text_prompts: TextPromptOption = None,
    click_model: ClickModelOption = DEFAULT_CLICK_MODEL,
    skip_last: Annotated[
        bool, typer.Option("--skip-last", help="Leave each clip's last frame out, as DAVIS does.")
    ] = False,
) -> None:
    """Track masks from each object's first one, and report J and F.

    DATA is DAVIS 2016 or 2017, or folders that each hold video.mp4 and masks/.
    """
    from annotator.evaluation import TrackerSettings, evaluate_vos

    settings = TrackerSettings(tracker, quality, model)
    start = _parse_click_start(init, text_prompts, click_model)
    with show_progress() as progress:
        report = evaluate_vos(
            dataset_path,
            settings,
            clips=clip_names or (),
            start=start,
            skip_last=skip_last,
            progress=progress,
        )
    if as_json:
        _print_json(report.as_json())
        return
    clip_results = [(name, clip.score, clip.timing) for name, clip in report.clips.items()]
    mean_results = [("Mean", report.mean, report.timing)]
    if len({len(clip.objects) for clip in report.clips.values()}) > 1:
        mean_results = [
            ("Mean of objects", report.mean, report.timing),
            ("Mean of clips", report.mean_of_clips, report.timing),
        ]
    sections = (
        [(name, score.j, score.f, score.j_and_f, timing.fps) for name, score, timing in results]
        for results in (clip_results, mean_results)
    )
    _print_clip_table(["J", "F", "J&F"], sections)


@app.command("sot")
def run_sot_evaluation(
    dataset_path: DatasetArgument,
    as_json: JsonOption = False,
    tracker: TrackerOption = "sam2",
    quality: QualityOption = None,
    model: ModelOption = DEFAULT_SAM_MODEL,
    clip_names: ClipOption = None,
    init: InitOption = InitMode.TRUTH,
    text_prompts: TextPromptOption = None,
    click_model: ClickModelOption = DEFAULT_CLICK_MODEL,
    plot_path: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", help="Draw the success plot: PNG, SVG or PDF."),
    ] = None,
    count_absent: Annotated[
        bool,
        typer.Option("--count-absent", help="Frames without the object are misses, as in papers."),
    ] = False,
) -> None:
    """Track a box from the first one, and report success AUC and precision.

    DATA is LaSOT, GOT-10k, or folders that each hold video.mp4 and groundtruth.txt.
    """
    from annotator.evaluation import TrackerSettings, evaluate_sot
    from annotator.evaluation.plots import draw_success_plot, validate_plot_path

    if plot_path:
        validate_plot_path(plot_path)
    settings = TrackerSettings(tracker, quality, model)
    start = _parse_click_start(init, text_prompts, click_model)
    with show_progress() as progress:
        report = evaluate_sot(
            dataset_path,
            settings,
            clips=clip_names or (),
            start=start,
            count_absent=count_absent,
            progress=progress,
        )
    if as_json:
        _print_json(report.as_json())
    else:
        clip_results = [(name, clip.score, clip.timing) for name, clip in report.clips.items()]
        sections = (
            [
                (name, score.success_auc, score.precision, score.normalised_precision, timing.fps)
                for name, score, timing in results
            ]
            for results in (clip_results, [("Mean", report.mean, report.timing)])
        )
        _print_clip_table(["Success AUC", "Precision", "Normalised"], sections)
    if plot_path:
        draw_success_plot(report, plot_path)


@app.command("click")
def run_click_evaluation(
    dataset_path: CocoArgument,
    as_json: JsonOption = False,
    image_directory: ImagesOption = None,
    ablations: Annotated[
        bool, typer.Option("--ablations", help="Also without selection, and without refinement.")
    ] = False,
    other_text_prompts: Annotated[
        list[str] | None,
        typer.Option("--told", metavar="WORD", help="Also with this word for every object."),
    ] = None,
    model: ModelOption = DEFAULT_SAM_MODEL,
    word_model: WordModelOption = DEFAULT_WORD_MODEL,
    click_model: ClickModelOption = DEFAULT_CLICK_MODEL,
) -> None:
    """Click each object once, and report the box IoU and mask IoU of the first mask."""
    from annotator.evaluation import evaluate_click
    from annotator.inference.registry import ModelConfig

    with show_progress() as progress:
        report = evaluate_click(
            dataset_path,
            ModelConfig.resolve(model, word_model, click_model),
            images=image_directory,
            ablations=ablations,
            other_words=other_text_prompts or (),
            progress=progress,
        )
    if as_json:
        _print_json(report.as_json())
        return
    table = _create_table(["Answer", "Objects"], ["Clicks", "Box IoU", "Mask IoU"])
    for method, scores_by_group in report.scores.items():
        for group, score in scores_by_group.items():
            labels = (method if group == "all" else "", group)  # the method heads its section
            label_cells = (Text(escape_line(label.replace("_", " "))) for label in labels)
            mask_iou = "" if score.mask_iou is None else f"{score.mask_iou:.1f}"
            table.add_row(*label_cells, str(score.clicks), f"{score.box_iou:.1f}", mask_iou)
        table.add_section()
    _print_table(table)


@app.command("interactive")
def run_interactive_evaluation(
    dataset_path: DatasetArgument,
    as_json: JsonOption = False,
    tracker: TrackerOption = "sam2",
    quality: QualityOption = None,
    model: ModelOption = DEFAULT_SAM_MODEL,
    clip_names: ClipOption = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="Corrections of each object.")] = 5,
    plot_path: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", help="Draw the curves: PNG, SVG or PDF."),
    ] = None,
) -> None:
    """Simulate an annotator who corrects one frame a round, and report the mean IoU.

    The frame is chosen by following the doubt, at even intervals, or as the truly worst.
    DATA is any dataset that `eval vos` or `eval sot` reads.
    """
    from annotator.evaluation import TrackerSettings
    from annotator.evaluation.interactive import evaluate_interactive
    from annotator.evaluation.plots import draw_interactive_plot, validate_plot_path

    if plot_path:
        validate_plot_path(plot_path)
    settings = TrackerSettings(tracker, quality, model)
    with show_progress() as progress:
        report = evaluate_interactive(
            dataset_path, settings, clips=clip_names or (), rounds=rounds, progress=progress
        )
    if as_json:
        _print_json(report.as_json())
    else:
        _print_interactive_table(report)
    if plot_path:
        draw_interactive_plot(report, plot_path)


def _parse_click_start(
    init: InitMode, text_prompts: Sequence[str] | None, click_model: str
) -> ClickStart | None:
    """Return the click initialisation that --init and --word select, or None for ground truth."""
    from annotator.evaluation import ClickStart

    if init is InitMode.TRUTH:
        if text_prompts:
            raise AnnotatorError("--word needs --init click.")
        return None
    text_by_clip = {}
    for value in text_prompts or ():
        clip_name, separator, text = value.rpartition("=")
        if not separator:
            raise AnnotatorError(f"--word takes CLIP=WORD, not {value!r}.")
        text_by_clip[clip_name] = text
    return ClickStart(text_by_clip, click_model)


def _print_json(report: object) -> None:
    typer.echo(json.dumps(report, indent=2))


def _print_table(table: Table) -> None:
    Console(file=get_unescaped_stream(sys.stdout)).print(table)


def _create_table(label_headings: Sequence[str], value_headings: Sequence[str]) -> Table:
    value_columns = [Column(heading, justify="right") for heading in value_headings]
    return Table(*label_headings, *value_columns, box=box.HORIZONTALS, show_edge=False)


def _print_clip_table(metric_names: Sequence[str], sections: Iterable[Sequence[_ClipRow]]) -> None:
    table = _create_table(["Clip"], [*metric_names, "Frames/s"])
    for rows in sections:
        for name, *values in rows:
            table.add_row(Text(escape_line(name)), *(f"{value:.1f}" for value in values))
        table.add_section()
    _print_table(table)


def _print_interactive_table(report: InteractiveReport) -> None:
    from annotator.evaluation.interactive import compute_gap_closed

    policy_headings = [policy.capitalize() for policy in report.mean]
    table = _create_table(["Clip"], ["First pass", *policy_headings, "Gap closed"])
    table.caption = "Mean IoU after the last round (frames tracked again)"
    for section in (report.clips, {"Mean": report.mean}):
        for name, curves in section.items():
            last_rounds = [curve[-1] for curve in curves.values()]
            gap_closed = compute_gap_closed(curves)
            table.add_row(
                Text(escape_line(name)),
                f"{curves['doubt'][0].accuracy:.1f}",
                *(f"{last.accuracy:.1f} ({last.frames_retracked:.0f})" for last in last_rounds),
                "no gap" if gap_closed is None else f"{gap_closed:.0%}",
            )
        table.add_section()
    _print_table(table)
