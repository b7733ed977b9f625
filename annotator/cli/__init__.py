"""The `annotator` command.

Each command imports the application inside its function, so that --help starts quickly.
"""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from annotator.cli import admin, datasets, evaluate, tracking, train, users, videos, weights
from annotator.cli.terminal import report_error
from annotator.models.types import ModelError
from annotator.storage.errors import AnnotatorError
from annotator.storage.terminal_text import escape_output, print_escaped_traceback

if TYPE_CHECKING:
    from annotator.inference.registry import ModelLoader

app = typer.Typer(
    help="Click an object in a video, name it, and get its mask on every frame.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("serve")(admin.serve_project)
app.command("add")(videos.add_videos)
app.command("track")(tracking.track_object)
app.command("export")(datasets.export_dataset)
app.command("import")(datasets.import_dataset)
app.command("masks")(datasets.convert_boxes_to_masks)
app.command("list")(videos.list_videos)
app.command("remove")(videos.remove_video)
app.command("relink")(videos.relink_videos)
app.command("rendering")(videos.configure_rendering)
app.command("jobs")(tracking.list_jobs)
app.command("work")(tracking.run_jobs)
app.command("cancel")(tracking.cancel_job)
app.command("backup")(admin.back_up_project)
app.command("move")(admin.move_database)
app.add_typer(evaluate.app, name="eval")
app.add_typer(users.app, name="users")
app.add_typer(weights.app, name="weights")
app.add_typer(train.app, name="train")


def main(
    arguments: Sequence[str] | None = None, *, model_loader: ModelLoader | None = None
) -> None:
    """Run a command and exit. An expected error prints one line and exits with status 1.

    Args:
        arguments: The command line without the program name. By default `sys.argv[1:]`.
        model_loader: Replaces the models of `serve`, `track`, `work` and `masks`, which read it
            from `typer.Context.obj`.
    """
    # By default torch's OpenMP threads busy-wait, which makes a click take seconds whenever
    # another process occupies a core. The worker process inherits this variable.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with escape_output():
        try:
            app(arguments, prog_name="annotator", obj=model_loader)
        except (AnnotatorError, ModelError) as error:
            report_error(error)
            sys.exit(1)
        finally:
            sys.excepthook = print_escaped_traceback  # replaces the hook that Typer has set
