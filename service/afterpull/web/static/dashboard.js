// Keeps the page in step with the service and with its address.
(() => {
  const REFRESH_MS = 2000;
  const SLOW_MS = 5000; // without an answer, after which the page says so
  const TYPING_MS = 200;
  const REST_PER_LOAD = 4; // the page waits this many times as long as a load took, so it cannot swamp the service
  const part = (id) => document.getElementById(id);

  let shown = {}; // the data on the page, with the name of the experiment that it belongs to
  let refreshTimer;
  let slowTimer;
  let latest = 0;

  function show(news) {
    const isFirst = !shown.data;
    const { name, data } = (shown = { ...shown, ...news });
    const parts = !data ? [Dom.caption("Loading…")] : name ? Experiment.of(name, data) : Overview.of(data);
    Dom.update(part("page"), parts);
    if (data && isFirst) scrollTo(0, history.state?.scroll ?? 0);
  }

  function showSuccess(data) {
    Banner.clear();
    show({ data, time: Date.now() });
    Dialog.follow(data);
    part("updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
  }

  function isTextSelected() {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(part("page"), true);
  }

  function awaitAnswer() {
    clearTimeout(slowTimer);
    slowTimer = setTimeout(() => Banner.slow(shown), SLOW_MS);
  }

  function load(isCurrent) {
    awaitAnswer();
    if (shown.name) return Experiment.load(shown.name);
    return Overview.load(shown.data?.stats ?? new Map(), (data) => {
      if (!isCurrent()) return false;
      awaitAnswer();
      show({ data });
      return true;
    });
  }

  function refreshIn(milliseconds) {
    clearTimeout(refreshTimer);
    refreshTimer = setTimeout(refresh, milliseconds);
  }

  async function refresh() {
    clearTimeout(refreshTimer);
    const [mine, started] = [++latest, Date.now()];
    const isCurrent = () => mine === latest && !isTextSelected();
    if (!document.hidden && isCurrent()) {
      const outcome = await load(isCurrent).then(
        (data) => () => showSuccess(data),
        (error) => () => Banner.failed(error, shown),
      );
      if (mine !== latest) return;
      if (isCurrent()) outcome();
    }
    clearTimeout(slowTimer);
    if (isTextSelected()) part("updated").textContent = "Paused while text is selected";
    refreshIn(Math.min(Math.max(REFRESH_MS, REST_PER_LOAD * (Date.now() - started)), Service.TIMEOUT_MS));
  }

  // The user has asked for new figures, so a selection must not hold them back.
  function refreshOnRequest() {
    if (isTextSelected()) getSelection().removeAllRanges();
    return refresh();
  }

  // Another experiment's figures go at once, so that they never stand under the wrong name.
  function follow() {
    const name = View.current().experiment ?? "";
    const isAnother = name !== shown.name;
    if (isAnother) {
      shown = { name };
      Dialog.close();
      getSelection().removeAllRanges();
      document.title = name ? `${name} · afterpull` : "afterpull";
      part("title").textContent = name || "afterpull";
      part("updated").textContent = "";
      part("back").hidden = !name;
    }
    show({});
    if (isAnother || !name) refresh();
    else if (shown.data?.found) refreshIn(TYPING_MS);
  }

  function changeView(address) {
    history.replaceState(history.state, "", address);
    follow();
  }

  part("page").addEventListener("input", ({ target }) =>
    changeView(View.address({ ...View.current(), search: target.value, page: null })),
  );
  part("page").addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    if (button) return Dialog.start(Actions.ALL[button.dataset.action], shown.data, refreshOnRequest);
    const link = event.target.closest("a[data-in-place]");
    if (!link || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    changeView(link.href);
  });
  part("login").addEventListener("submit", (event) => {
    event.preventDefault();
    Service.setKey(part("key").value);
    refreshOnRequest();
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
