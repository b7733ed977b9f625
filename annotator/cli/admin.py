"""`annotator serve`, `move` and `backup`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from annotator.cli import options
from annotator.cli.common import open_project_with_progress
from annotator.cli.terminal import show_progress
from annotator.models.gcr.config import DEFAULT_CLICK_MODEL
from annotator.models.weights.hub import DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL


def serve_project(
    context: typer.Context,
    video_paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[VIDEO...]", help="Videos to add first.")
    ] = None,
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
    ray: options.RayOption = None,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = 7860,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Its address behind a reverse proxy.")
    ] = None,
    ssl_certfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")
    ] = None,
    ssl_keyfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")
    ] = None,
    allow_http: Annotated[
        bool, typer.Option("--allow-http", help="Let passwords cross the network unencrypted.")
    ] = False,
    model: options.ModelOption = DEFAULT_SAM_MODEL,
    word_model: options.WordModelOption = DEFAULT_WORD_MODEL,
    click_model: options.ClickModelOption = DEFAULT_CLICK_MODEL,
) -> None:
    """Start the editor. An empty project is given a sample clip."""
    from annotator.project import Project
    from annotator.web.security import ServerAddress
    from annotator.web.server import run_server

    address = ServerAddress.parse(
        host, public_url, certificate_path=ssl_certfile, key_path=ssl_keyfile, allow_http=allow_http
    )
    open_project = partial(
        Project.open,
        project_directory,
        database=database,
        ray=ray,
        model=model,
        word_model=word_model,
        click_model=click_model,
    )
    with show_progress() as progress:
        run_server(open_project, video_paths or [], address, port, progress, context.obj)


def move_database(
    destination: Annotated[
        str, typer.Argument(metavar="URL|sqlite", help="An empty PostgreSQL database, or sqlite.")
    ],
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Move the labels, history, jobs and accounts to another database."""
    from annotator.storage.db.location import DATABASE_ENV_VAR, SQLITE_KEYWORD

    if database is None and os.environ.get(DATABASE_ENV_VAR) == destination != SQLITE_KEYWORD:
        database = SQLITE_KEYWORD  # the variable holds the destination, not the current location
    with open_project_with_progress(project_directory, database) as project:
        project.move_to(destination)
    print(f"Moved, and {project.folder} remembers where to. Restart whatever has it open.")


def back_up_project(
    output_directory: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    project_directory: options.ProjectOption = options.DEFAULT_PROJECT,
    database: options.DatabaseOption = None,
) -> None:
    """Copy the project as it stands, while people work. The copy opens as a project."""
    with open_project_with_progress(project_directory, database) as project:
        external_videos = project.backup(output_directory)
    print(f"Backed up to {output_directory}.")
    if external_videos:
        print("It has the labels of these videos, but not their files:")
        print(*(f"  {video.source.path}" for video in external_videos), sep="\n")
