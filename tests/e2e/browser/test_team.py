"""A team in Chromium, behind nginx with TLS and a path prefix."""

import re
import shutil
import socket
import subprocess

import pytest
from playwright.sync_api import expect

from annotator import Project
from annotator.team.accounts import add_account
from tests.support.browser import TIMEOUT_MS, Editor
from tests.support.requirements import ROOT, require
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip
from tests.support.server import FAKE_MODELS_COMMAND, Server, wait_until

PASSWORD = "a long password"
ROLES_BY_NAME = {"lead": "admin", "first": "annotator", "second": "annotator"}
START_FRAME = 3
NGINX_PATH = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
NGINX_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.key;
        {location}
    }}
}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Project.open(tmp_path_factory.mktemp("team") / "project") as project:
        for name, role in ROLES_BY_NAME.items():
            add_account(project.context, name, PASSWORD, role)
        yield project


@pytest.fixture(scope="module")
def url(project):
    require(NGINX_PATH and shutil.which("openssl"), "nginx or openssl is not installed")
    directory = project.folder.parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    public_url = f"https://127.0.0.1:{port}/labels"
    certificate_options = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout tls.key -out tls.pem"
    )
    subprocess.run(
        ["openssl", *certificate_options.split()], cwd=directory, check=True, capture_output=True
    )
    documented_location = re.search(
        r"```nginx\n(.*?)```", (ROOT / "docs/teams.md").read_text(), re.S
    )[1]
    with Server(project.folder, "--public-url", public_url, command=FAKE_MODELS_COMMAND) as server:
        location = documented_location.replace("7860", str(server.port))
        (directory / "nginx.conf").write_text(
            NGINX_CONFIG_TEMPLATE.format(port=port, location=location)
        )
        with subprocess.Popen(
            [NGINX_PATH, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
        ) as proxy:
            wait_until((directory / "nginx.pid").exists)
            yield public_url
            proxy.terminate()


@pytest.fixture
def video(project, tmp_path):
    video = project.add_video(write_clip(tmp_path / "clip"))
    yield video
    project.remove_video(video)


@pytest.fixture
def sign_in(browser, url, video):
    """A function that signs an account in to a new tab, which then shows `video`."""
    editors = []

    def open_editor(name):
        video_url = f"{url}/#video={video.id}&frame={START_FRAME}"
        editor = Editor(browser, video_url, model_timeout_ms=TIMEOUT_MS, ignore_https_errors=True)
        editors.append(editor)
        editor.page.get_by_label("Name").fill(name)
        editor.page.get_by_label("Password").fill(PASSWORD)
        editor.get_button("Sign in").click()
        editor.wait_for_frame(START_FRAME)
        return editor

    yield open_editor
    for editor in editors:
        (cookie,) = editor.page.context.cookies()
        editor.page.close()
        assert (cookie["secure"], cookie["path"]) == (True, "/labels/")
        assert editor.errors == []
        assert all(request.startswith((f"{url}/", "blob:")) for request in editor.requests)


@pytest.mark.slow
def test_users_see_each_others_edits_and_undo_only_their_own(sign_in):
    lead, first, second = map(sign_in, ROLES_BY_NAME)
    for editor, category, left in ((first, "car", 10), (second, "van", 50)):
        editor.enter_category(category)
        editor.get_button("Box tool").click()
        editor.drag(left - 0.5, 9.5, left + 9.5, 19.5)
    van_row = re.compile(r"van\d+")
    for editor in (lead, first, second):
        expect(editor.page.locator("#objects li")).to_have_text([re.compile(r"car\d+"), van_row])
    first.press("Control+z")
    expect(second.page.locator("#objects li")).to_have_text([van_row])
    second.page.get_by_role("tab", name="History").click()
    expect(second.page.locator("#steps li")).to_contain_text(["second", "first"])


@pytest.mark.slow
def test_edit_succeeds_after_rename_and_conflicts_with_unseen_edit(project, video, sign_in):
    first = sign_in("first")
    dog = project.add_track(video, START_FRAME, "dog", mask=make_square_mask(5))
    first.get_button(f"dog {dog.id}").click()
    project.acting_as("lead").rename_category("dog", "hound")
    first.get_button(f"hound {dog.id}").wait_for()
    first.press("q")
    expect(first.page.locator("#saved")).to_have_text("Saved")
    first.page.route("**/sync?*", lambda route: route.abort())  # as on a slow connection
    project.acting_as("second").correct(dog, START_FRAME, mask=make_square_mask(40))
    first.press("o")
    expect(first.page.locator("#notice")).to_contain_text("second")
    assert get_square_columns(project, dog) == {START_FRAME: 40}


@pytest.mark.slow
def test_video_is_assigned_submitted_sent_back_and_approved(sign_in):
    lead, first, second = map(sign_in, ROLES_BY_NAME)
    for editor in (lead, first, second):
        editor.page.get_by_role("tab", name="Review").click()
    lead.page.get_by_label("Assigned to").select_option("first")
    expect(second.page.locator("#hint")).to_contain_text("assigned to first")
    expect(first.get_button("Export")).to_be_hidden()
    first.get_button("Submit for review").click()
    lead.go_to_frame(17)
    lead.page.get_by_label("Comment on this frame").fill("<b>tail</b> is missing")
    lead.press("Enter")
    lead.get_button("Send back").click()
    expect(first.page.locator("#status")).to_have_text("Sent back · first")
    expect(first.page.locator("#comments")).to_contain_text("<b>tail</b> is missing")
    first.get_button("Frame 17").click()
    first.wait_for_frame(17)
    first.get_button("Submit for review").click()
    lead.get_button("Approve").click()
    expect(first.page.locator("#hint")).to_contain_text("is approved")


@pytest.mark.slow
def test_annotator_is_told_who_can_relink_moved_video(project, video, sign_in):
    second, path = sign_in("second"), video.source.path
    moved_path = path.rename(path.with_name("moved"))
    second.page.reload()
    expect(second.page.locator("#notice")).to_contain_text(re.compile("missing.*Ask a reviewer"))
    project.relink(video, moved_path)
    second.wait_for_frame(START_FRAME)
    expect(second.page.locator("#notice")).to_be_hidden()


def test_export_downloads_through_proxy(project, video, sign_in, tmp_path):
    project.add_track(video, 0, "dog", mask=make_square_mask(5))
    output_directory = sign_in("lead").export_dataset("COCO", tmp_path / "export")
    assert (output_directory / "annotations.json").exists()
