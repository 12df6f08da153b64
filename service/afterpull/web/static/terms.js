// An experiment in its owner's words and units. The service gives the objective on a scale where long_max is 1.
function termsOf(definition, stats) {
  const [short, long] = [definition.short_label ?? "short reward", definition.long_label ?? "long reward"];
  const arms = Object.entries(stats.arms).map(([name, arm]) => ({ ...arm, name }));
  const posted = (kind) => Charts.sum(arms.map((arm) => arm[`${kind}_count`]));
  const parts = [
    [(definition.kappa * definition.long_max) / definition.short_max, short],
    ...Object.entries(definition.signals).map(([name, signal]) => [signal.value, signal.label ?? name]),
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
  const isMeasured = posted("long") > 0;
  const { lift, control } = stats.holdout ?? {};
  const hasLift = isMeasured && lift !== undefined && lift.estimate !== null;
  return {
    arms,
    short,
    long,
    posted,
    inUnits,
    isMeasured,
    hasLift,
    objective: parts.length ? "score" : long,
    formula: parts.length ? [long, ...parts].join(" ") : null,
    relativeLift: hasLift && control.lower > 0 ? lift.estimate / control.estimate : null,
    isLiftClear: hasLift && (lift.lower > 0 || lift.upper < 0),
    leader:
      isMeasured && !stats.catalog && arms.length > 1
        ? arms.reduce((best, arm) => (arm.probability_best > best.probability_best ? arm : best))
        : null,
  };
}
