"""Server start-up and shutdown: the socket, the project, the model process and the job queue."""

import gc
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import uvicorn

from annotator.inference.engine import SubprocessEngine
from annotator.inference.registry import ModelLoader
from annotator.project import Project
from annotator.sample import SAMPLE_CLIP
from annotator.storage.errors import AnnotatorError, UnavailableError
from annotator.storage.video import Progress, open_web_reader
from annotator.team.accounts import list_accounts
from annotator.videos import upload_video
from annotator.web.app import create_app
from annotator.web.security import Certificate, ServerAddress
from annotator.web.status import ServerStatus

# A request thread waits this long for the GIL after each query or read. Python's default is 5 ms.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0002
_SHUTDOWN_TIMEOUT_SECONDS = 2


def run_server(
    open_project: Callable[..., Project],
    video_paths: Sequence[Path],
    address: ServerAddress,
    port: int,
    terminal_progress: Progress,
    model_loader: ModelLoader | None = None,
) -> None:
    """Serve a project until the process is interrupted.

    Args:
        open_project: `Project.open`, with the directory and the user's options bound.
        video_paths: Videos to add first. A project without videos is given the sample clip.
        address: Where the server listens and is reached.
        port: The TCP port, or 0 for a free one.
        terminal_progress: Shows progress in the terminal.
        model_loader: Replaces the models that `open_project` selects.
    """
    if address.certificate:
        _check_certificate(address.certificate)
    status = ServerStatus(terminal_progress)
    with (
        open_project(
            progress=status.report_progress,
            start_engine=lambda config, report: SubprocessEngine(model_loader or config, report),
            open_reader=open_web_reader,
        ) as project,
        _create_listener(project, address, port) as listener,
    ):
        with status.clear_on_exit():
            added_videos = [project.add_video(path) for path in video_paths]
            if not project.videos():
                upload_video(project.context, SAMPLE_CLIP.name, [SAMPLE_CLIP.read_bytes()])
        threading.Thread(target=_load_models, args=(project, status), daemon=True).start()
        threading.Thread(target=lambda: project.run_queue(forever=True), daemon=True).start()

        server = _ProjectServer(project, status, address)
        first_video_id = added_videos[0].id if added_videos else None
        _print_url(project, address, listener.getsockname()[1], first_video_id)
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        gc.freeze()  # otherwise each full collection stalls requests to scan the libraries' objects
        with suppress(KeyboardInterrupt):
            server.run([listener])


class _ProjectServer(uvicorn.Server):
    """A uvicorn server that closes its project before it waits for open connections."""

    def __init__(self, project: Project, status: ServerStatus, address: ServerAddress) -> None:
        chain_path, key_path = address.certificate or (None, None)
        config = uvicorn.Config(
            create_app(project, status, address),
            log_level="warning",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            ssl_certfile=chain_path,
            ssl_keyfile=key_path,
        )
        super().__init__(config)
        self._project = project
        self._status = status

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Event streams, and requests that wait for the model process, would delay the exit.
        self._status.is_shutting_down = True
        self._project.close()
        await super().shutdown(sockets)


def _check_certificate(certificate: Certificate) -> None:
    """Raise `AnnotatorError` for files that uvicorn would fail on after the URL is printed."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*certificate, password="")
    except OSError as error:
        paths = " and ".join(str(path) for path in certificate if path)
        raise AnnotatorError(
            "--ssl-certfile and --ssl-keyfile take a certificate and its unencrypted key in PEM "
            f"format. Cannot load {paths}: {error.strerror}."
        ) from error


def _create_listener(project: Project, address: ServerAddress, port: int) -> socket.socket:
    if address.is_public and not list_accounts(project.context):
        raise AnnotatorError(
            "Serving other machines needs accounts. Add one first: `annotator users add NAME`."
        )
    if address.is_exposed_without_tls and not address.allow_http:
        raise AnnotatorError(
            "Passwords would cross the network unencrypted. Serve behind a TLS proxy with "
            "--public-url https://..., or give --ssl-certfile and --ssl-keyfile. On a network that "
            "you trust, --allow-http accepts the risk."
        )
    host = address.host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise AnnotatorError(f"Cannot listen on {host}, port {port}: {cause}.") from error
    # Connections inherit this option. Without it each small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _print_url(project: Project, address: ServerAddress, port: int, video_id: int | None) -> None:
    host = address.host
    url = f"{address.scheme}://{f'[{host}]' if ':' in host else host}:{port}/"
    if address.is_exposed_without_tls:
        print("Warning: with --allow-http, passwords travel unencrypted.", file=sys.stderr)
    if address.origin:
        print(
            f"Listening on {url}" if address.certificate else f"Listening on {url}, for the proxy"
        )
        url = f"{address.origin}{address.prefix}/"
    fragment = "" if video_id is None else f"#video={video_id}"
    print(f"Open {url}{fragment} to work on {project.folder}", flush=True)


def _load_models(project: Project, status: ServerStatus) -> None:
    try:
        project.load_click_models()
        with suppress(UnavailableError):  # the job queue waits for a cluster that is down or busy
            project.load_tracker()
    except AnnotatorError as error:
        if not status.is_shutting_down:
            status.model_error = str(error)
            print(f"Error: {error}", file=sys.stderr)
