"""The retry loop around a step."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias, TypeVar, cast

from .transaction import StaleError, Transaction

Result = TypeVar("Result")
Work: TypeAlias = Callable[[], Awaitable[Result]]


async def attempt(transaction: Transaction, work: Work[Result], *, fresh: bool = True) -> Result:
    """Do work that reads and commits, again from the start whenever another worker got in between.

    Unless it must be `fresh`, it may start from the cache: its commit fails if the head has changed meanwhile.
    """
    while True:
        try:
            if fresh or not transaction.may_start_from_cache():
                await transaction.refresh()
            return await work()
        except StaleError:
            transaction.cache.forget()
        except BaseException:
            transaction.cache.forget()
            raise


async def all_of(calls: Iterable[Awaitable[Result]]) -> list[Result]:
    """At once. If one fails, the others are still waited for, so that none goes on using its transaction."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[Result], results)
