"""`annotator users`: the accounts of a team's server."""

import sys
from typing import Annotated, Literal

import typer

from annotator.cli.common import open_project
from annotator.cli.options import DEFAULT_PROJECT, DatabaseOption, ProjectOption

app = typer.Typer(help="Manage who may sign in to the server.", no_args_is_help=True)

# The values of `Role`, whose module would add a quarter to the start-up time of every command.
RoleName = Literal["annotator", "reviewer", "admin"]
NameArgument = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("add")
def add_account(
    name: NameArgument,
    role: Annotated[
        RoleName | None, typer.Option(help="By default admin for the first, then annotator.")
    ] = None,
    project_directory: ProjectOption = DEFAULT_PROJECT,
    database: DatabaseOption = None,
) -> None:
    """Add an account. Its password is asked for, or read from standard input."""
    from annotator.team import accounts

    with open_project(project_directory, database, create=True) as project:
        role = role or ("annotator" if accounts.list_accounts(project.context) else "admin")
        account = accounts.add_account(project.context, name, _read_password(), role)
    print(f"Added {account.name} as {account.role}.")


@app.command("list")
def list_accounts(
    project_directory: ProjectOption = DEFAULT_PROJECT, database: DatabaseOption = None
) -> None:
    """List the accounts and their roles."""
    from annotator.team import accounts

    with open_project(project_directory, database) as project:
        lines = [
            f"{account.name}: {account.role}" for account in accounts.list_accounts(project.context)
        ]
    print("\n".join(lines) or "No accounts.")


@app.command("role")
def set_role(
    name: NameArgument,
    role: RoleName,
    project_directory: ProjectOption = DEFAULT_PROJECT,
    database: DatabaseOption = None,
) -> None:
    """Change an account's role."""
    from annotator.team import accounts

    with open_project(project_directory, database) as project:
        accounts.set_role(project.context, name, role)


@app.command("password")
def set_password(
    name: NameArgument,
    project_directory: ProjectOption = DEFAULT_PROJECT,
    database: DatabaseOption = None,
) -> None:
    """Set a new password, which ends the account's sessions and tokens."""
    from annotator.team import accounts

    with open_project(project_directory, database) as project:
        accounts.set_password(project.context, name, _read_password())


@app.command("token")
def issue_token(
    name: NameArgument,
    days: Annotated[int, typer.Option(help="How long it lasts.")] = 30,
    project_directory: ProjectOption = DEFAULT_PROJECT,
    database: DatabaseOption = None,
) -> None:
    """Print a token with which a script acts as this account."""
    from annotator.team import accounts

    with open_project(project_directory, database) as project:
        print(accounts.issue_token(project.context, name, days))


@app.command("revoke")
def revoke_secrets(
    name: NameArgument,
    project_directory: ProjectOption = DEFAULT_PROJECT,
    database: DatabaseOption = None,
) -> None:
    """End all the account's sessions and tokens."""
    from annotator.team import accounts

    with open_project(project_directory, database) as project:
        accounts.revoke_secrets(project.context, name)


@app.command("remove")
def remove_account(
    name: NameArgument,
    project_directory: ProjectOption = DEFAULT_PROJECT,
    database: DatabaseOption = None,
) -> None:
    """Remove an account. Its edits stay."""
    from annotator.team import accounts

    with open_project(project_directory, database) as project:
        accounts.remove_account(project.context, name)


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
