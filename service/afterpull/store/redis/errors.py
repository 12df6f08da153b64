"""From redis-py's errors to the store's."""

import re

from redis.exceptions import AskError, AuthenticationError, OutOfMemoryError, ReadOnlyError, RedisError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError

from ...client.certificates import strict_check_advice
from ..interface import StoreFullError, StoreUnavailableError

FAILURES = (RedisError, OSError)

_CODE = re.compile(r"[A-Z]{4,}\b")


class MisconfiguredError(StoreUnavailableError):
    """Only an operator can mend it. It stops a start, and a worker that is running answers 503."""

    is_lasting = True


def translated(error: Exception) -> StoreUnavailableError:
    if isinstance(error, StoreUnavailableError):
        return error
    reason = _reason(error)
    if isinstance(error, AuthenticationError):
        return MisconfiguredError("Redis refused the user name or password in the store URL.", reason)
    code = _CODE.match(reason) if isinstance(error, ResponseError) else None
    summary = f"Redis: {code[0] if code else type(error).__name__}"
    if isinstance(error, OutOfMemoryError) or "MISCONF" in reason:
        return StoreFullError(summary, reason)
    failure = StoreUnavailableError(summary, f"{reason} {strict_check_advice(error)}".rstrip())
    failure.is_lasting = isinstance(error, RedisTimeoutError)
    return failure


def is_redirection(error: Exception) -> bool:
    """Another server must be asked."""
    return isinstance(error, ReadOnlyError | AskError)


def _reason(error: BaseException) -> str:
    """Redis repeats the arguments of a command that it does not know, and one of those could be a password."""
    reason, inner = str(error).partition(", with args")[0], error.__cause__ or error.__context__
    return f"{reason} ({inner})" if isinstance(inner, OSError) and str(inner) not in reason else reason
