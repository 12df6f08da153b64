// The cells of the tables of arms.
const Measure = (() => {
  const { badge, faint, html } = Dom;
  const { figure, span } = Format;

  const colourOf = (name, colours) => colours.get(name) ?? Charts.OTHER;
  const swatched = (name, colours) => [Charts.swatch(colourOf(name, colours)), name];
  // Until one has been posted for an arm, its estimate is only what the model expects of any arm.
  const ifPosted = (interval, posted) => (posted ? interval : { ...interval, estimate: null });

  function state(arm, terms) {
    if (arm.removed) return badge("removed");
    if (arm.stopped_by) return badge(`stopped by ${terms.label(arm.stopped_by)}`, "bad");
    return !arm.active && badge("eliminated");
  }

  // A column of intervals. One that is huge must not squeeze the others out of sight, so it is cut, with an arrow.
  function column(text, arms, colours, intervalOf, moreOf = () => null) {
    const most = (end) => Math.max(...arms.map((arm) => intervalOf(arm)?.[end] ?? 0));
    const reach = Math.min(most("upper"), 2 * most("estimate")) || most("upper") || 1;
    const cell = (arm) => {
      const interval = intervalOf(arm);
      if (!interval || interval.upper === null) return faint("none yet");
      const words =
        interval.estimate === null
          ? [faint("none yet"), html("small", {}, `at most ${figure(interval.upper)}`)]
          : [figure(interval.estimate), html("small", {}, span(interval)), moreOf(arm)];
      return html(
        "div",
        { class: "measure" },
        html("span", {}, words),
        Charts.interval(interval, reach, colourOf(arm.name, colours)),
      );
    };
    return { text, cell, rank: (arm) => intervalOf(arm)?.estimate ?? -Number.MAX_VALUE };
  }

  const table = (columns, arms, heads = columns.map((it) => it.text)) =>
    html(
      "div",
      { class: "scrolls" },
      Dom.table(
        heads,
        arms.map((arm) => columns.map((it) => it.cell(arm))),
      ),
    );

  return { column, ifPosted, state, swatched, table };
})();
