// The top of an experiment's page: the verdict, what is wrong, and the lift.
const Summary = (() => {
  const { faint, html } = Dom;
  const { count, figure, signed, span } = Format;
  const LIKELY = 0.8;

  const note = (tone, title, text, id) =>
    html("p", { id, class: `note ${tone}` }, html("strong", {}, title), " ", text);
  const tile = (label, value, detail) =>
    html("div", { class: "card" }, faint(label), html("strong", {}, value), faint(detail));

  function titleOf({ code }, { short }) {
    const titles = {
      arm_changed: "An arm has changed",
      rewards_stopped: "Rewards have stopped",
      short_misleads: `Do not judge by ${short}`,
      window_too_short: "Rewards come too late to count",
      zeros_missing: "Zeros are not reported",
      capping_changes_leader: "The cap decides the leader",
      many_capped: "Many rewards are capped",
      busy_unit: "One user makes too many selects",
      uneven_split: "Visitors are lost unevenly",
      many_eligible_sets: "Arms are hard to compare",
      bad_feature: "A feature is of no use",
      fitting_failed: "Personalising is out of date",
    };
    return titles[code] ?? "Warning";
  }

  function verdict({ verdict: { winner, reason }, catalog }, { leader }) {
    if (catalog) return note("", "No winner is named.", reason, "verdict");
    if (winner !== null) return note("good", `Winner: ${winner}.`, Format.withLocalTimes(reason), "verdict");
    const why =
      leader?.probability_best >= LIKELY &&
      ` The model's chance that '${leader.name}' is best (${Format.chance(leader.probability_best)}) steers the traffic, and` +
        " leans on forecasts. A winner is named only on rewards that have really come, by a stricter test.";
    return note("", "No winner yet.", [reason, why], "verdict");
  }

  function holdout({ holdout: sides }, terms) {
    if (!sides) return tile("Lift", "–", "Without a holdout there is nothing to compare with.");
    const name = sides.arm ?? "the order sent";
    if (!terms.hasLift) return tile(`Lift over ${name}`, "–", `It needs pulls on both sides, and some ${terms.long}.`);
    const [control, treated, lift] = [sides.control, sides.treated, sides.lift].map(terms.inUnits);
    const relative = terms.relativeLift === null ? "" : ` (${Format.signedPercent(terms.relativeLift)})`;
    const unit = `${terms.objective} per pull`;
    return [
      tile(
        `Holdout: always ${name}`,
        figure(control.estimate),
        `${unit}, from ${count(sides.control.pulls)} pulls`,
      ),
      tile("Everyone else", figure(treated.estimate), `${unit}, from ${count(sides.treated.pulls)} pulls`),
      tile(
        `Lift over ${name}`,
        signed(lift.estimate) + relative,
        `95% interval ${span(lift, signed)}${terms.isLiftClear ? "" : ", so it could be chance"}`,
      ),
    ];
  }

  function of(definition, stats, terms) {
    const unattributed = stats.unattributed ? `; ${count(stats.unattributed)} rewards matched no pull` : "";
    return [
      html(
        "div",
        {},
        verdict(stats, terms),
        definition.pinned !== null &&
          note("", `Pinned to ${definition.pinned}.`, "It is shown wherever it is eligible, except to the holdout."),
        stats.warnings.map((warning) =>
          note("warn", `${titleOf(warning, terms)}.`, Format.withLocalTimes(warning.message)),
        ),
      ),
      html(
        "div",
        { class: "tiles" },
        tile(
          "Pulls (times shown)",
          count(stats.pulls),
          `${count(stats.pending)} may still earn ${terms.long}${unattributed}`,
        ),
        holdout(stats, terms),
      ),
    ];
  }

  return { of, titleOf };
})();
