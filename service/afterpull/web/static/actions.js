// What can be done to an experiment, and what each action will do.
//
// An action has a `title`, says whether it `applies`, and may have `fields`. Given their values, its `plan` has the
// `effects` and `risks` to show, the words to `confirm` it with, and either the `patch` to send or a function to `run`.
// A plan that cannot be carried out has only an `obstacle`.
const Actions = (() => {
  const { html } = Dom;
  const { exactPercent } = Format;
  const USUAL_HOLDOUT = 0.1;

  const tidy = (number) => Number(number.toPrecision(12)); // 100 × 0.07 is not quite 7
  const armField = (label, { definition }, value) => ({
    name: "arm",
    label,
    options: definition.arms.map((arm) => [arm, arm]),
    value,
  });

  function pinEffects(arm, { definition: { holdout }, terms }) {
    const who = holdout?.share && holdout.arm !== arm ? "Everyone outside the holdout" : "Everyone";
    const where = terms.hasSlates ? " in the first slot. The policy still fills the other slots" : "";
    return [
      `${who} gets '${arm}' at once${where}. Requests in which it is not eligible are served by the policy.`,
      holdout?.share > 0 && `The holdout of ${exactPercent(holdout.share)} keeps ${terms.controlOf(holdout.arm)}.`,
      "Rewards still count, and nothing that has been learned is lost. Resume hands the traffic back to the policy.",
    ];
  }

  const isAllHeldOut = ({ definition }) => definition.holdout?.share === 1;
  // A pin would hold only in the few requests of a catalogue that offer its arm, and only in a slate's first slot.
  const pausesByHoldout = ({ definition, terms }) => definition.catalog || terms.hasSlates;
  // What the holdout was before it took in everyone: null for none, and undefined if the change log does not say.
  const earlierHoldout = ({ changes }) =>
    changes.findLast(({ fields }) => fields.holdout && fields.holdout[0]?.share !== 1)?.fields.holdout[0];

  const ship = {
    title: "Ship an arm",
    applies: (experiment) => experiment.definition.arms.length > 1 && !isAllHeldOut(experiment),
    fields: (experiment) => [armField("Arm", experiment, experiment.terms.favourite)],
    plan(experiment, { arm }) {
      if (arm === experiment.definition.pinned) return { obstacle: `'${arm}' is pinned already.` };
      return {
        effects: pinEffects(arm, experiment),
        risks: Risks.ofShipping(arm, experiment),
        confirm: `Ship '${arm}'`,
        patch: { pinned: arm },
      };
    },
  };

  const pause = {
    title: "Pause",
    applies: (experiment) => {
      const { arms, holdout, pinned } = experiment.definition;
      if (pausesByHoldout(experiment)) return false;
      return arms.length > 1 && !isAllHeldOut(experiment) && (pinned === null || pinned !== (holdout?.arm ?? arms[0]));
    },
    fields: (experiment) => [armField("Arm to show meanwhile", experiment, experiment.definition.holdout?.arm)],
    plan: (experiment, { arm }) => ({
      effects: pinEffects(arm, experiment),
      risks: Risks.ofPinning(arm, experiment),
      confirm: `Pause on '${arm}'`,
      patch: { pinned: arm },
    }),
  };

  const pauseAll = {
    title: "Pause",
    applies: (experiment) => pausesByHoldout(experiment) && !isAllHeldOut(experiment),
    plan({ definition, terms }) {
      const arm = definition.holdout?.arm ?? null;
      return {
        effects: [
          `The holdout becomes 100%, so everyone gets ${terms.controlOf(arm)}.`,
          arm !== null && `Requests in which '${arm}' is not offered are served as before.`,
          "Rewards still count, but new pulls add nothing to the gain. Resume undoes it.",
        ],
        confirm: "Pause",
        patch: { holdout: { arm, share: 1 } },
      };
    },
  };

  const resume = {
    title: "Resume",
    applies: (experiment) =>
      isAllHeldOut(experiment) ? earlierHoldout(experiment) !== undefined : experiment.definition.pinned !== null,
    plan(experiment) {
      const { pinned, policy } = experiment.definition;
      const chooses = `The policy, ${policy}, chooses the arms again, with all that it has learned.`;
      if (!isAllHeldOut(experiment))
        return { effects: [`'${pinned}' is no longer pinned.`, chooses], confirm: "Resume", patch: { pinned: null } };
      const holdout = earlierHoldout(experiment);
      return {
        effects: [
          holdout ? `The holdout goes back to ${exactPercent(holdout.share)}.` : "The holdout ends.",
          pinned === null ? chooses : `'${pinned}' stays pinned.`,
        ],
        confirm: "Resume",
        patch: { holdout: holdout && { share: holdout.share } },
      };
    },
  };

  const remove = {
    title: "Remove an arm",
    applies: ({ definition }) => definition.arms.length > 1,
    fields(experiment) {
      const { arms, holdout, pinned } = experiment.definition;
      const chance = (arm) => experiment.terms.armNamed(arm)?.probability_best ?? 0;
      const free = arms.filter((arm) => arm !== pinned && arm !== holdout?.arm);
      return [armField("Arm", experiment, free.sort((a, b) => chance(a) - chance(b))[0])];
    },
    plan(experiment, { arm }) {
      const { definition } = experiment;
      if (arm === definition.pinned) return { obstacle: `'${arm}' is pinned. Resume first.` };
      if (arm === definition.holdout?.arm)
        return { obstacle: `'${arm}' is the holdout's control. Give the holdout another control first.` };
      return {
        effects: [
          `'${arm}' is no longer served, and takes no part in the verdict.`,
          "Its figures stay on this page, and its late rewards still count.",
          "A request in which no other arm is eligible is refused.",
          "A deployment script that still lists it will bring it back.",
        ],
        risks: Risks.ofRemoving(arm, experiment),
        confirm: `Remove '${arm}'`,
        patch: { arms: definition.arms.filter((other) => other !== arm) },
      };
    },
  };

  const holdout = {
    title: "Change the holdout",
    applies: () => true,
    fields: ({ definition: { arms, holdout: now } }) => [
      { name: "percent", label: "Share of visitors, in %", value: tidy(100 * (now?.share ?? USUAL_HOLDOUT)) },
      {
        name: "arm",
        label: "Control",
        options: [["", "The order sent"], ...[...new Set([...arms, now?.arm])].filter(Boolean).map((it) => [it, it])],
        value: now ? (now.arm ?? "") : arms[0],
      },
    ],
    plan(experiment, values) {
      const [{ holdout: now, sticky_seconds: sticky }, { controlOf }] = [experiment.definition, experiment.terms];
      const [arm, share] = [values.arm || null, tidy(Number.parseFloat(values.percent) / 100)];
      if (!(share >= 0 && share <= 1)) return { obstacle: "Give a share from 0 to 100." };
      if (now ? now.arm === arm && now.share === share : !share) return { obstacle: "That is how it is now." };
      return {
        effects: [
          share
            ? `${exactPercent(share)} of visitors get ${controlOf(arm)}. Now it is ${exactPercent(now?.share ?? 0)}.`
            : "Nobody is held out any more.",
          sticky > 0 && `A user may keep an earlier pull for up to ${Format.exactDuration(sticky)}.`,
          !now && "The gain is measured on the pulls that have a holdout beside them.",
          now?.arm === arm && "The gain so far is kept. The two sides' means per pull start afresh.",
          "A deployment script that puts the old definition will undo this.",
        ],
        risks: [
          now &&
            now.arm !== arm &&
            `The gain over ${controlOf(now.arm)} leaves this page, since each control has its own.`,
          (share === 0 || share === 1) && "With only one side, new pulls add nothing to the gain.",
          share > 0 && Risks.ofServing(arm, experiment),
        ],
        confirm: "Change the holdout",
        patch: { holdout: { arm, share } },
      };
    },
  };

  const download = {
    title: "Download the figures",
    applies: () => true,
    fields: (experiment) => [
      { name: "kind", label: "File", options: Download.filesOf(experiment).map(([kind, { label }]) => [kind, label]) },
    ],
    plan: (experiment, { kind }) => ({
      effects: [Download.FILES[kind].about, "Nothing in the experiment changes."],
      confirm: "Download",
      run: () => Download.save(experiment, kind),
    }),
  };

  const ALL = { ship, pause, pauseAll, resume, remove, holdout, download };

  function buttons(experiment) {
    const { winner } = experiment.stats.verdict;
    const isDue = (action) => action === ship && winner !== null && winner !== experiment.definition.pinned;
    const button = ([name, action]) =>
      html(
        "button",
        { id: `action-${name}`, "data-action": name, class: isDue(action) && "primary" },
        `${isDue(action) ? "Ship the winner" : action.title}…`,
      );
    const offered = Object.entries(ALL).filter(([, action]) => action.applies(experiment));
    return html("div", { class: "buttons" }, offered.map(button));
  }

  return { ALL, buttons };
})();
