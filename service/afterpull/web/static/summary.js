// Whether to ship, what is wrong, and the figures that frame the rest of an experiment's page.
const Summary = (() => {
  const { caption, faint, html, note } = Dom;
  const { count, exactDuration, figure, moment, signed } = Format;
  const LIKELY = 0.8;

  const tile = (label, value, detail) =>
    html("div", { class: "card" }, faint(label), html("strong", {}, value), faint(detail));

  function titleOf({ code }, { short }) {
    const titles = {
      guardrail_broken: "A guardrail is broken",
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

  function verdict({ definition, stats, terms }) {
    const [{ winner, reason }, { leader }] = [stats.verdict, terms];
    if (stats.catalog) return note("", "No winner is named.", reason, "verdict");
    if (winner !== null) {
      const advice =
        winner === definition.pinned
          ? [definition.holdout?.share === 1 ? " It is pinned, but the experiment is paused." : " It has been shipped."]
          : [
              Learned.personalises(definition, stats) &&
                " Some visitors do better with other arms, so shipping it to all may earn less than carrying on.",
              stats.warnings.length > 0 && " Read the warnings below before you ship it.",
            ].filter(Boolean);
      const words = [Format.withLocalTimes(reason), advice.join("") || " You can ship it."];
      return note("good", `Winner: ${winner}.`, words, "verdict");
    }
    const why =
      leader?.probability_best >= LIKELY &&
      terms.arms.filter((arm) => arm.active).length > 1 &&
      ` The model's chance that '${leader.name}' is best (${Format.chance(leader.probability_best)})` +
        `${terms.override ? "" : " steers the traffic, and"} leans on forecasts.` +
        " A winner is named only on rewards that have really come, by a stricter test.";
    return note("", "No winner yet.", [reason, why], "verdict");
  }

  function overrides({ definition: { holdout, pinned }, terms }) {
    if (holdout?.share === 1)
      return note("", "Paused.", `Every visitor is in the holdout, which gets ${terms.controlOf(holdout.arm)}.`);
    if (pinned === null) return null;
    const where = `It ${terms.hasSlates ? "takes the first slot" : "is shown"} wherever it is eligible`;
    return note("", `Pinned to ${pinned}.`, holdout?.share ? `${where}, except in the holdout.` : `${where}.`);
  }

  function decision(experiment) {
    const { stats, terms } = experiment;
    return Dom.card(
      "Can we ship?",
      html(
        "div",
        {},
        verdict(experiment),
        overrides(experiment),
        stats.warnings.map((it) => note("warn", `${titleOf(it, terms)}.`, Format.withLocalTimes(it.message))),
        stats.imported > 0 &&
          caption(
            `The policy had a head start from ${Format.counted(stats.imported, "imported row")}, which`,
            stats.catalog ? " no count or gain includes." : " 'Chance best' reflects, but no count, verdict or gain.",
          ),
      ),
      Actions.buttons(experiment),
    );
  }

  // The end of the last period with traffic, which is never before the last pull.
  function lastPull({ times, pulls }) {
    const last = Math.max(...Object.values(pulls).map((amounts) => amounts.findLastIndex(Boolean)));
    return last < 0 ? null : Date.parse(times[last + 1]);
  }

  function finality({ definition, stats, history }) {
    const { window_seconds: window, grace_seconds: grace } = definition;
    const last = lastPull(history);
    const final = last + 1000 * (window + grace);
    const refunds = definition.refund_seconds > 0 ? ", apart from refunds" : "";
    const when =
      last === null
        ? "A reward counts if it comes within this time of its pull"
        : final > Date.parse(stats.as_of)
          ? `Results so far are final by ${moment(final)}${refunds}`
          : `All results are final${refunds}`;
    return tile(grace ? `Window, plus ${exactDuration(grace)} to post` : "Window", exactDuration(window), when);
  }

  // These are in the objective, so unlike the gain they are capped, and start afresh with each change of the holdout.
  function sides({ stats: { holdout }, terms }) {
    if (!holdout || !terms.isMeasured || holdout.lift.estimate === null || terms.warns("zeros_missing")) return [];
    const [control, treated, lift] = [holdout.control, holdout.treated, holdout.lift].map(terms.inUnits);
    const unit = `${terms.objective} per pull${terms.cap}`;
    const since = holdout.gain.long.pulls > holdout.treated.pulls ? " since the holdout changed" : "";
    // A percentage has no interval beside it, so it is given only where its sign is clear.
    const isClear = control.lower > 0 && Gain.isClear(lift) && Gain.isClear(holdout.gain.long.total);
    const relative = isClear ? ` (${Format.signedPercent(lift.estimate / control.estimate)})` : "";
    const from = (side) => `${unit}, from ${count(side.pulls)} pulls${since}`;
    return [
      tile(`Holdout: ${terms.controlOf(holdout.arm)}`, figure(control.estimate), from(holdout.control)),
      tile("Everyone else", figure(treated.estimate) + relative, from(holdout.treated)),
      // Without a score, this would be a second interval for the lift that the gain gives.
      terms.formula && tile(`Lift in score${terms.cap}`, signed(lift.estimate), `95% interval ${Gain.range(lift)}`),
    ];
  }

  function tiles(experiment) {
    const { stats, terms } = experiment;
    const unattributed = stats.unattributed ? `; ${count(stats.unattributed)} rewards matched no pull` : "";
    const pending = `${count(stats.pending)} may still earn ${terms.long}${unattributed}`;
    return html(
      "div",
      { class: "tiles" },
      tile("Pulls (times shown)", count(stats.pulls), pending),
      finality(experiment),
      sides(experiment),
    );
  }

  return { decision, tiles, titleOf };
})();
