"""Bodies and headers as other languages and proxies leave them."""

import gzip
import json
import zlib

import pytest

from tests.harness import ok, one_store, refusal

pytestmark = [pytest.mark.anyio, one_store]

JSON = {"content-type": "application/json"}
HALF = "\ud83d"


def send(api, method, path, body):
    return api.request(method, path, content=json.dumps(body), headers=JSON)


async def test_a_refusal_names_its_field(api):
    await api.define()
    await api.change(arms=["a"])
    for field, value in [("eligible", ["new"]), ("eligible", ["b"]), ("eligible", [1]), ("context", []), ("größe ", 1)]:
        assert (await api.post("/select", json={"experiment": "ads", field: value})).json()["field"] == field
        assert (await api.post("/experiments/ads/preview", json={field: value})).json()["field"] == field
    assert (await api.order("u", "e")).json()["field"] == "unit"
    for answer in (await api.get("/experiments/asd"), await api.post("/select", content="{", headers=JSON)):
        assert "field" not in answer.json()


async def test_a_weak_etag_is_explained_by_if_match_and_matches_in_if_none_match(api):
    await api.define()
    etag = (await api.get("/experiments/ads")).headers["etag"]

    def change(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return api.patch("/experiments/ads", json={}, headers=named)

    assert "without the W/" in refusal(await change(if_match=f"W/{etag}"), 412)
    assert "weak" not in refusal(await change(if_match='"old"'), 412)
    assert "If-None-Match" in refusal(await change(if_none_match=f'"old", W/{etag}'), 412)
    ok(await change(if_match=f'W/"old", {etag}', if_none_match='W/"old"'))


@pytest.mark.parametrize("path", ["/select", "/feedback/batch", "/experiments/ads/preview"])
async def test_a_compressed_body_is_told_from_bad_json(api, path):
    for body, headers in [
        (gzip.compress(b"{}"), {"content-encoding": "gzip"}),
        (gzip.compress(b"{}"), {}),
        (gzip.compress(b"{}"), {"content-type": "application/gzip"}),
        (zlib.compress(b"{}"), {"content-encoding": "Deflate"}),
    ]:
        assert "is compressed" in refusal(await api.post(path, content=body, headers=JSON | headers), 415)
    refusal(await api.post(path, content=b"{", headers=JSON | {"content-encoding": "identity"}), 422)


async def test_plain_json_is_read_whatever_its_content_encoding_says(api):
    await api.define()
    for encoding in ("utf-8", "gzip"):
        ok(await api.post("/select", json={"experiment": "ads"}, headers={"content-encoding": encoding}))


async def test_a_lone_surrogate_fails_only_its_own_item(api):
    await api.define()
    good = {"kind": "long", "pull_id": (await api.select())["pull_id"], "reward": 0.5, "event_id": "😀"}
    bad = [good | {field: HALF} for field in ("kind", "pull_id", "event_id", "occurred_at", HALF)]

    items = [*bad, HALF, good | {"reward": -1}, good]
    results = ok(await send(api, "POST", "/feedback/batch", {"items": items}))["results"]

    assert [it["code"] for it in results] == [422] * 7 + [200]
    fields = [it["detail"].partition(": has a lone surrogate")[0] for it in results[:5]]
    assert fields == ["kind", "pull_id", "event_id", "occurred_at", r"\ud83d"]
    for more, named in [({HALF: 1}, r"\ud83d"), ({"colour": 1}, "colour"), ({"items": [HALF] * 1001}, "items")]:
        assert refusal(await send(api, "POST", "/feedback/batch", {"items": items} | more), 422).startswith(named)


async def test_a_lone_surrogate_elsewhere_is_refused_by_its_fields_name(api):
    await api.define()
    visitor = [{"context": {"f": HALF}}, {"context": {HALF: 1}}, {"eligible": ["a", HALF]}]
    definition = [{"arms": [HALF]}, {"description": HALF}, {"policy": HALF}, {"holdout": {HALF: 1}}]
    routes = {
        ("POST", "/select"): ({"experiment": "ads"}, [*visitor, {"unit": HALF}, {"experiment": HALF}]),
        ("POST", "/feedback/long"): ({"pull_id": "x", "reward": 1}, [{"event_id": HALF}]),
        ("POST", "/experiments/ads/preview"): ({}, visitor),
        ("POST", "/experiments/ads/void"): ({}, [{"unit": HALF}, {"from": HALF}]),
        ("PUT", "/experiments/ads"): ({"arms": ["a"]}, definition),
        ("PATCH", "/experiments/ads"): ({}, definition),
    }
    for route, (body, faults) in routes.items():
        for fault in [*faults, {HALF: 1}]:
            answer, [field] = await send(api, *route, body | fault), fault
            assert "lone surrogate" in refusal(answer, 422)
            assert answer.json()["field"] == field.replace(HALF, r"\ud83d")


@pytest.mark.parametrize("path", ["/select", "/feedback/batch", "/experiments/ads/preview"])
async def test_no_broken_body_is_an_internal_error(api, path):
    nested = [b'{"items":' + b"[" * depth + rb'"\ud83d"' + b"]" * depth + b"}" for depth in (500, 100_000)]
    for body in [*nested, b'{"context": {"f": "\xed\xa0\xbd"}}', b'"\xff"', rb'"\ud83d"', b"9" * 5000]:
        assert (await api.post(path, content=body, headers=JSON)).status_code < 500
