"""The web app in the test's own process, for tests that need no socket."""

from starlette.testclient import TestClient

from annotator.storage.records import Role
from annotator.team.accounts import add_account, issue_token
from annotator.web.app import create_app
from annotator.web.security import ServerAddress
from annotator.web.status import ServerStatus

BASE_URL = "http://127.0.0.1"
PASSWORD = "a long password"


def create_client(project, status=None):
    """Return an HTTP client of an app that serves `project`. No thread runs its job queue."""
    status = status or ServerStatus(lambda message, fraction: None)
    app = create_app(project, status, ServerAddress("127.0.0.1"))
    return TestClient(app, base_url=BASE_URL, follow_redirects=False)


def add_role_accounts(project):
    """Add an account for each role, named after it. Return their Authorization headers by name."""
    headers_by_name = {}
    for role in reversed(Role):  # the first account must be an admin
        add_account(project.context, role.value, PASSWORD, role)
        token = issue_token(project.context, role.value)
        headers_by_name[role.value] = {"Authorization": f"Bearer {token}"}
    return headers_by_name
