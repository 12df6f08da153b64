// Keeps the page in step with the service. panels.js draws an experiment.
const REFRESH_MS = 2000;
const TIMEOUT_MS = 10000;
const part = (id) => document.getElementById(id);
const chosen = () => new URLSearchParams(location.hash.slice(1)).get("experiment");

let timer;
let latest = 0;

async function get(path) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? response.statusText), { status: response.status });
}

async function load() {
  const names = (await get("experiments")).experiments.map((experiment) => experiment.name);
  if (!names.length) return { names };
  const name = names.includes(chosen()) ? chosen() : names[0];
  const path = `experiments/${encodeURIComponent(name)}`;
  const [stats, history] = await Promise.all([get(`${path}/stats`), get(`${path}/history`)]);
  return { names, stats, history };
}

function show({ names, stats, history }) {
  const menu = part("experiments");
  // Rebuilt only when it changes, or an open menu would close at each refresh.
  if ([...menu.options].map((option) => option.value).join("\n") !== names.join("\n")) {
    menu.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  menu.value = stats?.name;
  menu.hidden = !stats;
  part("empty").hidden = Boolean(stats);
  part("error").hidden = part("login").hidden = true;
  part("experiment").classList.remove("stale");
  part("experiment").replaceChildren(...(stats ? Panels.of(stats, history) : []));
  part("updated").textContent = stats ? `${stats.policy} · updated ${new Date().toLocaleTimeString()}` : "";
}

function showError(error) {
  const locked = error.status === 401 || (error.status === 403 && sessionStorage.getItem("key"));
  part("login").hidden = !locked;
  part("error").hidden = Boolean(locked) && !sessionStorage.getItem("key");
  part("error").textContent = locked
    ? `That key was refused. ${error.message}`
    : `${error.status ? error.message : "The service cannot be reached."} This page keeps trying.`;
  part("experiment").classList.add("stale");
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  if (!document.hidden) {
    const outcome = await load().then((data) => () => show(data), (error) => () => showError(error));
    if (mine !== latest) return;
    outcome();
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

part("experiments").addEventListener("change", (event) => {
  location.hash = new URLSearchParams({ experiment: event.target.value });
});
part("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", part("key").value.trim().replace(/[^ -~]/g, "?"));
  refresh();
});
part("first-request").textContent = `curl -X PUT ${location.origin}/experiments/ads -H 'content-type: application/json' -d '{"arms": ["a", "b"]}'`;
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
