"""The head of a space: the few cells that every read and every commit depends on."""

from typing import NamedTuple

import orjson
from pydantic import ValidationError

from ..schema.problems import OutdatedError, explain
from . import format1
from .experiment import Experiment, StoredState
from .format2 import Phase, Reindexing
from .interface import ABSENT, COMMITS, FORMAT_VERSION, SERVER, Cells
from .keys import EXPERIMENT, FENCE, PAUSE, REINDEXING, REVISION, SHARDS, STATE

HEAD_CELLS = (REVISION, SERVER, COMMITS, EXPERIMENT, STATE, FENCE, PAUSE, SHARDS, REINDEXING)


class Head(NamedTuple):
    cells: Cells = {}  # noqa: RUF012, as it is never changed
    experiment: Experiment | None = None
    state: StoredState = StoredState()

    def holding(self, cells: Cells) -> "Head":
        """The head with these cells. What has not changed stays the very same object, so others may cache by it."""
        experiment, state = self.experiment, self.state
        if cells.get(EXPERIMENT) != self.cells.get(EXPERIMENT):
            experiment = decode_experiment(cells[EXPERIMENT]) if EXPERIMENT in cells else None
        if cells.get(STATE) != self.cells.get(STATE):
            state = StoredState.model_validate_json(cells.get(STATE, b"{}"))
        return Head(cells, experiment, state)

    @property
    def revision(self) -> bytes:
        return self.cells.get(REVISION, ABSENT)

    @property
    def server(self) -> bytes | None:
        return self.cells.get(SERVER)

    def is_revision_of(self, cells: Cells) -> bool:
        """Whether those cells were read under this revision, and from the same server."""
        return cells.get(REVISION, ABSENT) == self.revision and cells.get(SERVER) == self.server

    @property
    def commits(self) -> int:
        return int(float(self.cells.get(COMMITS, 0)))

    @property
    def fence(self) -> int:
        return int(self.cells.get(FENCE, 0))

    @property
    def most_shards(self) -> int:
        return int(self.cells.get(SHARDS, 1))

    @property
    def is_vacant(self) -> bool:
        """Nothing is stored here, not even the remains of a deleted experiment."""
        return REVISION not in self.cells

    @property
    def reindexing(self) -> Reindexing | None:
        return Reindexing.decode(self.cells[REINDEXING]) if REINDEXING in self.cells else None

    def has_indexed(self, phase: Phase) -> bool:
        return (reindexing := self.reindexing) is None or reindexing.phase > phase

    def is_paused(self, now_ms: int) -> bool:
        return int(self.cells.get(PAUSE, 0)) > now_ms


def decode_experiment(stored: bytes) -> Experiment:
    fields = orjson.loads(stored)
    if "format" not in fields:
        fields = format1.experiment_fields(fields)
    if fields["format"] > FORMAT_VERSION:
        raise OutdatedError(f"The experiment {fields.get('name')!r} is stored in format {fields['format']}")
    try:
        return Experiment.model_validate(fields)
    except ValidationError as error:
        cause = explain(error.errors()).removesuffix(".")
        raise OutdatedError(
            f"The experiment {fields.get('name')!r} has a value from a later release ({cause})"
        ) from None
