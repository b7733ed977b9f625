"""`annotator weights`: weights that the user downloads or trains."""

from pathlib import Path
from typing import Annotated

import typer

from annotator.models.weights.registry import list_added_weights, remove_added_weights

app = typer.Typer(help="Add, list and remove downloaded or trained weights.", no_args_is_help=True)


@app.command("add")
def add_weights(
    weights_path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A torch checkpoint or a safetensors file.")
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="By default the recognised model's."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace other weights of the same name.")
    ] = False,
) -> None:
    """Recognise the model in a file and keep a copy. No code in the file is run."""
    from annotator.models.weights import install

    weights = install.add_weights(weights_path, name, replace=replace)
    print(f"Added {weights.title} as {weights.name}.")


@app.command("remove")
def remove_weights(name: Annotated[str, typer.Argument(metavar="NAME", help="As listed.")]) -> None:
    """Delete the copy of added weights, and the networks converted from it."""
    remove_added_weights(name)
    print(f"Removed {name}.")


@app.command("list")
def list_weights() -> None:
    """Show the weights that have been added."""
    added_weights = list_added_weights()
    for weights in added_weights:
        megabytes = weights.path.stat().st_size / 1e6
        print(f"{weights.name}: {weights.title}, {megabytes:,.0f} MB, {weights.path}")
    if not added_weights:
        print("No weights have been added. Add some with `annotator weights add FILE`.")
