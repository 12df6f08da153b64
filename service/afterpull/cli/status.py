"""`status`: experiments and their arms, in a terminal."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument

from ..client.clients import DEFAULT_URL
from ..stats.display import figure, quoted, signed, signed_span, span
from .remote import Key, Url, connected
from .terminal import printable, show_table, warn

_NOTABLE_SHARE = 0.1  # of the long reward
_BUSIEST = 20  # of a catalogue's arms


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
    """The objective is shown in the long reward's units, and only once a long reward has come."""
    short, long = definition["short_label"] or "short reward", definition["long_label"] or "long reward"
    weight = definition["kappa"] * definition["long_max"] / definition["short_max"]
    objective = f"{long} + {weight:g} × {short}" if weight else long
    labels = {name: terms["label"] or name for name, terms in definition["signals"].items()}
    for name, terms in definition["signals"].items():
        objective += f" {'+−'[terms['value'] < 0]} {abs(terms['value']):g} × {labels[name]}" * bool(terms["value"])
    scale = definition["long_max"] if any(arm["long_count"] for arm in stats["arms"].values()) else None
    is_catalog, arms = definition["catalog"], list(stats["arms"].items())
    rows = [
        [
            name,
            _state(name, arm, definition),
            f"{arm['pulls']:,}",
            f"{arm['pending']:,}",
            figure(arm["short_mean"]),
            *(figure(arm["signals"][signal]["estimate"]) for signal in labels),
            figure(_scaled(arm, scale)[0]),
            span(*_scaled(arm, scale)[1:]),
            *(() if is_catalog else (figure(_scaled(arm["current"], scale)[0]), f"{arm['probability_best']:.0%}")),
        ]
        for name, arm in (arms[:_BUSIEST] if is_catalog else arms)
    ]
    columns = [
        "arm",
        "state",
        "pulls",
        "pending",
        short,
        *labels.values(),
        objective,
        "95% interval",
        *(() if is_catalog else ("now", "chance best")),
    ]
    show_table(f"{stats['name']}: {stats['policy']}, {stats['pulls']:,} pulls. Rewards are per pull.", columns, rows)
    findings = *_of_signals(stats, {"long": long, "short": short} | labels), *_findings(stats, objective, scale)
    print(*map(printable, findings), "", sep="\n")
    for warning in stats["warnings"]:
        warn(f"{stats['name']}: {warning['message']}")


def _state(name: str, arm: dict[str, Any], definition: dict[str, Any]) -> str:
    state = "removed" if arm["removed"] else "active" if arm["active"] else "eliminated"
    state = f"stopped by {arm['stopped_by']}" if arm["stopped_by"] and not arm["removed"] else state
    is_control = definition["holdout"] and definition["holdout"]["arm"] == name
    return ("pinned" if name == definition["pinned"] else state) + ", holdout" * bool(is_control)


def _of_signals(stats: dict[str, Any], labels: dict[str, str]) -> Iterator[str]:
    for name, signal in stats["signals"].items():
        if (signal["long_share"] or 0) >= _NOTABLE_SHARE:
            yield f"Each {labels[name]} is followed by {figure(signal['long_per_unit'])} in {labels['long']}."
    for name, label in labels.items() if stats["holdout"] else ():
        total = stats["holdout"]["gain"][name]["total"]
        if total["estimate"]:
            interval = signed_span(total["lower"], total["upper"])
            yield f"Gain over the control so far: {signed(total['estimate'])} in {label} ({interval})."


def _findings(stats: dict[str, Any], objective: str, scale: float | None) -> Iterator[str]:
    if catalog := stats["catalog"]:
        yield f"These are the busiest of {catalog['arms']:,} arms, of which {catalog['stopped']:,} are stopped."
    if (holdout := stats["holdout"]) and (lift := _scaled(holdout["lift"], scale))[0] is not None:
        control, treated = (_scaled(holdout[side], scale)[0] for side in ("control", "treated"))
        relative = f", or {lift[0] / control:+.1%}" if control and holdout["control"]["lower"] > 0 else ""
        name = quoted(holdout["arm"]) if holdout["arm"] else "the order sent"
        yield (
            f"Lift over {name}: {signed(lift[0])} in {objective} per pull ({signed_span(*lift[1:])})"
            f"{relative}. The holdout earns {figure(control)}, and everyone else {figure(treated)}."
        )
    if context := stats["context"]:
        features = ", ".join(it["name"] for it in context["features"] if it["matters"]) or "none so far"
        gain, *interval = _scaled(context["gain"], scale)
        yield f"Features that matter: {features}. Personalising gains {signed(gain)} ({signed_span(*interval)})."
    if candidates := stats["candidates"]:
        names = ", ".join(_feature_name(it) for it in candidates["features"] if it["matters"]) or "none so far"
        yield f"Features of arms that matter: {names}."
    if stats["slots"]:
        yield "Slots, against the first: " + ", ".join(f"{slot['estimate']:.0%}" for slot in stats["slots"])
    start = "" if catalog else "Winner: " if stats["verdict"]["winner"] else "No winner yet: "
    yield start + stats["verdict"]["reason"]


def _feature_name(feature: dict[str, Any]) -> str:
    name = feature["name"] or "the arm itself"
    return f"{name} by {feature['visitor_feature']}" if feature["visitor_feature"] else name


def _scaled(interval: dict[str, Any], scale: float | None) -> list[float | None]:
    ends = (interval[end] for end in ("estimate", "lower", "upper"))
    return [None if scale is None or end is None else end * scale for end in ends]
