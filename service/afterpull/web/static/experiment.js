// An experiment's page, and what it needs from the service.
const Experiment = (() => {
  const MISSING = { isMissing: true };
  let coloured = { name: null, colours: new Map() };

  async function load(name) {
    if (name.startsWith(".")) return MISSING; // no name does, and a browser would read ".." as part of the path
    try {
      const [{ definition, etag }, stats, history, { changes }] = await Promise.all([
        Service.definitionOf(name),
        ...["stats", "history", "changes"].map((end) => Service.get(`${Service.pathOf(name)}/${end}`)),
      ]);
      const query = Arms.catalogQuery();
      const found = stats.catalog && { ...(await Service.arms(name, query)), query };
      return { name, definition, etag, stats, history, changes, found, terms: termsOf(definition, stats) };
    } catch (error) {
      if (["unknown_experiment", "invalid"].includes(error.kind)) return MISSING;
      throw error;
    }
  }

  // The leader and the most pulled get a colour, and keep it from one refresh to the next.
  function coloursOf({ name, stats, terms }) {
    if (stats.catalog) return new Map();
    const weight = (arm) => (arm === terms.leader || arm.name === stats.verdict.winner ? Number.MAX_VALUE : arm.pulls);
    const byImportance =
      terms.arms.length > Charts.COLOURS.length ? terms.arms.toSorted((a, b) => weight(b) - weight(a)) : terms.arms;
    const names = byImportance.map((arm) => arm.name);
    coloured = { name, colours: Charts.palette(names, coloured.name === name ? coloured.colours : undefined) };
    return coloured.colours;
  }

  function of(name, experiment) {
    if (experiment.isMissing) {
      const why = `There is no experiment called '${name}'. It may have been deleted, or the address may be mistyped.`;
      return [Dom.card("No such experiment", why)];
    }
    const [{ description, policy }, colours] = [experiment.definition, coloursOf(experiment)];
    const arms = Arms.of(experiment, colours);
    return [
      Dom.caption(description && `${description} · `, `Policy: ${policy}`),
      Gain.of(experiment),
      Summary.decision(experiment),
      Summary.tiles(experiment),
      arms.card,
      Funnel.of(experiment, arms.shown, colours),
      Learned.of(experiment, colours),
      Timeline.of(experiment, colours),
      Changes.of(experiment),
    ];
  }

  return { load, of };
})();
