"""From the flags that name a log's columns to the role of each column."""

from collections.abc import Mapping, Sequence

from .features import feature_roles
from .signals import signal_roles


def columns_by_role(
    context: Sequence[str] | None = None,
    category: Sequence[str] | None = None,
    signal: Mapping[str, str] | None = None,
    signal_time: Mapping[str, str] | None = None,
    signal_delay: Mapping[str, str] | None = None,
    **single: str | None,
) -> dict[str, str]:
    return (
        {role: column for role, column in single.items() if column is not None}
        | feature_roles(*([it] if isinstance(it, str) else it or () for it in (context, category)))
        | signal_roles(signal or {}, signal_time or {}, signal_delay or {})
    )
