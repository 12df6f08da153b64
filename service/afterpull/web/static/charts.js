// Small SVG charts for the dashboard and the reports. Each is drawn at its real width, so its text keeps its size.
const Charts = (() => {
  const { html, svg } = Dom;
  const COLOURS = [
    "#e8743b",
    "#4c8bf5",
    "#19a979",
    "#945ecf",
    "#d9a400",
    "#13a4b4",
    "#ed4a7b",
    "#8c6d4f",
    "#7cb518",
    "#5560b0",
  ];
  const OTHER = "#98a1b0";
  const MARGIN = { left: 52, right: 24, top: 10, bottom: 38 };
  const HEIGHT = 230;
  const TICK_PIXELS = 90;
  const THINNEST_BAR = 2;
  const [SECOND, MINUTE, HOUR, DAY] = [1e3, 60e3, 3600e3, 86400e3];
  const TIME_STEPS = [
    [SECOND, 1, 5, 15, 30],
    [MINUTE, 1, 2, 5, 15, 30],
    [HOUR, 1, 3, 6, 12],
    [DAY, 1, 2, 7, 14, 30, 90, 365],
  ].flatMap(([unit, ...times]) => times.map((factor) => unit * factor));

  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const swatch = (fill) =>
    svg("svg", { class: "swatch", viewBox: "0 0 10 10" }, svg("rect", { width: 10, height: 10, rx: 3, fill }));
  const legend = (series) =>
    html(
      "div",
      { class: "legend" },
      series.map((one) => html("span", {}, swatch(one.colour), one.name)),
    );

  // The inner width of each of the cards that stand side by side on a page of this width.
  const widthIn = (page, columns) => (page - 12 * (columns - 1)) / columns - 34;

  // The same on the screen, where `.grid` lets two cards share a row only if it is wide enough.
  function widthOf(columns) {
    const page = document.body.clientWidth - 40;
    return widthIn(page, page >= 852 ? columns : 1);
  }

  // Gives the first `keys` a colour each. One that had a colour `before` keeps it.
  function palette(keys, before = new Map()) {
    const shown = keys.slice(0, COLOURS.length);
    const free = COLOURS.filter((colour) => !shown.some((key) => before.get(key) === colour));
    return new Map(shown.map((key) => [key, before.get(key) ?? free.shift()]));
  }

  function roundTicks({ low, high }, most) {
    const rough = (high - low) / most;
    const power = 10 ** Math.floor(Math.log10(rough));
    return multiples(power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999), low, high);
  }

  function multiples(step, low, high) {
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, at) => (first + at) * step);
  }

  // Ticks fall on round local times. They have dates as soon as the axis passes midnight.
  function timeAxis(low, high, width) {
    const step = TIME_STEPS.find((it) => (high - low) / it <= width / TICK_PIXELS) ?? TIME_STEPS.at(-1);
    const offset = (time) => new Date(time).getTimezoneOffset() * MINUTE;
    const ticks = multiples(step, low - offset(low), high - offset(high)).map((local) => local + offset(local));
    const [first, last] = [low, high].map((time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" }));
    const clock = step < DAY && {
      hour: "2-digit",
      minute: "2-digit",
      second: step < MINUTE ? "2-digit" : undefined,
      hourCycle: "h23",
    };
    const day = first !== last && { month: "short", day: "numeric", year: step > 30 * DAY ? "2-digit" : undefined };
    const { format } = new Intl.DateTimeFormat([], { ...day, ...clock });
    return { low, high, ticks, format, label: first === last ? first : `${first} to ${last}` };
  }

  // An axis is {low, high, format, label?, ticks?, log?}.
  function scale(axis, start, end) {
    const warp = axis.log ? Math.log : (value) => value;
    return (value) => start + ((end - start) * (warp(value) - warp(axis.low))) / (warp(axis.high) - warp(axis.low));
  }

  function frame(title, x, y, width, draw) {
    for (const axis of [x, y]) if (!(axis.high > axis.low)) axis.high = axis.low + 1;
    const [across, up] = [scale(x, MARGIN.left, width - MARGIN.right), scale(y, HEIGHT - MARGIN.bottom, MARGIN.top)];
    const label = (text, left, top, anchor = "middle") => svg("text", { x: left, y: top, "text-anchor": anchor }, text);
    return svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title },
      roundTicks(y, 5).map((tick) => [
        svg("line", { class: "rule", x1: MARGIN.left, x2: width - MARGIN.right, y1: up(tick), y2: up(tick) }),
        label(y.format(tick), MARGIN.left - 6, up(tick) + 4, "end"),
      ]),
      (x.ticks ?? roundTicks(x, width / TICK_PIXELS)).map((tick) =>
        label(x.format(tick), across(tick), HEIGHT - MARGIN.bottom + 16),
      ),
      label(x.label, (width + MARGIN.left) / 2, HEIGHT - 4),
      draw(across, (value) => up(Math.max(y.low, Math.min(value, y.high)))),
    );
  }

  // A series is {name, colour, x, y, lower?, upper?, dashed?, dotted?, breaks?}. Its line stops before each break.
  function lines(title, series, x, y, width) {
    const chart = frame(title, x, y, width, (across, up) =>
      series.map((one) => {
        const points = (values) => values.map((value, at) => `${across(one.x[at]).toFixed(1)},${up(value).toFixed(1)}`);
        const path = points(one.y)
          .map((point, at) => (at && !one.breaks?.has(at) ? "L" : "M") + point)
          .join("");
        const dot = (value, at) =>
          svg(
            "circle",
            { cx: across(one.x[at]), cy: up(value), r: 2.5, fill: one.colour },
            svg("title", {}, `${one.name}: ${y.format(value)}`),
          );
        const stroke = { fill: "none", stroke: one.colour, "stroke-width": 2, "stroke-dasharray": one.dashed && "6 4" };
        return [
          one.lower &&
            svg("polygon", {
              points: [...points(one.upper), ...points(one.lower).reverse()].join(" "),
              fill: one.colour,
              opacity: 0.16,
            }),
          svg("path", { d: path, ...stroke }, svg("title", {}, one.name)),
          one.dotted && one.y.map(dot),
        ];
      }),
    );
    return html("div", {}, chart, series.some((one) => one.name !== title) && legend(series));
  }

  // An arm is {name, colour?, amounts}, and amounts[i] falls between edges[i] and edges[i + 1]. Those without a
  // colour are drawn as one. A period without any amount stays blank.
  function shares(title, edges, arms, x, width) {
    const totalsOf = (some) => edges.slice(1).map((_, period) => sum(some.map((arm) => arm.amounts[period])));
    const [series, rest, totals] = [
      arms.filter((arm) => arm.colour),
      arms.filter((arm) => !arm.colour),
      totalsOf(arms),
    ];
    if (rest.length) series.push({ name: `${Format.count(rest.length)} more`, amounts: totalsOf(rest), colour: OTHER });
    const levels = totals.map(() => 0);
    const chart = frame(title, x, { low: 0, high: 1, format: Format.percent }, width, (across, up) =>
      series.map((one) => {
        const bars = totals.map((total, period) => {
          if (!one.amounts[period]) return "";
          const [bottom, top] = [up(levels[period]), up((levels[period] += one.amounts[period] / total))];
          const left = across(edges[period]);
          return `M${left},${bottom}V${top}H${Math.max(across(edges[period + 1]), left + THINNEST_BAR)}V${bottom}Z`;
        });
        return svg("path", { class: "share", d: bars.join(""), fill: one.colour }, svg("title", {}, one.name));
      }),
    );
    return html("div", {}, chart, legend(series));
  }

  // A dot on its interval, from 0 to `most`. An arrow shows that the interval goes on.
  function interval({ estimate, lower, upper }, most, colour) {
    const at = (value) => 4 + 84 * Math.min(value / most, 1);
    return svg(
      "svg",
      { class: "interval", viewBox: "0 0 100 14", "aria-hidden": "true" },
      svg("line", { class: "rule", x1: at(0), x2: at(most), y1: 7, y2: 7 }),
      svg("line", { x1: at(lower), x2: at(upper), y1: 7, y2: 7, stroke: colour, "stroke-width": 6, opacity: 0.35 }),
      upper > most && svg("path", { class: "goes-on", d: "M89,1L98,7L89,13Z", fill: colour }),
      estimate !== null && svg("circle", { cx: at(estimate), cy: 7, r: 3.5, fill: colour }),
    );
  }

  return { COLOURS, OTHER, interval, lines, palette, shares, sum, swatch, timeAxis, widthIn, widthOf };
})();
