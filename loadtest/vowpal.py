"""Vowpal Wabbit behind the bare callable. It is trained, decides in memory and stores nothing."""

import random
from typing import Any

import orjson
from vowpalwabbit import Workspace

from studies.vowpal import CATALOG_OPTIONS, OPTIONS

from .bench import arm_names, five_features, some_candidates

_ARMS = arm_names(10)
_ACTIONS = [f"|a {arm}" for arm in _ARMS]


def _text(features: dict[str, Any]) -> str:
    return " ".join([f"{name}={it}" if type(it) in (str, bool) else f"{name}:{it}" for name, it in features.items()])


def _example(request: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Its arms, and its lines."""
    shared = f"shared |c {_text(request.get('context', {}))}"
    if candidates := request.get("candidates"):
        actions = [f"|a {it['arm']} {_text(it['features'])}" for it in candidates]
        return [it["arm"] for it in candidates], [shared, *actions]
    return _ARMS, [shared, *_ACTIONS]


def _trained(options: str, fields: Any) -> Workspace:
    learner = Workspace(options)
    for _ in range(5_000):
        arms, lines = _example(fields(_rng))
        at = 1 + _rng.randrange(len(arms))
        lines[at] = f"0:{-(_rng.random() < 0.05)}:{1 / len(arms)} {lines[at]}"
        learner.learn(lines)
    return learner


_rng = random.Random(0)
_of_arms, _of_candidates = _trained(OPTIONS, five_features), _trained(CATALOG_OPTIONS, some_candidates(100_000))


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    arms, lines = _example(orjson.loads((await receive())["body"] or b"{}"))
    probabilities = (_of_arms if arms is _ARMS else _of_candidates).predict(lines)
    [at] = _rng.choices(range(len(arms)), probabilities)
    body = orjson.dumps({"arm": arms[at], "propensity": probabilities[at]})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
