"""`export`: all retained pulls into one file, or the newly settled ones into a folder."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from ..client import ApiError
from ..client.clients import DEFAULT_URL, Client
from ..schema import limits
from ..schema.problems import InputError
from .remote import Key, Url, connected
from .terminal import replacing

_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_ROWS_PER_PAGE = limits.EXPORT_PAGE // 2
_CURSOR_FILE = ".cursor"
_PART = "pulls-{:06d}.{}"


def export(
    experiment: str,
    output: Annotated[Path | None, Option("--output", "-o", show_default="standard output")] = None,
    file_format: Annotated[
        Literal["csv", "jsonl", "parquet"] | None, Option("--format", show_default="by the file's ending; else csv")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Add a file to the folder -o, with the pulls that have closed or changed since.")
    ] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Write an experiment's retained pulls, ready for `afterpull replay`."""
    from ..export.rows import write_rows

    if resume:
        if output is None or output.is_file():
            raise InputError("With --resume, -o names a folder.")
        with connected(url, key) as client:
            _resume(client, experiment, output, file_format or "csv")
        return
    if output and output.is_dir():
        raise InputError(f"{output} is a folder. Name a file, or pass --resume.")
    chosen: Any = file_format or _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else ".csv")
    if chosen is None:
        raise InputError(f"Cannot tell the format of {output}. End it in .csv, .jsonl or .parquet, or pass --format.")
    with connected(url, key) as client, replacing(output) if output else nullcontext(sys.stdout.buffer) as file:
        client.get_experiment(experiment)  # fail before anything is written
        write_rows(_pages(client, experiment), chosen, file)


def _pages(client: Client, experiment: str) -> Iterator[list[Any]]:
    """Up to the moment at which the export began, or a busy experiment's would never end."""
    after, began = None, None
    while True:
        page = client.pulls(experiment, after=after, limit=_ROWS_PER_PAGE)
        began = began or next((row["exported_at"] for row in page["pulls"]), None)
        rows = [row for row in page["pulls"] if row["time"] <= began]
        yield rows
        if not (rows and (after := page["next"])):
            return


def _resume(client: Client, experiment: str, folder: Path, file_format: Any) -> None:
    """The cursor moves only once its file is whole. A run that dies in between repeats rows, and loses none."""
    from ..export.rows import write_rows

    marker = folder / _CURSOR_FILE
    name, _, cursor = marker.read_text("utf-8").rpartition("\n") if marker.exists() else (experiment, "", "")
    if name != experiment:
        raise InputError(f"{folder} holds the export of {name!r}. Use another folder.")
    count = 0

    def pages() -> Iterator[list[Any]]:
        nonlocal cursor, count
        began = None
        while True:
            page = client.pulls(experiment, after=cursor or None, limit=_ROWS_PER_PAGE, settled=True)
            cursor, count = page["next"], count + len(page["pulls"])
            if not page["pulls"]:
                return
            yield page["pulls"]
            began = began or page["pulls"][0]["exported_at"]
            if page["pulls"][-1]["time"] > began:
                return

    remaining = pages()
    try:
        first = next(remaining, None)
    except ApiError as error:
        if error.kind != "cursor_expired":
            raise
        raise InputError(f"{error.detail} Export into a new folder, or delete {marker} to go on in this one.") from None
    folder.mkdir(exist_ok=True)
    if first:
        numbers = [
            int(path.stem.partition("-")[2]) for path in folder.glob("pulls-[0-9]*") if path.stem[6:].isdecimal()
        ]
        with replacing(folder / _PART.format(max(numbers, default=0) + 1, file_format)) as file:
            write_rows(chain([first], remaining), file_format, file)
    with replacing(marker) as file:
        file.write(f"{experiment}\n{cursor}".encode())
    print(f"Exported {count:,} rows.")
