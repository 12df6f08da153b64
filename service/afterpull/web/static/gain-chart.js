// The gain of each period, as a bar above or below zero with its interval.
const GainChart = (() => {
  const { svg } = Dom;
  const MARGIN = { left: 52, right: 24, top: 10, bottom: 38 };
  const HEIGHT = 200;
  const THINNEST_BAR = 10;
  const GAP = 3;

  // At round amounts, and always at zero.
  function ticksOf(low, high) {
    const rough = (high - low) / 5;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
  }

  // A period is {start, end, total, isOpen}, with its times in milliseconds.
  function of(title, periods, width) {
    const low = Math.min(0, ...periods.map(({ total }) => total.lower));
    const high = Math.max(0, ...periods.map(({ total }) => total.upper)) || Math.abs(low) || 1;
    const time = Charts.timeAxis(periods[0].start, Math.max(periods.at(-1).end, periods[0].start + 1), width);
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
    const across = (at) => left + GAP + ((right - left - 2 * GAP) * (at - time.low)) / (time.high - time.low);
    const up = (amount) => bottom - ((bottom - MARGIN.top) * (amount - low)) / (high - low);
    const label = (text, x, y, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, text);

    function bar({ start, end, total, isOpen }) {
      const middle = across((start + end) / 2);
      const size = Math.max(across(end) - across(start) - GAP, THINNEST_BAR);
      const amount = `${Format.signed(total.estimate)} (${Format.span(total, Format.signed)})`;
      return svg(
        "g",
        {},
        svg("title", {}, `${Format.moment(start)} to ${Format.moment(end)}: ${amount}`),
        svg("rect", {
          class: ["gain-bar", total.estimate < 0 && "loss", isOpen && "open"].filter(Boolean).join(" "),
          x: middle - size / 2,
          y: up(Math.max(total.estimate, 0)),
          width: size,
          height: Math.abs(up(total.estimate) - up(0)),
        }),
        svg("line", { class: "whisker", x1: middle, x2: middle, y1: up(total.lower), y2: up(total.upper) }),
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
      periods.map(bar),
    );
  }

  return { of };
})();
