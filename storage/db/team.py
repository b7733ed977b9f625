"""Accounts, credentials, video assignments and review comments. Secrets are stored as hashes."""

import hashlib
import secrets
import time
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from ..errors import NotFoundError
from ..limits import MAX_COMMENT_COUNT, check_limit
from ..records import Account, Assignment, Comment, ReviewStatus, Role
from .operations import log_change
from .schema import (
    AnyRow,
    AnySelect,
    account_table,
    assignment_table,
    comment_table,
    credential_table,
    video_table,
)
from .videos import make_video_not_found_error

_SECRET_BYTES = 32


class VideoAccess(NamedTuple):
    """What determines whether an author may edit a video. `role` is None without an account."""

    video_name: str
    assignment: Assignment
    role: Role | None
    has_accounts: bool


# Accounts


def _select_accounts() -> AnySelect:
    return sa.select(*account_table.c["name", "role"])


def list_accounts(connection: sa.Connection) -> list[Account]:
    """Return all accounts, ordered by name."""
    rows = connection.execute(_select_accounts().order_by(account_table.c.name))
    return [_build_account(row) for row in rows]


@cache
def _select_any_account() -> AnySelect:
    return _select_accounts().limit(1)


def has_accounts(connection: sa.Connection) -> bool:
    """Return whether the project has at least one account."""
    return connection.execute(_select_any_account()).first() is not None


@cache
def _select_account_by_name() -> AnySelect:
    return _select_accounts().where(account_table.c.name == sa.bindparam("name"))


def find_account(connection: sa.Connection, name: str) -> Account | None:
    """Return the account called `name`, if there is one."""
    row = connection.execute(_select_account_by_name(), {"name": name}).first()
    return _build_account(row) if row else None


def find_password_hash(connection: sa.Connection, name: str) -> str | None:
    """Return the password hash of the account called `name`, if there is one."""
    query = sa.select(account_table.c.password_hash).where(account_table.c.name == name)
    password_hash: str | None = connection.scalar(query)
    return password_hash


def add_account(connection: sa.Connection, account: Account, password_hash: str) -> None:
    """Insert `account`, whose name must not be in use."""
    values = {"name": account.name, "role": account.role, "password_hash": password_hash}
    connection.execute(account_table.insert(), values)


def set_role(connection: sa.Connection, name: str, role: Role) -> None:
    """Change the role of the account called `name`."""
    connection.execute(account_table.update().where(account_table.c.name == name).values(role=role))


def set_password_hash(connection: sa.Connection, name: str, password_hash: str) -> None:
    """Change an account's password hash, and revoke its sessions and tokens."""
    statement = account_table.update().where(account_table.c.name == name)
    connection.execute(statement.values(password_hash=password_hash))
    revoke_all_credentials(connection, name)


def remove_account(connection: sa.Connection, name: str) -> None:
    """Delete an account with its sessions and tokens."""
    revoke_all_credentials(connection, name)
    connection.execute(account_table.delete().where(account_table.c.name == name))


def _build_account(row: AnyRow) -> Account:
    return Account(row.name, Role(row.role))


# Credentials: browser sessions and API tokens


def issue_credential(connection: sa.Connection, name: str, lifetime_seconds: float) -> str:
    """Create a credential for an account and return its secret. Expired ones are deleted."""
    secret, now = secrets.token_urlsafe(_SECRET_BYTES), time.time()
    connection.execute(credential_table.delete().where(credential_table.c.expires_at < now))
    values = {"hash": _hash_secret(secret), "name": name, "expires_at": now + lifetime_seconds}
    connection.execute(credential_table.insert(), values)
    return secret


@cache
def _select_account_by_credential() -> AnySelect:
    return (
        _select_accounts()
        .join(credential_table)
        .where(
            credential_table.c.hash == sa.bindparam("hash"),
            credential_table.c.expires_at > sa.bindparam("now"),
        )
    )


def find_account_by_secret(connection: sa.Connection, secret: str) -> Account | None:
    """Return the account that has an unexpired credential with `secret`, if there is one."""
    params = {"hash": _hash_secret(secret), "now": time.time()}
    row = connection.execute(_select_account_by_credential(), params).first()
    return _build_account(row) if row else None


def revoke_credential(connection: sa.Connection, secret: str) -> None:
    """Delete the credential with `secret`, if there is one."""
    connection.execute(
        credential_table.delete().where(credential_table.c.hash == _hash_secret(secret))
    )


def revoke_all_credentials(connection: sa.Connection, name: str) -> None:
    """Delete all credentials of the account called `name`."""
    connection.execute(credential_table.delete().where(credential_table.c.name == name))


