"""`trace`: which arms a user got, and why."""

import json
from typing import Annotated, Any

from typer import Option

from ..client.clients import DEFAULT_URL
from ..schema.problems import InputError
from ..stats.display import figure
from .remote import Key, Url, connected
from .terminal import printable, show_table

_REASONS = {"policy": "the policy", "floor": "the floor", "holdout": "the holdout", "pin": "a pin"}


def trace(
    experiment: str,
    unit: Annotated[str | None, Option(help="A user's key, as it was sent to /select.")] = None,
    pull_id: Annotated[str | None, Option(help="Or one pull.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole rows, as in the export.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Show a user's retained pulls: the arm of each, why it was chosen, and what followed."""
    if (unit is None) == (pull_id is None):
        raise InputError("Give one of --unit and --pull-id.")
    with connected(url, key) as client:
        page = client.search(experiment, unit=unit, pull_id=pull_id)
        pulls = page["pulls"]
        while page["next"]:
            page = client.search(experiment, unit=unit, after=page["next"])
            pulls += page["pulls"]
    pulls.sort(key=lambda pull: pull["time"])
    if as_json:
        print(json.dumps({"pulls": pulls}))
    elif pulls:
        columns = ["time", "arm", "chosen by", "chance", "context", "followed by", "pull_id"]
        show_table(f"Pulls of {unit or pull_id} in {experiment}", columns, list(map(_row, pulls)))
    else:
        print(f"{printable(experiment)} retains no such pull.")


def _row(pull: dict[str, Any]) -> list[str]:
    signals = {name: it["reward"] for name, it in (pull["signals"] or {}).items()}
    rewards = {"short": pull["short"], **signals, "long": pull["long"]}
    followed = [f"{name} {amount:g}" for name, amount in rewards.items() if amount is not None]
    return [
        pull["time"],
        pull["arm"] + ("" if pull["slot"] is None else f" (slot {pull['slot']})"),
        _REASONS[pull["reason"]],
        figure(pull["propensity"]),
        ", ".join(f"{name}={value}" for name, value in (pull["context"] or {}).items()),
        ", ".join(followed + ["voided"] * pull["void"]),
        pull["pull_id"],
    ]
