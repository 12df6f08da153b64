// The parts of an experiment's page that not every experiment has: visitors, slots and changes.
const Details = (() => {
  const { caption, card, faint, html, table } = Dom;
  const { count, figure, percent } = Format;
  const MOST_FEATURES = 8;
  const MOST_CHANGES = 50;
  const MOST_NAMES = 10;

  function condition([feature, value]) {
    if (value === null) return `${feature} is unknown`;
    return typeof value === "object"
      ? `${feature} is ${figure(value.from)} to ${figure(value.to)}`
      : `${feature} is ${value}`;
  }

  function visitors(context, definition, terms, colours) {
    const arm = (name) => [Charts.swatch(colours.get(name) ?? Charts.OTHER), name];
    const rows = context.segments.map((it) => [
      Object.entries(it.when).map(condition).join(" and "),
      percent(it.share),
      arm(it.best_arm),
      percent(it.arm_share),
    ]);
    const gain = terms.inUnits(context.gain);
    return card(
      "Who gets which arm",
      rows.length
        ? table(["Visitors", "Share of all", "Best arm", "Best for"], rows)
        : caption("So far, the same arm looks best for every kind of visitor."),
      gain.upper > 0 &&
        terms.isMeasured &&
        caption(
          `By the model's estimate, choosing for each visitor gains ${Format.signed(gain.estimate)} in ${terms.objective} per pull`,
          ` (${Format.span(gain, Format.signed)}) over showing '${context.best_single_arm}' to all.`,
        ),
      definition.policy !== "thompson" &&
        caption(`The policy ${definition.policy} does not act on this. Only thompson does.`),
    );
  }

  function features({ features: all }) {
    const rows = all
      .slice(0, MOST_FEATURES)
      .map((it) => [it.name, it.matters ? `about ${percent(Math.expm1(it.importance))}` : faint("no clear effect")]);
    return card(
      "Which features matter",
      table(["Feature", "Moves one arm against the others by"], rows),
      all.length > rows.length && caption(`${count(all.length - rows.length)} more features matter less.`),
    );
  }

  function slots(all) {
    const reach = 1.25 * Math.max(...all.map((slot) => slot.estimate));
    const effect = (slot) =>
      html(
        "div",
        { class: "measure" },
        html("span", {}, percent(slot.estimate), slot.slot > 0 && html("small", {}, Format.span(slot, percent))),
        Charts.interval(slot, reach, Charts.OTHER),
      );
    return card(
      "What each slot is worth",
      table(
        ["Slot", "Pulls", "Against the first slot"],
        all.map((slot) => [`Position ${slot.slot + 1}`, count(slot.pulls), effect(slot)]),
      ),
      caption("This is how the same arm does in each position, with 95% intervals."),
    );
  }

  function difference([field, [before, after]]) {
    const shown = (value) =>
      value === null ? "none" : value.share !== undefined ? `${value.arm ?? "the order sent"} for ${figure(100 * value.share)}%` : String(value);
    if (field !== "arms") return `${field}: from ${shown(before)} to ${shown(after)}`;
    const part = (verb, these, without) => {
      const names = these.filter((name) => !without.includes(name));
      return names.length && `${verb} ${names.length > MOST_NAMES ? `${count(names.length)} arms` : names.join(", ")}`;
    };
    return `arms: ${[part("added", after, before), part("removed", before, after)].filter(Boolean).join("; ") || "reordered"}`;
  }

  function changeLog(changes) {
    const latest = changes.slice(-MOST_CHANGES).reverse();
    const rows = latest.map((it) => [
      Format.moment(it.time),
      Object.entries(it.fields).map((field) => html("div", {}, difference(field))),
      it.key ?? "–",
    ]);
    return card(
      "Changes to the settings",
      rows.length
        ? html("div", { class: "wordy" }, table(["When", "What", "By the key"], rows))
        : caption("Nothing has been changed."),
      changes.length > rows.length && caption(`These are the latest ${rows.length} of ${count(changes.length)}.`),
    );
  }

  function of(definition, { context, slots: slotEffects }, changes, terms, colours) {
    const ofContext = context && [visitors(context, definition, terms, colours), features(context)];
    return [
      html("div", { class: "grid" }, ofContext, slotEffects.length > 0 && slots(slotEffects)),
      changeLog(changes),
    ];
  }

  return { of };
})();
