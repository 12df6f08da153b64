"""A worker's copy of what an experiment's imports say of its arms."""

import asyncio

from ..commit.space import Space
from ..store.experiment import Experiment
from ..store.imports import NamedHistory, decode_history
from ..store.keys import HISTORIES


class Histories:
    """They are stored by their digests, so a copy is never out of date."""

    def __init__(self, home: Space) -> None:
        self._home = home
        self._known: dict[str, NamedHistory] = {}

    def known(self, experiment: Experiment) -> list[NamedHistory]:
        return [self._known[it.digest] for it in experiment.imports if it.digest in self._known]

    async def of(self, experiment: Experiment) -> list[NamedHistory]:
        wanted = [it.digest for it in experiment.imports]
        if missing := [digest for digest in wanted if digest not in self._known]:
            for digest, stored in (await self._home.read({HISTORIES: missing}))[HISTORIES].items():
                self._known[digest] = await asyncio.to_thread(decode_history, stored)
        self._known = {digest: it for digest, it in self._known.items() if digest in wanted}
        return self.known(experiment)
