"""Numbers and names as people read them."""


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}" if value else "0"


def span(lower: float | None, upper: float | None) -> str:
    return "–" if lower is None else f"{figure(lower)} to {figure(upper)}"


def quoted(name: str) -> str:
    """A user's name within a sentence, as it was typed."""
    return f"'{name}'"


def signed(value: float | None) -> str:
    return "+" * (value is not None and value > 0) + figure(value)


def signed_span(lower: float | None, upper: float | None) -> str:
    return "–" if lower is None else f"{signed(lower)} to {signed(upper)}"
