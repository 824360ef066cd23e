// The workers, with what each runs and why it is there.
/** @import { Page } from "./page" */
/** @import { Worker } from "./types" */

import { get } from "./api.js";
import { badge, el, filters, link, pager, progressOf, table } from "./dom.js";
import { count, duration, hardware } from "./format.js";

const PAGE = 100;
const HEADINGS = ["Worker.name", "Pool", "State", "Machine", "Up.number", "Doing.text", "Started because.text"];

/** @type {Page} */
export function workers(query) {
  const [search, first] = [query.search?.toLowerCase() ?? "", Number(query.after ?? 0)];
  const matches = (/** @type {Worker} */ it) =>
    [it.name, it.state, it.instance_type, it.job_id, ...it.trials.map((trial) => trial.id)].some((text) =>
      text?.toLowerCase().includes(search),
    );
  return async () => {
    const all = (await get("workers", { pool: query.pool, tenant: query.tenant })).items.filter(matches);
    const isGone = (/** @type {Worker} */ worker) => Number(worker.state === "gone");
    all.sort((a, b) => isGone(a) - isGone(b));
    const present = all.filter((worker) => !isGone(worker)).length;
    const rows = all
      .slice(first, first + PAGE)
      .map((worker) => [
        el("span.mono", worker.name),
        link(worker.pool, "workers", { pool: worker.pool }),
        badge(worker.state),
        [
          worker.instance_type ?? (worker.job_id && `job ${worker.job_id}`),
          el("div.muted", hardware({ ...worker, instance_type: null })),
          worker.dedicated_to && el("div.muted", `dedicated to ${worker.dedicated_to}`),
        ],
        worker.state !== "gone" && duration((Date.now() - Date.parse(worker.launched_at)) / 1000),
        doing(worker),
        el("span.muted", worker.started_because),
      ]);
    return el(
      "section.card",
      el(
        "div.row",
        el("h2", `${count(present)} worker${present === 1 ? "" : "s"}`),
        filters("workers", query, ["search", "pool", "tenant"]),
      ),
      table(HEADINGS, rows, "No workers. Machines exist only while they are needed."),
      pager("workers", query, first + PAGE < all.length ? String(first + PAGE) : null),
    );
  };
}

/** @param {Worker} worker */
function doing({ trials, reason, idle_seconds, kept_because }) {
  return [
    trials.map(({ id, progress }) => el("div", link(id, "trial", { id }), " ", progressOf(progress))),
    el("span.muted", reason ?? (idle_seconds !== null && `idle for ${duration(idle_seconds)}`)),
    kept_because && el("div.muted", kept_because),
  ];
}
