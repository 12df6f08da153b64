"""Remembering the answer to a select that carries a `request_id`."""

import hashlib
from collections.abc import Sequence

import orjson

from ..schema import limits
from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..storage.keys import request_shard, requests_from
from ..storage.store import ABSENT, Cells, Change, Wanted


class Repeats:
    """The remembered answers for one group of requests.

    They lie in buckets for each ten minutes, so that they expire a bucket at a time. The next period
    is checked too, in case another worker has already reached it.
    """

    def __init__(self, requests: Sequence[Selection], now_ms: int) -> None:
        self._now_ms = now_ms
        shards: dict[str, list[str]] = {}
        for request_id in {request.request_id for request in requests if request.request_id}:
            shards.setdefault(request_shard(request_id), []).append(request_id)
        periods = [requests_from(now_ms, later) for later in (-1, 0, 1)]
        self._period = periods[1]
        self.wanted: Wanted = {period + shard: ids for period in periods for shard, ids in shards.items()}
        self._known: Cells = {}

    def load(self, found: dict[str, Cells], change: Change) -> None:
        for bucket, ids in self.wanted.items():
            self._known |= found[bucket]
            change.expect[bucket] = {request_id: found[bucket].get(request_id, ABSENT) for request_id in ids or ()}

    def recall(self, request: Selection) -> list[Pull] | Problem | None:
        if request.request_id not in self._known:
            return None
        time_ms, digest, expires_at, pulls = orjson.loads(self._known[request.request_id])
        if self._now_ms - time_ms > limits.REQUEST_ID_SECONDS * 1000:
            return None
        if digest != _digest(request):
            return Problem(
                "conflict", "This request_id was already used with another body. Give each request its own id."
            )
        return [
            {"pull_id": pull_id, "arm": arm, "propensity": propensity, "expires_at": expires_at, "holdout": bool(held)}
            for pull_id, arm, propensity, held in pulls
        ]

    def remember(self, request: Selection, pulls: list[Pull], change: Change) -> None:
        if request.request_id:
            rows = [(pull["pull_id"], pull["arm"], pull["propensity"], int(pull["holdout"])) for pull in pulls]
            memory = orjson.dumps((self._now_ms, _digest(request), pulls[0]["expires_at"], rows))
            bucket = self._period + request_shard(request.request_id)
            change.put[bucket][request.request_id] = self._known[request.request_id] = memory


def _digest(request: Selection) -> str:
    body = orjson.dumps((request.count, request.unit, sorted(set(request.eligible or ()))))
    return hashlib.blake2b(body, digest_size=8).hexdigest()
