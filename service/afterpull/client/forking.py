"""What a forked process must not share with its parent."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

Held = TypeVar("Held")


class PerProcess(Generic[Held]):
    """Makes a new one after a fork. Two processes that shared a connection would read each other's answers."""

    def __init__(self, make: Callable[[], Held]) -> None:
        self._make = make
        self._made = {os.getpid(): make()}  # the parent's is kept, since closing it here could end its connections

    def get(self) -> Held:
        if (process := os.getpid()) not in self._made:
            self._made.setdefault(process, self._make())
        return self._made[process]
