// All experiments at a glance: what is winning, by how much, and is anything wrong?
const Overview = (() => {
  const { badge, faint, html } = Dom;

  // The command names the key by a variable, since the page's own key may be no admin's and must not be on show.
  function nothingYet() {
    const hasKeys = Service.hasKey();
    const command = [
      `curl -X PUT '${new URL("experiments/ads", location).href}'`,
      hasKeys && '-H "authorization: Bearer $KEY"',
      "-H 'content-type: application/json'",
      `-d '{"arms": ["a", "b"]}'`,
    ];
    return Dom.card(
      hasKeys ? "No experiments for this key" : "No experiments yet",
      `An experiment appears here once it is created${hasKeys ? ", if your key may read it" : ""}. `,
      "To watch simulated traffic, run ",
      html("code", {}, "afterpull demo"),
      hasKeys ? ". To create one, set KEY to an admin key and run:" : ". To create one:",
      html("pre", {}, command.filter(Boolean).join(" ")),
    );
  }

  function standing(definition, stats, terms) {
    const pinned =
      definition.holdout?.share === 1
        ? html("div", {}, badge("paused"))
        : definition.pinned !== null && html("div", {}, badge("pinned"), definition.pinned);
    if (stats.verdict.winner !== null) return [badge("winner", "good"), stats.verdict.winner, pinned];
    if (stats.catalog) return [faint(`A catalogue of ${Format.count(stats.catalog.arms)} arms`), pinned];
    return [
      terms.leader
        ? [badge("ahead so far"), terms.leader.name]
        : faint(stats.pulls ? "Too early to say" : "No traffic yet"),
      pinned,
    ];
  }

  function gain(stats, terms) {
    const { brief, total, label } = Gain.leading(stats, terms);
    if (brief) return faint(brief);
    return [`${Format.signed(total.estimate)} ${label}`, html("div", {}, faint(Gain.range(total)))];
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
    return [name, standing(definition, stats, terms), gain(stats, terms), Format.count(stats.pulls), health];
  }

  const page = (definitions) =>
    View.paged(View.matching(definitions.toSorted((a, b) => Format.byName(a.name, b.name))), "experiments");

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
          Dom.table(["Experiment", "Standing", "Gain over the holdout", "Pulls", "Warnings"], rows),
        ),
        pager,
        Dom.caption(
          "A pull is one showing of an arm, such as an ad. A holdout is a group of visitors who are kept out of the",
          " experiment, for comparison. The gain is the total so far, uncapped, with its 95% interval.",
        ),
      ),
    ];
  }

  // The rows are loaded one at a time, so that the page cannot swamp the service. `onRow` says whether to go on.
  async function load(stats, onRow) {
    const { experiments: definitions } = await Service.get("experiments");
    for (const { name } of page(definitions).shown) {
      if (!onRow({ definitions, stats })) break;
      try {
        stats.set(name, await Service.get(`${Service.pathOf(name)}/stats`));
      } catch {
        await Service.get("experiments"); // if this fails too, the fault is not that of one experiment
        stats.set(name, null);
      }
    }
    return { definitions, stats };
  }

  return { load, of };
})();
