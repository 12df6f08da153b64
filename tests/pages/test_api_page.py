import pytest
from playwright.sync_api import expect


@pytest.mark.slow
def test_every_example_works_as_it_is_from_top_to_bottom(page, site):
    page.goto(f"{site.url}/docs")
    routes = page.locator(".opblock")
    expect(routes.first).to_contain_text("PUT/experiments")
    answers = []
    for route in routes.all():
        route.locator(".opblock-summary-control").click()
        with page.expect_response(lambda it: it.request.resource_type == "fetch") as answered:
            route.get_by_role("button", name="Execute").click()
        answers.append((answered.value.url, answered.value.status))
        expect(route.locator(".live-responses-table")).to_be_visible()
        route.locator(".opblock-summary-control").click()
    assert len(answers) > 20 and [answer for answer in answers if answer[1] >= 300] == []
