// All experiments at a glance: what is winning, by how much, and is anything wrong?
const Overview = (() => {
  const { badge, faint, html } = Dom;

  function nothingYet() {
    const url = new URL("experiments/ads", location).href;
    return Dom.card(
      "No experiments yet",
      "An experiment appears here once it is created. To watch simulated traffic, run ",
      html("code", {}, "afterpull demo"),
      ". To create one:",
      html("pre", {}, `curl -X PUT ${url} -H 'content-type: application/json' -d '{"arms": ["a", "b"]}'`),
    );
  }

  function standing(definition, stats, terms) {
    const pinned = definition.pinned !== null && html("div", {}, badge("pinned"), definition.pinned);
    if (stats.verdict.winner !== null) return [badge("winner", "good"), stats.verdict.winner, pinned];
    if (stats.catalog) return [faint(`A catalogue of ${Format.count(stats.catalog.arms)} arms`), pinned];
    return [
      terms.leader
        ? [badge("ahead so far"), terms.leader.name]
        : faint(stats.pulls ? "Too early to say" : "No traffic yet"),
      pinned,
    ];
  }

  function lift(stats, terms) {
    if (!terms.hasLift) return faint(stats.holdout ? "Too early to say" : "No holdout");
    const size =
      terms.relativeLift === null
        ? Format.signed(terms.inUnits(stats.holdout.lift).estimate)
        : Format.signedPercent(terms.relativeLift);
    return [`${size} ${terms.objective}`, !terms.isLiftClear && html("div", {}, faint("could be chance"))];
  }

  // `stats` is undefined while it loads, and null if it could not be loaded.
  function row(definition, stats) {
    const name = [
      html("a", { href: View.address({ experiment: definition.name }) }, definition.name),
      html("div", {}, faint(definition.description)),
    ];
    if (!stats)
      return [name, faint(stats === null ? "Its figures cannot be loaded right now." : "Loading…"), "", "", ""];
    const terms = termsOf(definition, stats);
    const titles = new Set(stats.warnings.map((warning) => Summary.titleOf(warning, terms)));
    const health = titles.size ? [...titles].map((title) => html("div", {}, badge(title, "warn"))) : faint("None");
    return [name, standing(definition, stats, terms), lift(stats, terms), Format.count(stats.pulls), health];
  }

  const page = (definitions) =>
    View.paged(
      [...definitions].sort((a, b) => Format.byName(a.name, b.name)),
      "experiments",
    );

  function of({ definitions, stats }) {
    if (!definitions.length) return [nothingYet()];
    const { shown, pager } = page(definitions);
    const rows = shown.map((definition) => row(definition, stats.get(definition.name)));
    return [
      Dom.card(
        "Experiments",
        (definitions.length > View.PAGE_ROWS || View.current().search) && View.search("Search experiments"),
        html(
          "div",
          { class: "wordy" },
          Dom.table(["Experiment", "Standing", "Lift over the holdout", "Pulls", "Warnings"], rows),
        ),
        pager,
        Dom.caption(
          "A pull is one showing of an arm, such as an ad. A holdout is a group of visitors who always get the same arm, for comparison.",
        ),
      ),
    ];
  }

  return { of, page };
})();
