"""What callers are told when the store fails."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from ..schema.problems import Problem, timed_out, unavailable
from ..store.interface import StoreUnavailableError
from .metrics import Metrics

Result = TypeVar("Result")

_OR_OVERLOADED = "A worker that lacks processor time would see the same."


def problem_of(error: TimeoutError | StoreUnavailableError, deadline: float, metrics: Metrics) -> Problem:
    if isinstance(error, TimeoutError):
        metrics.store_failed(StoreUnavailableError(f"There was no reply within {deadline:g} seconds", _OR_OVERLOADED))
        return timed_out(deadline)
    metrics.store_failed(error)
    return unavailable(error)


async def within_deadline(call: Awaitable[Result], deadline: float, metrics: Metrics) -> Result:
    try:
        async with asyncio.timeout(deadline):
            return await call
    except (TimeoutError, StoreUnavailableError) as error:
        raise problem_of(error, deadline, metrics) from error


def reason_of(error: Exception) -> str:
    """For the log, so with the store's own words."""
    cause = error if isinstance(error, StoreUnavailableError) else error.__cause__
    if isinstance(cause, StoreUnavailableError):
        return cause.explained
    return "It timed out." if isinstance(cause, TimeoutError) else str(error)
