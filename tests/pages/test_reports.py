import numpy as np
from playwright.sync_api import expect

from afterpull.offline import replay, simulate, write_report
from studies.replay_coverage import COLUMNS, generated_log

MARKUP = "</script><img src=x onerror=alert(1)>"


def opened(page, results, folder, *title):
    write_report(results, path := folder / "report.html", *title)
    page.goto(path.as_uri())


def scenario(means):
    delay = {"kind": "fixed", "rounds": 10}
    return {
        "rounds": 500,
        "arms": [{"name": name, "short": it, "long": it, "delay": delay} for name, it in means.items()],
    }


def test_a_simulation_s_report_explains_itself(page, tmp_path):
    opened(page, simulate(scenario({MARKUP: 0.6, "plain": 0.3}), ["thompson", "ucb"], runs=3), tmp_path, MARKUP)
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#answers")).to_contain_text("Regret is the reward that was lost")
    expect(page.locator("#premises")).to_contain_text("2 arms and 500 rounds")
    expect(page.get_by_role("row", name=MARKUP)).to_contain_text("best")
    expect(page.locator("polygon")).to_have_count(2)
    expect(page.locator("#shares .legend").first).to_contain_text(f"{MARKUP} (best)")


def test_one_run_has_no_interval_and_an_arm_keeps_its_colour(page, tmp_path):
    opened(page, simulate(scenario({str(it): it / 20 for it in range(15)}), ["uniform", "ucb"], runs=1), tmp_path)
    expect(page.locator("polygon")).to_have_count(0)
    expect(page.get_by_text("95%")).to_have_count(0)
    first, second = (legend.inner_html() for legend in page.locator("#shares .legend").all())
    assert first == second


def test_a_replay_s_report_on_a_phone_and_in_print(page, tmp_path):
    result = replay(generated_log(np.random.default_rng(0), 150, unequal=True), ["uniform"], **COLUMNS)
    page.set_viewport_size({"width": 390, "height": 800})
    opened(page, result, tmp_path)
    expect(page.locator(".lead")).to_contain_text("This log cannot tell")
    expect(page.locator("#charts .legend").first).to_contain_text("the log")
    expect(page.get_by_text("too little data").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.emulate_media(media="print")  # which leaves backgrounds out
    expect(page.locator(".warn").first).to_contain_text(result.warnings[0])
    expect(page.locator(".warn").first).to_have_css("border-top-width", "2px")
    expect(page.locator(".legend .swatch rect").first).to_be_visible()
