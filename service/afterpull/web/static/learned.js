// What the models have found about visitors, the features of arms, and slots.
const Learned = (() => {
  const { caption, card, faint, html, table } = Dom;
  const { count, figure, percent } = Format;
  const CLEAR_MAJORITY = 2 / 3; // of a segment's visitors; below it, the segment's best arm is near a tie
  const MOST_FEATURES = 8;

  function condition([feature, value]) {
    if (value === null) return `${feature} is unknown`;
    return typeof value === "object"
      ? `${feature} is ${figure(value.from)} to ${figure(value.to)}`
      : `${feature} is ${value}`;
  }

  const describe = (segment) => Object.entries(segment.when).map(condition).join(" and ");
  const size = (feature) =>
    feature.matters ? `about ${percent(Math.expm1(feature.importance))}` : faint("no clear effect");
  const rest = (all) =>
    all.length > MOST_FEATURES && caption(`Not shown: ${count(all.length - MOST_FEATURES)} that matter less.`);

  const clearSegments = ({ context }) => (context?.segments ?? []).filter((it) => it.arm_share >= CLEAR_MAJORITY);
  const suitsOthers = (stats) => new Set(clearSegments(stats).map((segment) => segment.best_arm)).size > 1;
  // Whether the policy, left to itself, gives different visitors different arms.
  const personalises = ({ policy }, stats) => policy === "thompson" && suitsOthers(stats);

  function visitors({ stats: { context }, terms }, colours) {
    // The model may favour an arm that has been stopped or removed, and its gain then counts on that arm.
    const named = [context.best_single_arm, ...context.segments.map((it) => it.best_arm)];
    const unserved = named.find((arm) => !terms.isServed(arm));
    const override = terms.override ?? (unserved && `'${unserved}' is no longer served`);
    const rows = context.segments.map((it) => [
      describe(it),
      percent(it.share),
      Measure.swatched(it.best_arm, colours),
      percent(it.arm_share),
    ]);
    const gain = terms.inUnits(context.gain);
    return card(
      override ? "Which arm would suit whom" : "Who gets which arm",
      override && html("p", {}, `Visitors do not get their arms this way now, because ${override}.`),
      rows.length
        ? table(["Visitors", "Share of all", "Best arm", "Best for"], rows)
        : caption("So far, the same arm looks best for every kind of visitor."),
      gain.upper > 0 &&
        terms.isMeasured &&
        caption(
          `By the model's estimate, choosing for each visitor ${override ? "would gain" : "gains"}`,
          ` ${Format.signedInterval(gain)} in ${terms.objective} per pull`,
          `${terms.cap} over showing '${context.best_single_arm}' to all.`,
        ),
    );
  }

  function visitorFeatures({ features }) {
    const rows = features.slice(0, MOST_FEATURES).map((it) => [it.name, size(it)]);
    return card(
      "Which features of visitors matter",
      table(["Feature", "Moves one arm against the others by"], rows),
      rest(features),
    );
  }

  function armFeatures({ features }, terms) {
    const effect = ({ name, visitor_feature: ofVisitor }, { value, visitor_value: visitorValue, factor }) =>
      html(
        "div",
        {},
        condition([name ?? "the arm", value]),
        ofVisitor !== null && ` and the visitor's ${condition([ofVisitor, visitorValue])}`,
        `: ${Format.signed(Math.round(100 * (factor - 1)))}%`,
      );
    const rows = features
      .slice(0, MOST_FEATURES)
      .map((it) => [
        [it.name ?? "The arm itself", it.visitor_feature !== null && `, by the visitor's ${it.visitor_feature}`],
        size(it),
        it.effects.map((one) => effect(it, one)),
      ]);
    return card(
      "Which features of arms matter",
      html("div", { class: "wordy" }, table(["Feature", "Moves an arm by", "Largest effects"], rows)),
      rest(features),
      caption(`Each effect is the model's estimate of what a feature adds to ${terms.objective}, beyond the others.`),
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

  function of(experiment, colours) {
    const { stats, terms } = experiment;
    return html(
      "div",
      { class: "grid" },
      stats.context && [visitors(experiment, colours), visitorFeatures(stats.context)],
      stats.candidates?.features.length > 0 && armFeatures(stats.candidates, terms),
      terms.hasSlates && slots(stats.slots),
    );
  }

  return { clearSegments, suitsOthers, describe, of, personalises };
})();
