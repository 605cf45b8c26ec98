// Requests to the coordinator. Paths are relative, so that a proxy can put the console under a prefix.

import { token } from "./token.js";

const TIMEOUT_MS = 10_000;
// For a request that reads all the jobs of a list.
const LONG_TIMEOUT_MS = 300_000;

/** Throws an Error with the `status` of the reply, or 0 if none came. */
async function request(path, query, timeout, { headers = {}, ...options } = {}) {
  // A header cannot carry other characters, and no token has any.
  if (/^[ -~]+$/.test(token.get() ?? "")) headers.Authorization = `Bearer ${token.get()}`;
  let response, body;
  try {
    const url = `api/console/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
    response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(timeout) });
    body = await response.json();
  } catch {
    const message = response ? `the coordinator's reply is unreadable (${response.status})` : "the coordinator does not answer";
    throw Object.assign(new Error(message), { status: response?.ok ? 0 : (response?.status ?? 0) });
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

/** Leaves out what is empty. */
export function queryString(query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text && `?${text}`;
}

export const get = (path, query) => request(path, query, TIMEOUT_MS);
export const getSlow = (path, query) => request(path, query, LONG_TIMEOUT_MS);
export const post = (path, query, body = {}) =>
  request(path, query, TIMEOUT_MS, {
    method: "POST",
    headers: { "X-Fleet-Action": "1", "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const needsToken = (error) => error?.status === 401 || error?.status === 403;
