// The running total of the gain, as a line from zero with its interval.
const GainChart = (() => {
  const { svg } = Dom;
  const { moment, signedInterval } = Format;
  const MARGIN = { left: 52, right: 24, top: 10, bottom: 38 };
  const HEIGHT = 200;
  const RADIUS = 4;
  const NOTHING = { estimate: 0, lower: 0, upper: 0 };

  // At round amounts, and always at zero.
  function ticksOf(low, high) {
    const rough = (high - low) / 5;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
  }

  // The periods are those of stats, with `isOpen`, and with their times in milliseconds.
  function of(title, periods, width) {
    const steps = periods.map((period, at) => [
      { time: period.start, ...(periods[at - 1]?.running_total ?? NOTHING) },
      { time: period.end, ...period.running_total },
    ]);
    const course = steps.flat();
    const low = Math.min(...course.map((it) => it.lower));
    const high = Math.max(...course.map((it) => it.upper)) || Math.abs(low) || 1;
    const time = Charts.timeAxis(periods[0].start, Math.max(periods.at(-1).end, periods[0].start + 1), width);
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
    const across = (at) => left + ((right - left) * (at - time.low)) / (time.high - time.low);
    const up = (amount) => bottom - ((bottom - MARGIN.top) * (amount - low)) / (high - low);
    const label = (text, x, y, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, text);
    const along = (points, part) => points.map((it) => `${across(it.time)},${up(it[part])}`).join(" ");
    const band = `${along(course, "upper")} ${along(course.toReversed(), "lower")}`;

    function point({ start, end, total, running_total: running, isOpen }) {
      const own = `From ${moment(start)}, estimated by itself: ${signedInterval(total)}`;
      return svg(
        "circle",
        { class: isOpen ? "gain-point open" : "gain-point", cx: across(end), cy: up(running.estimate), r: RADIUS },
        svg("title", {}, `Up to ${moment(end)}: ${signedInterval(running)}. ${own}`),
      );
    }

    return svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title },
      ticksOf(low, high).map((tick) => [
        svg("line", { class: tick ? "rule" : "zero", x1: left, x2: right, y1: up(tick), y2: up(tick) }),
        label(Format.compact(tick), left - 6, up(tick) + 4, "end"),
      ]),
      time.ticks.map((tick) => label(time.format(tick), across(tick), bottom + 16)),
      label(time.label, (left + right) / 2, HEIGHT - 4),
      svg(
        "g",
        { class: course.at(-1).estimate < 0 ? "gain loss" : "gain" },
        svg("polygon", { class: "gain-band", points: band }),
        svg("polyline", { class: "gain-line unmeasured", points: along(course, "estimate") }),
        steps.map((step) => svg("polyline", { class: "gain-line", points: along(step, "estimate") })),
        periods.map(point),
      ),
    );
  }

  return { of };
})();
