import pytest

from tests.harness import ok, one_store

pytestmark = [pytest.mark.anyio, one_store]


async def evaluate(api, body, flag="ads"):
    return await api.post(f"/ofrep/v1/evaluate/flags/{flag}", json=body)


async def test_a_flag_is_a_select(api):
    await api.define(sticky_seconds=600)
    answer = ok(await evaluate(api, {"context": {"targetingKey": "u17", "device": "phone", "age": 31}}))
    (row,) = ok(await api.post("/experiments/ads/pulls/search", json={"unit": "u17"}))["pulls"]
    metadata = {"pull_id": row["pull_id"], "propensity": 0.5, "holdout": False}
    assert answer == {"key": "ads", "value": row["arm"], "variant": row["arm"], "reason": "SPLIT", "metadata": metadata}
    assert row["context"] == {"age": 31, "device": "phone"}
    for anonymous in ({}, {"context": {}}, {"context": {"targetingKey": ""}}, {"context": {"targetingKey": None}}):
        assert ok(await evaluate(api, anonymous))["metadata"]["pull_id"] != row["pull_id"]


@pytest.mark.parametrize(
    ("flag", "body", "status", "code", "cause"),
    [
        ("other", {}, 404, "FLAG_NOT_FOUND", "no experiment 'other'"),
        ("x" * 200, {}, 404, "FLAG_NOT_FOUND", "no experiment"),
        ("ads", {"context": {"tags": ["a"]}}, 400, "INVALID_CONTEXT", "'tags' must be a string"),
        ("ads", {"context": {"targetingKey": 17}}, 400, "INVALID_CONTEXT", "targetingKey"),
        ("ads", [], 400, "INVALID_CONTEXT", "object"),
    ],
)
async def test_an_error_is_in_the_protocols_form(api, flag, body, status, code, cause):
    await api.define()
    answer = await evaluate(api, body, flag)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/json")
    assert answer.json()["errorCode"] == code and cause in answer.json()["errorDetails"]
    assert (await api.stats())["pulls"] == 0


async def test_there_is_no_bulk_route(api):
    assert (await api.post("/ofrep/v1/evaluate/flags", json={})).status_code == 404
