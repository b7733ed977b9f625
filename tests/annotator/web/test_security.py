"""Host and origin checks, authentication, roles and the sign-in rate limit."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from annotator.editing.history import get_last_change_id
from annotator.storage.errors import AnnotatorError
from annotator.team.accounts import sign_in, sign_out
from annotator.web.security import SIGN_IN_PATHS, ServerAddress
from annotator.web.server import _create_listener
from tests.support.app_client import BASE_URL, PASSWORD, add_role_accounts
from tests.support.scripted_tracker import make_square_mask

# The POST routes that an annotator may call while the video is assigned to someone else.
UNRESTRICTED_POST_PATHS = re.compile(
    r"/api/(sign-in|sign-out|undo|redo|accounts/(token|password)|videos/1/comments"
    r"|videos/1/frames/1/(prepare|preview|find))"
)


@pytest.fixture
def auth_headers(project, video):
    """Headers by role, in a project whose video has two tracks and a job and is the admin's."""
    for category in ("dog", "cat"):
        track = project.add_track(video, 1, category, mask=make_square_mask(5))
    project.propagate(track, wait=False)
    headers_by_role = add_role_accounts(project)
    project.assign([video], "admin")
    return headers_by_role


def iter_routes(routes, prefix=""):
    """Yield the method and path of each route, including Gradio's. Path parameters are set to 1."""
    for route in routes:
        path = prefix + getattr(route, "path", "")
        if nested_routes := getattr(getattr(route, "original_router", route), "routes", None):
            include_prefix = getattr(getattr(route, "include_context", None), "prefix", "")
            yield from iter_routes(nested_routes, path + include_prefix)
            continue
        if not hasattr(route, "endpoint"):  # a mounted directory of static files
            path = f"{path}/main.js"
        for method in getattr(route, "methods", None) or ["GET"]:
            yield method, re.sub(r"\{.*?\}", "1", path)


@pytest.mark.usefixtures("video")
def test_foreign_hosts_and_origins_are_rejected(client):
    def get_status(path, **headers):
        return client.get(path, headers=headers).status_code

    for path in ("/", "/config", "/editor/main.js", "/api/videos", "/api/videos/1/frames/0"):
        assert get_status(path) == get_status(path, origin=BASE_URL) == 200, path
        assert get_status(path, host="localhost:80") == 200, path
        for host in ("labels.example", "127.0.0.1.example"):
            assert get_status(path, host=host) == 403, (path, host)
        for origin in ("http://labels.example", "null", "http://127.0.0.1:1"):
            assert get_status(path, origin=origin) == 403, (path, origin)
        cross_site_status = get_status(path, **{"sec-fetch-site": "cross-site"})
        assert cross_site_status == (200 if path == "/" else 403), path


@pytest.mark.parametrize(
    ("listen_host", "host_header", "expected_allowed"),
    [
        ("0.0.0.0", "192.0.2.7:80", True),
        ("0.0.0.0", "labels.example", False),
        ("0.0.0.0", "[", False),
        ("127.0.0.1", "192.0.2.7:80", False),
    ],
)
def test_public_server_allows_ip_addresses_but_no_other_names(
    listen_host, host_header, expected_allowed
):
    assert ServerAddress(listen_host).is_allowed_host(host_header) == expected_allowed


