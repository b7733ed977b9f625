"""Options and arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_PROJECT = Path("labels")

ProjectOption = Annotated[
    Path, typer.Option("--project", metavar="DIR", help="The project's folder.")
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        help="PostgreSQL, as postgresql://USER@HOST/NAME. Also from ANNOTATOR_DATABASE.",
    ),
]
RayOption = Annotated[
    str | None,
    typer.Option("--ray", metavar="HOST:PORT|auto", help="Track on this running Ray cluster."),
]
TrackerOption = Annotated[str, typer.Option("--tracker", metavar="NAME", help="The tracker.")]
QualityOption = Annotated[
    str | None,
    typer.Option(
        "--quality",
        metavar="fast|balanced|best",
        help="By default balanced on a CPU and best on a GPU.",
    ),
]
ModelOption = Annotated[
    str,
    typer.Option(
        "--model",
        metavar="NAME|DIR",
        envvar="ANNOTATOR_MODEL",
        help="SAM 2.1: sam2.1-tiny, -small, -base-plus, -large, or a folder.",
    ),
]
WordModelOption = Annotated[
    str,
    typer.Option(
        "--word-model",
        metavar="NAME|DIR",
        envvar="ANNOTATOR_WORD_MODEL",
        help="The OWL-ViT detector that reads the category: owlvit-base, or a folder.",
    ),
]
ClickModelOption = Annotated[
    str,
    typer.Option(
        "--click-model",
        metavar="NAME",
        envvar="ANNOTATOR_CLICK_MODEL",
        help="gcr, or an added refiner or SAM ViT: see `annotator weights list`.",
    ),
]
CocoArgument = Annotated[
    Path, typer.Argument(metavar="DATA", help="A COCO-format JSON file, or an export's folder.")
]
ImagesOption = Annotated[
    Path | None,
    typer.Option("--images", metavar="DIR", help="The pictures, if they are not beside DATA."),
]
