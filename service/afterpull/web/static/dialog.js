// Says what an action will do, and carries it out once that is confirmed.
const Dialog = (() => {
  const { html } = Dom;
  const part = (name) => document.getElementById(name ? `dialog-${name}` : "dialog");
  const adminKey = document.getElementById("admin-key");
  const STALE =
    "The experiment has been changed since you opened this, so your change was not made. " +
    "Close this, look at how it stands now, and start again.";

  // {action, experiment, onChange, isBusy, error, needsKey, isOver}. It is over once confirming again cannot be right.
  let open = null;

  function field({ name, label, options, value }) {
    const option = ([its, text]) => Object.assign(html("option", { selected: its === value }, text), { value: its });
    const input = options
      ? html("select", { name }, options.map(option))
      : html("input", { name, type: "number", min: 0, max: 100, step: "any", value });
    return html("label", {}, label, input);
  }

  function plan() {
    const planned = open.action.plan(open.experiment, Object.fromEntries(new FormData(part("form"))));
    if (planned.patch && !open.experiment.etag)
      return { obstacle: "A proxy drops the service's ETag, without which this could undo someone else's change." };
    return planned;
  }

  function draw() {
    const { obstacle, effects = [], risks = [], confirm = open.action.title } = plan();
    const list = effects.filter(Boolean).map((effect) => html("li", {}, effect));
    Dom.update(part("plan"), [
      obstacle ? html("p", { class: "note" }, obstacle) : html("ul", {}, list),
      ...risks.filter(Boolean).map((risk) => html("p", { class: "note warn" }, risk)),
    ]);
    part("confirm").textContent = confirm;
    part("confirm").disabled = Boolean(obstacle || open.isBusy || open.isOver);
    Dom.update(part("error"), [new Text(open.error ?? "")]);
    part("error").hidden = !open.error;
    part("key").hidden = !open.needsKey || Boolean(open.isOver);
  }

  function failure({ status, detail = "" }, isChange) {
    if (!isChange) return { error: `The figures could not be loaded. ${detail}` };
    if (status === 412) return { error: STALE, isOver: true };
    if (status === 401 || status === 403) {
      const cause = status === 401 ? "That key was refused." : `Your key may not change this experiment. ${detail}`;
      return { error: `Nothing was changed. ${cause} Give an admin key below, and confirm again.`, needsKey: true };
    }
    if (status < 500) return { error: `Nothing was changed. ${detail}` };
    return {
      error: "The service did not confirm the change, so it may or may not have been made. Close this, and check.",
      isOver: true,
    };
  }

  async function carryOut() {
    const [mine, { obstacle, patch, run }] = [open, plan()];
    if (obstacle || mine.isBusy || mine.isOver) return;
    if (adminKey.value) Service.setAdminKey(adminKey.value);
    adminKey.value = "";
    Object.assign(mine, { isBusy: true, error: null });
    draw();
    try {
      await (patch ? Service.patch(mine.experiment.name, mine.experiment.etag, patch) : run());
      if (patch) await mine.onChange();
      if (open === mine) close();
    } catch (error) {
      Object.assign(mine, { isBusy: false }, failure(error, Boolean(patch)));
      if (open !== mine) return;
      draw();
      if (!part().open) part().showModal(); // a browser lets a second Escape through
      part(mine.needsKey ? "key" : "close").focus();
    }
  }

  function start(action, experiment, onChange) {
    open = { action, experiment, onChange };
    part("title").textContent = action.title;
    part("fields").replaceChildren(...(action.fields?.(experiment) ?? []).map(field));
    draw();
    part().showModal();
    if (!action.fields) part("close").focus(); // so that a second Enter does not confirm what has not been read
  }

  // The plan follows the newest figures, but only for the definition that it was opened on.
  function follow(experiment) {
    if (!open || open.isBusy || open.isOver) return;
    if (experiment.etag === open.experiment.etag) open.experiment = experiment;
    else if (open.action !== Actions.ALL.download) Object.assign(open, { error: STALE, isOver: true });
    draw();
  }

  function close() {
    open = null;
    adminKey.value = "";
    part().close();
  }

  // A refusal must be seen, so the dialog cannot be dismissed while a change is on its way.
  function dismiss(event) {
    event.preventDefault();
    if (!open?.isBusy || open.action === Actions.ALL.download) close();
  }

  part("fields").addEventListener("input", draw);
  part("close").addEventListener("click", dismiss);
  part().addEventListener("cancel", dismiss);
  part("form").addEventListener("submit", (event) => {
    event.preventDefault();
    carryOut();
  });

  return { close, follow, start };
})();