def _hash_secret(secret: str) -> str:
    # A random secret cannot be guessed, so it does not need a slow password hash.
    return hashlib.sha256(secret.encode()).hexdigest()


# Assignments


@cache
def _select_video_access() -> AnySelect:
    role = sa.select(account_table.c.role).where(account_table.c.name == sa.bindparam("author"))
    return (
        sa.select(
            video_table.c.name,
            *assignment_table.c["assignee", "status"],
            role.scalar_subquery().label("role"),
            account_table.select().exists().label("has_accounts"),
        )
        .select_from(video_table.outerjoin(assignment_table))
        .where(video_table.c.id == sa.bindparam("video_id"))
    )


def get_video_access(connection: sa.Connection, video_id: int, author: str) -> VideoAccess:
    """Return the access data of `author` for a video in one statement, or raise NotFoundError."""
    params = {"video_id": video_id, "author": author}
    row = connection.execute(_select_video_access(), params).first()
    if row is None:
        raise make_video_not_found_error(video_id)
    return VideoAccess(
        video_name=row.name,
        assignment=Assignment(row.assignee, ReviewStatus(row.status or ReviewStatus.OPEN)),
        role=Role(row.role) if row.role else None,
        has_accounts=row.has_accounts,
    )


def get_assignment(connection: sa.Connection, video_id: int) -> Assignment:
    """Return a video's assignment, which is open and has no assignee by default."""
    return get_video_access(connection, video_id, author="").assignment


@cache
def _select_assignments(*, all_videos: bool) -> AnySelect:
    query = assignment_table.select()
    if all_videos:
        return query
    return query.where(assignment_table.c.video_id == sa.bindparam("video_id"))


def get_assignments(
    connection: sa.Connection, video_id: int | None = None
) -> dict[int, Assignment]:
    """Return the stored assignments by video id, for one video or, with None, for all."""
    query = _select_assignments(all_videos=video_id is None)
    rows = connection.execute(query, {"video_id": video_id})
    return {row.video_id: Assignment(row.assignee, ReviewStatus(row.status)) for row in rows}


def save_assignment(connection: sa.Connection, video_id: int, assignment: Assignment) -> None:
    """Replace a video's assignment."""
    connection.execute(assignment_table.delete().where(assignment_table.c.video_id == video_id))
    values = {"video_id": video_id, "assignee": assignment.assignee, "status": assignment.status}
    connection.execute(assignment_table.insert(), values)
    log_change(connection, video_id)


def unassign_account(connection: sa.Connection, name: str) -> None:
    """Remove the account called `name` from all its assignments, keeping their status."""
    connection.execute(
        assignment_table.update().where(assignment_table.c.assignee == name).values(assignee=None)
    )


# Comments


@cache
def _select_video_comments() -> AnySelect:
    return (
        comment_table.select()
        .where(comment_table.c.video_id == sa.bindparam("video_id"))
        .order_by(*comment_table.c["frame", "id"])
    )


def list_comments(connection: sa.Connection, video_id: int) -> list[Comment]:
    """Return a video's comments, ordered by frame and then by creation."""
    rows = connection.execute(_select_video_comments(), {"video_id": video_id})
    return [_build_comment(row) for row in rows]


def add_comment(
    connection: sa.Connection, video_id: int, frame: int, author: str, text: str
) -> Comment:
    """Insert an unresolved comment and return it, or raise LimitError if the video is full."""
    count_query = sa.select(sa.func.count()).where(comment_table.c.video_id == video_id)
    comment_count = connection.execute(count_query).scalar_one()
    check_limit(comment_count + 1, MAX_COMMENT_COUNT, "A video", "comments")
    log_change(connection, video_id)
    statement = comment_table.insert().values(
        video_id=video_id,
        frame=frame,
        author=author,
        text=text,
        created_at=time.time(),
        resolved=False,
    )
    return _build_comment(connection.execute(statement.returning(comment_table)).one())


def set_comment_resolved(
    connection: sa.Connection, video_id: int, comment_id: int, resolved: bool
) -> None:
    """Resolve or reopen a comment, or raise NotFoundError if the video does not have it."""
    statement = comment_table.update().where(
        comment_table.c.id == comment_id, comment_table.c.video_id == video_id
    )
    if not connection.execute(statement.values(resolved=resolved)).rowcount:
        raise NotFoundError(f"This video has no comment {comment_id}.")
    log_change(connection, video_id)


def _build_comment(row: AnyRow) -> Comment:
    return Comment(
        id=row.id,
        video_id=row.video_id,
        frame=row.frame,
        author=row.author,
        text=row.text,
        created_at=row.created_at,
        resolved=row.resolved,
    )
