// Draws a report's charts from the data in its page.
(() => {
  const { card, html } = Dom;
  const { title, across, arms, policies, baseline } = JSON.parse(document.getElementById("data").textContent);
  // The width that report.css gives the page in print. A browser lays the paper out only after the charts are drawn.
  const PAPER_WIDTH = 680;
  const printing = matchMedia("print");
  const axis = () => ({ low: 0, high: policies[0].x.at(-1), format: Format.compact, label: across });

  function curves(widthOf) {
    const series = policies.map((policy, at) => ({ ...policy, colour: Charts.COLOURS[at % Charts.COLOURS.length] }));
    if (baseline) series.push({ ...baseline, colour: Charts.OTHER, dashed: true });
    // A log's first means are wild, and would flatten all that follows. So its curves start a little later.
    const later = (values) => values?.slice(baseline ? Math.floor(values.length / 20) : 0);
    const shown = series.map((one) => ({
      ...one,
      x: later(one.x),
      y: later(one.y),
      lower: later(one.lower),
      upper: later(one.upper),
    }));
    const high = Math.max(...shown.flatMap((one) => one.upper ?? one.y));
    const low = Math.min(0, ...shown.flatMap((one) => one.y));
    return card(title, Charts.lines(title, shown, axis(), { low, high, format: Format.compact }, widthOf(1)));
  }

  function shares(widthOf) {
    if (!arms.length) return [];
    const traffic = arms.map((_, arm) => Charts.sum(policies.flatMap((policy) => policy.shares[arm])));
    const colours = Charts.palette([...arms.keys()].sort((a, b) => traffic[b] - traffic[a]));
    return policies.map((policy) => {
      const heading = `What ${policy.name} chose`;
      const series = arms.map((name, arm) => ({ name, colour: colours.get(arm), amounts: policy.shares[arm] }));
      const width = widthOf(Math.min(policies.length, 2));
      return card(heading, Charts.shares(heading, [0, ...policy.x], series, axis(), width));
    });
  }

  function draw(onPaper) {
    const widthOf = onPaper ? (columns) => Charts.widthIn(PAPER_WIDTH, columns) : Charts.widthOf;
    const grid = html("div", { id: "shares", class: "grid" }, shares(widthOf));
    Dom.update(document.getElementById("charts"), [curves(widthOf), grid]);
  }

  if (!policies.length) return;
  const drawForMedium = () => draw(printing.matches);
  drawForMedium();
  addEventListener("resize", drawForMedium);
  printing.addEventListener("change", drawForMedium);
  addEventListener("beforeprint", () => draw(true));
  addEventListener("afterprint", () => draw(false));
})();
