"""How requests are gathered into groups."""

import asyncio

import pytest

from afterpull.commit.metrics import Metrics
from afterpull.commit.queue import GroupQueue
from afterpull.store.urls import store_at

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("requests", "sizes"), [(1, [1]), (32, [32]), (200, [100, 100])])
async def test_many_requests_go_in_two_halves_and_few_in_one_group(requests, sizes):
    groups = []

    async def handle(group):
        groups.append(group)
        return [-request for request in group]

    queue = GroupQueue(handle, 30, Metrics())
    answers = await asyncio.gather(*(queue.submit(request, 1) for request in range(requests)))
    assert answers == [-request for request in range(requests)]
    assert list(map(len, groups)) == sizes


async def test_redis_has_the_next_group_before_the_last_is_answered(redis_server, monkeypatch):
    store, events, write = store_at(redis_server.url, timeout=30), [], asyncio.StreamWriter.writelines

    async def handle(group):
        await store.read("space", {"bucket": None})
        return group

    def noted(writer, commands):
        events.append("sent")
        write(writer, commands)

    await handle([])  # connects, and loads the script
    monkeypatch.setattr(asyncio.StreamWriter, "writelines", noted)
    queue = GroupQueue(handle, 30, Metrics())
    answers = [queue.submit(request, 1) for request in range(64)]
    answers[0].add_done_callback(lambda _: events.append("answered"))
    await asyncio.gather(*answers)
    await store.close()
    assert events == ["sent", "sent", "answered"]
