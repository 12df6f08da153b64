// The table of an experiment's arms.
const Arms = (() => {
  const { badge, faint, html } = Dom;
  const { capital, figure, span } = Format;

  // A column of intervals. One that is huge must not squeeze the others out of sight, so it is cut, with an arrow.
  function measure(key, text, arms, colours, intervalOf) {
    const most = (end) => Math.max(...arms.map((arm) => intervalOf(arm)?.[end] ?? 0));
    const reach = Math.min(most("upper"), 2 * most("estimate")) || most("upper") || 1;
    const cell = (arm) => {
      const interval = intervalOf(arm);
      if (!interval || interval.upper === null) return faint("none yet");
      const words =
        interval.estimate === null
          ? [faint("none yet"), html("small", {}, `at most ${figure(interval.upper)}`)]
          : [figure(interval.estimate), html("small", {}, span(interval))];
      return html(
        "div",
        { class: "measure" },
        html("span", {}, words),
        Charts.interval(interval, reach, colours.get(arm.name) ?? Charts.OTHER),
      );
    };
    return { key, text, cell, rank: (arm) => intervalOf(arm)?.estimate ?? -1 };
  }

  function columnsOf(definition, stats, terms, colours) {
    const { arms, inUnits } = terms;
    const name = (arm) => [
      Charts.swatch(colours.get(arm.name) ?? Charts.OTHER),
      arm.name,
      " ",
      arm.name === stats.verdict.winner && badge("winner", "good"),
      arm.name === definition.holdout?.arm && badge("holdout"),
      arm.name === definition.pinned && badge("pinned"),
      !arm.active && badge(arm.removed ? "removed" : arm.stopped_by ? `stopped by ${arm.stopped_by}` : "eliminated"),
    ];
    const now = (arm) => (stats.catalog ? { ...arm, long: arm.projected_long } : arm.current);
    const long = (arm) => terms.isMeasured && { ...now(arm).long, ...(arm.long_count ? {} : { estimate: null }) };
    const isRanked = terms.isMeasured || terms.posted("short") > 0;
    return [
      { key: "name", text: "Arm", cell: name },
      { key: "pulls", text: "Pulls", cell: (arm) => Format.count(arm.pulls), rank: (arm) => arm.pulls },
      terms.posted("short") > 0 &&
        measure("short", `${capital(terms.short)} per pull`, arms, colours, (arm) => now(arm).short),
      measure("long", `${capital(terms.long)} per pull`, arms, colours, (arm) => long(arm) || null),
      terms.formula &&
        measure("score", "Score per pull", arms, colours, (arm) => (terms.isMeasured ? inUnits(now(arm)) : null)),
      !stats.catalog && {
        key: "best",
        text: "Chance best",
        cell: (arm) => (arm.removed || !isRanked ? "–" : Format.chance(arm.probability_best)),
        rank: (arm) => arm.probability_best + (arm.name === stats.verdict.winner) - arm.removed,
      },
    ].filter(Boolean);
  }

  function of(definition, stats, terms, colours) {
    const [columns, { sort, reversed, search }] = [columnsOf(definition, stats, terms, colours), View.current()];
    const by = columns.find((column) => column.key === sort) ?? columns.at(stats.catalog ? 1 : -1);
    const ranked = terms.arms.toSorted(
      (a, b) => (by.rank && (by.rank(b) - by.rank(a) || b.pulls - a.pulls)) || Format.byName(a.name, b.name),
    );
    const { shown, pager } = View.paged(reversed ? ranked.reverse() : ranked, "arms");
    const heads = columns.map((column) => ({
      text: column.text,
      sort: column === by && (Boolean(by.rank) === Boolean(reversed) ? "ascending" : "descending"),
      content: View.link({ sort: column.key, reversed: column === by && !reversed && 1, page: null }, column.text),
    }));
    return Dom.card(
      stats.catalog ? `The busiest of ${Format.count(stats.catalog.arms)} arms` : "How each arm does now",
      (ranked.length > Charts.COLOURS.length || search) && View.search("Search arms"),
      Dom.table(
        heads,
        shown.map((arm) => columns.map((column) => column.cell(arm))),
      ),
      pager,
      Dom.caption(
        terms.formula ? `The score is ${terms.formula}. ` : "",
        stats.catalog
          ? "Each figure is what the arm has earned from the visitors that it got, with its 95% interval, and it allows for"
          : `The winner is decided by ${terms.formula ? "the score" : terms.long}. Each figure is an estimate for today` +
              " with its 95% interval, as if all arms had the same visitors, and it allows for",
        " rewards that are still to come. An arrow marks an interval that runs past its bar.",
      ),
    );
  }

  return { of };
})();
