// Requests to the service, and the keys that they carry.
const Service = (() => {
  const TIMEOUT_MS = 10000;
  let adminKey = null; // never stored, so a reload forgets it

  // A header takes only ASCII. A key with anything else is wrong, and the service should be the one to say so.
  const sendable = (typed) => typed.trim().replace(/[^ -~]/g, "?");
  const key = () => sessionStorage.getItem("key");
  const setKey = (typed) => sessionStorage.setItem("key", sendable(typed));
  const setAdminKey = (typed) => (adminKey = sendable(typed));
  const pathOf = (name) => `experiments/${encodeURIComponent(name)}`;

  // An error has the `status`, `kind` and `detail` of the service's refusal, or none of them if no answer came.
  async function request(path, bearer, { headers, ...options } = {}) {
    const response = await fetch(path, {
      ...options,
      headers: { ...headers, ...(bearer && { authorization: `Bearer ${bearer}` }) },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok) return response;
    const { type, detail } = await response.json().catch(() => ({}));
    const kind = type?.split(":").at(-1);
    throw Object.assign(new Error(detail ?? response.statusText), { status: response.status, kind, detail });
  }

  const get = async (path) => (await request(path, key())).json();
  const arms = (name, query) => get(`${pathOf(name)}/arms?${new URLSearchParams(query)}`);

  async function definitionOf(name) {
    const response = await request(pathOf(name), key());
    // A proxy that compresses marks the ETag as weak, and If-Match would then never match.
    return { definition: await response.json(), etag: response.headers.get("etag")?.replace(/^W\//, "") };
  }

  const patch = (name, etag, fields) =>
    request(pathOf(name), adminKey ?? key(), {
      method: "PATCH",
      headers: { "content-type": "application/json", "if-match": etag },
      body: JSON.stringify(fields),
    });

  return { TIMEOUT_MS, arms, definitionOf, get, hasKey: () => Boolean(key()), patch, pathOf, setAdminKey, setKey };
})();
