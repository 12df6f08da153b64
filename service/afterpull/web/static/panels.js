// One experiment's stats and history as elements.
const Panels = (() => {
  const { html, percent } = Charts;
  const MOST_ROWS = 50;
  const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]];
  const DELAY_TICKS = [0.001, 0.01, 0.1, 1, 3, 10, 60, 600, 3600, 21600, 86400, 604800, 2592000, 31536000];

  const count = (value) => value.toLocaleString("en");
  const figure = (value) => (value === null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 }));
  const span = ({ lower, upper }) => (lower === null ? "" : `${figure(lower)} to ${figure(upper)}`);
  const card = (title, ...content) => html("section", { class: "card" }, html("h2", {}, title), ...content);
  const faint = (text) => html("span", { class: "faint" }, text);
  const tile = (label, value, detail) => html("div", { class: "card" }, faint(label), html("strong", {}, value), faint(detail));

  function duration(seconds) {
    const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
    return `${figure(Number((seconds / size).toPrecision(2)))} ${unit}`;
  }

  function notes({ verdict, warnings }) {
    const title = verdict.winner === null ? "No winner yet. " : "Winner: ";
    return [
      html("p", { id: "verdict", class: verdict.winner === null ? "note" : "note good" }, html("strong", {}, title), verdict.reason),
      ...warnings.map((warning) => html("p", { class: "note warn" }, warning.message)),
    ];
  }

  function tiles({ pulls, pending, delay, long_per_short, holdout }) {
    const lift = holdout?.lift;
    const signed = lift && (lift.estimate > 0 ? "+" : "") + figure(lift.estimate);
    return html(
      "div",
      { class: "tiles" },
      tile("Pulls", count(pulls), `${count(pending)} pending`),
      tile("Median delay", delay.quantiles ? duration(delay.quantiles.p50) : "–", `from ${count(delay.rewards)} long rewards`),
      tile("Long per short", figure(long_per_short), "over all arms"),
      holdout ? tile(`Lift over ${holdout.arm}`, signed, span(lift)) : tile("Lift", "–", "no holdout is set"),
    );
  }

  function armTable(arms, colours) {
    const ranked = arms.length > MOST_ROWS ? [...arms].sort((a, b) => b[1].pulls - a[1].pulls).slice(0, MOST_ROWS) : arms;
    // An arm with little evidence has a huge interval, which must not squeeze the others out of sight.
    const reach = (field) => {
      const most = (end) => Math.max(...ranked.map(([, arm]) => arm[field][end] ?? 0));
      return Math.min(most("upper"), 2 * most("estimate")) || most("upper") || 1;
    };
    const reaches = { short: reach("short"), projected_long: reach("projected_long") };
    const row = ([name, arm]) => {
      const paint = colours.get(name) ?? Charts.OTHER;
      const state = arm.removed ? "removed" : arm.active ? null : "eliminated";
      return html(
        "tr",
        {},
        html("td", {}, Charts.swatch(paint), name, state && html("span", { class: "badge" }, state)),
        html("td", {}, count(arm.pulls)),
        html("td", {}, count(arm.pending)),
        Object.entries(reaches).map(([field, most]) =>
          html("td", { title: span(arm[field]) }, figure(arm[field].estimate), Charts.interval(arm[field], most, paint)),
        ),
        html("td", {}, percent(arm.probability_best)),
      );
    };
    const heads = ["Arm", "Pulls", "Pending", "Short reward, 95% interval", "Projected long reward, 95% interval", "Chance best"];
    const table = html("table", {}, html("tr", {}, heads.map((head) => html("th", {}, head))), ranked.map(row));
    return html("section", { class: "card" }, table, ranked !== arms && faint(`The ${MOST_ROWS} most pulled of ${count(arms.length)} arms.`));
  }

  function traffic(times, series, pulls) {
    if (!pulls) return card("Traffic share", faint("No pulls yet. They appear once a backend calls /select."));
    const edges = times.map(Date.parse);
    const length = edges.at(-1) - edges[0];
    const style = length > 2 * 86400e3 ? { month: "short", day: "numeric" } : { timeStyle: length > 3600e3 ? "short" : "medium", hourCycle: "h23" };
    const ticks = [0, 1, 2, 3, 4].map((quarter) => edges[0] + (length * quarter) / 4);
    return card("Traffic share", Charts.shares("Traffic share", edges, series, { ticks, format: new Intl.DateTimeFormat([], style).format }));
  }

  function delayCurve({ seconds, share }) {
    const title = "Long rewards that have come, by delay";
    if (!seconds.length) return card(title, faint("No long reward yet. The curve appears with the first."));
    const first = Math.max(share.findIndex((value) => value >= 0.005) - 2, 0);
    const [x, y] = [seconds.slice(first), share.slice(first)];
    const [low, high] = [x[0], x.at(-1)];
    const round = DELAY_TICKS.filter((tick) => tick >= low && tick <= high);
    const across = { low, high, log: true, ticks: round.length > 1 ? round : [low, high], format: duration, label: "time since the pull" };
    return card(title, Charts.lines(title, [{ name: title, colour: Charts.colour(1), x, y }], across, { low: 0, high: 1, format: percent }));
  }

  function of(stats, history) {
    const series = Charts.painted(Object.entries(history.pulls));
    const colours = new Map(series.filter((one) => !one.others).map((one) => [one.name, one.colour]));
    return [
      ...notes(stats),
      tiles(stats),
      armTable(Object.entries(stats.arms), colours),
      html("div", { class: "grid" }, traffic(history.times, series, stats.pulls), delayCurve(stats.delay)),
    ];
  }

  return { of };
})();
