// An experiment's figures as files.
const Download = (() => {
  // As in the service's export: a spreadsheet would run =A1, and turn 007, 1e5, TRUE or Mar-1 into values.
  const PLAIN_WORD =
    /^(?!(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[^\p{L}\p{N}_]*\p{Nd})[\p{L}_]/iu;
  const BYTE_ORDER_MARK = "\ufeff"; // tells a spreadsheet that names are UTF-8

  function cell(value) {
    if (value instanceof Date) return value.toISOString();
    if (typeof value !== "string") return String(value ?? "");
    return `"${PLAIN_WORD.test(value) ? "" : "'"}${value.replaceAll('"', '""')}"`;
  }

  // A column is its heading, and a function that gives a row's value.
  function csv(columns, rows) {
    const lines = [columns.map(([heading]) => heading), ...rows.map((row) => columns.map(([, value]) => value(row)))];
    return BYTE_ORDER_MARK + lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("");
  }

  const field = (name) => [name, (row) => row[name]];
  const interval = (heading, intervalOf) => [
    [heading, (row) => intervalOf(row)?.estimate],
    [`${heading}_lower`, (row) => intervalOf(row)?.lower],
    [`${heading}_upper`, (row) => intervalOf(row)?.upper],
  ];

  // By name, since that order does not move with the traffic between one page and the next.
  async function allArms(name) {
    const query = { sort: "name", limit: Arms.MOST_LOADED };
    const pages = [await Service.arms(name, query)];
    while (pages.at(-1).next) pages.push(await Service.arms(name, { ...query, after: pages.at(-1).next }));
    return pages.flatMap((page) => page.arms);
  }

  async function arms({ name, terms }) {
    const long = (arm) => (terms.isMeasured ? Measure.ifPosted(arm.projected_long, arm.long_count) : null);
    const columns = [
      ...["arm", "pulls", "pending", "short_count"].map(field),
      ...interval("short_per_pull", (arm) => arm.short),
      field("long_count"),
      ...interval("capped_long_per_pull", long),
      ["uncapped_long_per_pull", (arm) => (arm.long_count ? arm.projected_long_uncapped : null)],
      ...terms.further.flatMap((signal) => [
        [`${signal}_count`, (arm) => arm.signals[signal].count],
        ...interval(`${signal}_per_pull`, (arm) => arm.signals[signal]),
      ]),
      ...["probability_best", "active", "removed", "stopped_by"].map(field),
    ];
    return csv(columns, await allArms(name));
  }

  function gain({ stats, terms }) {
    const rows = Gain.signalsOf(terms).flatMap((signal) => {
      const { periods, ...whole } = stats.holdout.gain[signal];
      const [{ start }, { end }] = [periods[0], periods.at(-1)];
      const all = { ...whole, start, end, running_total: whole.total, period: "all" };
      return [all, ...periods.map((it, at) => ({ ...it, period: at + 1 }))].map((row) => ({ ...row, signal }));
    });
    const columns = [
      ["signal", (row) => terms.label(row.signal)],
      field("period"),
      ...["start", "end"].map((end) => [end, (row) => new Date(row[end])]),
      field("pulls"),
      ...interval("total", (row) => row.total),
      ...interval("per_pull", (row) => row.per_pull),
      ...interval("running_total", (row) => row.running_total),
    ];
    return csv(columns, rows);
  }

  const FILES = {
    arms: {
      label: "The arms, as CSV",
      about: "It has a row for every arm, with its counts and its rates over the experiment's life.",
      ending: "arms.csv",
      write: arms,
    },
    gain: {
      label: "The gain, as CSV",
      about: "It has the uncapped gain in each signal, as a whole and for each period.",
      ending: "gain.csv",
      write: gain,
    },
    stats: {
      label: "All stats, as JSON",
      about: "It has the stats as the API gives them.",
      ending: "stats.json",
      write: ({ stats }) => JSON.stringify(stats, null, 2),
    },
  };

  const filesOf = ({ stats, terms }) =>
    Object.entries(FILES).filter(([kind]) => kind !== "gain" || !Gain.leading(stats, terms).reason);

  async function save(experiment, kind) {
    const { ending, write } = FILES[kind];
    const href = URL.createObjectURL(new Blob([await write(experiment)]));
    Dom.html("a", { href, download: `${experiment.name}-${ending}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), Service.TIMEOUT_MS);
  }

  return { FILES, filesOf, save };
})();
