"""`status` and `export`, which ask a running service, and `backup` and `restore`, which open a store."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from typer import Argument, Option

from ..client.clients import DEFAULT_URL, Client
from ..schema import limits
from ..schema.problems import InputError
from ..stats.display import figure, span
from ..storage.store import DEFAULT_STORE, Store
from .terminal import printable, replacing, show_table, warn

Result = TypeVar("Result")

_TIMEOUT = 60
_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}

Url = Annotated[str, Option(envvar="AFTERPULL_URL", help="The running service.")]
Key = Annotated[str | None, Option(envvar="AFTERPULL_KEY", help="A reader or admin key.")]
StoreUrl = Annotated[str, Option("--store", envvar="AFTERPULL_STORE", help="A SQLite or Redis URL.")]


def status(
    experiment: Annotated[str | None, Argument(show_default="all")] = None, url: Url = DEFAULT_URL, key: Key = None
) -> None:
    """Show the experiments and their arms."""
    with Client(url, key=key, timeout=_TIMEOUT) as client:
        names = [experiment] if experiment else [found["name"] for found in client.list_experiments()]
        if not names:
            print("There are no experiments yet. Create one with PUT /experiments/{name}.")
        for name in names:
            _show(client.stats(name))


def export(
    experiment: str,
    output: Annotated[Path | None, Option("--output", "-o", dir_okay=False, show_default="standard output")] = None,
    file_format: Annotated[
        Literal["csv", "jsonl", "parquet"] | None, Option("--format", show_default="by the file's ending; else csv")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Write an experiment's retained pulls, ready for `afterpull replay`."""
    from ..operations.rows import write_rows

    chosen: Any = file_format or _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else ".csv")
    if chosen is None:
        raise InputError(f"Cannot tell the format of {output}. End it in .csv, .jsonl or .parquet, or pass --format.")
    target = replacing(output) if output else nullcontext(sys.stdout.buffer)
    with Client(url, key=key, timeout=_TIMEOUT) as client, target as file:
        client.get_experiment(experiment)  # fail before anything is written
        write_rows(_pages(client, experiment), chosen, file)


def backup(file: Annotated[Path, Argument(dir_okay=False)], store: StoreUrl = DEFAULT_STORE) -> None:
    """Copy everything in a store to a file. An experiment that is taking writes is paused while it is copied."""
    from ..operations.backup import back_up

    with replacing(file) as out:
        names = _on_store(store, lambda opened: back_up(opened, out))
        if not names:  # a mistyped URL must not replace a good backup with an empty one
            raise InputError("The store has no experiments, so nothing was written. Is --store right?")
    print(f"Backed up {_listed(names)}.")


def restore(
    file: Annotated[Path, Argument(exists=True, dir_okay=False)],
    store: StoreUrl = DEFAULT_STORE,
    skip_existing: Annotated[bool, Option("--skip-existing", help="Pass over experiments that the store has.")] = False,
) -> None:
    """Load a backup into a store of any kind. Nothing is ever overwritten."""
    from ..operations import backup as backups

    restored, skipped = _on_store(store, lambda opened: backups.restore(opened, file, skip_existing=skip_existing))
    print(f"Restored {_listed(restored)}." + (f" Skipped {_listed(skipped)}." if skipped else ""))


def _show(stats: dict[str, Any]) -> None:
    rows = [
        [
            name,
            "removed" if arm["removed"] else "active" if arm["active"] else "eliminated",
            f"{arm['pulls']:,}",
            f"{arm['pending']:,}",
            figure(arm["short_mean"]),
            figure(arm["estimate"]),
            span(arm["lower"], arm["upper"]),
            f"{arm['probability_best']:.0%}",
        ]
        for name, arm in stats["arms"].items()
    ]
    columns = ["arm", "state", "pulls", "pending", "short", "estimate", "95% interval", "best"]
    show_table(f"{stats['name']}: {stats['policy']}, {stats['pulls']:,} pulls", columns, rows)
    if holdout := stats["holdout"]:
        lift = holdout["lift"]
        print(
            printable(
                f"Lift over {holdout['arm']!r}: {figure(lift['estimate'])} ({span(lift['lower'], lift['upper'])})"
            )
        )
    print(
        printable(("Winner: " if stats["verdict"]["winner"] else "No winner yet: ") + stats["verdict"]["reason"]), "\n"
    )
    for warning in stats["warnings"]:
        warn(f"{stats['name']}: {warning['message']}")


def _pages(client: Client, experiment: str) -> Iterator[list[Any]]:
    """Up to the moment at which the export began, or a busy experiment's would never end."""
    after, began = None, None
    while True:
        page = client.pulls(experiment, after=after, limit=limits.EXPORT_PAGE // 2)
        began = began or next((row["exported_at"] for row in page["pulls"]), None)
        rows = [row for row in page["pulls"] if row["time"] <= began]
        yield rows
        if not (rows and (after := page["next"])):
            return


def _on_store(url: str, work: Callable[[Store], Awaitable[Result]]) -> Result:
    from ..storage.urls import store_at

    async def run() -> Result:
        store = store_at(url, _TIMEOUT)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def _listed(names: list[str]) -> str:
    return printable(", ".join(names)) or "nothing"
