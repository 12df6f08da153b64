// An experiment in its owner's words and units. The service gives the objective on a scale where long_max is 1.
function termsOf(definition, stats) {
  const { holdout, pinned, policy, signals } = definition;
  const [short, long] = [definition.short_label ?? "short reward", definition.long_label ?? "long reward"];
  const label = (signal) => (signal === "short" ? short : signal === "long" ? long : (signals[signal].label ?? signal));
  // The definition and the stats are read apart, so one of them may know of a new signal before the other does.
  const further = Object.keys(signals).filter((signal) => Object.hasOwn(stats.signals, signal));
  const arms = Object.entries(stats.arms).map(([name, arm]) => ({ ...arm, name }));
  const armNamed = (name) => (Object.hasOwn(stats.arms, name) ? stats.arms[name] : undefined);
  const posted = (signal) =>
    further.includes(signal) ? stats.signals[signal].count : Charts.sum(arms.map((arm) => arm[`${signal}_count`]));
  const warns = (code) => stats.warnings.some((warning) => warning.code === code);
  const parts = [
    [(definition.kappa * definition.long_max) / definition.short_max, short],
    ...further.map((signal) => [signals[signal].value, label(signal)]),
  ]
    .filter(([weight]) => weight)
    .map(([weight, name]) => `${weight < 0 ? "−" : "+"} ${Format.figure(Math.abs(weight))} × ${name}`);
  const inUnits = (interval) =>
    Object.fromEntries(
      ["estimate", "lower", "upper"].map((end) => [
        end,
        interval[end] === null ? null : interval[end] * definition.long_max,
      ]),
    );
  // Before the first long reward, whatever the model says of it is only its prior.
  const isMeasured = posted("long") > 0 || stats.delay.rewards > 0;
  // A catalogue does not count what it caps.
  const isCapped = stats.catalog
    ? definition.cap_rewards || warns("many_capped")
    : arms.some((arm) => arm.long_capped > 0);
  const hasSlates = stats.slots.length > 0;
  const controlOf = (arm) =>
    arm === null ? "the order sent" : hasSlates ? `'${arm}' first, then the order sent` : `'${arm}'`;
  // Why the model is not what chooses the arms, if it is not.
  const override = [
    [holdout?.share === 1, "every visitor is in the holdout"],
    [pinned !== null, `'${pinned}' is pinned`],
    [policy !== "thompson", `the policy is ${policy}`],
    [definition.explore_floor === 1, "explore_floor is 1"],
  ].find(([applies]) => applies);
  const contenders = arms.filter((arm) => !arm.removed);
  const likeliest = contenders.toSorted((one, other) => other.probability_best - one.probability_best)[0];
  const leader = isMeasured && !stats.catalog && contenders.length > 1 ? likeliest : null;
  return {
    arms,
    armNamed,
    isServed: (name) => Boolean(armNamed(name)?.active),
    short,
    long,
    label,
    further,
    posted,
    warns,
    inUnits,
    isMeasured,
    isCapped,
    hasSlates,
    controlOf,
    override: override?.[1] ?? null,
    cap: isCapped ? ` (${parts.length ? `${long} ` : ""}capped at ${Format.exact(definition.long_max)})` : "",
    objective: parts.length ? "score" : long,
    formula: parts.length ? [long, ...parts].join(" ") : null,
    leader,
    favourite: stats.verdict.winner ?? likeliest?.name,
  };
}
