import math
import socket
import subprocess
import sys
import threading
import uuid
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest

from afterpull.client import ApiError, Client, Feedback, Pull, UnavailableError

pytestmark = pytest.mark.anyio


async def test_the_whole_life_of_an_experiment(client_for, live_service, name):
    client = client_for(live_service.url)
    await client.put_experiment(name, ["a", "b"], long_max=10, cap_rewards=True)
    pull = await client.select(name, eligible=["b"])
    unshown, bought = await client.select_batch(name, 2, eligible=["a"])

    assert (pull.arm, pull.propensity, pull.holdout) == ("b", 1, False)
    assert pull.expires_at > datetime.now(UTC)
    assert (await client.short(pull.pull_id, True)).status == "recorded"
    assert (await client.long(pull.pull_id, 25, occurred_at=datetime.now(UTC))).capped
    assert (await client.void(unshown.pull_id)).status == "recorded"
    items = [Feedback("long", it, 2, event_id="order") for it in (bought.pull_id, None, "nonsense", bought.pull_id)]
    assert [it.status for it in await client.feedback_batch(items)] == [
        "recorded",
        "skipped",
        "unknown_pull",
        "duplicate",
    ]
    assert [arm["long_count"] for arm in (await client.stats(name))["arms"].values()] == [1, 1]
    assert len((await client.pulls(name))["pulls"]) == 3
    assert name in [found["name"] for found in await client.list_experiments()]

    await client.delete_experiment(name)
    with pytest.raises(ApiError) as refused:
        await client.get_experiment(name)
    assert (refused.value.status, refused.value.kind) == (404, "unknown_experiment")


async def test_users_slates_context_and_changes(client_for, live_service, name):
    client, user = client_for(live_service.url), uuid.uuid4()
    await client.put_experiment(name, {"a", "b", "c"}, only_if_new=True, explore_floor=0.1)
    with pytest.raises(ApiError, match="exists already"):
        await client.put_experiment(name, ["z"], only_if_new=True)
    assert (await client.patch_experiment(name, sticky_seconds=60, attribution="last_pull"))["explore_floor"] == 0.1
    slate = await client.select_slate(name, 2, unit=user, context={"age": np.int64(31), "score": math.nan})
    assert [(it.slot, it.repeat) for it in await client.select_slate(name, 2, unit=user)] == [(0, True), (1, True)]
    order = {"experiment": name, "unit": user, "event_id": 7, "arm": slate[1].arm}
    assert (await client.long(reward=1, **order)).pull_id == slate[1].pull_id
    items = [Feedback("long", reward=it, revision=1, **order) for it in (math.nan, 0.5)]
    assert [it.status for it in await client.feedback_batch(items)] == ["invalid", "recorded"]
    assert (await client.preview(name, eligible=("a",)), len(await client.changes(name))) == ({"a": 1}, 1)
    assert await client.void_pulls(name, unit=user) == 2


async def test_a_retry_after_a_lost_answer_counts_once(client_for, live_service, name):
    sent = []

    def lose_first_answers(request):
        sent.append(request.url.path)
        answer = direct.send(request)
        if request.method == "POST" and sent.count(request.url.path) == 1:
            raise httpx.ReadError("the connection broke")
        return httpx.Response(answer.status_code, json=answer.json())

    client = client_for(live_service.url, lose_first_answers)
    with httpx.Client(verify=False, trust_env=False) as direct:
        await client.put_experiment(name, ["a"])
        receipt = await client.long((await client.select(name)).pull_id, 1)
        arm = (await client.stats(name))["arms"]["a"]

    assert (sent.count("/select"), sent.count("/feedback/long")) == (2, 2)
    assert (receipt.status, arm["pulls"], arm["long_count"]) == ("duplicate", 1, 1)


async def test_a_hung_service_gives_the_fallback_and_its_feedback_is_skipped(client_for, silent_server):
    client = client_for(silent_server, timeout=0.05)

    pull = await client.select("ads", fallback="house")

    assert pull == Pull("house", pull_id=None)
    assert await client.select_batch("ads", 2, fallback="house") == [pull, pull]
    assert (await client.long(pull.pull_id, 1)).status == "skipped"
    with pytest.raises(UnavailableError, match="Timeout"):
        await client.select("ads")


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (502, 3), (429, 3), (200, 1)])
async def test_a_proxys_page_is_an_outage(client_for, status, attempts):
    sent = []
    client = client_for(answer=lambda request: sent.append(request) or httpx.Response(status, text="<html>"))

    assert await client.select("ads", fallback="house") == Pull("house")
    assert len(sent) == attempts
    assert len({request.content for request in sent}) == 1


async def test_routine_races_and_a_proxys_404_get_the_fallback(client_for, live_service, name, caplog):
    client = client_for(live_service.url)
    await client.put_experiment(name, ["a"])
    for eligible in ([], ["a", "new"]):
        assert await client.select(name, eligible=eligible, fallback="house") == Pull("house")
    assert "'new' is not an arm" in caplog.text
    assert await client_for(answer=lambda request: httpx.Response(404)).select(name, fallback="house") == Pull("house")


def test_a_slow_name_lookup_does_not_hold_the_page(monkeypatch):
    released, finished = threading.Event(), []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: finished.append(released.wait(30)) or [])
    with Client("http://localhost", timeout=0.05, trust_env=False) as client:
        assert (client.select("ads", fallback="house"), finished) == (Pull("house"), [])
    released.set()


async def test_a_mistake_is_not_hidden_by_the_fallback(client_for, live_service):
    with pytest.raises(ApiError, match="no experiment 'misspelt'"):
        await client_for(live_service.url).select("misspelt", fallback="house")


def test_importing_it_loads_no_server_code():
    listing = "import sys, afterpull.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True, check=True).stdout.split()

    assert not {"fastapi", "numpy", "pydantic", "redis", "polars", "afterpull_policies"} & set(loaded)
    assert all(module.startswith("afterpull.client") for module in loaded if module.startswith("afterpull."))


async def test_any_number_of_requests_is_split_and_an_error_keeps_the_pulls_so_far(client_for, live_service, name):
    client = client_for(live_service.url)
    await client.put_experiment(name, ["a", "b"])
    long = [{"context": dict.fromkeys(map(str, range(50)), "x" * 250), "eligible": ["a"]}] * 90
    requests = [*({"unit": np.int64(it), "eligible": ["ab"[it % 2]]} for it in range(1_100)), *long]

    pulls = await client.select_each(name, iter(requests), request_id="campaign")

    assert "".join(it.arm for it in pulls) == "ab" * 550 + "a" * 90
    assert await client.select_each(name, requests, request_id="campaign") == pulls
    made = len(pulls)
    for bad, cause in (({"eligible": ["z"]}, "not an arm"), ({"context": {"a": object()}}, "context")):
        with pytest.raises(ApiError, match=f"requests.1005.*{cause}") as refused:
            await client.select_each(name, [*requests[:1_005], bad])
        made += len(refused.value.pulls)
    assert (await client.stats(name))["pulls"] == made == 3_190 and await client.select_each(name, []) == []
