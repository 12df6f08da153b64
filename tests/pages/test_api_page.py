import json
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from afterpull.schema.imports import EXAMPLE_ID


@pytest.mark.slow
def test_every_example_works_as_it_is_from_top_to_bottom(page, site):
    page.goto(f"{site.url}/docs")
    routes = page.locator(".opblock")
    expect(routes.first).to_contain_text("PUT/experiments")
    paths, statuses, bodies = httpx.get(f"{site.url}/openapi.json").json()["paths"], {}, []
    named = {
        path: paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        for path in ("/select/batch", "/feedback/long")
    }
    for route in routes.all():
        route.locator(".opblock-summary-control").click()
        expect(execute := route.get_by_role("button", name="Execute")).to_be_visible()
        examples = named.get(route.locator(".opblock-summary-path").get_attribute("data-path"), {None: None})
        for title, example in examples.items():
            if title:
                route.locator(".opblock-section-request-body .examples-select select").select_option(label=title)
                expect(route.locator("textarea")).to_have_value(json.dumps(example["value"], indent=2))
            with page.expect_response(lambda it: it.request.resource_type == "fetch") as answered:
                execute.click()
            request, answer = answered.value.request, answered.value
            statuses[request.method, urlsplit(answer.url).path, title] = answer.status
            bodies += [(request.post_data_json, answer.json())] if "/feedback/" in answer.url else []
            expect(route.locator(".live-responses-table")).to_be_visible()
        route.locator(".opblock-summary-control").click()

    failed = {it[:2]: status for it, status in statuses.items() if status >= 300}
    assert len(statuses) > 25 and failed == {("DELETE", f"/experiments/ads/imports/{EXAMPLE_ID}"): 404}
    receipts = [
        pair for sent, got in bodies for pair in zip(sent.get("items", [sent]), got.get("results", [got]), strict=True)
    ]
    assert {(it.get("code", 200), it["status"]) for _, it in receipts} == {(200, "recorded")}
    assert sum("unit" in sent for sent, _ in receipts) == 2
