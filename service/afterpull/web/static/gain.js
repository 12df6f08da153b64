// What an experiment has earned beyond what its control would have.
const Gain = (() => {
  const { caption, card, html } = Dom;
  const { count, moment, signed, signedInterval, span } = Format;
  const FEWEST_IN_CONTROL = 10; // rewards; a percentage of fewer says little

  const isClear = ({ lower, upper }) => lower > 0 || upper < 0;
  const range = (interval) => span(interval, signed) + (isClear(interval) ? "" : ", so it could be chance");

  // The signals of which any has come. The first is the one to lead with.
  const signalsOf = (terms) =>
    ["long", "short", ...terms.further].filter((it) => (it === "long" ? terms.isMeasured : terms.posted(it) > 0));

  // The gain to lead with, and its `signal` and `label`. Or else the `reason` why there is none, and that in `brief`.
  function leading({ holdout }, terms) {
    const none = (brief, reason) => ({ brief, reason });
    if (!holdout || !(holdout.share || holdout.gain.long.pulls))
      return none("No holdout", "Without a holdout, there is nothing to compare with.");
    if (terms.warns("zeros_missing")) return none("Withheld", "It cannot be measured while zeros are not reported.");
    const [signal] = signalsOf(terms);
    if (signal && holdout.gain[signal].total.estimate !== null)
      return { ...holdout.gain[signal], signal, label: terms.label(signal) };
    if (signal && holdout.gain[signal].pulls > 0)
      return none("Withheld", "One side of the holdout loses more visitors to voids, so the two cannot be compared.");
    return none("Too early to say", "It needs pulls and rewards, both in the holdout and outside it.");
  }

  // A period with few pulls may have no figures of its own, although its pulls are in the total.
  function coverage({ periods, pulls }) {
    const known = periods.filter((period) => period.pulls > 0);
    const covered = Charts.sum(known.map((period) => period.pulls)) >= pulls && known.length ? known : periods;
    const [start, end] = [moment(covered[0].start), moment(covered.at(-1).end)];
    return start === end ? `on ${start}` : `from ${start} to ${end}`;
  }

  function course(gain, { definition, stats }) {
    const closedUntil = Date.parse(stats.as_of) - 1000 * (definition.window_seconds + definition.grace_seconds);
    const periods = gain.periods
      .filter(({ total }) => total.estimate !== null)
      .map((period) => ({ ...period, start: Date.parse(period.start), end: Date.parse(period.end) }))
      .map((period) => ({ ...period, isOpen: period.end > closedUntil }));
    if (periods.length < 2) return caption("Its course over time appears here once two periods have figures.");
    return html(
      "div",
      {},
      GainChart.of("The gain over time", periods, Charts.widthOf(2)),
      caption(
        "The line is what the pulls up to each time have gained, and the band is its 95% interval.",
        " Where it is dashed, nothing was measured.",
        periods.some((period) => period.isOpen) && " A hollow point is not final.",
      ),
    );
  }

  // Stats lack the control's own short reward. If one holdout has covered all pulls, it is all of it less the gain.
  function relativeShort({ pulls, total, per_pull: perPull }, { unreported, short_max: most }, stats) {
    const [{ control, treated }, arms] = [stats.holdout, Object.values(stats.arms)];
    const coversAll = pulls === treated.pulls && Charts.sum(arms.map((arm) => arm.pulls)) === stats.pulls;
    if (!coversAll || control.pulls + pulls !== stats.pulls || unreported !== "zero" || perPull.estimate === null)
      return null;
    const ofControl = (Charts.sum(arms.map((arm) => arm.short_mean * arm.pulls)) - total.estimate) / stats.pulls;
    return ofControl * control.pulls >= FEWEST_IN_CONTROL * most ? total.estimate / pulls / ofControl : null;
  }

  function figures(gain, { definition, stats, terms }) {
    const [{ total, per_pull: perPull, label }, { holdout }] = [gain, stats];
    const relative = gain.signal === "short" && isClear(total) ? relativeShort(gain, definition, stats) : null;
    const ripe = gain.periods.filter((period) => period.per_pull.estimate !== null);
    const others = signalsOf(terms)
      .filter((signal) => signal !== gain.signal && (holdout.gain[signal]?.total.estimate ?? null) !== null)
      .map((signal) => `${terms.label(signal)} ${signedInterval(holdout.gain[signal].total)}`);
    return html(
      "div",
      {},
      html("p", { class: "headline" }, `${signed(total.estimate)} ${label}`),
      html("p", {}, html("strong", {}, `The 95% interval is ${range(total)}.`)),
      html(
        "p",
        {},
        `That is what ${count(gain.pulls)} pulls ${coverage(gain)} have earned so far, beyond what they would have`,
        ` with ${terms.controlOf(holdout.arm)}.`,
        gain.pulls + holdout.control.pulls < stats.pulls &&
          ` Of all ${count(stats.pulls)} pulls, it covers only those that can be compared with this control.`,
        perPull.estimate !== null && ` On average, the lift is ${signedInterval(perPull)} per pull.`,
        relative !== null && ` Against the holdout, that is ${Format.signedPercent(relative)}.`,
        ripe.length > 1 && ` Lately it is ${signedInterval(ripe.at(-1).per_pull)} per pull.`,
        definition.unreported === "ignore" && " The total covers only the pulls that have been answered.",
        gain.signal === "long" && terms.isCapped && " These amounts are not capped.",
        gain.signal !== "long" && ` It is in ${label}, since nothing has been posted for ${terms.long}.`,
      ),
      others.length > 0 && caption(`Other differences: ${others.join(", ")}.`),
    );
  }

  function of(experiment) {
    const gain = leading(experiment.stats, experiment.terms);
    const section = card(
      "How much has it earned?",
      gain.reason
        ? html("p", {}, gain.reason)
        : html("div", { class: "grid" }, figures(gain, experiment), course(gain, experiment)),
    );
    section.id = "gain";
    return section;
  }

  return { isClear, leading, of, range, signalsOf };
})();
