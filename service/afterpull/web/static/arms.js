// The table of an experiment's arms. The page searches and sorts listed arms, and the service a catalogue's.
const Arms = (() => {
  const { badge, caption, html } = Dom;
  const { capital, count, exact, figure } = Format;
  const MOST_LOADED = 1000; // the service's largest page
  const CATALOG_SORTS = ["pulls", "name", "short", "long", "estimate"];

  // What to ask the service for, so as to show the view's page of a catalogue.
  function catalogQuery() {
    const { sort } = View.current();
    return {
      search: View.sought(),
      sort: CATALOG_SORTS.includes(sort) ? sort : "pulls",
      limit: Math.min(View.pageAsked() * View.PAGE_ROWS, MOST_LOADED),
    };
  }

  // A column without a `key` cannot be sorted by.
  function columnsOf(experiment, arms, colours) {
    const { definition, stats, terms } = experiment;
    const name = (arm) => [
      Measure.swatched(arm.name, colours),
      " ",
      arm.name === stats.verdict.winner && badge("winner", "good"),
      arm.name === definition.holdout?.arm && badge("control"),
      arm.name === definition.pinned && badge("pinned"),
      Measure.state(arm, terms),
    ];
    const measure = (key, text, intervalOf) => ({ key, ...Measure.column(text, arms, colours, intervalOf) });
    const score = (intervalOf) =>
      terms.formula &&
      measure("estimate", `Score per pull${terms.cap}`, (arm) => terms.isMeasured && terms.inUnits(intervalOf(arm)));
    const first = [
      { key: "name", text: "Arm", cell: name },
      { key: "pulls", text: "Pulls", cell: (arm) => count(arm.pulls), rank: (arm) => arm.pulls },
    ];
    if (stats.catalog) {
      const keyed = (step) => ({ ...step, key: !terms.further.includes(step.signal) && step.signal });
      return [...first, ...Funnel.steps(experiment, arms, colours).map(keyed), score((arm) => arm)].filter(Boolean);
    }
    const long = (arm) => terms.isMeasured && Measure.ifPosted(arm.current.long, arm.long_count);
    const uncapped = (arm) => (arm.long_count ? arm.projected_long_uncapped : null);
    const isRanked = terms.isMeasured || terms.posted("short") > 0 || stats.imported > 0;
    return [
      ...first,
      terms.posted("short") > 0 && measure("short", `${capital(terms.short)} per pull`, (arm) => arm.current.short),
      measure("long", `${capital(terms.long)} per pull${terms.cap}`, long),
      terms.isCapped && {
        key: "uncapped",
        text: "Uncapped, over its life",
        cell: (arm) => figure(uncapped(arm)),
        rank: (arm) => uncapped(arm) ?? -1,
      },
      score((arm) => arm.current),
      {
        key: "best",
        text: "Chance best",
        cell: (arm) => (arm.removed || !isRanked ? "–" : Format.chance(arm.probability_best)),
        rank: (arm) => arm.probability_best + (arm.name === stats.verdict.winner) - arm.removed,
      },
    ].filter(Boolean);
  }

  function listed(experiment, colours) {
    const [{ arms }, { sort, reversed }] = [experiment.terms, View.current()];
    const columns = columnsOf(experiment, arms, colours);
    const by = columns.find((column) => column.key === sort) ?? columns.at(-1);
    const ranked = arms.toSorted(
      (a, b) => (by.rank && (by.rank(b) - by.rank(a) || b.pulls - a.pulls)) || Format.byName(a.name, b.name),
    );
    return { columns, by, reversed, ...View.paged(View.matching(reversed ? ranked.reverse() : ranked), "arms") };
  }

  function catalogued(experiment, colours) {
    const { arms, total, query } = experiment.found;
    const named = arms.map((arm) => ({ ...arm, name: arm.arm }));
    const page = View.paged(named, "arms", total, Math.min(total, MOST_LOADED));
    const columns = columnsOf(experiment, page.shown, colours);
    const isOutdated = JSON.stringify(query) !== JSON.stringify(catalogQuery());
    return { columns, by: columns.find((column) => column.key === query.sort), isOutdated, ...page };
  }

  function explanation({ definition, stats, terms }) {
    const most = exact(definition.long_max);
    return caption(
      terms.formula && `The score is ${terms.formula}. `,
      stats.catalog
        ? "Each figure is what the arm has earned from the visitors that it got, with its 95% interval,"
        : `The winner is decided by ${terms.formula ? "the score" : terms.long}. Each figure is an estimate for today` +
            " with its 95% interval, as if all arms had the same visitors,",
      " and it allows for rewards that are still to come. An arrow marks an interval that runs past its bar.",
      (terms.isCapped || stats.catalog) &&
        ` Except in the gain, a pull counts for at most ${most} in ${terms.long}.`,
    );
  }

  // The card, and the arms that it shows.
  function of(experiment, colours) {
    const { catalog } = experiment.stats;
    const { columns, by, reversed, isOutdated, shown, pager } = (catalog ? catalogued : listed)(experiment, colours);
    const reverses = (column) => !catalog && column === by && !reversed;
    const heads = columns.map((column) => ({
      text: column.text,
      sort: column === by && (Boolean(by.rank) === Boolean(reversed) ? "ascending" : "descending"),
      content: column.key
        ? View.link({ sort: column.key, reversed: reverses(column) && 1, page: null }, column.text)
        : column.text,
    }));
    const card = Dom.card(
      catalog ? `The catalogue's ${Format.counted(catalog.arms, "arm")}` : "How each arm does now",
      (catalog || experiment.terms.arms.length > Charts.COLOURS.length || View.current().search) &&
        View.search("Search arms"),
      html("div", { class: isOutdated && "stale" }, Measure.table(columns, shown, heads), pager),
      explanation(experiment),
    );
    return { card, shown };
  }

  return { MOST_LOADED, catalogQuery, of };
})();
