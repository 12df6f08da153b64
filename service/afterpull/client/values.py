"""What a backend has at hand, as the values that the service takes.

numpy and pandas are recognised by their attributes, since the client imports neither.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any
from uuid import UUID

_SIGNIFICANT_BITS = {2: 11, 4: 24, 8: 53}  # by a float's size in bytes


def is_missing(value: Any) -> bool:
    """None, NaN, NA or NaT."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    if isinstance(value, Decimal):
        return value.is_nan()
    return (isinstance(value, float) or getattr(value, "shape", None) == ()) and bool(value != value)


def id_text(value: Any) -> str:
    """pandas turns a column of integers into floats when one is missing, so 7.0 is the id 7."""
    return str(whole_number(value))


def whole_number(value: Any) -> Any:
    """An `int` for a number of any type that has no fraction. Any other value is returned as it is."""
    if type(value) in (str, int, bool) or not isinstance(value, Real | Decimal) or isinstance(value, Enum):
        return value
    number: Any = value
    if not isinstance(value, Integral | Decimal):
        bits = _SIGNIFICANT_BITS.get(getattr(value, "itemsize", 8), 53)
        if abs(float(number)) >= 2**bits:
            raise ValueError(
                f"a float of 2**{bits} or more may have lost digits. Read the column as integers or as strings"
            )
    return int(number) if number == int(number) else value


def arm_name(arm: Any) -> Any:
    """What is neither a number nor a UUID is passed on, so that the service refuses all but strings."""
    is_id = not isinstance(arm, str | bool) and isinstance(arm, Real | Decimal | UUID)
    return id_text(arm) if is_id else arm


def arm_names(arms: Iterable[Any]) -> Any:
    """A lone string is passed on, for the service to refuse: as a list it would be its letters."""
    if isinstance(arms, str):
        return arms
    return [arm if type(arm) is str else arm_name(arm) for arm in arms if type(arm) is str or not is_missing(arm)]


def candidates(items: Iterable[Any]) -> Any:
    """As with `arm_names`, a lone string or mapping is passed on."""
    if isinstance(items, str | Mapping):
        return items
    return [_candidate(it) if isinstance(it, Mapping) else arm_name(it) for it in items if not is_missing(it)]


def _candidate(fields: Mapping[str, Any]) -> dict[str, Any]:
    conversions: dict[str, Callable[[Any], Any]] = {"arm": arm_name, "features": features, "boost": float}
    known = ((name, value) for name, value in fields.items() if not is_missing(value))
    return {name: conversions[name](value) if name in conversions else value for name, value in known}


def time_text(moment: Any) -> str:
    return str(_without_numpy(moment).isoformat())


def features(context: Mapping[Any, Any]) -> dict[Any, Any]:
    known = ((name, _feature(value)) for name, value in context.items())
    return {_feature_name(name): value for name, value in known if value is not None}


def _feature(value: Any) -> Any:
    """None for what is unknown. A type that has no meaning as a feature is passed on, to be refused."""
    if isinstance(value, str | int):  # booleans too, and enums that JSON writes as their value
        return value
    if is_missing(value):
        return None
    value = _without_numpy(value)
    if isinstance(value, int):
        return value
    if isinstance(value, Real | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Enum):
        return value.name or str(value)  # a flag with no bit set has no name
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, UUID) else value


def _feature_name(name: Any) -> Any:
    """JSON makes text of numbers, booleans and None by itself."""
    plain = _feature(name)
    return plain if name is None or isinstance(plain, str | int | float) else str(name)


def _without_numpy(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "kind", None) in ("M", "m") and isinstance(value.item(), int):
        value = value.astype(f"{value.dtype.kind}8[us]")  # or nanoseconds would come as a bare integer
    return value.item() if hasattr(value, "item") else value
