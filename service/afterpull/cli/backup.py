"""`backup` and `restore`, which open a store."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from ..schema.problems import InputError
from ..store.interface import DEFAULT_STORE, Store
from .terminal import printable, replacing, require_outputs

Result = TypeVar("Result")

_TIMEOUT = 60
_OWNER_ONLY = 0o600  # a backup has the salts of the units, and the contexts
StoreUrl = Annotated[str, Option("--store", envvar="AFTERPULL_STORE", help="A SQLite or Redis URL.")]


def backup(file: Annotated[Path, Argument(dir_okay=False)], store: StoreUrl = DEFAULT_STORE) -> None:
    """Copy everything in a store to a file. An experiment that is taking writes is paused while it is copied."""
    from ..experiments.backup import back_up

    database = store.removeprefix("sqlite:///")
    require_outputs(
        file, inputs=[Path(database + ending) for ending in ("", "-wal", "-shm", "-lock") if database != store]
    )
    with replacing(file, mode=_OWNER_ONLY) as out:
        # A store that is not safe to write to is the one that most needs copying.
        names = _on_store(store, lambda opened: back_up(opened, out), accept_data_loss=True)
        if not names:  # a mistyped URL must not replace a good backup with an empty one
            raise InputError("The store has no experiments, so nothing was written. Is --store right?")
    print(f"Backed up {_listed(names)}.")


def restore(
    file: Annotated[Path, Argument(exists=True, dir_okay=False)],
    store: StoreUrl = DEFAULT_STORE,
    experiments: Annotated[
        list[str] | None, Option("--experiment", metavar="NAME", help="Only this one. Repeat it for each.")
    ] = None,
    skip_existing: Annotated[bool, Option("--skip-existing", help="Pass over experiments that the store has.")] = False,
    accept_data_loss: Annotated[
        bool, Option("--accept-data-loss", envvar="AFTERPULL_ACCEPT_DATA_LOSS", help="As for `serve`.")
    ] = False,
) -> None:
    """Load a backup into a store of any kind. Nothing is ever overwritten."""
    from ..experiments import backup as backups

    restored, skipped = _on_store(
        store,
        lambda opened: backups.restore(opened, file, only=experiments or (), skip_existing=skip_existing),
        accept_data_loss,
    )
    print(f"Restored {_listed(restored)}." + (f" Skipped {_listed(skipped)}." if skipped else ""))


def _on_store(url: str, work: Callable[[Store], Awaitable[Result]], accept_data_loss: bool) -> Result:
    from ..store.urls import store_at

    async def run() -> Result:
        store = store_at(url, _TIMEOUT, accept_data_loss=accept_data_loss)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def _listed(names: list[str]) -> str:
    return printable(", ".join(names)) or "nothing"
