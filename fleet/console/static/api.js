// Requests to the coordinator. Paths are relative, so that a proxy can put the console under a prefix.

const TIMEOUT_MS = 10_000;

// The token lasts as long as the tab. A cookie would also be sent with other sites' requests.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

/** Throws an Error with the `status` of the reply, or 0 if none came. */
async function request(path, { headers = {}, ...options } = {}) {
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  let response, body;
  try {
    response = await fetch(`api/console/${path}`, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    const message = response ? `the coordinator's reply is unreadable (${response.status})` : "the coordinator does not answer";
    throw Object.assign(new Error(message), { status: response?.status ?? 0 });
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

export const get = (path) => request(path);
export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "X-Fleet-Action": "1", "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
