"""Spreading a study over the machine's cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def in_parallel(work: Callable[..., Result], items: Iterable[Any], **options: Any) -> list[Result]:
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        return list(pool.map(partial(work, **options), items))
