"""Named keys, each limited to its team's experiments."""

import hashlib
import logging

import pytest

from afterpull.api import keys as keys_module
from afterpull.api.access import Access
from afterpull.schema.problems import InputError
from tests.harness import ok, one_store, refusal

pytestmark = [pytest.mark.anyio, one_store]

OPS, SHOP, NEW = "o" * 16, "s" * 16, "n" * 16
FILE = f"""
[keys.ops]
key = "{OPS}"
role = "admin"
experiments = ["*"]

[keys.shop-deploy]
sha256 = "{hashlib.sha256(SHOP.encode()).hexdigest()}"
role = "admin"
experiments = ["shop-*", "a[b]?"]
"""
THEIRS, OURS = "mail-secret", "shop-home"


def bearing(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(keys_module, "_CHECK_INTERVAL_SECONDS", 0)
    (tmp_path / "keys.toml").write_text(FILE)
    return tmp_path / "keys.toml"


@pytest.fixture
async def teams(start_worker, file):
    """Its requests have the key `ops` unless they say otherwise."""
    api = await start_worker(access=Access(file=file))
    api.headers.update(bearing(OPS))
    for name in (THEIRS, OURS):
        await api.define("abc", name, signals={"cart": {}}, attribution="last_pull")
    return api


def requests_about(document, name, pull_id):
    """Every operation's example, aimed at that experiment."""

    def aimed(value):
        if isinstance(value, list):
            return list(map(aimed, value))
        if not isinstance(value, dict):
            return value
        return {field: {"experiment": name, "pull_id": pull_id}.get(field) or aimed(it) for field, it in value.items()}

    for template, methods in document["paths"].items():
        for method, operation in methods.items():
            body = None
            if "requestBody" in operation:
                schema = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                body = aimed(document["components"]["schemas"][schema]["examples"][0])
            yield method, template.format(name=name, signal="cart", id="0" * 16), body, operation.get("security") == []


async def test_no_route_of_the_document_shows_or_changes_another_teams_experiment(teams, start_worker, file):
    document, pull = ok(await teams.get("/openapi.json")), await teams.select(THEIRS, unit="u17")
    before, lists = (await teams.stats(THEIRS), await teams.rows(THEIRS), await teams.buckets(THEIRS)), []
    stranger = await start_worker(access=Access(file=file))  # it has yet to see whose pull that is
    for method, path, body, is_open in requests_about(document, THEIRS, pull["pull_id"]):
        answer = await stranger.request(method, path, json=body, headers=bearing(SHOP))
        if path == "/feedback/batch":
            assert {it["code"] for it in ok(answer)["results"]} == {403}
        elif answer.status_code != 403 and not is_open:
            assert THEIRS not in answer.text and OURS in answer.text, (method, path)
            lists.append((method, path))
    assert lists == [("get", "/experiments"), ("get", "/metrics")]
    assert (await teams.stats(THEIRS), await teams.rows(THEIRS), await teams.buckets(THEIRS)) == before
    assert THEIRS in (await teams.get("/metrics")).text


async def test_every_route_serves_a_limited_key_its_own_experiment(teams):
    document, pull = ok(await teams.get("/openapi.json")), await teams.select(OURS)
    for method, path, body, _ in requests_about(document, OURS, pull["pull_id"]):
        answer = await teams.request(method, path, json=body, headers=bearing(SHOP))
        assert answer.status_code not in (401, 403) and '"code":403' not in answer.text, (method, path)
    refusal(await teams.get("/a-later-route", headers=bearing(SHOP)), 403)


async def test_in_a_batch_only_the_other_teams_items_fail(teams):
    pulls = [await teams.select(name, unit="u") for name in (OURS, THEIRS)]
    items = [{"kind": "short", "pull_id": it["pull_id"], "reward": 1} for it in pulls]
    items += [{"kind": "long", "experiment": it, "unit": "u", "event_id": "o", "reward": 1} for it in (OURS, THEIRS)]
    results = ok(await teams.post("/feedback/batch", json={"items": items}, headers=bearing(SHOP)))["results"]
    assert [it["code"] for it in results] == [200, 403, 200, 403] and THEIRS not in str(results)


@pytest.mark.parametrize(
    ("name", "status"), [("shop-", 201), ("a[b]%3F", 201), ("abx", 403), ("Shop-a", 403), ("x shop-a", 403)]
)
async def test_only_a_star_is_special_in_a_pattern(teams, name, status):
    assert (await teams.put(f"/experiments/{name}", json={"arms": ["a"]}, headers=bearing(SHOP))).status_code == status


async def test_the_change_log_names_the_key(teams):
    ok(await teams.patch(f"/experiments/{OURS}", json={"pinned": "a"}, headers=bearing(SHOP)))
    assert ok(await teams.get(f"/experiments/{OURS}/changes"))["changes"][-1]["key"] == "shop-deploy"


async def test_the_file_is_read_again_and_a_broken_one_changes_nothing(teams, file, caplog):
    async def statuses():
        return [(await teams.get(f"/experiments/{OURS}", headers=bearing(it))).status_code for it in (OPS, NEW, "")]

    half_written = FILE.replace(OPS, NEW).rpartition("experiments")[0]
    of_nothing = FILE.replace(*(hashlib.sha256(it.encode()).hexdigest() for it in (SHOP, "")))
    for broken in ("", "[keys", half_written, FILE.replace("role", "rule"), FILE.replace(OPS, SHOP), of_nothing, None):
        file.unlink() if broken is None else file.write_text(broken)
        caplog.clear()
        assert await statuses() == [200, 401, 401]
        assert [it.levelno for it in caplog.records if it.name == "afterpull"] == [logging.ERROR]
        assert not any(key in caplog.text for key in (OPS, SHOP, NEW))
    file.write_text(FILE.replace(OPS, NEW), "utf-8-sig")
    assert await statuses() == [401, 200, 401]


async def test_a_key_of_the_file_cannot_also_be_an_unlimited_one(connect, file):
    with pytest.raises(InputError, match="'shop-deploy' has the same key as a variable"):
        Access({"admin": [SHOP]}, file=file)
