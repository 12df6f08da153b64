// Keeps the page in step with the service and with its address.
(() => {
  const { caption, card } = Dom;
  const REFRESH_MS = 2000;
  const TIMEOUT_MS = 10000;
  const REST_PER_LOAD = 4; // the page waits this many times as long as a load took, so it cannot swamp the service
  const part = (id) => document.getElementById(id);

  let shown = {}; // the data on the page, with the name of the experiment that it belongs to
  let colours = new Map();
  let timer;
  let latest = 0;

  async function get(path) {
    const key = sessionStorage.getItem("key");
    const response = await fetch(path, {
      headers: key ? { authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok) return response.json();
    const problem = await response.json().catch(() => ({}));
    throw Object.assign(new Error(response.statusText), {
      status: response.status,
      kind: problem.type?.split(":").at(-1),
    });
  }

  const pathOf = (name) => `experiments/${encodeURIComponent(name)}`;

  async function loadOverview(isCurrent) {
    const [definitions, stats] = [(await get("experiments")).experiments, shown.data?.stats ?? new Map()];
    for (const { name } of Overview.page(definitions).shown) {
      if (!isCurrent()) break;
      show({ data: { definitions, stats } });
      stats.set(name, await get(`${pathOf(name)}/stats`).catch(() => null));
    }
    return { definitions, stats };
  }

  async function loadExperiment(name) {
    const missing = { missing: true };
    if (name.startsWith(".")) return missing; // no name does, and a browser would read ".." as part of the path
    try {
      const [definition, stats, history, { changes }] = await Promise.all(
        ["", "/stats", "/history", "/changes"].map((end) => get(pathOf(name) + end)),
      );
      return { definition, stats, history, changes };
    } catch (error) {
      if (["unknown_experiment", "invalid"].includes(error.kind)) return missing;
      throw error;
    }
  }

  function experimentPage(name, { missing, definition, stats, history, changes }) {
    if (missing)
      return [
        card(
          "No such experiment",
          `There is no experiment called '${name}'. It may have been deleted, or the address may be mistyped.`,
        ),
      ];
    const terms = termsOf(definition, stats);
    const weight = (arm) => (arm === terms.leader || arm.name === stats.verdict.winner ? Number.MAX_VALUE : arm.pulls);
    const byImportance =
      terms.arms.length > Charts.COLOURS.length ? terms.arms.toSorted((a, b) => weight(b) - weight(a)) : terms.arms;
    colours = Charts.palette(
      byImportance.map((arm) => arm.name),
      colours,
    );
    return [
      caption(definition.description && `${definition.description} · `, `Policy: ${definition.policy}`),
      ...Summary.of(definition, stats, terms),
      Arms.of(definition, stats, terms, colours),
      Timeline.of(history, stats, terms, colours),
      ...Details.of(definition, stats, changes, terms, colours),
    ];
  }

  function show(news) {
    const isFirst = !shown.data;
    const { name, data } = (shown = { ...shown, ...news });
    Dom.update(part("page"), !data ? [caption("Loading…")] : name ? experimentPage(name, data) : Overview.of(data));
    if (data && isFirst) scrollTo(0, history.state?.scroll ?? 0);
  }

  function showTrouble(error) {
    const hasKey = Boolean(sessionStorage.getItem("key"));
    const isLocked = error.status === 401 || (error.status === 403 && hasKey);
    const refusal =
      error.status === 401
        ? "That key was refused. Check that all of it was pasted."
        : "That key may not read figures. Ask for a reader key.";
    const causes = {
      403: "The service has no keys, so it shows its figures only at a localhost address.",
      503: "The service cannot reach its data right now.",
    };
    const cause =
      causes[error.status] ?? (error.status ? "The service failed to answer." : "The service cannot be reached.");
    const age = shown.time ? ` The figures below are from ${Format.moment(shown.time)}.` : "";
    part("login").hidden = !isLocked;
    part("error").hidden = isLocked && !hasKey;
    Dom.update(part("error"), [new Text(isLocked ? refusal : `${cause} This page keeps trying.${age}`)]);
    part("page").hidden = isLocked || !shown.data;
    part("page").classList.add("stale");
  }

  function showSuccess(data) {
    part("error").hidden = part("login").hidden = true;
    part("page").hidden = false;
    part("page").classList.remove("stale");
    show({ data, time: Date.now() });
    part("updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
  }

  function isTextSelected() {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(part("page"), true);
  }

  async function refresh() {
    clearTimeout(timer);
    const [mine, started, { name }] = [++latest, Date.now(), shown];
    const isCurrent = () => mine === latest && !isTextSelected();
    if (!document.hidden && isCurrent()) {
      const outcome = await (name ? loadExperiment(name) : loadOverview(isCurrent)).then(
        (data) => () => showSuccess(data),
        (error) => () => showTrouble(error),
      );
      if (mine !== latest) return;
      if (isCurrent()) outcome();
    }
    if (isTextSelected()) part("updated").textContent = "Paused while text is selected";
    timer = setTimeout(refresh, Math.min(Math.max(REFRESH_MS, REST_PER_LOAD * (Date.now() - started)), TIMEOUT_MS));
  }

  // Another experiment's figures go at once, so that they never stand under the wrong name.
  function follow() {
    const name = View.current().experiment ?? "";
    const isAnother = name !== shown.name;
    if (isAnother) {
      [shown, colours] = [{ name }, new Map()];
      getSelection().removeAllRanges();
      document.title = name ? `${name} · afterpull` : "afterpull";
      part("title").textContent = name || "afterpull";
      part("updated").textContent = "";
      part("back").hidden = !name;
    }
    show({});
    if (isAnother || !name) refresh();
  }

  function changeView(address) {
    history.replaceState(history.state, "", address);
    follow();
  }

  part("page").addEventListener("input", ({ target }) =>
    changeView(View.address({ ...View.current(), search: target.value, page: null })),
  );
  part("page").addEventListener("click", (event) => {
    const link = event.target.closest("a[data-in-place]");
    if (!link || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    changeView(link.href);
  });
  part("login").addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem(
      "key",
      part("key")
        .value.trim()
        .replace(/[^ -~]/g, "?"),
    );
    refresh();
  });
  // The browser would restore the scroll position before there is anything to scroll.
  history.scrollRestoration = "manual";
  for (const moment of ["scrollend", "beforeunload"]) {
    addEventListener(moment, () => shown.data && history.replaceState({ scroll: scrollY }, ""));
  }
  addEventListener("hashchange", follow);
  addEventListener("resize", () => show({}));
  document.addEventListener("visibilitychange", refresh);
  follow();
})();
