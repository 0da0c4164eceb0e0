// Calls the HTTP API. The key travels in a header and is never part of an address.

import { setClock } from "./format.js";

const ROOT = new URL("../", import.meta.url);
const KEY = "headrace.key";
const TIMEOUT_MS = 230_000; // As long as Azure lets a request run.

export class ApiError extends Error {
  constructor(status, { code, message, parameters }) {
    super(message);
    Object.assign(this, { status, code, parameters });
  }
}

export const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function storeKey(key, { remember }) {
  forgetKey();
  (remember ? localStorage : sessionStorage).setItem(KEY, key);
}

export function forgetKey() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

/** "?a=1" from the entries that have a value, or "" if none has. */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** `path` is a list of segments, such as ["runs", id]. */
export const get = (path, query = {}) => call("GET", path, query);
export const post = (path, body = {}, headers = {}) => call("POST", path, {}, JSON.stringify(body), headers);

async function call(method, path, query, body, extraHeaders) {
  const url = new URL(path.map(encodeURIComponent).join("/") + queryString(query), ROOT);
  const headers = {
    ...(body && { "Content-Type": "application/json" }),
    ...(storedKey() && { "x-functions-key": storedKey() }),
    ...extraHeaders,
  };
  let response, text;
  try {
    // A redirect would carry the key to wherever it leads.
    const options = { method, headers, body, redirect: "error", signal: AbortSignal.timeout(TIMEOUT_MS) };
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new ApiError(0, {
      code: "Unreachable",
      message: "The app does not answer. Check that it is running.",
    });
  }
  setClock(response.headers.get("Date"));
  const answer = response.headers.get("Content-Type")?.includes("json") && text ? parseJson(text) : null;
  if (response.ok && answer) return answer;
  // The Functions host answers some requests itself, with no body.
  const fallback = {
    code: String(response.status),
    message: `The app answered with status ${response.status}.`,
  };
  throw new ApiError(response.status, answer?.error ?? fallback);
}

/** Like JSON.parse, but a long whole number, such as an id, keeps every digit. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}
