// Calls to the server, with the token that came in the address.
/** @import { Query, Routes } from "./page" */

/** Moves the token out of the address bar, so that a copied link does not carry it. */
export function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#overview");
}

/** Leaves out what is empty. @param {Query} query */
function encode(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} page @param {Query} [query] */
export function address(page, query = {}) {
  return `#${page}${encode(query)}`;
}

/** @param {string} path @param {RequestInit} [options] */
async function call(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("`spillway ui` does not answer; what you see may be out of date");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text.startsWith("{") ? JSON.parse(text).error : text);
  return text;
}

/**
 * A number too long for a float keeps its digits, so that a trial's input and output show as they are.
 * @param {string} _key @param {unknown} value @param {{ source?: string }} [context]
 */
function keepDigits(_key, value, context) {
  const raw = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON).rawJSON;
  const source = context?.source ?? "";
  return typeof value === "number" && raw && source !== String(value) && source.length > 15 ? raw(source) : value;
}

/** @template {keyof Routes} R @param {R} route @param {Query} [query] @returns {Promise<Routes[R]>} */
export async function get(route, query = {}) {
  return JSON.parse(await call(route + encode(query)), route === "trial" ? keepDigits : undefined);
}

/** @param {string} id @param {string} reason */
export async function cancel(id, reason) {
  await call("cancel", { method: "POST", body: JSON.stringify({ id, reason }) });
}
