"""Routes for signing in and out, and for managing accounts."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Body, Request, Response

from annotator.project import Project
from annotator.storage.errors import AnnotatorError, AuthenticationError, ForbiddenError
from annotator.storage.records import Account, Role
from annotator.team import accounts
from annotator.web.dependencies import CurrentProject, get_account, get_app_state
from annotator.web.routing import create_router, describe_errors
from annotator.web.schemas import AccountListResponse, AccountResponse
from annotator.web.security import get_cookie_name

router = create_router()

_MAX_TEXT_LENGTH = 1000
_RATE_LIMITED = describe_errors(HTTPStatus.TOO_MANY_REQUESTS)

BodyText = Annotated[str, Body(embed=True, max_length=_MAX_TEXT_LENGTH)]
BodyRole = Annotated[Role, Body()]
CurrentPassword = Annotated[str, Body(alias="own", embed=True, max_length=_MAX_TEXT_LENGTH)]


@router.post("/sign-in", responses=_RATE_LIMITED)
def sign_in(
    project: CurrentProject,
    request: Request,
    response: Response,
    name: BodyText,
    password: BodyText,
) -> None:
    """Start a session and set its cookie."""
    address = get_app_state(request).address
    response.set_cookie(
        get_cookie_name(project.context),
        _sign_in_with_rate_limit(project, request, name, password),
        max_age=accounts.SESSION_SECONDS,
        path=f"{address.prefix}/",
        secure=address.uses_tls,
        httponly=True,
        samesite="lax",
    )


@router.post("/sign-out")
def sign_out(project: CurrentProject, request: Request) -> None:
    """Revoke the session or token of this request."""
    accounts.sign_out(project.context, request.state.secret)


@router.get("/accounts")
def list_accounts(project: CurrentProject, request: Request) -> AccountListResponse:
    """List every account, and identify the caller's."""
    account = get_account(request)
    all_accounts = accounts.list_accounts(project.context)
    return AccountListResponse(
        current_account=AccountResponse.model_validate(account) if account else None,
        accounts=AccountResponse.from_records(all_accounts),
    )


@router.post("/accounts/add")
def add_account(
    project: CurrentProject, name: BodyText, password: BodyText, role: BodyRole
) -> None:
    """Add an account. Needs the admin role."""
    accounts.add_account(project.context, name, password, role)


@router.post("/accounts/role")
def set_role(project: CurrentProject, name: BodyText, role: BodyRole) -> None:
    """Change an account's role. Needs the admin role."""
    accounts.set_role(project.context, name, role)


@router.post("/accounts/remove")
def remove_account(project: CurrentProject, name: BodyText) -> None:
    """Remove an account and keep its edits. Needs the admin role."""
    accounts.remove_account(project.context, name)


@router.post("/accounts/password", responses=_RATE_LIMITED)
def set_password(
    project: CurrentProject,
    request: Request,
    name: BodyText,
    password: BodyText,
    current_password: CurrentPassword,
) -> None:
    """Set an account's password. `own` is the caller's current password."""
    _reauthenticate_caller(project, request, current_password)
    accounts.set_password(project.context, name, password)


@router.post("/accounts/token", responses=_RATE_LIMITED)
def issue_token(
    project: CurrentProject, request: Request, current_password: CurrentPassword
) -> str:
    """Return a new bearer token for the caller. `own` is their current password."""
    account = _reauthenticate_caller(project, request, current_password)
    return accounts.issue_token(project.context, account.name)


def _reauthenticate_caller(project: Project, request: Request, password: str) -> Account:
    """Check the caller's password, so that an unattended session cannot create credentials."""
    account = get_account(request)
    if account is None:
        raise AnnotatorError("This project has no accounts.")
    try:
        secret = _sign_in_with_rate_limit(project, request, account.name, password)
    except AuthenticationError as error:
        raise ForbiddenError("Your present password is wrong.") from error
    accounts.sign_out(project.context, secret)
    return account


def _sign_in_with_rate_limit(project: Project, request: Request, name: str, password: str) -> str:
    rate_limiter = get_app_state(request).login_rate_limiter
    client_host = request.client.host if request.client else ""
    with rate_limiter.record_attempt(accounts.normalize_account_name(name), client_host):
        return accounts.sign_in(project.context, name, password)
