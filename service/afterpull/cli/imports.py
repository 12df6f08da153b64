"""`import` and `imports`."""

from typing import Annotated, Literal

from typer import Option

from ..client.clients import DEFAULT_URL
from . import columns
from .remote import Key, Url, connected
from .terminal import printable, progress_bar, show_table, warn


def import_(
    experiment: str,
    log: columns.LogFile,
    arm: columns.Arm = None,
    short: columns.Short = None,
    long: columns.Long = None,
    propensity: columns.Propensity = None,
    eligible: columns.Eligible = None,
    candidates: columns.Candidates = None,
    features: columns.Features = None,
    delay: columns.Delay = None,
    time: columns.Time = None,
    long_time: columns.LongTime = None,
    slot: columns.Slot = None,
    context: columns.Context = None,
    category: columns.Category = None,
    signal: columns.Signal = None,
    signal_time: columns.SignalTime = None,
    signal_delay: columns.SignalDelay = None,
    unreported: Annotated[
        Literal["zero", "ignore"] | None, Option(help="What a blank reward means.", show_default="as in the experiment")
    ] = None,
    time_format: columns.TimeFormat = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Give an experiment a head start from a log. If it is interrupted, run it again."""
    flags = columns.named_in(locals())
    from ..offline.importing import import_log
    from ..offline.roles import columns_by_role

    named = columns_by_role(**flags)
    with connected(url, key) as client, progress_bar("Importing") as progress:
        done = import_log(
            client, experiment, log, named, unreported=unreported, time_format=time_format, progress=progress
        )
    if done.is_new:
        print(f"Imported {done.rows:,} rows into {printable(experiment)}. The import's id is {done.id}.")
    else:
        print(
            f"These {done.rows:,} rows have been imported already, as {done.id}. To read them anew, remove that first."
        )
    for note in done.notes:
        warn(note)


def imports(
    experiment: str,
    remove: Annotated[str | None, Option(metavar="ID", help="Take this import away first.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """List the logs that an experiment has been given, or remove one."""
    with connected(url, key) as client:
        if remove is not None:
            client.delete_import(experiment, remove)
        listed = client.imports(experiment)
    rows = [[it["id"], it["source"], f"{it['rows']:,}", it["time"], it["key"] or ""] for it in listed["imports"]]
    if rows:
        show_table(f"Imports of {experiment}", ["id", "log", "rows", "time", "key"], rows)
    else:
        print(f"{printable(experiment)} has no imports.")
    if listed["upload"]:
        warn("An import was interrupted, and counts for nothing. Run it again to finish it.")
