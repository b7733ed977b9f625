"""Accounts, sessions and API tokens. A secret is a session's cookie value or a token."""

import re

import sqlalchemy as sa

from annotator.context import LOCAL_AUTHOR, ProjectContext
from annotator.storage.db import operations, team
from annotator.storage.db.location import restrict_project_access
from annotator.storage.errors import AnnotatorError, AuthenticationError, NotFoundError
from annotator.storage.records import Account, Role
from annotator.team.passwords import hash_password, verify_password
from annotator.team.permissions import check_role

SESSION_SECONDS = 14 * 3600
DEFAULT_TOKEN_DAYS = 30
MAX_TOKEN_DAYS = 365
_SECONDS_PER_DAY = 86_400
_NAME_PATTERN = re.compile(r"\w[\w.@+-]{0,63}")
_LAST_ADMIN_MESSAGE = "Make someone else an admin first."


def list_accounts(context: ProjectContext) -> list[Account]:
    """Return all accounts, ordered by name."""
    with context.database.read() as connection:
        return team.list_accounts(connection)


def add_account(
    context: ProjectContext, name: str, password: str, role: str = Role.ANNOTATOR
) -> Account:
    """Create an account. Requires the admin role; the first account must be an admin."""
    check_role(context, Role.ADMIN)
    account = Account(normalize_account_name(name), _parse_role(role))
    if not _NAME_PATTERN.fullmatch(account.name) or account.name == LOCAL_AUTHOR:
        raise AnnotatorError(
            f'A name is up to 64 letters, digits and .@+-_, and is not "{LOCAL_AUTHOR}".'
        )
    password_hash = hash_password(password)
    with context.database.write() as connection:
        if team.find_account(connection, account.name):
            raise AnnotatorError(f"There is already an account named {account.name}.")
        team.add_account(connection, account, password_hash)
        _check_admin_exists(connection, "The first account must be an admin.")
        restrict_project_access(context.directory)  # before the hash is committed
    return account


def set_role(context: ProjectContext, name: str, role: str) -> None:
    """Change an account's role. Requires the admin role; one admin must remain."""
    check_role(context, Role.ADMIN)
    with context.database.write() as connection:
        team.set_role(connection, get_account(connection, name).name, _parse_role(role))
        _check_admin_exists(connection, _LAST_ADMIN_MESSAGE)
        operations.log_change(connection, None)  # open pages show who may edit


def set_password(context: ProjectContext, name: str, password: str) -> None:
    """Change an account's password and revoke its secrets. Requires its owner or an admin."""
    _check_owner_or_admin(context, name)
    password_hash = hash_password(password)
    with context.database.write() as connection:
        team.set_password_hash(connection, get_account(connection, name).name, password_hash)


def remove_account(context: ProjectContext, name: str) -> None:
    """Remove an account and unassign its videos; its edits stay. Requires the admin role."""
    check_role(context, Role.ADMIN)
    with context.database.write() as connection:
        name = get_account(connection, name).name
        team.remove_account(connection, name)
        team.unassign_account(connection, name)
        operations.log_change(connection, None)
        # Only the local author may remove the last account, which turns authentication off.
        if context.author != LOCAL_AUTHOR or team.has_accounts(connection):
            _check_admin_exists(connection, _LAST_ADMIN_MESSAGE)


def issue_token(context: ProjectContext, name: str, days: float = DEFAULT_TOKEN_DAYS) -> str:
    """Return a new API token for an account. Requires its owner or an admin."""
    _check_owner_or_admin(context, name)
    if not 0 < days <= MAX_TOKEN_DAYS:
        raise AnnotatorError(f"days must be above 0 and at most {MAX_TOKEN_DAYS}, got {days:g}.")
    with context.database.write() as connection:
        name = get_account(connection, name).name
        return team.issue_credential(connection, name, days * _SECONDS_PER_DAY)


def revoke_secrets(context: ProjectContext, name: str) -> None:
    """Revoke all of an account's sessions and tokens. Requires its owner or an admin."""
    _check_owner_or_admin(context, name)
    with context.database.write() as connection:
        team.revoke_all_credentials(connection, get_account(connection, name).name)


def sign_in(context: ProjectContext, name: str, password: str) -> str:
    """Start a session and return its secret, or raise AuthenticationError."""
    name, password_hash = normalize_account_name(name), None
    if _NAME_PATTERN.fullmatch(name):
        with context.database.read() as connection:
            password_hash = team.find_password_hash(connection, name)
    if verify_password(password, password_hash):
        with context.database.write() as connection:
            # The password may have been changed during the verification.
            if team.find_password_hash(connection, name) == password_hash:
                return team.issue_credential(connection, name, SESSION_SECONDS)
    raise AuthenticationError("The name or password is wrong.")


def sign_out(context: ProjectContext, secret: str) -> None:
    """Revoke one session or token."""
    with context.database.write() as connection:
        team.revoke_credential(connection, secret)


def authenticate_secret(context: ProjectContext, secret: str) -> Account | None:
    """Return the account that `secret` belongs to, or None if the project has no accounts.

    Raises:
        AuthenticationError: The project has accounts, and `secret` is unknown or has expired.
    """
    database = context.database
    if secret and (account := database.query_autocommit(team.find_account_by_secret, secret)):
        return account
    if database.query_autocommit(team.has_accounts):
        raise AuthenticationError("Sign in first.")
    return None


def get_account(connection: sa.Connection, name: str) -> Account:
    """Return the account called `name` in any letter case, or raise NotFoundError."""
    name = normalize_account_name(name)
    if _NAME_PATTERN.fullmatch(name) and (account := team.find_account(connection, name)):
        return account
    raise NotFoundError(f"There is no account named {name!r}.")


def normalize_account_name(name: str) -> str:
    """Return the stored form of an account name: stripped and case-folded."""
    return name.strip().casefold()


def _parse_role(role: str) -> Role:
    if role not in list(Role):
        raise AnnotatorError(f"role must be one of {', '.join(Role)}; got {role!r}.")
    return Role(role)


def _check_owner_or_admin(context: ProjectContext, name: str) -> None:
    if normalize_account_name(name) != context.author:
        check_role(context, Role.ADMIN)


def _check_admin_exists(connection: sa.Connection, message: str) -> None:
    if not any(account.role is Role.ADMIN for account in team.list_accounts(connection)):
        raise AnnotatorError(message)
