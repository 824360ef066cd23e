// Why machines came and went.
/** @import { Page } from "./page" */
/** @import { Decision } from "./types" */

import { get } from "./api.js";
import { badge, card, el, filters, pager, table } from "./dom.js";
import { moment } from "./format.js";

/** @type {Page} */
export function decisions(query) {
  return async () => {
    const { items, next } = await get("decisions", { pool: query.pool, after: query.after, limit: 100 });
    return card(
      "Decisions",
      filters("decisions", query, ["pool"]),
      decisionTable(items, true),
      pager("decisions", query, next),
    );
  };
}

/** @param {Decision[]} items @param {boolean} inFull */
export function decisionTable(items, inFull) {
  const rows = items.map((it) => [
    moment(it.at),
    it.pool,
    badge(it.action),
    ...(inFull ? [it.desired_capacity, el("span.mono", it.worker)] : []),
    it.reason,
  ]);
  const headings = ["When", "Pool", "Action", ...(inFull ? ["Desired.number", "Worker"] : []), "Reason.text"];
  return table(headings, rows, "No machine has come or gone yet.");
}
