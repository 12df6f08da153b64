"""Tables, progress and output files for the commands. Users' text is never read as markup or escapes."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from ..schema.problems import InputError

_PIPED_WIDTH = 200
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Only what could move the cursor or turn the line around is escaped."""
    return _STEERING.sub(lambda found: repr(found[0])[1:-1], text)


def show_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    heads = (
        Column(Text(printable(name)), justify="right" if at else "left", overflow="fold")
        for at, name in enumerate(columns)
    )
    table = Table(*heads, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    console.print(Text(printable(title), "bold"), table)


def warn(message: str) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with each further fraction of the work. It draws only on a terminal."""
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task(label, total=1)
        yield lambda fraction: progress.advance(task, fraction)


def require_outputs(*outputs: Path | None, inputs: Sequence[Path] = ()) -> None:
    """Checked before long work: each result has somewhere to go, and destroys nothing that the command uses."""
    named = [path for path in outputs if path]
    for at, path in enumerate(named):
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        for others, use in ((inputs, "reads"), (named[:at], "also writes")):
            if any(_is_same_file(path, other) for other in others):
                raise InputError(f"Cannot write {path}: this command {use} that file. Name another.")


def _is_same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole, and on disk."""
    require_outputs(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as device:
            yield device
        return
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".afterpull-") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