def test_no_route_serves_outside_file_or_fetches_url(client, tmp_path):
    fetched_paths = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched_paths.append(self.path)
            self.send_error(404)

    outside_path = tmp_path / "outside.zip"
    outside_path.write_text("private")
    traversal = "%2e%2e/" * 12 + str(outside_path)[1:]
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as mock_server:
        threading.Thread(target=mock_server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{mock_server.server_port}/clip.ts"
        paths = [
            f"/gradio_api/{route}={target}"
            for route in ("file", "proxy")
            for target in (outside_path, url)
        ]
        paths += [f"/{root}/{traversal}" for root in ("editor", "assets", "static", "api/exports")]
        for path in paths:
            assert client.get(path).status_code in (403, 404), path
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        assert client.post("/api/videos?name=a.m3u8", content=playlist).status_code == 400
        mock_server.shutdown()
    assert fetched_paths == []


def test_every_route_requires_authentication(project, client, auth_headers):
    routes = set(iter_routes(client.app.app.routes))
    known_paths = {"/api/events", "/api/videos/1/frames/1", "/config", "/gradio_api/queue/join"}
    assert known_paths < {path for _, path in routes} and len(routes) > 100
    revoked_secret = sign_in(project.context, "admin", PASSWORD)
    sign_out(project.context, revoked_secret)
    for headers in ({}, {"Authorization": f"Bearer {revoked_secret}"}):
        for method, path in routes:
            if path in SIGN_IN_PATHS:
                continue
            status = client.request(method, path, headers=headers).status_code
            if status == 404:  # then it must be blocked for everyone
                admin_response = client.request(method, path, headers=auth_headers["admin"])
                assert admin_response.status_code == 404, (method, path)
            else:
                assert status == (303 if path == "/" else 401), (method, path)


def test_annotator_cannot_edit_unassigned_video_or_download(project, client, auth_headers):
    change_id = get_last_change_id(project.context)
    body = {"name": "admin", "password": PASSWORD, "role": "annotator", "videos": [1], "on": True}
    for method, path in set(iter_routes(client.app.app.routes)):
        is_download = path.startswith("/api/exports")
        is_edit = method not in ("GET", "HEAD") and not UNRESTRICTED_POST_PATHS.fullmatch(path)
        is_task = path.startswith("/api/errands")  # restricted by owner, not by role
        if path.startswith("/api/") and (is_download or is_edit) and not is_task:
            response = client.request(method, path, headers=auth_headers["annotator"], json=body)
            assert response.status_code == 403, (method, path, response.text)
    assert get_last_change_id(project.context) == change_id


def test_server_paths_need_admin_and_datasets_need_reviewer(client, auth_headers, tmp_path):
    bodies = {"relink": {"path": str(tmp_path)}, "uploads": {}, "exports": {"format": "no"}}
    statuses = {
        role: [
            client.post(f"/api/{path}", json=body, headers=headers).status_code
            for path, body in bodies.items()
        ]
        + [client.get("/api/videos/1/problem", headers=headers).status_code]
        for role, headers in auth_headers.items()
    }
    assert statuses == {
        "admin": [200, 200, 400, 200],
        "reviewer": [403, 200, 400, 200],
        "annotator": [403, 403, 403, 403],
    }


def test_task_is_visible_only_to_its_owner(client, auth_headers):
    owner_headers = auth_headers["admin"]
    response = client.post("/api/exports?wait=false", headers=owner_headers, json={"format": "no"})
    task_path = f"/api/errands/{response.json()['errand']}"
    for method in ("GET", "DELETE"):
        response = client.request(method, task_path, headers=auth_headers["annotator"])
        assert response.status_code == 404
    assert client.delete(task_path, headers=owner_headers).status_code == 200


@pytest.mark.usefixtures("auth_headers")
def test_session_cookie_expires_and_sign_in_is_rate_limited(client):
    response = client.post("/api/sign-in", json={"name": " Reviewer", "password": PASSWORD})
    assert {"HttpOnly", "Max-Age=50400"} < set(response.headers["set-cookie"].split("; "))
    assert client.get("/api/accounts").json()["me"]["name"] == "reviewer"
    client.post("/api/sign-out")
    statuses = [
        client.post("/api/sign-in", json={"name": "reviewer", "password": password}).status_code
        for password in ["wrong"] * 5 + [PASSWORD]
    ]
    assert statuses == [401] * 5 + [429]
    assert client.get("/api/videos").status_code == 401


def test_public_address_requires_accounts(project):
    proxied_address = ServerAddress.parse("127.0.0.1", "https://localhost/a")
    for address in (ServerAddress("0.0.0.0"), proxied_address):
        with pytest.raises(AnnotatorError, match="needs accounts"):
            _create_listener(project, address, 0)
