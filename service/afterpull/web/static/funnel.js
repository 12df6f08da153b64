// An experiment's further signals: each arm's funnel, and the guardrails.
const Funnel = (() => {
  const { caption, card, faint, html } = Dom;
  const { capital, count, exact, figure } = Format;
  const MOST_NAMES = 10;
  const LEAST_SHARE = 0.05; // of the long reward; with less after it, a signal is not said to lead there

  // A column for each signal, in the order in which they come. Those that are unwanted are no steps, and stand last.
  function steps({ definition: { signals }, stats, terms }, arms, colours) {
    const delay = (signal) => stats.signals[signal].delay.quantiles?.p50 ?? Number.MAX_VALUE;
    const further = terms.further.toSorted((a, b) => delay(a) - delay(b));
    const unwanted = further.filter((signal) => signals[signal].value < 0 || signals[signal].at_most !== null);
    const between = further.filter((signal) => !unwanted.includes(signal));
    const rate = (arm, signal) => {
      if (signal === "short") return arm.short;
      if (signal === "long") return terms.isMeasured ? Measure.ifPosted(arm.projected_long, arm.long_count) : null;
      return arm.signals[signal] && Measure.ifPosted(arm.signals[signal], arm.signals[signal].count);
    };
    const perShort = (arm, signal) =>
      arm.short_count > 0 &&
      arm.short.estimate > 0 &&
      rate(arm, signal)?.estimate > 0 &&
      html("small", {}, `${figure((100 * rate(arm, signal).estimate) / arm.short.estimate)} per 100 ${terms.short}`);
    return [...(terms.posted("short") ? ["short"] : []), ...between, "long", ...unwanted].map((signal) => {
      const text = `${capital(terms.label(signal))} per pull${signal === "long" ? terms.cap : ""}`;
      const more = (arm) => between.includes(signal) && perShort(arm, signal);
      return { signal, ...Measure.column(text, arms, colours, (arm) => rate(arm, signal), more) };
    });
  }

  function worth(signal, { stats, terms }) {
    const { long_per_unit: amount, long_share: share, delay } = stats.signals[signal];
    if (!delay.quantiles) return "";
    const follows =
      share >= LEAST_SHARE ? `, and each is followed by about ${figure(amount)} more ${terms.long}${terms.cap}` : "";
    return ` Half of the ${terms.label(signal)} came within ${Format.duration(delay.quantiles.p50)}${follows}.`;
  }

  function funnel(experiment, arms, colours) {
    const { terms } = experiment;
    const name = (arm) => [Measure.swatched(arm.name, colours), " ", Measure.state(arm, terms)];
    return card(
      "The funnel of each arm",
      Measure.table([{ text: "Arm", cell: name }, ...steps(experiment, arms, colours)], arms),
      caption(
        "These are over the experiment's life, with 95% intervals. Each signal is capped at its max on one pull.",
        terms.further.map((signal) => worth(signal, experiment)),
      ),
    );
  }

  const limitOf = ({ at_least: least, at_most: most }) =>
    [least !== null && `at least ${exact(least)}`, most !== null && `at most ${exact(most)}`]
      .filter(Boolean)
      .join(" and ");

  // A catalogue's stats name only its busiest arms, and its warnings only the last that were stopped.
  function stoppedBy(signal, { stats, terms }) {
    const warned = stats.warnings.filter((it) => it.code === "guardrail_broken" && it.signal === signal);
    const listed = terms.arms.filter((arm) => arm.stopped_by === signal && !arm.removed);
    return [...new Set([...warned.map((it) => it.arm), ...listed.map((arm) => arm.name)])];
  }

  function guardrails(experiment) {
    const { definition, stats, terms } = experiment;
    const guarded = terms.further.filter((signal) => limitOf(definition.signals[signal]));
    if (!guarded.length) return null;
    const stopped = guarded.map((signal) => stoppedBy(signal, experiment));
    const unnamed = stats.catalog ? stats.catalog.stopped - stopped.flat().length : 0;
    const evidence = (arm, signal) =>
      arm && faint(` (posted for ${count(arm.signals[signal].count)} of ${count(arm.pulls)} pulls)`);
    const names = (arms, signal) => [
      arms.slice(0, MOST_NAMES).map((arm) => html("div", {}, arm, evidence(terms.armNamed(arm), signal))),
      arms.length > MOST_NAMES && faint(`and ${count(arms.length - MOST_NAMES)} more`),
      !arms.length && faint(unnamed > 0 ? "None among the busiest" : "None"),
    ];
    const rows = guarded.map((it, at) => [terms.label(it), limitOf(definition.signals[it]), names(stopped[at], it)]);
    return card(
      "Guardrails",
      html("div", { class: "wordy" }, Dom.table(["Signal", "Limit per pull", "Stopped arms"], rows)),
      caption(
        unnamed > 0 && `In all, ${count(stats.catalog.stopped)} arms are stopped. `,
        "An arm is stopped once it is shown to break a limit, so one with few pulls may be past it and still served.",
      ),
    );
  }

  const of = (experiment, arms, colours) =>
    html(
      "div",
      {},
      experiment.terms.further.length > 0 && [
        // A catalogue's table of arms has the funnel's columns itself.
        !experiment.stats.catalog && experiment.stats.pulls > 0 && arms.length > 0 && funnel(experiment, arms, colours),
        guardrails(experiment),
      ],
    );

  return { of, steps };
})();
