// Says when the figures cannot be loaded, and asks for a key if that is why.
const Banner = (() => {
  const part = (id) => document.getElementById(id);
  const CAUSES = {
    403: "The service has no keys, so it shows its figures only at a localhost address.",
    503: "The service cannot reach its data right now.",
  };

  function say(text, { isLocked = false, hasFigures = true }) {
    part("login").hidden = !isLocked;
    part("error").hidden = !text;
    Dom.update(part("error"), [new Text(text)]);
    part("page").hidden = isLocked || !hasFigures;
    part("page").classList.toggle("stale", Boolean(text));
  }

  // `shown` is what the page holds: the experiment's `name`, its `data`, and the `time` at which that was loaded.
  function outage(cause, { data, time }) {
    const age = time ? ` The figures below are from ${Format.moment(time)}.` : "";
    say(`${cause} This page keeps trying.${age}`, { hasFigures: Boolean(data) });
  }

  function failed({ status, detail = "" }, shown) {
    const refuse = (text) => say(Service.hasKey() ? text : "", { isLocked: true });
    if (status === 401) refuse("That key was refused. Check that all of it was pasted.");
    else if (status === 403 && Service.hasKey())
      refuse(`That key may not read ${shown.name ? "this experiment" : "figures"}. ${detail}`);
    else outage(CAUSES[status] ?? (status ? "The service failed to answer." : "The service cannot be reached."), shown);
  }

  // It must not take the place of a more exact message, or of the form for a key.
  function slow(shown) {
    if (part("error").hidden && part("login").hidden) outage("The service is slow to answer.", shown);
  }

  return { clear: () => say("", {}), failed, slow };
})();
