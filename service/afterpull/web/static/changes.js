// An experiment's change log.
const Changes = (() => {
  const { caption, html } = Dom;
  const { count } = Format;
  const MOST_CHANGES = 50;
  const MOST_NAMES = 10;

  const fromTo = (field, before, after) => `${field}: from ${before ?? "none"} to ${after ?? "none"}`;

  function membership(before, after, joined, left) {
    const part = (verb, these, without) => {
      const names = these.filter((name) => !without.includes(name));
      return names.length && `${verb} ${names.length > MOST_NAMES ? `${count(names.length)} arms` : names.join(", ")}`;
    };
    return [part(joined, after, before), part(left, before, after)].filter(Boolean).join("; ");
  }

  function signals(before, after) {
    const removed = Object.keys(before).filter((name) => !Object.hasOwn(after, name));
    const changed = Object.entries(after).flatMap(([name, fields]) =>
      Object.hasOwn(before, name)
        ? Object.keys(fields)
            .filter((field) => fields[field] !== before[name][field])
            .map((field) => fromTo(`${name}.${field}`, before[name][field], fields[field]))
        : `added ${name}`,
    );
    return [...changed, ...removed.map((name) => `removed ${name}`)].join("; ");
  }

  function difference([field, [before, after]]) {
    const holdout = (it) => it && `${it.arm ?? "the order sent"} for ${Format.exactPercent(it.share)}`;
    switch (field) {
      case "arms":
        return `arms: ${membership(before, after, "added", "removed") || "reordered"}`;
      case "imports":
        return `imports: ${membership(before, after, "added", "removed") || `now ${count(after.length)}`}`;
      case "stopped":
        return `guardrails: ${membership(...[before, after].map(Object.keys), "stopped", "released") || "judged anew"}`;
      case "signals":
        return `signals: ${signals(before, after)}`;
      case "holdout":
        return fromTo(field, holdout(before), holdout(after));
      default:
        return fromTo(field, before, after);
    }
  }

  function of({ changes }) {
    const latest = changes.slice(-MOST_CHANGES).reverse();
    const rows = latest.map((it) => [
      Format.moment(it.time),
      Object.entries(it.fields).map((field) => html("div", {}, difference(field))),
      it.key ?? "–",
    ]);
    return Dom.card(
      "Changes to the settings",
      rows.length
        ? html("div", { class: "wordy" }, Dom.table(["When", "What", "By the key"], rows))
        : caption("Nothing has been changed."),
      changes.length > rows.length && caption(`These are the latest ${rows.length} of ${count(changes.length)}.`),
    );
  }

  return { of };
})();
