import pytest

from afterpull.api.access import Access
from afterpull.schema import limits
from tests.harness import ok, one_store, refusal

pytestmark = [pytest.mark.anyio, one_store]

KEYS = {"client": ["c" * 16], "reader": ["r" * 16, "second-reader-key"], "admin": ["a" * 16]}
POSTS = {"preview": "reader", "pulls/search": "reader", "void": "admin", "imports": "admin", "imports/parts": "admin"}
OPEN = ("/healthz", "/readyz")


async def test_each_role_reaches_its_own_routes_and_no_others(start_worker):
    api = await start_worker(access=Access(KEYS))
    for template, methods in ok(await api.get("/openapi.json"))["paths"].items():
        for method in methods if template not in OPEN else ():
            path, needed = (
                template.format(name="ads", signal="cart", id="0"),
                {"post": "client", "get": "reader"}.get(method, "admin"),
            )
            needed = POSTS.get(template.removeprefix("/experiments/{name}/"), needed) if method == "post" else needed
            for wrong in ({}, {"authorization": "Bearer " + "x" * 16}, {"authorization": "Basic " + "a" * 16}):
                answer = await api.request(method, path, headers=wrong)
                detail = answer.json()["errorDetails"] if "ofrep" in path else refusal(answer, 401)
                assert answer.status_code == 401 and f" {needed} key in" in detail
                assert f" {needed} key in" in str(methods[method]["responses"]["401"])
            for role, keys in KEYS.items():
                answer = await api.request(method, path, headers={"authorization": f"Bearer {keys[-1]}"})
                assert (answer.status_code == 403) == (role not in (needed, "admin")), (role, method, path)
                if answer.status_code == 403 and role == ("reader" if needed == "client" else "client"):
                    assert f"{role} key. Use" in answer.text and f" {needed} key." in str(
                        methods[method]["responses"]["403"]
                    )
    assert [(await api.get(path)).status_code for path in (*OPEN, "/dashboard", "/docs")] == [200] * 4


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"content-type": "text/plain"}, 415),
    ],
)
async def test_with_no_keys_a_foreign_page_cannot_drive_it(api, headers, status):
    await api.define()
    refusal(await api.post("/select", json={"experiment": "ads"}, headers=headers), status)
    ok(await api.post("/select", json={"experiment": "ads"}, headers={"host": "[::1]:80", "origin": "http://[::1]:80"}))
    assert (await api.stats())["pulls"] == 1


async def test_no_auth_serves_any_host_but_still_no_foreign_page(start_worker):
    api = await start_worker(access=Access(any_host=True))
    ok(await api.get("/experiments", headers={"host": "afterpull.internal"}))
    refusal(await api.get("/experiments", headers={"origin": "https://elsewhere.example"}), 403)


async def test_an_endless_body_is_refused_at_the_limit(api):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 4096
            yield b" " * 4096

    refusal(await api.post("/feedback/batch", content=endless()), 413)
    assert sent == limits.BODY_BYTES + 4096


async def test_batches_are_limited(api):
    assert "1000" in refusal(await api.post("/select/batch", json={"experiment": "ads", "count": 1001}), 422)
    assert "1000" in refusal(await api.post("/feedback/batch", json={"items": [{}] * 1001}), 422)


async def test_every_error_is_a_problem_document(api):
    refusal(await api.get("/nowhere"), 404)
    refusal(await api.get("/select"), 405)
    for method, path in (("POST", "/select"), ("PUT", "/experiments/ads")):
        for body in (b"", b"{", b"[]", b'{"experiment": "\\ud800", "arms": ["\\ud800"]}', b'{"\\ud800": 1}'):
            refusal(await api.request(method, path, content=body, headers={"content-type": "application/json"}), 422)
