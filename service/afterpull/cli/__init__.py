"""The `afterpull` command. Each subcommand imports what it needs, so that the others start quickly."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ..client import ClientError
from ..schema.problems import InputError, Problem
from ..store.interface import StoreUnavailableError, UnusableStoreError
from . import admin, backup, export, imports, offline, serving, status, trace

# Plain tracebacks: the pretty ones show local variables, which may hold a password.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    serving.serve,
    serving.demo,
    offline.simulate,
    offline.replay,
    status.status,
    admin.patch,
    admin.changes,
    admin.void,
    trace.trace,
    imports.import_,
    imports.imports,
    export.export,
    backup.backup,
    backup.restore,
):
    app.command(command.__name__.removesuffix("_"))(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("afterpull"))
        raise typer.Exit


@app.callback()
def _afterpull(show_version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False) -> None:
    """A decision service for bandits whose real reward comes late."""


def main() -> None:
    try:
        app()
    except (InputError, Problem, ClientError, UnusableStoreError, StoreUnavailableError, OSError) as error:
        failure = error.__cause__ if isinstance(error, UnusableStoreError) else error
        sys.exit(f"afterpull: {failure.explained if isinstance(failure, StoreUnavailableError) else error}")
