"""Vowpal Wabbit behind the bare callable. It is trained, decides in memory and stores nothing."""

import random
from typing import Any

import orjson
from vowpalwabbit import Workspace

from studies.vowpal import OPTIONS, shared_features

from .bench import arm_names, five_features

_ARMS = arm_names(10)
_ACTIONS = [f"|a {arm}" for arm in _ARMS]


def _trained(rng: random.Random) -> Workspace:
    learner = Workspace(OPTIONS)
    for _ in range(20_000):
        actions, arm = list(_ACTIONS), rng.randrange(len(_ARMS))
        actions[arm] = f"0:{-(rng.random() < 0.05)}:0.1 {actions[arm]}"
        learner.learn([shared_features(five_features(rng)["context"]), *actions])
    return learner


_rng = random.Random(0)
_learner = _trained(_rng)


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    request = orjson.loads((await receive())["body"] or b"{}")
    probabilities = _learner.predict([shared_features(request.get("context", {})), *_ACTIONS])
    [arm] = _rng.choices(range(len(_ARMS)), probabilities)
    body = orjson.dumps({"arm": _ARMS[arm], "propensity": probabilities[arm]})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
