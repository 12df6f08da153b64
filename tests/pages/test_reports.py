import re

import numpy as np
import pytest
from playwright.sync_api import expect

from afterpull.offline import replay, simulate, write_report
from studies.replay_coverage import COLUMNS, generated_log

MARKUP = "</script><img src=x onerror=alert(1)>"
A4 = {"width": 718, "height": 1000}  # within margins of 1 cm
BROKEN_NUMBERS = """() => [...document.querySelectorAll("td + td")].flatMap(({ firstChild: text }) =>
  [...(text?.data ?? "").matchAll(/\\S+/g)].filter((word) => {
    const range = new Range();
    range.setStart(text, word.index);
    range.setEnd(text, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map(String))"""
DRAWN_WIDTHS = "[...document.querySelectorAll('.chart')].map((it) => it.viewBox.baseVal.width)"
SHOWN_WIDTHS = "[...document.querySelectorAll('.chart')].map((it) => it.getBoundingClientRect().width)"


def opened(page, results, folder, *title, **options):
    write_report(results, path := folder / "report.html", *title, **options)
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
    expect(page.locator(".badge", has_text="cannot tell").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.emulate_media(media="print")  # which leaves backgrounds out
    expect(page.locator(".warn").first).to_contain_text(result.warnings[0])
    expect(page.locator(".warn").first).to_have_css("border-top-width", "2px")
    expect(page.locator(".legend .swatch rect").first).to_be_visible()


@pytest.mark.slow
def test_a_report_leads_with_the_best_and_says_what_it_is_and_how_it_was_made(page, tmp_path):
    world = scenario({"a": 0.1, "b": 0.3, "c": 0.8}) | {"slots": [1, 0.25]}
    opened(page, simulate(world, ["uniform", "wait"], runs=3), tmp_path, command=f"afterpull simulate {MARKUP}")
    expect(page.locator(".lead")).to_have_text(re.compile(r"^wait has the least .* margin is \S+ \(95% interval"))
    expect(page.locator("#policies li")).to_contain_text(["wait: plain Thompson", "uniform: an even split"])
    expect(page.locator("#shares h2")).to_have_text(["What wait chose", "What uniform chose"])
    expect(page.locator("#provenance")).to_contain_text(re.compile(r"Made on \d{4}-\d\d-\d\d by afterpull"))
    expect(page.locator("#provenance code")).to_have_text(f"afterpull simulate {MARKUP}")
    expect(page.locator("section", has_text="What each slot is worth").locator("td")).to_have_text(
        ["0", "1.00", "1", "0.250"]
    )


@pytest.mark.slow
def test_a_log_with_no_rewards_says_so_and_draws_nothing(page, tmp_path):
    opened(page, replay({"ad": [0, 1] * 200, "sale": [0] * 400}, arm="ad", long="sale"), tmp_path)
    expect(page.locator(".lead")).to_contain_text("This log has no rewards")
    expect(page.locator("#answers")).to_contain_text("0 in 'sale'")
    expect(page.get_by_text(re.compile(r"0 to 0$|0 to 0\)"))).to_have_count(0)
    expect(page.locator(".chart")).to_have_count(0)


@pytest.fixture(scope="module")
def long_replay():
    """It has many arms, long names, and numbers with many digits."""
    rng, names = np.random.default_rng(0), [f"{'a_long_name_' * 6}{it}" for it in range(50)]
    slot, sale = np.arange(8000) % 2 + 1, "revenue_net_of_tax_in_the_first_thirty_days"
    log = {"ad": rng.choice(names, 8000), "position": slot, sale: (rng.random(8000) < 0.2 / slot) * 1e-5}
    return replay(log, ["uniform", "wait"], arm="ad", long=sale, slot="position", long_max=1e-5, fixed_delay=9000)


@pytest.mark.slow
def test_a_replay_s_report_has_its_slots_and_its_warnings(page, long_replay, tmp_path):
    opened(page, long_replay, tmp_path)
    cells = page.locator("section", has_text="What each slot is worth").locator("tr").last.locator("td")
    expect(cells).to_have_text(["2", "4,000", re.compile("0.0+"), re.compile("^0.[45]"), re.compile(" to "), ""])
    expect(page.locator(".warn").first).to_contain_text("is longer than the log's 8,000 rows")


@pytest.mark.slow
def test_on_paper_tables_fit_with_whole_numbers_and_heads_that_repeat(page, long_replay, tmp_path):
    opened(page, long_replay, tmp_path)
    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    assert page.evaluate(BROKEN_NUMBERS) == []
    for table in page.locator("table").all():
        assert table.evaluate("it => it.offsetWidth <= it.parentNode.clientWidth - 30")
        # These are the two conditions under which a browser repeats a head on each page.
        expect(table.locator("thead:has(th)")).to_have_css("display", "table-header-group")
        expect(table.locator("thead")).to_have_css("break-inside", "avoid")


@pytest.mark.slow
@pytest.mark.parametrize("screen", [390, 1600])
@pytest.mark.parametrize("policies", [["uniform"], ["uniform", "ucb", "se"]])
def test_charts_are_drawn_for_the_paper_and_then_for_the_screen_again(page, tmp_path, screen, policies):
    page.set_viewport_size({"width": screen, "height": 800})
    opened(page, simulate(scenario({"a": 0.6, "b": 0.3}), policies, runs=2), tmp_path)
    on_screen = page.evaluate(DRAWN_WIDTHS)
    page.evaluate(f"addEventListener('beforeprint', () => (window.printed = {DRAWN_WIDTHS}))")
    page.pdf(format="A4")
    assert page.evaluate(DRAWN_WIDTHS) == on_screen
    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    assert page.evaluate("window.printed") == pytest.approx(page.evaluate(SHOWN_WIDTHS), rel=0.02)
