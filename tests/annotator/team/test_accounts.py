"""Accounts, roles, sign-in and the review workflow."""

import io
import time
from contextlib import suppress

import pytest

from annotator import AnnotatorError
from annotator.cli import main
from annotator.storage.errors import AuthenticationError, ForbiddenError, UnavailableError
from annotator.team import accounts
from annotator.team.permissions import get_read_only_reason
from annotator.web import security
from tests.support.scripted_tracker import make_square_mask

PASSWORD = "a long password"
ROLES = {"root": "admin", "checker": "reviewer", "first": "annotator", "second": "annotator"}


@pytest.fixture
def team(project):
    """The project as each account in `ROLES`."""
    for name, role in ROLES.items():
        accounts.add_account(project.context, name, PASSWORD, role)
    return [project.acting_as(name) for name in ROLES]


def test_secrets_are_stored_hashed_and_expire(project, team, monkeypatch):
    context = project.context
    session = accounts.sign_in(context, " First ", PASSWORD)
    token = accounts.issue_token(context, "first", days=2)
    for secret in (session, token):
        assert accounts.authenticate_secret(context, secret) == accounts.list_accounts(context)[1]
    stored_bytes = b"".join(path.read_bytes() for path in project.folder.glob("project.sqlite*"))
    assert not any(secret.encode() in stored_bytes for secret in (PASSWORD, session, token))
    for name, password in (("first", "another password"), ("nobody", ""), ("\0", PASSWORD)):
        with pytest.raises(AuthenticationError, match="name or password is wrong"):
            accounts.sign_in(context, name, password)
    with monkeypatch.context() as patch:
        tomorrow = time.time() + 86400
        patch.setattr("time.time", lambda: tomorrow)
        assert accounts.authenticate_secret(context, token).name == "first"
        with pytest.raises(AuthenticationError):
            accounts.authenticate_secret(context, session)
    accounts.set_password(context, "first", "another password")
    with pytest.raises(AuthenticationError):
        accounts.authenticate_secret(context, token)


def test_account_management_requires_admin_and_keeps_one(team):
    admin, reviewer = team[0].context, team[1].context
    for forbidden_call in (
        lambda: accounts.add_account(reviewer, "third", PASSWORD),
        lambda: accounts.set_role(reviewer, "checker", "admin"),
        lambda: accounts.set_password(reviewer, "root", PASSWORD),
        lambda: accounts.issue_token(reviewer, "root"),
        lambda: accounts.revoke_secrets(reviewer, "root"),
        lambda: accounts.remove_account(reviewer, "first"),
    ):
        with pytest.raises(ForbiddenError):
            forbidden_call()
    with pytest.raises(AnnotatorError, match="someone else an admin"):
        accounts.set_role(admin, "root", "reviewer")
    with pytest.raises(AnnotatorError, match="someone else an admin"):
        accounts.remove_account(admin, "root")


def test_review_workflow_controls_who_may_edit(project, video, team):
    _, reviewer, assignee, other_annotator = team

    def get_edit_permissions():
        members = (reviewer, assignee, other_annotator)
        return [get_read_only_reason(member.context, video) is None for member in members]

    assert get_edit_permissions() == [True, True, True]
    reviewer.assign([video], "First")
    assert get_edit_permissions() == [True, True, False]
    dog = assignee.add_track(video, 0, "dog", mask=make_square_mask(5))
    (job,) = assignee.propagate(dog, wait=False)
    with pytest.raises(AnnotatorError, match="still being tracked"):
        assignee.submit(video)
    assignee.cancel(job)
    assignee.submit(video)
    assert get_edit_permissions() == [True, False, False]
    with pytest.raises(ForbiddenError):
        assignee.approve(video)
    with pytest.raises(AnnotatorError, match="Comment on a frame first"):
        reviewer.send_back(video)
    comment_id = reviewer.add_comment(video, 7, "The tail is missing").id
    reviewer.send_back(video)
    assignee.resolve_comment(video, comment_id)
    (comment,) = assignee.comments(video)
    assert (comment.frame, comment.author, comment.resolved) == (7, "checker", True)
    assignee.submit(video)
    reviewer.approve(video)
    assert get_edit_permissions() == [False, False, False]
    project.remove_video(video)
    assert project.assignments() == {}


def test_submit_cancels_failed_job(project, video, team, tracker):
    assignee = team[2]
    dog = assignee.add_track(video, 0, "dog", mask=make_square_mask(5))
    assignee.propagate(dog, wait=False)
    tracker.call_once_at_frame(3, lambda: 1 / 0)
    with suppress(AnnotatorError):
        project.run_queue()
    assert [bool(job.error) for job in project.jobs()] == [True]
    assignee.submit(video)
    project.run_queue()
    assert list(project.shapes(dog)) == [0, 1, 2]


def test_undo_of_import_is_rejected_for_approved_video(project, video, team, tmp_path):
    _, reviewer, assignee, _ = team
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.export("coco", tmp_path / "out")
    project.delete(dog)
    reviewer.import_labels(tmp_path / "out")
    assignee.submit(video)
    reviewer.approve(video)
    reviewer.rename_category("dog", "wolf")
    reviewer.undo(None)
    with pytest.raises(ForbiddenError, match="approved"):
        reviewer.undo(None)
    assert [track.category for track in project.tracks(video)] == ["dog"]


def test_login_rate_limit_does_not_lock_out_account_owner(monkeypatch):
    rate_limiter = security.LoginRateLimiter()

    def is_attempt_allowed(name, address, *, is_correct=False):
        try:
            with rate_limiter.record_attempt(name, address):
                if not is_correct:
                    raise AuthenticationError
        except AnnotatorError as error:
            return not isinstance(error, security.RateLimitError)
        return True

    assert [is_attempt_allowed("root", "remote") for _ in range(6)] == [True] * 5 + [False]
    assert not is_attempt_allowed("root", "remote", is_correct=True)
    assert all(is_attempt_allowed("root", "office", is_correct=True) for _ in range(60))
    assert sum(is_attempt_allowed("root", str(address)) for address in range(60)) == 20
    assert sum(is_attempt_allowed(str(name), "shared address") for name in range(60)) == 50
    for _ in range(6):  # a database outage does not count as a failed attempt
        with pytest.raises(UnavailableError), rate_limiter.record_attempt("first", "office"):
            raise UnavailableError
    monkeypatch.setattr(security, "LOGIN_WINDOW_SECONDS", 0)
    assert is_attempt_allowed("root", "remote")


def test_cli_makes_first_account_admin(tmp_path, monkeypatch, capsys):
    def run_cli(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit):
            main([*arguments, "--project", str(tmp_path)])
        return "".join(capsys.readouterr())

    for public_option in (("--host", "0.0.0.0"), ("--public-url", "https://labels.example")):
        assert "needs accounts" in run_cli("serve", *public_option, "--port", "0")
    assert "10 to 256 characters" in run_cli("users", "add", "root", stdin="short\n")
    for name in ("root", "first"):
        run_cli("users", "add", name, stdin=f"{PASSWORD}\r\n")
    assert run_cli("users", "list") == "first: annotator\nroot: admin\n"
