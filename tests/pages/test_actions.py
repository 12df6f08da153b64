"""Changing an experiment from its page, and downloading its figures."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from afterpull.client import Client, Feedback
from afterpull.export.rows import as_cell_text
from loadtest import servers
from tests.pages.steps import KEY, MARKUP, SHOP, card, personalise, sell, visit

pytestmark = pytest.mark.slow


def begin(page, action):
    page.locator("main").get_by_role("button", name=action).click()
    return page.get_by_role("dialog")


def confirm(page, words):
    page.get_by_role("dialog").get_by_role("button", name=words, exact=True).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def download(page, file):
    begin(page, "Download").get_by_label("File").select_option(label=file)
    with page.expect_download() as started:
        confirm(page, "Download")
    return started.value.path().read_text("utf-8-sig")


def test_a_winner_is_shipped_only_after_the_page_says_what_will_happen(page, site, clock):
    site.put_experiment("ads", ["old", MARKUP], policy="uniform", holdout={"arm": "old", "share": 0.07}, **SHOP)
    sell(site, "ads", {"old": 20, MARKUP: 400})
    clock.advance(7200)
    visit(page, site, "ads")
    dialog = begin(page, "Ship the winner")
    assert f"Everyone outside the holdout gets '{MARKUP}' at once" in dialog.text_content()
    expect(dialog).to_contain_text("The holdout of 7% keeps 'old'")
    assert site.get_experiment("ads")["pinned"] is None
    confirm(page, f"Ship '{MARKUP}'")
    assert site.get_experiment("ads")["pinned"] == MARKUP
    expect(page.locator("#verdict")).to_contain_text("It has been shipped")
    expect(page.locator("img")).to_have_count(0)


def test_a_stale_edit_is_refused(page, site):
    site.put_experiment("ads", ["a", "b", "c"])
    visit(page, site, "ads")
    dialog = begin(page, "Remove an arm")
    page.route("**/stats", lambda route: route.abort())  # so that only the service can notice
    site.patch_experiment("ads", arms=["a", "b", "c", "d"])
    dialog.get_by_role("button", name="Remove 'a'").dispatch_event("click")
    expect(dialog.get_by_role("alert")).to_contain_text("has been changed since you opened this")
    expect(dialog.get_by_role("button", name="Remove 'a'")).to_be_disabled()
    assert site.get_experiment("ads")["arms"] == ["a", "b", "c", "d"]


def test_a_refresh_does_not_make_a_stale_edit_current(page, site):
    site.put_experiment("ads", ["a", "b"])
    visit(page, site, "ads")
    dialog = begin(page, "Pause")
    site.patch_experiment("ads", pinned="b")
    expect(dialog.get_by_role("alert")).to_contain_text("has been changed since you opened this")
    expect(dialog.get_by_role("button", name="Pause on 'a'")).to_be_disabled()


def test_a_weak_etag_works_and_a_lost_answer_is_not_called_a_failure(page, site):
    def weaken_or_lose(route):
        answer = route.fetch()
        if route.request.method == "PATCH":
            return route.abort()
        return route.fulfill(response=answer, headers=answer.headers | {"etag": "W/" + answer.headers["etag"]})

    site.put_experiment("ads", ["a", "b"])
    page.route("**/experiments/ads", weaken_or_lose)
    visit(page, site, "ads")
    begin(page, "Pause").get_by_role("button", name="Pause on 'a'").click()
    expect(page.get_by_role("dialog")).to_contain_text("may or may not have been made")
    assert site.get_experiment("ads")["pinned"] == "a"
    page.unroute_all(behavior="ignoreErrors")


def test_pausing_resuming_removing_and_changing_the_holdout(page, site):
    site.put_experiment("ads", ["a", "old", "c"], holdout={"arm": "old", "share": 0.1}, **SHOP)
    sell(site, "ads", {"a": 50, "old": 20})
    visit(page, site, "ads")
    begin(page, "Pause")
    confirm(page, "Pause on 'old'")
    assert {pull.arm for pull in site.select_batch("ads", 50)} == {"old"}
    expect(begin(page, "Resume")).to_contain_text("The policy, thompson, chooses the arms again")
    confirm(page, "Resume")
    assert site.get_experiment("ads")["pinned"] is None

    dialog = begin(page, "Remove an arm")
    dialog.get_by_label("Arm").select_option("old")
    expect(dialog).to_contain_text("'old' is the holdout's control")
    expect(dialog.get_by_role("button", name="Remove")).to_be_disabled()
    dialog.get_by_label("Arm").select_option("a")
    expect(dialog).to_contain_text("'a' is ahead so far")
    dialog.get_by_label("Arm").select_option("c")
    confirm(page, "Remove 'c'")
    assert site.get_experiment("ads")["arms"] == ["a", "old"]

    dialog = begin(page, "Change the holdout")
    for wrong in ("", "101", "-1"):
        dialog.get_by_label("Share").fill(wrong)
        expect(dialog).to_contain_text("Give a share from 0 to 100")
    dialog.get_by_label("Share").fill("0.7")
    expect(dialog).to_contain_text("The gain so far is kept")
    confirm(page, "Change the holdout")
    assert site.get_experiment("ads")["holdout"] == {"arm": "old", "share": 0.007}
    expect(page.locator(".headline")).to_be_visible()
    begin(page, "Change the holdout").get_by_label("Control").select_option(label="The order sent")
    expect(dialog).to_contain_text("The gain over 'old' leaves this page")
    confirm(page, "Change the holdout")
    assert site.get_experiment("ads")["holdout"] == {"arm": None, "share": 0.007}


@pytest.mark.parametrize("holdout", [None, {"arm": None, "share": 0.05}])
def test_a_paused_catalogue_serves_the_order_sent_and_resumes_as_it_was(page, site, holdout):
    site.put_experiment("ads", catalog=True, holdout=holdout, **SHOP)
    sell(site, "ads", {"b": 50}, candidates=["a", "b"])
    visit(page, site, "ads")
    begin(page, "Pause")
    confirm(page, "Pause")
    assert {pull.arm for pull in site.select_batch("ads", 50, candidates=["a", "b"])} == {"a"}
    expect(card(page, "Can we ship")).to_contain_text("Paused. Every visitor is in the holdout")
    begin(page, "Resume")
    confirm(page, "Resume")
    assert site.get_experiment("ads")["holdout"] == holdout


def test_shipping_one_arm_of_a_personalised_experiment_says_what_that_gives_up(page, site, clock):
    personalise(site, clock)
    visit(page, site, "ads")
    expect(card(page, "Who gets which arm")).to_contain_text("device is desk")
    dialog = begin(page, "Ship")
    dialog.get_by_label("Arm").select_option("a")
    risk = dialog.locator(".warn", has_text="This gives up personalising. The best arm is 'b' where device is desk.")
    expect(risk).to_contain_text(re.compile(r"earns [\d.]+ \(.*\) more revenue per pull"))
    confirm(page, "Ship 'a'")
    expect(card(page, "Who gets which arm")).to_have_count(0)
    expect(card(page, "Which arm would suit whom")).to_contain_text("because 'a' is pinned")


def test_a_reader_is_asked_for_an_admin_key_which_is_not_stored(page, tmp_path):
    reader = "a-reader-s-long-enough-key"
    keys = {"AFTERPULL_ADMIN_KEYS": KEY, "AFTERPULL_READER_KEYS": reader}
    with (
        servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", env=keys) as service,
        Client(service.url, key=KEY, timeout=30) as admin,
    ):
        admin.put_experiment("ads", ["a", "b"])
        page.goto(f"{service.url}/dashboard#experiment=ads")
        page.get_by_label("Reader key").fill(reader)
        page.get_by_role("button", name="Show").click()
        dialog = begin(page, "Pause")
        for answer, key in (("Your key may not change this experiment", "wrong"), ("That key was refused", KEY)):
            dialog.get_by_role("button", name="Pause on 'a'").click()
            expect(dialog.get_by_role("alert")).to_contain_text(f"Nothing was changed. {answer}")
            dialog.get_by_label("Admin key").fill(key)
        confirm(page, "Pause on 'a'")
        assert admin.get_experiment("ads")["pinned"] == "a"
        stored = page.evaluate("[sessionStorage.getItem('key'), sessionStorage.length, localStorage.length]")
        assert stored == [reader, 1, 0]


def test_downloads_have_the_figures_and_keep_names_as_text(page, site):
    names = ["old", "=1+1", "-2", "@a", "007", "TRUE", "Mar-1", "march", " x", 'a,"b";=1', "größe", "'q", "_a"]
    holdout, signals = {"arm": "old", "share": 0.3}, {"1e5": {"label": "=cart()"}}
    site.put_experiment("ads", names, policy="uniform", holdout=holdout, signals=signals, **SHOP)
    sell(site, "ads", {"old": 100})
    site.feedback_batch(Feedback("1e5", pull.pull_id, 1) for pull in site.select_batch("ads", 20))
    stats = site.stats("ads")
    visit(page, site, "ads")

    arms = list(csv.DictReader(download(page, "The arms, as CSV").splitlines()))
    assert {it["arm"]: int(it["pulls"]) for it in arms} == {as_cell_text(n): stats["arms"][n]["pulls"] for n in names}
    assert sum(int(it["'1e5_count"]) for it in arms) == 20
    gains = {it["signal"]: it for it in csv.DictReader(download(page, "The gain, as CSV").splitlines())}
    assert list(gains) == ["revenue", "clicks", "'=cart()"]
    assert float(gains["revenue"]["total"]) == pytest.approx(stats["holdout"]["gain"]["long"]["total"]["estimate"])
    assert json.loads(download(page, "All stats, as JSON"))["pulls"] == 1020


def test_a_download_has_every_arm_of_a_large_catalogue(page, site):
    site.put_experiment("ads", catalog=True, policy="uniform")
    offers = ([f"ad-{50 * slate + slot}" for slot in range(50)] for slate in range(22))
    shown = [pull.arm for offer in offers for pull in site.select_slate("ads", 50, candidates=offer)]
    visit(page, site, "ads")
    assert [it["arm"] for it in csv.DictReader(download(page, "The arms, as CSV").splitlines())] == sorted(shown)


def test_with_only_clicks_the_page_names_no_false_leader_and_offers_the_likeliest_arm(page, site, clock):
    site.put_experiment("ads", ["old", "new"], policy="uniform", holdout={"arm": "old", "share": 0}, **SHOP)
    pulls = site.select_batch("ads", 1_000)
    site.feedback_batch(
        Feedback("short", it.pull_id, 1) for at, it in enumerate(pulls) if at % (3 if it.arm == "new" else 12) == 0
    )
    clock.advance(7200)
    visit(page, site, "ads")
    expect(page.locator("#verdict")).to_contain_text("set kappa above 0")
    expect(page.locator("#gain")).to_contain_text("Without a holdout")
    expect(begin(page, "Ship").get_by_label("Arm")).to_have_value("new")


def test_a_slate_is_paused_whole_and_resuming_keeps_the_present_control(page, site):
    site.put_experiment("ads", ["a", "b", "c"], holdout={"arm": "a", "share": 0.1}, **SHOP)
    site.select_slate("ads", 2)
    visit(page, site, "ads")
    begin(page, "Pause")
    confirm(page, "Pause")
    assert site.get_experiment("ads")["holdout"] == {"arm": "a", "share": 1}
    site.patch_experiment("ads", holdout={"arm": "b", "share": 1})
    page.reload()
    begin(page, "Resume")
    confirm(page, "Resume")
    assert site.get_experiment("ads")["holdout"] == {"arm": "b", "share": 0.1}
