"""`annotator train gcr` and `annotator train mcitrack`."""

import functools
import shlex
from pathlib import Path
from typing import Annotated

import typer

from annotator.cli import options
from annotator.cli.terminal import show_progress
from annotator.models.gcr.config import Configuration
from annotator.models.mcitrack.config import VARIANTS
from annotator.models.weights.hub import SAM_KIND
from annotator.models.weights.registry import find_added_weights

_DATA_WORKERS_PER_GPU = 8

app = typer.Typer(help="Train a model on a labelled dataset.", no_args_is_help=True)


@app.command("gcr")
def run_gcr_training(
    dataset_path: options.CocoArgument,
    image_directory: options.ImagesOption = None,
    output_directory: Annotated[
        Path,
        typer.Option("--out", metavar="DIR", help="For the weights. A run found there is resumed."),
    ] = Path("gcr-run"),
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="To choose it by, starting with gcr-.")
    ] = "gcr-trained",
    configuration: Annotated[
        Configuration, typer.Option(help="The shipped model's, or one of the paper's two.")
    ] = Configuration.SHIPPED,
    sam: Annotated[
        str | None, typer.Option(metavar="NAME", help="SAM 2.1, or an added SAM ViT.")
    ] = None,
    text_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="siglip-base, or open_clip's ARCH:TAG or ARCH:FILE."),
    ] = None,
    epoch_count: Annotated[
        int | None, typer.Option("--epochs", metavar="N", help="5, or the paper's 12.")
    ] = None,
    samples_per_epoch: Annotated[
        int | None,
        typer.Option("--samples", metavar="N", help="An epoch's: every click, or 64,000 pictures."),
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option("--batch", metavar="N", help="32 clicks, or 16 pictures.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option("--rate", metavar="X", help="0.002, or 0.0001.")
    ] = None,
    shorter_side: Annotated[
        int | None,
        typer.Option("--size", metavar="N", help="The ResNet's shorter side: 800 pixels."),
    ] = None,
    augment: Annotated[
        bool, typer.Option(help="Without it, SAM ViT encodes a small set only once.")
    ] = True,
    holdout_fraction: Annotated[
        float,
        typer.Option(
            "--holdout", metavar="X", help="The share of pictures or videos kept for scoring."
        ),
    ] = 0.15,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the samples and first weights.")] = 0,
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers",
            metavar="N",
            min=0,
            help="Processes that load data: 8 with a GPU, or else 0.",
        ),
    ] = None,
) -> None:
    """Train the click refiner on a COCO-format set, such as an export."""
    from annotator.storage.formats.coco import find_training_labels, read_labelled_images
    from annotator.training.config import GcrTrainingConfig

    config = GcrTrainingConfig(
        configuration=configuration,
        name=name,
        sam=sam,
        text_model=text_model,
        epoch_count=epoch_count,
        samples_per_epoch=samples_per_epoch,
        batch_size=batch_size,
        learning_rate=learning_rate,
        shorter_side=shorter_side,
        augment=augment,
        holdout_fraction=holdout_fraction,
        seed=seed,
        worker_count=_resolve_worker_count(worker_count),
    )
    images = read_labelled_images(
        find_training_labels(dataset_path) or dataset_path, image_directory
    )
    # Imported after the arguments are validated, because importing torch takes seconds.
    from annotator.training.gcr.train import train_gcr
    from annotator.training.trainer import Reporter

    with show_progress() as progress:
        reporter = Reporter(progress, functools.partial(print, flush=True))
        weights_path = train_gcr(images, output_directory, config, reporter)
    print(f"Trained. Run `annotator weights add {shlex.quote(str(weights_path))}`,")
    # An added SAM ViT is resolved from the trained weights, so it needs no --model.
    needs_model_option = sam and not find_added_weights(sam, SAM_KIND)
    model_option = f" --model {shlex.quote(str(sam))}" if needs_model_option else ""
    print(f"then choose it with --click-model {name}{model_option}.")


@app.command("mcitrack")
def run_mcitrack_training(
    dataset_paths: Annotated[
        list[Path],
        typer.Argument(metavar="DATA...", help="LaSOT, GOT-10k or COCO; each is drawn as often."),
    ],
    output_directory: Annotated[
        Path,
        typer.Option("--out", metavar="DIR", help="For the weights. A run found there is resumed."),
    ] = Path("mcitrack-run"),
    variant_name: Annotated[
        str | None, typer.Option("--variant", metavar="|".join(VARIANTS), help="By default b224.")
    ] = None,
    initial_weights_name: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="Added weights to start from.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="By default mcitrack-VARIANT-trained."),
    ] = None,
    epoch_count: Annotated[
        int, typer.Option("--epochs", metavar="N", help="The last fifth is slower.")
    ] = 300,
    samples_per_epoch: Annotated[
        int, typer.Option("--samples", metavar="N", help="In an epoch.")
    ] = 60_000,
    batch_size: Annotated[
        int | None,
        typer.Option("--batch", metavar="N", help="For each GPU. By default 64, or 16 for l384."),
    ] = None,
    learning_rate: Annotated[
        float, typer.Option("--rate", metavar="X", help="The learning rate.")
    ] = 4e-4,
    backbone_learning_rate: Annotated[
        float | None,
        typer.Option("--backbone-rate", metavar="X", help="By default a tenth of --rate."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the samples and first weights.")] = 0,
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers", metavar="N", min=0, help="Processes that load data: 8 a GPU, or else 0."
        ),
    ] = None,
) -> None:
    """Train the MCITrack box tracker, from scratch or from added weights."""
    from annotator.training.config import (
        MCITrackTrainingConfig,
        get_default_batch_size,
        resolve_initial_weights,
    )

    variant, initial_weights = resolve_initial_weights(variant_name, initial_weights_name)
    config = MCITrackTrainingConfig(
        variant=variant,
        initial_weights=initial_weights,
        name=f"{variant.weights_name}-trained" if name is None else name,
        batch_size=get_default_batch_size(variant) if batch_size is None else batch_size,
        epoch_count=epoch_count,
        samples_per_epoch=samples_per_epoch,
        learning_rate=learning_rate,
        backbone_learning_rate=(
            learning_rate / 10 if backbone_learning_rate is None else backbone_learning_rate
        ),
        seed=seed,
    )
    from annotator.training.mcitrack.train import train_mcitrack
    from annotator.training.trainer import Reporter

    with show_progress() as progress:
        reporter = Reporter(progress, functools.partial(print, flush=True))
        train_mcitrack(
            dataset_paths, output_directory, config, _resolve_worker_count(worker_count), reporter
        )


def _resolve_worker_count(worker_count: int | None) -> int:
    """Return `worker_count`, or the default number of data loader processes if it is None."""
    from annotator.models.runtime import has_gpu

    if worker_count is not None:
        return worker_count
    return _DATA_WORKERS_PER_GPU if has_gpu() else 0
