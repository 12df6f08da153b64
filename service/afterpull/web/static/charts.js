// Small SVG charts for the dashboard and the reports. Names only ever enter the page as text nodes.
const Charts = (() => {
  const COLOURS = ["#e8743b", "#4c8bf5", "#19a979", "#945ecf", "#d9a400", "#13a4b4", "#ed4a7b", "#8c6d4f", "#7cb518", "#5560b0"];
  const OTHER = "#98a1b0";
  const MARGIN = { left: 52, right: 24, top: 10, bottom: 36 };

  function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children.flat().filter((child) => child || child === 0));
    return node;
  }
  const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
  const svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

  const colour = (number) => COLOURS[number % COLOURS.length];
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
  const percent = (share) => `${Math.round(100 * share)}%`;

  function swatch(paint) {
    const node = html("span", { class: "swatch" });
    node.style.background = paint;
    return node;
  }

  const legend = (series) => html("div", { class: "legend" }, series.map((one) => html("span", {}, swatch(one.colour), one.name)));

  function roundTicks(low, high) {
    const rough = (high - low) / 5;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, at) => (first + at) * step);
  }

  // An axis is {low, high, format, label?, ticks?, log?}.
  function scale(axis, start, end) {
    const warp = axis.log ? Math.log : (value) => value;
    return (value) => start + ((end - start) * (warp(value) - warp(axis.low))) / (warp(axis.high) - warp(axis.low));
  }

  function frame(title, x, y, { width = 540, height = 230 }, draw) {
    for (const axis of [x, y]) if (!(axis.high > axis.low)) axis.high = axis.low + 1;
    const [across, up] = [scale(x, MARGIN.left, width - MARGIN.right), scale(y, height - MARGIN.bottom, MARGIN.top)];
    const points = (xs, ys) => xs.map((value, at) => `${across(value).toFixed(1)},${up(ys[at]).toFixed(1)}`);
    const band = (xs, lower, upper, attributes, ...children) =>
      svg("polygon", { points: [...points(xs, upper), ...points(xs, lower).reverse()].join(" "), ...attributes }, ...children);
    return svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
      roundTicks(y.low, y.high).flatMap((tick) => [
        svg("line", { class: "rule", x1: MARGIN.left, x2: width - MARGIN.right, y1: up(tick), y2: up(tick) }),
        svg("text", { x: MARGIN.left - 6, y: up(tick) + 4, "text-anchor": "end" }, y.format(tick)),
      ]),
      (x.ticks ?? roundTicks(x.low, x.high)).map((tick) =>
        svg("text", { x: across(tick), y: height - MARGIN.bottom + 15, "text-anchor": "middle" }, x.format(tick)),
      ),
      svg("text", { x: (width + MARGIN.left) / 2, y: height - 4, "text-anchor": "middle" }, x.label),
      draw(points, band),
    );
  }

  // Each series is {name, colour, x, y, lower?, upper?}.
  function lines(title, series, x, y, size = {}) {
    const chart = frame(title, x, y, size, (points, band) =>
      series.flatMap((one) => [
        one.lower && band(one.x, ...[one.lower, one.upper].map((edge) => edge.map((value) => Math.max(y.low, Math.min(value, y.high)))), { fill: one.colour, opacity: 0.16 }),
        svg("polyline", { points: points(one.x, one.y).join(" "), fill: "none", stroke: one.colour, "stroke-width": 2 }, svg("title", {}, one.name)),
      ]),
    );
    return html("div", {}, chart, series.length > 1 && legend(series));
  }

  // With more arms than colours, the busiest keep theirs and the rest are drawn as one.
  function painted(arms) {
    const busiest = new Set([...arms].sort((a, b) => sum(b[1]) - sum(a[1])).slice(0, COLOURS.length));
    const series = arms.filter((arm) => busiest.has(arm)).map(([name, amounts], at) => ({ name, amounts, colour: colour(at) }));
    const rest = arms.filter((arm) => !busiest.has(arm));
    if (!rest.length) return series;
    const amounts = rest[0][1].map((_, period) => sum(rest.map((arm) => arm[1][period])));
    return [...series, { name: `${rest.length} others`, amounts, colour: OTHER, others: true }];
  }

  // A series' amounts[i] falls between edges[i] and edges[i + 1].
  function shares(title, edges, series, x) {
    const totals = series[0].amounts.map((_, period) => sum(series.map((one) => one.amounts[period])));
    const steps = totals.flatMap((_, period) => [edges[period], edges[period + 1]]);
    let below = steps.map(() => 0);
    const chart = frame(title, { low: edges[0], high: edges.at(-1), ...x }, { low: 0, high: 1, format: percent }, {}, (_, band) =>
      series.map((one) => {
        const lower = below;
        below = lower.map((level, at) => level + (one.amounts[at >> 1] / totals[at >> 1] || 0));
        return band(steps, lower, below, { fill: one.colour, opacity: 0.9 }, svg("title", {}, one.name));
      }),
    );
    return html("div", {}, chart, legend(series));
  }

  function interval({ estimate, lower, upper }, most, paint) {
    const at = (value) => 4 + 122 * Math.min(value / most, 1);
    return svg(
      "svg",
      { class: "interval", viewBox: "0 0 130 14", "aria-hidden": "true" },
      estimate !== null && [
        svg("line", { x1: at(lower), x2: at(upper), y1: 7, y2: 7, stroke: paint, "stroke-width": 6, opacity: 0.35 }),
        svg("circle", { cx: at(estimate), cy: 7, r: 3.5, fill: paint }),
      ],
    );
  }

  return { OTHER, colour, compact, html, interval, lines, painted, percent, shares, swatch };
})();
