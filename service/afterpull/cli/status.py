"""`status`: experiments and their arms, in a terminal."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument

from ..client.clients import DEFAULT_URL
from ..stats.display import figure, quoted, span
from .remote import Key, Url, connected
from .terminal import printable, show_table, warn


def status(
    experiment: Annotated[str | None, Argument(show_default="all")] = None, url: Url = DEFAULT_URL, key: Key = None
) -> None:
    """Show the experiments and their arms."""
    with connected(url, key) as client:
        definitions = (
            [client.get_experiment(experiment) | {"name": experiment}] if experiment else client.list_experiments()
        )
        if not definitions:
            print("There are no experiments yet. Create one with PUT /experiments/{name}.")
        for definition in definitions:
            _show(definition, client.stats(definition["name"]))


def _show(definition: dict[str, Any], stats: dict[str, Any]) -> None:
    """The objective is shown in the long reward's units."""
    scale = definition["long_max"]
    rows = [
        [
            name,
            "pinned"
            if name == definition["pinned"]
            else "removed"
            if arm["removed"]
            else "active"
            if arm["active"]
            else "eliminated",
            f"{arm['pulls']:,}",
            f"{arm['pending']:,}",
            figure(arm["short_mean"]),
            *_scaled(arm, scale),
            _scaled(arm["current"], scale)[0],
            f"{arm['probability_best']:.0%}",
        ]
        for name, arm in stats["arms"].items()
    ]
    rewards = [
        definition["short_label"] or "short",
        "estimate" if definition["kappa"] else definition["long_label"] or "estimate",
    ]
    columns = ["arm", "state", "pulls", "pending", *map(printable, rewards), "95% interval", "now", "best"]
    show_table(f"{stats['name']}: {stats['policy']}, {stats['pulls']:,} pulls", columns, rows)
    print(*map(printable, _findings(stats, scale)), "", sep="\n")
    for warning in stats["warnings"]:
        warn(f"{stats['name']}: {warning['message']}")


def _findings(stats: dict[str, Any], scale: float) -> Iterator[str]:
    if holdout := stats["holdout"]:
        lift, control = holdout["lift"], holdout["control"]["estimate"]
        relative = f", or {lift['estimate'] / control:+.0%}" if lift["estimate"] is not None and control else ""
        yield "Lift over {}: {} per pull ({}){}".format(quoted(holdout["arm"]), *_scaled(lift, scale), relative)
    if context := stats["context"]:
        features = ", ".join(it["name"] for it in context["features"] if it["matters"]) or "none so far"
        yield f"Features that matter: {features}"
        yield "Personalising gains {} per pull ({})".format(*_scaled(context["gain"], scale))
    if stats["slots"]:
        yield "Slot effects: " + ", ".join(f"{slot['estimate']:.2f}" for slot in stats["slots"])
    yield ("Winner: " if stats["verdict"]["winner"] else "No winner yet: ") + stats["verdict"]["reason"]


def _scaled(interval: dict[str, Any], scale: float) -> tuple[str, str]:
    value, lower, upper = (
        None if interval[end] is None else interval[end] * scale for end in ("estimate", "lower", "upper")
    )
    return figure(value), span(lower, upper)
