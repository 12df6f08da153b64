// An experiment over time: its traffic, its rates, and how late its long rewards come.
const Timeline = (() => {
  const { caption, card } = Dom;
  const REWARDS_PER_POINT = 25;
  const MOST_POINTS = 30;
  const DELAY_TICKS = [0.001, 0.01, 0.1, 1, 3, 10, 60, 600, 3600, 21600, 86400, 604800, 2592000, 31536000];

  // Periods are joined until a point has `least` pulls behind it, or it would show only noise.
  function pointsOf(edges, pulls, rates, isIdle, least) {
    const line = { x: [], y: [], breaks: new Set(), dotted: true };
    let [size, earned, time] = [0, 0, 0];
    rates.forEach((rate, period) => {
      if (isIdle[period]) line.breaks.add(line.x.length);
      if (rate === null) return;
      size += pulls[period];
      earned += pulls[period] * rate;
      time += (pulls[period] * (edges[period] + edges[period + 1])) / 2;
      const isCrowded = time / size - line.x.at(-1) < (edges.at(-1) - edges[0]) / MOST_POINTS;
      if (size < least || (isCrowded && period < rates.length - 1)) return;
      line.x.push(time / size);
      line.y.push(earned / size);
      [size, earned, time] = [0, 0, 0];
    });
    return line;
  }

  function rates(kind, edges, history, stats, terms, colours) {
    const cap = kind === "long" ? terms.cap : "";
    const [title, width] = [`${Format.capital(terms[kind])} per pull over time${cap}`, Charts.widthOf(2)];
    const isIdle = edges.slice(1).map((_, period) => !Object.values(history.pulls).some((pulls) => pulls[period]));
    const least = (REWARDS_PER_POINT * stats.pulls) / terms.posted(kind);
    const series = [...colours]
      .filter(([name]) => Object.hasOwn(history.pulls, name))
      .map(([name, colour]) => ({
        name: name || "all arms",
        colour,
        ...pointsOf(edges, history.pulls[name], history[kind][name], isIdle, least),
      }))
      .filter((one) => one.x.length);
    if (!series.length) return card(title, caption("Too little has been earned to draw this yet."));
    const y = { low: 0, high: 1.05 * Math.max(...series.flatMap((one) => one.y)), format: Format.compact };
    return card(
      title,
      Charts.lines(title, series, Charts.timeAxis(edges[0], edges.at(-1), width), y, width),
      caption("These are plain means, by the time of the pull. An arm with little traffic has few points."),
    );
  }

  function traffic(edges, history, colours) {
    const [title, width] = ["Share of traffic", Charts.widthOf(2)];
    const arms = Object.entries(history.pulls).map(([name, amounts]) => ({ name, amounts, colour: colours.get(name) }));
    const chart = Charts.shares(title, edges, arms, Charts.timeAxis(edges[0], edges.at(-1), width), width);
    return card(title, chart, caption("A blank stretch had no traffic."));
  }

  function delays({ seconds, share, quantiles }, terms) {
    const [title, width] = [`The wait for ${terms.long}`, Charts.widthOf(2)];
    if (!seconds.length) return card(title, caption("This appears once the first has come."));
    const first = Math.max(share.findIndex((value) => value >= 0.005) - 2, 0);
    const [x, y] = [seconds.slice(first), share.slice(first)];
    const round = DELAY_TICKS.filter((tick) => tick >= x[0] && tick <= x.at(-1));
    const ticks = round.length > 1 ? round : [x[0], x.at(-1)];
    const across = {
      low: x[0],
      high: x.at(-1),
      log: true,
      ticks,
      format: Format.duration,
      label: "time since the pull",
    };
    return card(
      title,
      Charts.lines(
        title,
        [{ name: title, colour: Charts.OTHER, x, y }],
        across,
        { low: 0, high: 1, format: Format.percent },
        width,
      ),
      caption(
        `Of what has been seen so far, half came within ${Format.duration(quantiles.p50)},`,
        ` and 90% within ${Format.duration(quantiles.p90)}.`,
      ),
    );
  }

  function of({ history, stats, terms }, colours) {
    if (!stats.pulls)
      return card("No pulls yet", caption("Charts appear here once your site starts asking this experiment for arms."));
    const edges = history.times.map(Date.parse);
    const kinds = terms.posted("short") ? ["short", "long"] : ["long"];
    const lines = stats.catalog ? new Map([["", Charts.COLOURS[0]]]) : colours; // all its arms are one line
    const charts = kinds.map((kind) => rates(kind, edges, history, stats, terms, lines));
    const shares = !stats.catalog && traffic(edges, history, colours);
    return Dom.html("div", { class: "grid" }, shares, charts, delays(stats.delay, terms));
  }

  return { of };
})();
