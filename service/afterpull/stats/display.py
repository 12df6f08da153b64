"""Numbers and names as people read them."""

from decimal import Decimal

_SMALLEST_SHOWN = 1e-12  # below it, a sum's rounding error


def figure(value: float | None) -> str:
    """At least three digits, and never an exponent."""
    if value is None:
        return "–"
    if abs(value) < _SMALLEST_SHOWN:
        return "0"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{Decimal(f'{value:.2e}'):f}"


def span(lower: float | None, upper: float | None) -> str:
    return "–" if lower is None else f"{figure(lower)} to {figure(upper)}"


def quoted(name: str) -> str:
    """A user's name within a sentence, as it was typed."""
    return f"'{name}'"


def signed(value: float | None) -> str:
    return "+" * (value is not None and value >= _SMALLEST_SHOWN) + figure(value)


def signed_span(lower: float | None, upper: float | None) -> str:
    return "–" if lower is None else f"{signed(lower)} to {signed(upper)}"
