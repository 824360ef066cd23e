// Trials, a page at a time.
/** @import { Page } from "./page" */

import { get } from "./api.js";
import { badge, el, filters, link, pager, progressOf, switcher, table } from "./dom.js";
import { dollars, duration, moment } from "./format.js";

const STATES = ["waiting", "running", "succeeded", "failed", "cancelled"];
const HEADINGS = [
  "Trial.name",
  "State",
  "Task.name",
  "Tenant.name",
  "Submitted",
  "Ran.number",
  "Cost.number",
  "Reason.text",
];

/** @type {Page} */
export function trials(query) {
  const { state = "", tenant, task, batch, after } = query;
  return async () => {
    const { items, next } = await get("trials", { state, tenant, task, batch, after, limit: 50 });
    const states = switcher(
      ["", ...STATES].map((name) => [name || "all", name === state, "trials", { state: name, tenant, task, batch }]),
    );
    const rows = items.map((trial) => [
      link(trial.id, "trial", { id: trial.id }),
      badge(trial.state),
      trial.task,
      trial.tenant,
      moment(trial.submitted_at),
      trial.seconds > 0 && duration(trial.seconds),
      trial.cost > 0 && dollars(trial.cost),
      [
        trial.retried_as && el("div", "Retried as ", link(trial.retried_as, "trial", { id: trial.retried_as })),
        progressOf(trial.progress) ?? el("span.clamped", trial.summary),
      ],
    ]);
    return el(
      "section.card",
      el("div.row", states, filters("trials", query, ["tenant", "task", "batch"], ["state"])),
      table(HEADINGS, rows, next ? "None among the latest. The next page looks further back." : "No trial matches."),
      pager("trials", query, next),
    );
  };
}
