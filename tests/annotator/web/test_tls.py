"""Passwords cross the network unencrypted only with --allow-http."""

import shutil
import ssl
import subprocess
from pathlib import Path
from unittest.mock import MagicMock

import httpx
import pytest
from starlette.testclient import TestClient

from annotator.cli import main
from annotator.storage.errors import AnnotatorError
from annotator.team.accounts import add_account
from annotator.web.app import create_app
from annotator.web.security import ServerAddress
from annotator.web.server import _create_listener
from annotator.web.status import ServerStatus
from tests.support.app_client import PASSWORD
from tests.support.requirements import require
from tests.support.server import FAKE_MODELS_COMMAND

CREDENTIALS = {"name": "ann", "password": PASSWORD}


@pytest.fixture(autouse=True)
def _add_admin(project):
    add_account(project.context, "ann", PASSWORD, "admin")


@pytest.mark.parametrize(
    ("host", "public_url", "options", "is_allowed"),
    [
        ("0.0.0.0", None, {}, False),
        ("::", None, {}, False),
        ("labels.example", None, {}, False),
        ("127.0.0.1", "http://labels.example", {}, False),
        ("0.0.0.0", "http://localhost:8080", {}, False),
        ("0.0.0.0", "http://labels.example", {"certificate_path": Path("a.pem")}, False),
        ("::1", None, {}, True),
        ("127.0.0.1", "http://localhost:8080/labels", {}, True),
        ("127.0.0.1", "https://labels.example", {}, True),
        ("0.0.0.0", "https://labels.example", {}, True),
        ("0.0.0.0", None, {"certificate_path": Path("a.pem")}, True),
        ("0.0.0.0", None, {"allow_http": True}, True),
        ("127.0.0.1", "http://labels.example", {"allow_http": True}, True),
    ],
)
def test_server_listens_beyond_loopback_only_with_tls_or_consent(
    project, monkeypatch, host, public_url, options, is_allowed
):
    monkeypatch.setattr("socket.create_server", create_server := MagicMock())
    address = ServerAddress.parse(host, public_url, **options)
    if is_allowed:
        _create_listener(project, address, 0)
    else:
        with pytest.raises(AnnotatorError, match=r"unencrypted.*--ssl-certfile.*--allow-http"):
            _create_listener(project, address, 0)
    assert create_server.called == is_allowed


@pytest.mark.parametrize(("allow_http", "expected_status"), [(False, 403), (True, 200)])
def test_client_that_bypasses_https_proxy_gets_no_sign_in_page(
    project, allow_http, expected_status
):
    address = ServerAddress.parse("0.0.0.0", "https://labels.example", allow_http=allow_http)
    app = create_app(project, ServerStatus(lambda *_: None), address)
    remote = TestClient(app, "http://192.0.2.1", client=("192.0.2.7", 1))
    assert remote.get("/sign-in").status_code == expected_status
    assert remote.post("/api/sign-in", json=CREDENTIALS).status_code == expected_status
    assert remote.get("/sign-in", headers={"X-Forwarded-Proto": "https"}).status_code == 200
    local = TestClient(app, "http://127.0.0.1", client=("127.0.0.1", 1))
    assert local.get("/sign-in").status_code == 200


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--ssl-keyfile", __file__], "needs --ssl-certfile"),
        (["--ssl-certfile", __file__], "PEM format. Cannot load"),
        (["--ssl-certfile", "missing.pem"], "missing.pem: No such file"),
    ],
)
def test_invalid_certificate_creates_no_project(tmp_path, capsys, options, expected_message):
    with pytest.raises(SystemExit, match="1"):
        main(["serve", "--project", str(tmp_path / "new"), *options])
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_server_with_certificate_signs_in_over_https(project, tmp_path):
    require(shutil.which("openssl"), "openssl is not installed")
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout tls.key -out tls.pem"
        " -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(openssl_command.split(), cwd=tmp_path, check=True, capture_output=True)
    command = [*FAKE_MODELS_COMMAND, "serve", "--port", "0", "--project", project.folder]
    command += ["--ssl-certfile", tmp_path / "tls.pem", "--ssl-keyfile", tmp_path / "tls.key"]
    ssl_context = ssl.create_default_context(cafile=tmp_path / "tls.pem")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            origin = process.stdout.readline().split()[1].removesuffix("/")
            assert origin.startswith("https://127.0.0.1:")
            with httpx.Client(
                base_url=origin, verify=ssl_context, trust_env=False, timeout=60
            ) as client:
                response = client.post("/api/sign-in", json=CREDENTIALS, headers={"Origin": origin})
                assert "Secure" in response.headers["set-cookie"].split("; ")
                assert client.get("/config").json()["root"] == origin
        finally:
            process.kill()
