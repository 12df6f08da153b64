// What is given up or put at risk by serving an arm to everyone, or to no one. A risk that does not apply is falsy.
const Risks = (() => {
  const MOST_SEGMENTS = 3;

  function bestArms({ stats, terms }, isAtStake) {
    const segments = Learned.clearSegments(stats).filter((it) => terms.isServed(it.best_arm) && isAtStake(it.best_arm));
    const named = segments.slice(0, MOST_SEGMENTS).map((it) => `'${it.best_arm}' where ${Learned.describe(it)}`);
    const more = segments.length > named.length ? ", among others" : "";
    return named.length > 0 && `The best arm is ${named.join(", and ")}${more}.`;
  }

  function ofServing(arm, { terms }) {
    const signal = terms.armNamed(arm)?.stopped_by;
    return signal && `'${arm}' has broken the guardrail on ${terms.label(signal)}, and will be served anyway.`;
  }

  // The model's gain is over the best single arm, so it is the least that any one arm gives up.
  function personalising(arm, { definition, stats, terms }) {
    if (!stats.context?.segments.length) return null;
    const others = bestArms({ stats, terms }, (best) => best !== arm);
    if (definition.policy !== "thompson")
      return Learned.suitsOthers(stats) && others && `${others} The policy thompson would choose for each visitor.`;
    const [gain, single] = [terms.inUnits(stats.context.gain), stats.context.best_single_arm];
    if (!Learned.personalises(definition, stats) && !(gain.lower > 0)) return null;
    const amount =
      terms.isMeasured &&
      gain.estimate > 0 &&
      `By the model's estimate, choosing for each visitor earns ${Format.figure(gain.estimate)}` +
        ` (${Format.span(gain)}) more ${terms.objective} per pull${terms.cap} than showing '${single}' to all.` +
        (single === arm ? "" : ` That is the best single arm, so '${arm}' gives up more.`);
    return ["This gives up personalising.", others, amount].filter(Boolean).join(" ");
  }

  function features({ definition, stats }) {
    const matter = definition.policy === "thompson" && stats.candidates?.features.some((it) => it.matters);
    return matter && "This gives up choosing by the candidates' features, which matter here.";
  }

  const ofPinning = (arm, experiment) => [
    ofServing(arm, experiment),
    personalising(arm, experiment),
    features(experiment),
  ];

  function ofShipping(arm, experiment) {
    const { verdict, warnings } = experiment.stats;
    const titles = new Set(warnings.map((warning) => Summary.titleOf(warning, experiment.terms)));
    return [
      verdict.winner === null
        ? `There is no winner yet, so '${arm}' may not be the best arm.`
        : verdict.winner !== arm && `The winner is '${verdict.winner}', and not '${arm}'.`,
      ...ofPinning(arm, experiment),
      titles.size > 0 && `The experiment has warnings. ${[...titles].join(". ")}.`,
    ];
  }

  const ofRemoving = (arm, { stats, terms }) => [
    arm === terms.favourite && `'${arm}' is ${stats.verdict.winner === null ? "ahead so far" : "the winner"}.`,
    bestArms({ stats, terms }, (best) => best === arm),
  ];

  return { ofPinning, ofRemoving, ofServing, ofShipping };
})();
